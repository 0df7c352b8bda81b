"""Reach one of our estimators at the end of a Pipeline."""

from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sknumembed._estimators.base import EmbedEstimator


def last_step(estimator: Any) -> Any:
    while isinstance(estimator, Pipeline):
        estimator = estimator[-1]
    if not isinstance(estimator, EmbedEstimator):
        raise TypeError(
            "Expected a fitted sknumembed estimator, or a Pipeline that ends in one; got "
            f"{type(estimator).__name__}. From a search, pass its best_estimator_."
        )
    check_is_fitted(estimator)
    return estimator


def last_input(estimator: Any, X: Any) -> Any:
    """Pass `X` through the steps before the last."""
    for step in _transformers(estimator):
        X = step.transform(X)
    return X


def column_names(estimator: Any) -> list[str]:
    """Name the columns that a table estimator receives, as far as the steps before it tell."""
    columns, names = last_step(estimator).encoder_.columns, None
    if all(isinstance(column.name, str) for column in columns):
        return [column.name for column in columns]
    for step in _transformers(estimator):
        if not hasattr(step, "get_feature_names_out"):
            names = None
            break
        names = step.get_feature_names_out(getattr(step, "feature_names_in_", names))
    own = [c.name if isinstance(c.name, str) else f"x{c.name}" for c in columns]
    return own if names is None else [str(name) for name in names]


def _transformers(estimator: Any) -> list[Any]:
    if not isinstance(estimator, Pipeline):
        return []
    steps = [step for _, step in estimator.steps[:-1] if step not in (None, "passthrough")]
    return steps + _transformers(estimator[-1])
