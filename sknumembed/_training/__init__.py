"""The one training core, on skorch, that every estimator uses."""
