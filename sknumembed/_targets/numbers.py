"""One or several numbers for each row, under the squared error."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.metrics import r2_score
from torch import Tensor

from sknumembed._targets.base import Target
from sknumembed._targets.reading import read_targets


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

    def read(self, y: ArrayLike, weights: np.ndarray, name: str) -> np.ndarray:
        return read_targets(y, len(weights), name)

    def as_numbers(self, y: np.ndarray, name: str) -> np.ndarray:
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

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().mean(1)

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return outputs - targets, torch.ones_like(outputs)

    def score(self, y: np.ndarray, predictions: np.ndarray, weights: ArrayLike | None) -> float:
        """Return the share of a constant's loss that the predictions remove."""
        return float(r2_score(y, predictions, sample_weight=weights))

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs

    def inverse_link(self, outputs: Tensor) -> Tensor:
        targets = self.predictions(outputs) * torch.tensor(self.spread) + torch.tensor(self.center)
        return targets[:, 0] if self.is_vector else targets
