"""One class label for each row."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import log_expit, log_softmax
from torch import Tensor
from torch.nn import functional

from sknumembed._targets.base import Target
from sknumembed._targets.calibration import fit_class_offsets, fit_mix
from sknumembed._targets.losses import class_logits, hinge_loss, log_loss
from sknumembed._targets.reading import encode_labels, find_classes, read_labels

ClassWeight = Mapping[Hashable, float] | Literal["balanced"] | None


@dataclass
class Classes(Target):
    """The outputs are logits: one for two classes, and otherwise one for each."""

    class_weight: ClassWeight = None
    classes: np.ndarray = field(default_factory=lambda: np.empty(0))
    weights: np.ndarray = field(default_factory=lambda: np.empty(0))  # of each class
    is_discrete = True
    loss = staticmethod(log_loss)
    margin_loss = staticmethod(hinge_loss)
    calibrate = staticmethod(fit_mix)
    offsets = staticmethod(fit_class_offsets)

    @property
    def n_outputs(self) -> int:
        return 1 if len(self.classes) == 2 else len(self.classes)

    @property
    def width(self) -> int:
        return len(self.classes)

    def declare(self, classes: Collection) -> None:
        """Take the classes that a stream will bring, or check them against the earlier ones."""
        listed = list(classes)
        given = read_labels(listed, len(listed), "classes")
        if not len(self.classes):
            self.classes = find_classes(given)
        elif set(given.tolist()) != set(self.classes.tolist()):
            raise ValueError(f"classes={classes!r} differs from the earlier {self.classes!r}.")

    def read(self, y: ArrayLike, n_rows: int, name: str) -> np.ndarray:
        return read_labels(y, n_rows, name)

    def begin(self, y: np.ndarray, weights: np.ndarray) -> None:
        if not len(self.classes):
            # Weight 0 removes a row, unless that leaves one class, as a bootstrap may.
            weighted = y[weights > 0]
            self.classes = find_classes(y if (weighted == weighted[0]).all() else weighted)

    def weight_classes(self, y: np.ndarray) -> np.ndarray:
        return y

    def number(self, y: np.ndarray, name: str) -> np.ndarray:
        return encode_labels(y, self.classes, name)

    def learn(self, y: np.ndarray, weights: np.ndarray) -> None:
        if isinstance(self.class_weight, str):
            totals = np.bincount(y, weights, len(self.classes))
            self.weights = totals.mean() / np.where(totals > 0, totals, np.inf)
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

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def as_vectors(self, targets: Tensor) -> Tensor:
        return functional.one_hot(targets, len(self.classes)).float()

    def baseline(self, sums: Tensor, counts: Tensor) -> Tensor:
        logits = torch.log(sums)
        return logits if self.n_outputs > 1 else logits[..., 1:] - logits[..., :1]

    def count_events(self, targets: np.ndarray) -> int:
        return len(targets) - int(np.bincount(targets).max())

    def margin_start(self, mean: Tensor) -> Tensor:
        return 2 * mean[-self.n_outputs :] - 1

    def memberships(self, targets: np.ndarray) -> sparse.csr_array:
        return sparse.eye_array(len(self.classes), dtype=np.float32, format="csr")[targets]

    as_matrix = memberships

    def inverse_link(self, outputs: Tensor) -> Tensor:
        return class_logits(outputs).softmax(-1)

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        return np.asarray(predictions.argmax(1))

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(self.classes[self.log_proba(outputs).argmax(1)])

    def log_proba(self, outputs: np.ndarray) -> np.ndarray:
        return log_expit(outputs * [-1, 1]) if self.n_outputs == 1 else log_softmax(outputs, 1)
