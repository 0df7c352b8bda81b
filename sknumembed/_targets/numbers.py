"""Numbers under the squared error, and counts and amounts under a log link."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.metrics import d2_tweedie_score, r2_score
from torch import Tensor

from sknumembed._targets.base import PerOutput, known_only
from sknumembed._targets.reading import check_columns_are_filled, read_targets
from sknumembed.encoding._blurring import rounded_up

UNLIMITED = np.array([[-np.inf], [np.inf]])
NO_SPREAD = 1e-150  # a spread up to this marks a target that has not varied yet
_MAX_LOG_MEAN = 20.0
_HEADROOM = 1.68  # times the largest target, rounded up, caps predictions below twice that target
_NO_SCALE = 1e-6  # the scale until a target is positive, as a stream may start with zeros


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
    is_discrete, is_squared_error = False, True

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
        """Fit the centre and the spread. A target that has varied before keeps its own."""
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
            # The difference is rounded, as it may be that of two single rows.
            gap = np.abs(center - self.center)
            is_wider = gap > spread
            spread = np.where(is_wider, rounded_up(gap.clip(1e-300)), spread)
            center = np.where(is_wider, center / 2 + self.center / 2, center)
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


@dataclass
class Positives(Numbers):
    """The targets are divided by their mean, `spread`, and the outputs are their logarithms."""

    power: float = 1.0

    link, is_squared_error = "log", False

    def read(self, y: ArrayLike, weights: np.ndarray, name: str) -> np.ndarray:
        targets = super().read(y, weights, name)
        is_outside = targets <= 0 if self.power >= 2 else targets < 0
        if is_outside.any():
            place = tuple(np.argwhere(is_outside)[0])
            needed = "above 0" if self.power >= 2 else "0 or more"
            raise ValueError(
                f"{name} is {targets[place]} in row {place[0]}, but this loss needs targets that "
                f"are {needed}. Correct or drop such rows, or choose another loss."
            )
        return targets

    def learn(self, y: np.ndarray, weights: np.ndarray) -> None:
        mean = known_mean(y.reshape(len(y), -1), weights)
        spread = np.where(mean > 0, mean, _NO_SCALE)
        if len(y) == 1:  # a stream keeps its first scale, which must not be that row's target
            spread = np.where(mean > 0, rounded_up(spread), spread)
        # Predictions get a ceiling. Otherwise the exponential would turn the large output for an
        # overfitted text into a count of thousands.
        ceiling = self.limits[1] if self.width else 0
        if self.width:
            spread = np.where(self.spread == _NO_SCALE, spread, self.spread)
        else:
            self.is_vector = y.ndim == 1
        self.center, self.spread = np.zeros_like(mean), spread
        largest = np.fmax(np.fmax.reduce(y.reshape(len(y), -1)), spread)
        coarse = spread * rounded_up(largest / spread)  # the largest target is one row's own
        self.limits = np.array([np.zeros_like(mean), np.fmax(ceiling, _HEADROOM * coarse)])

    def encode(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        targets, weights = super().encode(y, weights)
        # Until a target is positive its scale is unknown, and training on the zeros would set an
        # output that is wrong afterwards.
        targets[(self.spread == _NO_SCALE) & (targets == 0)] = 1
        return np.maximum(targets, np.float32(1e-30 * (self.power >= 2))), weights

    def cell_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the deviance. Power 1 is Poisson's, and power 2 the gamma's."""
        # Past the bounds the loss goes on in a straight line, so that it cannot overflow.
        logs, power = outputs.clamp(-_MAX_LOG_MEAN, _MAX_LOG_MEAN), self.power
        if power == 1:
            half = targets.xlogy(targets) - targets * logs - targets + logs.exp()
        elif power == 2:
            half = logs - targets.log() + targets * (-logs).exp() - 1
        else:
            half = targets ** (2 - power) / (1 - power) / (2 - power)
            half = half - targets * (logs * (1 - power)).exp() / (1 - power)
            half = half + (logs * (2 - power)).exp() / (2 - power)
        return 2 * half + (outputs - logs).abs()

    def cell_derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        means = self.predictions(outputs.clamp(min=-_MAX_LOG_MEAN))
        return means ** (1 - self.power) * (means - targets), means ** (2 - self.power)

    def least_dispersion(self, targets: Tensor) -> float:
        """Bound the variance from below, as a sample without the rare events shows hardly any."""
        share_of_zeros = float((targets == 0).double().mean())
        return share_of_zeros / max(1 - share_of_zeros, 1e-9)

    def excess(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        means = self.predictions(outputs.clamp(min=-_MAX_LOG_MEAN))
        return known_only((means - targets, means), targets)

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.clamp(max=_MAX_LOG_MEAN).exp()

    def score_one(self, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> float:
        return float(d2_tweedie_score(y, predictions, sample_weight=weights, power=self.power))
