"""One or several numbers for each row, under the squared error."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.metrics import r2_score
from torch import Tensor
from torch.nn import functional

from sknumembed._targets.base import Target
from sknumembed._targets.calibration import fit_separate_mix
from sknumembed._targets.losses import squared_error
from sknumembed._targets.reading import read_targets
from sknumembed.encoding._drift import warn_of_other_scale


@dataclass
class Numbers(Target):
    """The outputs are the targets, standardised in float64 so that any unit trains alike.

    Two targets are equal if their losses are.
    """

    center: np.ndarray = field(default_factory=lambda: np.empty(0), compare=False)
    spread: np.ndarray = field(default_factory=lambda: np.empty(0), compare=False)
    is_vector: bool = field(default=True, compare=False)
    is_discrete = False

    @property
    def n_outputs(self) -> int:
        return self.width

    @property
    def width(self) -> int:
        return len(self.center)

    def read(self, y: ArrayLike, n_rows: int, name: str) -> np.ndarray:
        return read_targets(y, n_rows, name)

    def number(self, y: np.ndarray, name: str) -> np.ndarray:
        if self.width and y.size != len(y) * self.width:
            raise ValueError(f"{name} has shape {y.shape}, but the model has {self.width} targets.")
        return y

    def learn(self, y: np.ndarray, weights: np.ndarray) -> None:
        """Fit the scale, keeping the earlier one of each target that had varied."""
        targets = y.reshape(len(y), -1)
        unit = np.maximum(np.abs(targets).max(axis=0), 1e-300)  # squares must not overflow
        shifted = targets / unit - targets[0] / unit
        mean = np.average(shifted, axis=0, weights=weights)
        spread = np.sqrt(np.average((shifted - mean) ** 2, axis=0, weights=weights)) * unit
        center = targets[0] + mean * unit
        if self.width:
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

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return squared_error(outputs, targets)

    def slopes(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss's slope at each output, and its expected curvature, up to a factor."""
        return outputs - targets, torch.ones_like(outputs)

    def calibrate(
        self, paths: Tensor, targets: Tensor, weights: Tensor, default: Tensor, start: Tensor
    ) -> Tensor:
        if len(start) == 1:  # a regression network does not grow overconfident
            return start
        return fit_separate_mix(
            self.slopes, paths, targets, weights, default, start, is_likelihood=False
        )

    def score(self, y: np.ndarray, predictions: np.ndarray, weights: ArrayLike | None) -> float:
        """Return the share of a constant's loss that the predictions remove."""
        return float(r2_score(y, predictions, sample_weight=weights))

    def for_callbacks(self, outputs: Tensor) -> Tensor:
        return outputs

    def inverse_link(self, outputs: Tensor) -> Tensor:
        targets = outputs * torch.tensor(self.spread) + torch.tensor(self.center)
        return targets[:, 0] if self.is_vector else targets
