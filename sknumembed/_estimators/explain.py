"""Explain one of our estimators, also inside a Pipeline, a search or a threshold."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sknumembed._estimators.base import EmbedEstimator
from sknumembed._estimators.estimator import Estimator
from sknumembed._explaining.documents import explain_documents
from sknumembed._explaining.explanation import Explanation
from sknumembed._explaining.tables import explain_table
from sknumembed._training.device import on_cpu


def explain(estimator: Any, X: Any) -> Explanation:
    """Split each row's output into a base value and a contribution of each column or token.

    The contributions estimate Shapley values. They are deterministic, need no training data, and
    do not depend on the other rows of `X`.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier or regressor of this package, also in a Pipeline, a search or a
        threshold. The contributions are those of the columns that reach the last step.
    X : table or documents
        Input in the form used at fit.

    Returns
    -------
    Explanation
        In the units of `decision_function` for a classifier, and of `predict` for a regressor.
        Under the Poisson, gamma and Tweedie losses they are those of ``log(predict)``.

    Examples
    --------
    >>> import numpy as np
    >>> from sknumembed import NumericEmbedRegressor
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> reg = NumericEmbedRegressor(random_state=0).fit(X, 3 * X[:, 0])
    >>> abs(explain(reg, [[1.0, 1.0]]).values).round()
    array([[3., 0.]])
    """
    last = last_step(estimator)
    data, is_table = last._read_input(last_input(estimator, X)), hasattr(last, "column_kinds_")
    method: Any = explain_table if is_table else explain_documents
    with torch.inference_mode(False), torch.no_grad(), on_cpu():
        explanation: Explanation = method(last.model_, last.target_, data)
    if is_table:
        explanation.feature_names = column_names(estimator)
    return explanation


class _Layer(NamedTuple):
    wrapper: Any
    inner: Any
    access: str  # the expression that gets the inner estimator from its wrapper
    loss: str = ""  # what the inner estimator lacks on its own
    keeps_outputs: bool = True  # whether the inner estimator's explanation holds for the wrapper


def _peel(outer: Any) -> _Layer | None:
    if isinstance(outer, FrozenEstimator):
        return _Layer(outer, outer.estimator, ".estimator")
    if isinstance(outer, Pipeline):
        return _Layer(outer, outer[-1], "[-1]", "the earlier steps" * (len(outer) > 1))
    if hasattr(outer, "best_estimator_"):
        return _Layer(outer, outer.best_estimator_, ".best_estimator_", "the search's results")
    if isinstance(outer, FixedThresholdClassifier | TunedThresholdClassifierCV):
        name = "estimator_" if hasattr(outer, "estimator_") else "estimator"
        threshold = "best_threshold_" if hasattr(outer, "best_threshold_") else "threshold"
        return _Layer(outer, getattr(outer, name), f".{name}", f"the decision's {threshold}")
    if isinstance(outer, TransformedTargetRegressor) and hasattr(outer, "regressor_"):
        return _Layer(outer, outer.regressor_, ".regressor_", "the transformation of y", False)
    if isinstance(outer, CalibratedClassifierCV) and hasattr(outer, "calibrated_classifiers_"):
        inner, access = outer.calibrated_classifiers_[0].estimator, ".calibrated_classifiers_[0]"
        return _Layer(outer, inner, f"{access}.estimator", "the calibration and other folds", False)
    return None


def _layers(estimator: Any) -> Iterator[_Layer]:
    while layer := _peel(estimator):
        yield layer
        estimator = layer.inner


def advice_on(estimator: Any) -> str:
    """Say how to reach our estimator inside a wrapper, and what that would lose."""
    layers = list(_layers(estimator))
    if not layers or not isinstance(layers[-1].inner, Estimator):
        return "A search must be fitted, with refit; from any other wrapper, pass what it wraps."
    access = "".join(layer.access for layer in layers)
    losses = " and ".join(layer.loss for layer in layers if layer.loss)
    access += ", its last step" * access.endswith("[-1]")
    return f"Pass estimator{access}" + (f", which leaves out {losses}." if losses else ".")


def last_step(estimator: Any, needs_target: bool = True) -> Any:
    layers = list(_layers(estimator))
    last = layers[-1].inner if layers else estimator
    if not (isinstance(last, Estimator) and all(layer.keeps_outputs for layer in layers)):
        raise TypeError(
            "Expected a fitted sknumembed estimator, a Pipeline that ends in one, or a search or "
            f"a threshold around either; got {type(estimator).__name__}. {advice_on(estimator)}"
        )
    if needs_target and not isinstance(last, EmbedEstimator):
        raise TypeError(
            f"A {type(last).__name__} has no target, so it has no predictions to explain and no "
            "loss curve. Look at get_embeddings(), or draw them with EmbeddingDisplay."
        )
    check_is_fitted(last)
    return last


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
    pipelines = (layer.wrapper for layer in _layers(estimator) if layer.access == "[-1]")
    steps = (step for pipeline in pipelines for _, step in pipeline.steps[:-1])
    return [step for step in steps if step not in (None, "passthrough")]
