"""One or several numbers for each row."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from sknumembed._targets.base import Target
from sknumembed._targets.losses import squared_error
from sknumembed._targets.reading import read_targets
from sknumembed.encoding._drift import warn_of_other_scale


@dataclass
class Numbers(Target):
    """The outputs are the targets, standardised in float64 so that any unit trains alike."""

    center: np.ndarray = field(default_factory=lambda: np.empty(0))
    spread: np.ndarray = field(default_factory=lambda: np.empty(0))
    is_vector: bool = True
    is_discrete = False
    loss = staticmethod(squared_error)

    @property
    def n_outputs(self) -> int:
        return len(self.center)

    def read(self, y: ArrayLike, n_rows: int, name: str) -> np.ndarray:
        return read_targets(y, n_rows, name)

    def number(self, y: np.ndarray, name: str) -> np.ndarray:
        if self.n_outputs and y.size != len(y) * self.n_outputs:
            raise ValueError(
                f"{name} has shape {y.shape}, but the model has {self.n_outputs} targets."
            )
        return y

    def learn(self, y: np.ndarray, weights: np.ndarray) -> None:
        """Fit the scale, keeping the earlier one of each target that had varied."""
        targets = y.reshape(len(y), -1)
        unit = np.maximum(np.abs(targets).max(axis=0), 1e-300)  # squares must not overflow
        shifted = targets / unit - targets[0] / unit
        mean = np.average(shifted, axis=0, weights=weights)
        spread = np.sqrt(np.average((shifted - mean) ** 2, axis=0, weights=weights)) * unit
        center = targets[0] + mean * unit
        if self.n_outputs:
            # A target may be constant in each chunk and still vary between them.
            spread = np.maximum(spread, np.abs(center - self.center))
            center, spread = np.where(self.spread > 0, [self.center, self.spread], [center, spread])
        else:
            self.is_vector = y.ndim == 1
        self.center, self.spread = center, spread

    def encode(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spread = np.where(self.spread > 0, self.spread, np.inf)
        return np.asarray((y.reshape(len(y), -1) - self.center) / spread, np.float32), weights

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return np.digitize(targets[:, 0], [-1.0, 0.0, 1.0, 2.0])

    def baseline(self, sums: Tensor, counts: Tensor) -> Tensor:
        return sums / counts

    def margin_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.huber_loss(outputs, targets, reduction="none", delta=2).sum(1)

    def margin_start(self, mean: Tensor) -> Tensor:
        return mean

    def memberships(self, targets: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array(np.hstack([targets > 0, targets <= 0]), dtype=np.float32)

    def compare(self, y: np.ndarray, y_val: np.ndarray) -> None:
        pairs = zip(y.reshape(len(y), -1).T, y_val.reshape(len(y_val), -1).T, strict=True)
        warn_of_other_scale("y_val", (("the target", *pair) for pair in pairs))

    def for_callbacks(self, outputs: Tensor) -> Tensor:
        return outputs

    def inverse_link(self, outputs: Tensor) -> Tensor:
        targets = outputs * torch.tensor(self.spread) + torch.tensor(self.center)
        return targets[:, 0] if self.is_vector else targets
