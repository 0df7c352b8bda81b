"""Any number of labels for each row."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import log_expit
from torch import Tensor
from torch.nn import functional

from sknumembed._targets.base import Target
from sknumembed._targets.calibration import fit_separate_mix, thinned
from sknumembed._targets.losses import huber_hinge
from sknumembed._targets.reading import read_indicators


@dataclass
class Labels(Target):
    """`y` is a 0/1 matrix. The outputs are logits, one for each label."""

    classes: np.ndarray = field(default_factory=lambda: np.empty(0))
    dtype: str = "<i8"  # of `y`, and so of predictions
    is_discrete = True

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def read(self, y: ArrayLike, n_rows: int, name: str) -> np.ndarray:
        indicators, dtype = read_indicators(y, n_rows, name)
        if not self.n_outputs:
            self.classes, self.dtype = np.arange(indicators.shape[1]), dtype.str
        if indicators.shape[1] != self.n_outputs:
            raise ValueError(
                f"{name} has {indicators.shape[1]} label columns, but the model {self.n_outputs}."
            )
        return indicators

    def learn(self, y: np.ndarray, weights: np.ndarray) -> None:
        pass

    def encode(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return y, weights

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return np.minimum(targets.sum(1, dtype=np.int64), 2)

    def as_vectors(self, targets: Tensor) -> Tensor:
        return targets.float()

    def memberships(self, targets: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array(targets).astype(np.float32)

    as_matrix = memberships

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            outputs, targets.to(outputs.dtype), reduction="none"
        ).mean(1)

    def margin_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return huber_hinge(outputs, targets > 0)

    def margin_start(self, mean: Tensor) -> Tensor:
        return 2 * mean - 1

    def baseline(self, sums: Tensor, counts: Tensor) -> Tensor:
        return (sums / counts).logit(1e-6)

    def calibrate(
        self, paths: Tensor, targets: Tensor, weights: Tensor, default: Tensor, start: Tensor
    ) -> Tensor:
        return fit_separate_mix(_slopes, paths, targets, weights, default, start)

    def offsets(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """One mix cannot suit rare and common labels alike, so each gets a tempered offset."""
        outputs, targets, weights = thinned(outputs, targets, weights)
        offsets = outputs.new_zeros(self.n_outputs)
        for _ in range(3):
            first, second = (weights @ part for part in _slopes(outputs + offsets, targets))
            offsets -= ((first + 2 * offsets) / (second + 2)).clamp(-1, 1)
        return offsets

    def inverse_link(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def log_proba(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(log_expit(outputs))

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        return np.asarray(predictions > 0.5, self.dtype)

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(outputs > 0, self.dtype)


def _slopes(outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    proba = torch.sigmoid(outputs)
    return proba - targets, proba * (1 - proba)
