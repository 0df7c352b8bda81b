"""Counts, rates and amounts: a positive mean under a Poisson, gamma or Tweedie deviance."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.metrics import d2_tweedie_score
from torch import Tensor

from sknumembed._targets.losses import MAX_LOG_MEAN, tweedie_deviance
from sknumembed._targets.numbers import Numbers

_MAX_SLOPE = 2.0  # of a linear path's loss, as for the other targets
_NO_SCALE = 1e-6  # stands in until a target has been positive, as a stream may start with zeros


@dataclass
class Positives(Numbers):
    """The targets are divided by their mean, `spread`, and the outputs are their logarithms."""

    power: float = 1.0
    noise = 1.0  # the variance of a weighted row's slope, if above 1; each fit measures it anew
    is_recallable = False  # a weight is an exposure, and a long one still gives a noisy rate

    def read(self, y: ArrayLike, n_rows: int, name: str) -> np.ndarray:
        targets = super().read(y, n_rows, name)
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
        mean = (weights / weights.sum()) @ y.reshape(len(y), -1)
        spread = np.where(mean > 0, mean, _NO_SCALE)
        if self.width:
            spread = np.where(self.spread == _NO_SCALE, spread, self.spread)
        else:
            self.is_vector = y.ndim == 1
        self.center, self.spread = np.zeros_like(mean), spread
        gaps = (y.reshape(len(y), -1) / spread - 1) * (weights / weights.mean())[:, None]
        self.noise = max(1.0, float(np.square(gaps).mean()))

    def encode(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        targets, weights = super().encode(y, weights)
        return np.maximum(targets, np.float32(1e-30 * (self.power >= 2))), weights

    def memberships(self, targets: np.ndarray) -> sparse.csr_array:
        return super().memberships(targets - 1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return tweedie_deviance(outputs, targets, self.power).mean(1)

    def slopes(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        means = self.for_callbacks(outputs)
        return means ** (1 - self.power) * (means - targets), means ** (2 - self.power)

    def margin_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return something with the deviance's slope, bounded, and small where events are rare."""
        slopes = self.slopes(outputs.detach(), targets)[0] / self.noise
        bound = _MAX_SLOPE * targets.amax().clamp(min=1).sqrt()  # rare large counts must tell
        return (outputs * slopes.clamp(-bound, bound)).sum(1)

    def offsets(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Correct the level of the means, as far as it is off by more than chance."""
        means, shares = self.for_callbacks(outputs.double()), weights.double().unsqueeze(1)
        observed = shares * means ** (1 - self.power) * targets
        gap = (observed.sum(0) / (shares * means ** (2 - self.power)).sum(0)).log()
        variance = observed.square().sum(0) / observed.sum(0).square()
        return (gap * (1 - variance / gap.square()).clamp(min=0)).nan_to_num(0, 0, 0)

    def margin_start(self, mean: Tensor) -> Tensor:
        return self.baseline(mean, mean.new_ones(1))

    def baseline(self, sums: Tensor, counts: Tensor) -> Tensor:
        return (sums / counts).clamp(min=1e-3).log()

    def for_callbacks(self, outputs: Tensor) -> Tensor:
        return torch.exp(outputs.clamp(-MAX_LOG_MEAN, MAX_LOG_MEAN))

    def inverse_link(self, outputs: Tensor) -> Tensor:
        return super().inverse_link(self.for_callbacks(outputs))

    def score(self, y: np.ndarray, predictions: np.ndarray, weights: ArrayLike | None) -> float:
        pairs = zip(y.reshape(len(y), -1).T, predictions.reshape(len(y), -1).T, strict=True)
        scores = [
            d2_tweedie_score(*pair, sample_weight=weights, power=self.power) for pair in pairs
        ]
        return float(np.mean(scores))
