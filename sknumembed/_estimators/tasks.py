"""What makes an estimator a classifier or a regressor."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from sknumembed._estimators.base import EmbedEstimator
from sknumembed._training.losses import Loss, log_loss, squared_error
from sknumembed.encoding._targets import (
    TargetScale,
    encode_labels,
    find_classes,
    read_labels,
    read_targets,
)

_ROWS_PER_STRATUM = 100


class EmbedClassifier(ClassifierMixin, EmbedEstimator):
    """Class labels in, probabilities out."""

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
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
        return self._atomically(
            lambda model: model._train(X, y, sample_weight, classes=classes, is_streaming=True),
            resume=True,
        )

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row of `X`, as it was spelt in `y`."""
        best = self._evaluate(X, lambda chunk: self._log_proba(chunk).argmax(1))
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        return self._evaluate(X, lambda chunk: np.exp(self._log_proba(chunk)))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of `predict_proba`. They are finite even where that gives 0."""
        return self._evaluate(X, self._log_proba)

    def _log_proba(self, chunk: Any) -> np.ndarray:
        logits = self._outputs(chunk)
        if logits.shape[1] == 1:
            return np.asarray(-np.logaddexp(0, logits * [1, -1]))
        logits = logits - logits.max(axis=1, keepdims=True)
        return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))

    def _read_y(self, y: Any, n_rows: int, name: str) -> np.ndarray:
        return read_labels(y, n_rows, name)

    def _encode_y(self, y: np.ndarray, classes: Any) -> np.ndarray:
        given = None if classes is None else read_labels(list(classes), len(classes), "classes")
        if not hasattr(self, "classes_"):
            self.classes_ = find_classes(y if given is None else given)
        elif given is not None and set(given.tolist()) != set(self.classes_.tolist()):
            raise ValueError(f"classes={classes!r} differs from the earlier {self.classes_!r}.")
        return encode_labels(y, self.classes_)

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(self.class_weight, str):
            totals = np.bincount(y, weights, len(self.classes_))
            self.class_weight_ = totals.mean() / np.where(totals > 0, totals, np.inf)
        else:
            given, labels = self.class_weight or {}, self.classes_.tolist()
            # A fold may lack a class, so a spare key is a fault only if a class has no key.
            if set(given) - set(labels) and set(labels) - set(given):
                raise ValueError(f"class_weight has the keys {list(given)}, but y has {labels}.")
            self.class_weight_ = np.array([given.get(label, 1) for label in labels], dtype=float)
        weights = weights * self.class_weight_[y]
        if not weights.any():
            raise ValueError("class_weight is zero for every class in y.")
        return y, weights

    def _validation_targets(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels = encode_labels(y, self.classes_, "y_val")
        weights = self.class_weight_[labels]
        return labels, weights / (weights.mean() or 1)

    def _strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def _n_classes(self) -> int:
        return len(self.classes_)

    def _n_outputs(self) -> int:
        return 1 if len(self.classes_) == 2 else len(self.classes_)

    def _losses(self) -> list[Loss]:
        return [log_loss]


class EmbedRegressor(RegressorMixin, EmbedEstimator):
    """One or several numeric targets, at any scale."""

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one pass over a chunk, which may bring new categories.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. The first chunk in which a target varies sets its scale.

        Returns
        -------
        self
        """
        return self._atomically(
            lambda model: model._train(X, y, sample_weight, is_streaming=True), resume=True
        )

    def predict(self, X: Any) -> np.ndarray:
        """Return predictions for `X`, in the units and with the dimensions of `y`."""
        return self._evaluate(X, lambda chunk: self.target_scale_.restore(self._outputs(chunk)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _read_y(self, y: Any, n_rows: int, name: str) -> np.ndarray:
        targets = read_targets(y, n_rows, name)
        if hasattr(self, "target_scale_") and targets.size != n_rows * self._n_outputs():
            raise ValueError(
                f"{name} has shape {targets.shape}, but the model has {self._n_outputs()} targets."
            )
        return targets

    def _encode_y(self, y: np.ndarray, classes: Any) -> np.ndarray:
        return y

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.target_scale_ = TargetScale.fit(y, weights, getattr(self, "target_scale_", None))
        return self.target_scale_.standardize(y), weights

    def _validation_targets(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.target_scale_.standardize(y), np.ones(len(y))

    def _strata(self, targets: np.ndarray) -> np.ndarray:
        return np.argsort(np.argsort(targets[:, 0], kind="stable")) // _ROWS_PER_STRATUM

    def _n_classes(self) -> None:
        return None

    def _n_outputs(self) -> int:
        return len(self.target_scale_.center)

    def _losses(self) -> list[Loss]:
        return [squared_error]
