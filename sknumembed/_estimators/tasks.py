"""What makes an estimator a classifier or a regressor."""

import copy
from collections.abc import Collection
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from sknumembed._estimators.base import EmbedEstimator
from sknumembed._targets.classes import Classes, ClassWeight
from sknumembed._targets.numbers import Numbers


class EmbedClassifier(ClassifierMixin, EmbedEstimator):
    """Class labels in, probabilities out."""

    class_weight: ClassWeight
    target_: Classes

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
            All the classes that will ever occur. Needed in the first call.

        Returns
        -------
        self
        """
        if classes is None and not hasattr(self, "classes_"):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if isinstance(self.class_weight, str):
            raise ValueError(
                'class_weight="balanced" needs all the labels at once. For partial_fit, pass a '
                "dict, for example from sklearn.utils.class_weight.compute_class_weight."
            )
        with self._draft(resume=True) as draft:
            draft._train(X, y, sample_weight, classes=classes, is_streaming=True)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row of `X`, as it was spelt in `y`."""
        best = self._predict(X, lambda outputs: self.target_.log_proba(outputs).argmax(1))
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        return self._predict(X, self._inverse_link)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of `predict_proba`. They are finite even where that gives 0."""
        return self._predict(X, lambda outputs: self.target_.log_proba(outputs))

    def _next_target(self, classes: Collection | None, y: ArrayLike) -> Classes:
        target = replace(getattr(self, "target_", Classes()), class_weight=self.class_weight)
        if classes is not None:
            target.declare(classes)
        return target


class EmbedRegressor(RegressorMixin, EmbedEstimator):
    """One or several numeric targets, at any scale."""

    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train for one pass over a chunk, which may bring new categories.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. The first chunk in which a target varies sets its scale.

        Returns
        -------
        self
        """
        with self._draft(resume=True) as draft:
            draft._train(X, y, sample_weight, is_streaming=True)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return predictions for `X`, in the units and with the dimensions of `y`."""
        return self._predict(X, self._inverse_link)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _next_target(self, classes: Collection | None, y: ArrayLike) -> Numbers:
        return copy.copy(getattr(self, "target_", Numbers()))
