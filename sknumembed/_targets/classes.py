"""Classes: one for each row, or several labels."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import log_expit, log_softmax
from torch import Tensor
from torch.nn import functional

from sknumembed._targets.base import PerOutput, Target
from sknumembed._targets.reading import (
    check_columns_are_filled,
    encode_labels,
    find_classes,
    read_indicators,
    read_labels,
)

ClassWeight = Mapping[Hashable, float] | Literal["balanced"] | None


@dataclass
class Classes(Target):
    """The outputs are logits: one for two classes, and otherwise one for each."""

    class_weight: ClassWeight = None
    classes: np.ndarray = field(default_factory=lambda: np.empty(0))
    weights: np.ndarray = field(default_factory=lambda: np.empty(0))  # of each class
    is_discrete, link = True, "logit"

    @property
    def n_outputs(self) -> int:
        return 1 if len(self.classes) == 2 else len(self.classes)

    def declare(self, classes: Collection) -> None:
        """Take the classes that a stream will bring, or check them against the earlier ones."""
        listed = list(classes)
        given = read_labels(listed, len(listed), "classes")
        if not len(self.classes):
            self.classes = find_classes(given)
        elif set(given.tolist()) != set(self.classes.tolist()):
            raise ValueError(f"classes={classes!r} differs from the earlier {self.classes!r}.")

    def read(self, y: ArrayLike, weights: np.ndarray, name: str) -> np.ndarray:
        labels = read_labels(y, len(weights), name)
        if not len(self.classes):
            # Weight 0 removes a row, unless that leaves one class, as a bootstrap may.
            weighted = labels[weights > 0]
            self.classes = find_classes(labels if (weighted == weighted[0]).all() else weighted)
        return labels

    def as_numbers(self, y: np.ndarray, name: str) -> np.ndarray:
        return encode_labels(y, self.classes, name)

    def learn(self, y: np.ndarray, weights: np.ndarray) -> None:
        if isinstance(self.class_weight, str):
            weight_sums = np.bincount(y, weights, len(self.classes))
            self.weights = weight_sums.mean() / np.where(weight_sums > 0, weight_sums, np.inf)
        else:
            given, labels = self.class_weight or {}, self.classes.tolist()
            # A fold may lack a class, so a spare key is a fault only if a class has no key.
            if set(given) - set(labels) and set(labels) - set(given):
                raise ValueError(f"class_weight has the keys {list(given)}, but y has {labels}.")
            self.weights = np.array([given.get(label, 1) for label in labels], dtype=float)
        if not self.weights[y].any():
            raise ValueError("class_weight is zero for every class in y.")

    def encode(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return y, weights * self.weights[y]

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.n_outputs == 1:
            return functional.binary_cross_entropy_with_logits(
                outputs.squeeze(1), targets.to(outputs.dtype), reduction="none"
            )
        return functional.cross_entropy(outputs, targets, reduction="none")

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if self.n_outputs == 1:
            proba = outputs.sigmoid()
            return proba - targets.unsqueeze(1), proba * (1 - proba)
        proba = _softmax(outputs)
        bound = (1 - proba).mul_(proba).mul_(2)  # twice the diagonal bounds the whole Hessian
        proba[..., torch.arange(len(targets)), targets] -= 1
        return proba, bound

    def hessian_times(self, outputs: Tensor, targets: Tensor, directions: Tensor) -> Tensor:
        if self.n_outputs == 1:
            return super().hessian_times(outputs, targets, directions)
        proba = _softmax(outputs)
        return proba * (directions - (proba * directions).sum(-1, keepdim=True))

    def predictions(self, outputs: Tensor) -> Tensor:
        return (functional.pad(outputs, (1, 0)) if self.n_outputs == 1 else outputs).softmax(-1)

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        return np.asarray(predictions.argmax(1))

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(self.classes[self.log_proba(outputs).argmax(1)])

    def log_proba(self, outputs: np.ndarray) -> np.ndarray:
        return log_expit(outputs * [-1, 1]) if self.n_outputs == 1 else log_softmax(outputs, 1)


def _softmax(outputs: Tensor) -> Tensor:
    """In torch it is several times quicker along an axis that has many rows behind it."""
    return outputs.mT.softmax(-2).mT


@dataclass
class Labels(PerOutput):
    """`y` is a 0/1 matrix, with NaN for an unknown label. Each label has a logit."""

    classes: np.ndarray = field(default_factory=lambda: np.empty(0))
    dtype: str = "<i8"  # of `y`, and so of predictions
    is_discrete, link = True, "logit"

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def read(self, y: ArrayLike, weights: np.ndarray, name: str) -> np.ndarray:
        indicators, dtype = read_indicators(y, len(weights), name)
        if not self.n_outputs:
            check_columns_are_filled(indicators[weights > 0], name)
            self.classes, self.dtype = np.arange(indicators.shape[1]), dtype.str
        if indicators.shape[1] != self.n_outputs:
            raise ValueError(
                f"{name} has {indicators.shape[1]} label columns, but the model {self.n_outputs}."
            )
        return indicators

    def cell_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            outputs, targets.to(outputs.dtype), reduction="none"
        )

    def cell_derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        proba = outputs.sigmoid()
        return proba - targets, proba * (1 - proba)

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def log_proba(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(log_expit(outputs))

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        return np.asarray(predictions > 0.5, self.dtype)

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(outputs > 0, self.dtype)
