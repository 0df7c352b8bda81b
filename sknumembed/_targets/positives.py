"""Counts, rates and amounts: a positive mean under a Poisson, gamma or Tweedie deviance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import d2_tweedie_score
from torch import Tensor

from sknumembed._targets.numbers import Numbers, known_mean
from sknumembed._targets.per_output import known_only

_MAX_LOG_MEAN = 20.0
_HEADROOM = 2.0  # times the largest target, which an ordinary prediction never reaches
_NO_SCALE = 1e-6  # stands in until a target has been positive, as a stream may start with zeros


@dataclass
class Positives(Numbers):
    """The targets are divided by their mean, `spread`, and the outputs are their logarithms."""

    power: float = 1.0

    link = "log"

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
        # Without a ceiling, the exponential would turn a text that was learnt by heart into a
        # count of thousands.
        ceiling = self.limits[1] if self.width else 0
        if self.width:
            spread = np.where(self.spread == _NO_SCALE, spread, self.spread)
        else:
            self.is_vector = y.ndim == 1
        self.center, self.spread = np.zeros_like(mean), spread
        largest = np.fmax(np.fmax.reduce(y.reshape(len(y), -1)), spread)
        self.limits = np.array([np.zeros_like(mean), np.fmax(ceiling, _HEADROOM * largest)])

    def encode(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        targets, weights = super().encode(y, weights)
        # Zeros without a scale would only teach a level that is wrong once the scale is known.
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
        """Many zeros mean rare events, and rows that lack those would seem very easy to predict."""
        share_of_zeros = float((targets == 0).double().mean())
        return share_of_zeros / max(1 - share_of_zeros, 1e-9)

    def excess(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        means = self.predictions(outputs.clamp(min=-_MAX_LOG_MEAN))
        return known_only((means - targets, means), targets)

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.clamp(max=_MAX_LOG_MEAN).exp()

    def score_one(self, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> float:
        return float(d2_tweedie_score(y, predictions, sample_weight=weights, power=self.power))
