"""The torch modules that the estimators train. They know nothing of skorch or scikit-learn."""
