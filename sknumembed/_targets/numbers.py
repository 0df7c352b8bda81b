"""One or several numbers for each row, under the squared error."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.metrics import r2_score
from torch import Tensor

from sknumembed._targets.per_output import PerOutput
from sknumembed._targets.reading import check_columns_are_filled, read_targets

UNLIMITED = np.array([[-np.inf], [np.inf]])
NO_SPREAD = 1e-150  # or less, of a target that has not varied yet


@dataclass
class Numbers(PerOutput):
    """The outputs are the targets, standardised in float64 so that any unit trains alike.

    Two targets are equal if their losses are.
    """

    center: np.ndarray = field(default_factory=lambda: np.empty(0), compare=False)
    spread: np.ndarray = field(default_factory=lambda: np.empty(0), compare=False)
    is_vector: bool = field(default=True, compare=False)
    # The lowest and the highest prediction for each target.
    limits: np.ndarray = field(default_factory=lambda: UNLIMITED.copy(), compare=False)
    is_discrete = False

    @property
    def n_outputs(self) -> int:
        return self.width

    @property
    def width(self) -> int:
        return len(self.center)

    def read(self, y: ArrayLike, weights: np.ndarray, name: str) -> np.ndarray:
        targets = read_targets(y, len(weights), name)
        if not self.width:
            check_columns_are_filled(targets[weights > 0], name)
        return targets

    def as_numbers(self, y: np.ndarray, name: str) -> np.ndarray:
        if self.width and y.size != len(y) * self.width:
            raise ValueError(f"{name} has shape {y.shape}, but the model has {self.width} targets.")
        return y

    def learn(self, y: np.ndarray, weights: np.ndarray) -> None:
        """Fit the scale, keeping the earlier one of each target that had varied."""
        targets = y.reshape(len(y), -1)
        first = np.nan_to_num(np.fmin.reduce(targets))
        unit = np.fmax(np.fmax.reduce(np.abs(targets)), 1e-300)  # squares must not overflow
        shifted = targets / unit - first / unit
        mean = known_mean(shifted, weights)
        spread = np.sqrt(known_mean((shifted - mean) ** 2, weights)) * unit
        center = first + mean * unit
        if self.width:
            center = np.where(np.isnan(targets).all(0), self.center, center)
            # A target may be constant in each chunk and still vary between them.
            spread = np.maximum(spread, np.abs(center - self.center))
            center, spread = np.where(
                self.spread > NO_SPREAD, [self.center, self.spread], [center, spread]
            )
        else:
            self.is_vector = y.ndim == 1
        self.center, self.spread = center, spread

    def encode(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spread = np.where(self.spread > NO_SPREAD, self.spread, np.inf)
        return np.asarray((y.reshape(len(y), -1) - self.center) / spread, np.float32), weights

    def cell_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square()

    def cell_derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return outputs - targets, torch.ones_like(outputs)

    def score(self, y: np.ndarray, predictions: np.ndarray, weights: ArrayLike | None) -> float:
        """Return the share of a constant's loss that the predictions remove."""
        weights = np.ones(len(y)) if weights is None else np.asarray(weights)
        if y.size == len(y):
            return self.score_one(y, predictions, weights)
        if y.shape != predictions.shape:
            raise ValueError(f"y has shape {y.shape}, but the predictions {predictions.shape}.")
        columns = zip(y.T, predictions.T, ~np.isnan(y.T), strict=True)
        scores = [self.score_one(a[k], b[k], weights[k]) for a, b, k in columns if k.any()]
        return float(np.mean(scores))

    def score_one(self, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> float:
        return float(r2_score(y, predictions, sample_weight=weights))

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs

    def inverse_link(self, outputs: Tensor) -> Tensor:
        return self.in_units(outputs)[:, 0] if self.is_vector else self.in_units(outputs)

    def in_units(self, outputs: Tensor) -> Tensor:
        values = self.predictions(outputs) * torch.tensor(self.spread) + torch.tensor(self.center)
        return values.maximum(torch.tensor(self.limits[0])).minimum(torch.tensor(self.limits[1]))


def known_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each column's weighted mean over the cells that are not NaN, or 0 if all are."""
    shares = weights / weights.sum()
    return np.asarray(shares @ np.nan_to_num(values) / (shares @ ~np.isnan(values)).clip(1e-300))
