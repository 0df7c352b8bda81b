"""What makes an estimator a classifier or a regressor."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags

from sknumembed._estimators.base import EmbedEstimator
from sknumembed._fit.model import Model
from sknumembed._targets.classes import Classes, ClassWeight, Labels
from sknumembed._targets.numbers import Numbers, Positives
from sknumembed._targets.quantiles import Quantiles
from sknumembed._targets.reading import has_label_columns, read_targets

LossName = Literal["squared_error", "absolute_error", "quantile", "poisson", "gamma", "tweedie"]


@dataclass(kw_only=True, eq=False, repr=False)
class ClassifierParameters:
    """What the classifiers take beside the parameters of their input."""

    class_weight: ClassWeight = None


@dataclass(kw_only=True, eq=False, repr=False)
class RegressorParameters:
    """What the regressors take beside the parameters of their input."""

    loss: LossName = "squared_error"
    quantile: float | Sequence[float] | None = None
    power: float = 1.5


class EmbedClassifier(ClassifierMixin, EmbedEstimator, ClassifierParameters):
    """One class or several labels in, probabilities out."""

    target_: Classes | Labels

    @property
    def classes_(self) -> np.ndarray:
        return self.target_.classes

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: Collection | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train for one pass over a chunk, which may bring new tokens or categories.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. The chunk may lack some classes.
        classes : array-like, default=None
            All the classes that will ever occur. Needed in the first call, unless `y` is a 0/1
            matrix.

        Returns
        -------
        self
        """
        if classes is None and not hasattr(self, "classes_") and not has_label_columns(y):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if isinstance(self.class_weight, str):
            raise ValueError(
                'class_weight="balanced" needs all the labels at once. For partial_fit, pass a '
                "dict, for example from sklearn.utils.class_weight.compute_class_weight."
            )
        return self._train_on_chunk(X, y, sample_weight, classes)

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's most probable class as it was spelt in `y`, or its 0/1 labels."""
        return self._predict(X, lambda outputs: self.target_.predict(outputs))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities of shape (n_samples, n_classes), in the order of `classes_`.

        With several labels, each column is one label's probability, and rows need not add up to 1.
        """
        return self._predict(X, self._inverse_link)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of `predict_proba`. They are finite even where that gives 0."""
        return self._predict(X, lambda outputs: self.target_.log_proba(outputs))

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the calibrated logits, shaped like `predict_proba`.

        For two classes the shape is (n_samples,): the log-odds of ``classes_[1]``.
        """
        return self._predict(X, lambda outputs: outputs[:, 0] if outputs.shape[1] == 1 else outputs)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy. With several labels, a row is right if all its known ones are."""
        predictions = self.predict(X)
        if isinstance(self.target_, Labels):
            known = self.target_.read(y, np.ones(len(predictions)), "y")
            y = np.where(np.isnan(known), predictions, known)
        elif predictions.dtype.kind == "S":  # scikit-learn's metrics refuse bytes
            y, predictions = (np.char.decode(np.asarray(v, "S"), "cp437") for v in (y, predictions))
        return float(accuracy_score(y, predictions, sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _answering(self, model: Model, known: object, outputs: np.ndarray) -> Self:
        stand_in = super()._answering(model, known, outputs)
        if isinstance(self.target_, Labels) and self.target_.n_outputs == 2:
            # A scorer that sees two `classes_` takes them for a binary task, and drops a column.
            stand_in.target_ = replace(self.target_, classes=np.eye(2, dtype=int))
        return stand_in

    def _next_target(self, classes: Collection | None, y: ArrayLike) -> Classes | Labels:
        target = getattr(self, "target_", None) or (Labels() if has_label_columns(y) else Classes())
        if isinstance(target, Labels):
            if self.class_weight is not None:
                raise ValueError(
                    "class_weight needs one class for each row. With several labels, pass "
                    "sample_weight, for example from sklearn's compute_sample_weight."
                )
            return replace(target)
        target = replace(target, class_weight=self.class_weight)
        if classes is not None:
            target.declare(classes)
        return target


class EmbedRegressor(RegressorMixin, EmbedEstimator, RegressorParameters):
    """One or several numeric targets, at any scale."""

    target_: Numbers

    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train for one pass over a chunk, which may bring new tokens or categories.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. The first chunk in which a target varies sets its scale.

        Returns
        -------
        self
        """
        return self._train_on_chunk(X, y, sample_weight, None)

    def predict(self, X: Any) -> np.ndarray:
        """Return predictions in the units and shape of `y`, or a column for each quantile."""
        return self._predict(X, self._inverse_link)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of the best constant's loss that the model removes.

        That is R² for the squared error, and scikit-learn's D² for the other losses, averaged
        over several quantiles. 1 is perfect, and 0 is no better than the constant.
        """
        predictions = self.predict(X)
        return self.target_.score(read_targets(y, len(predictions)), predictions, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.loss != "quantile" or np.isscalar(self.quantile)
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma", "tweedie")
        return tags

    def _next_target(self, classes: Collection | None, y: ArrayLike) -> Numbers:
        target = self._new_target()
        fitted = getattr(self, "target_", target)
        if fitted != target:
            raise ValueError("loss, quantile and power cannot change while a model is trained on.")
        return copy.copy(fitted)

    def _new_target(self) -> Numbers:
        if self.loss == "squared_error":
            return Numbers()
        if self.loss == "absolute_error":
            return Quantiles(factor=2)
        if self.loss != "quantile":
            return Positives(power={"poisson": 1, "gamma": 2}.get(self.loss, float(self.power)))
        if self.quantile is None:
            raise ValueError('loss="quantile" needs quantile: a level such as 0.9, or several.')
        return Quantiles(levels=np.asarray(self.quantile, float).tolist())
