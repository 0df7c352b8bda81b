"""Pictures of a fitted estimator, in scikit-learn's Display style. They need the `plot` extra."""

from sknumembed.plot._embedding import EmbeddingDisplay
from sknumembed.plot._explanation import ExplanationDisplay
from sknumembed.plot._loss_curve import LossCurveDisplay

__all__ = ["EmbeddingDisplay", "ExplanationDisplay", "LossCurveDisplay"]
