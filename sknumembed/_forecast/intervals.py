"""Make a forecast's quantiles depend on the horizon: how far a row lies past its series' last."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Intervals:
    """Narrows the ensemble's quantiles for the next rows, and widens them with the horizon.

    The ensemble's quantiles span all that a series has wandered in training. A forecast knows where
    the series stands, so they shrink towards their centre until they span only its *noise*. Then
    each moves out by a *margin*, to make room for the series' *drift* since its last row. The
    variances of noise and drift add up. No quantile is subtracted from another, so monotone effects
    stay monotone. The arrays have an entry for each target, in the raw outputs' units.
    """

    deviates: np.ndarray  # the standard normal one of each quantile's level
    skews: np.ndarray  # the centre of the targets, less the mean of the quantiles
    shrinkage: np.ndarray  # the share of its distance from the centre that a quantile keeps
    noise: np.ndarray  # the standard deviation that the narrowed quantiles span
    drift: np.ndarray  # the standard deviation that joins it at the horizon `window`
    growth: np.ndarray  # the drift grows as the horizon to this power; 0.5 for a random walk
    window: float = 1.0  # the longest horizon on which the drift was measured
    n_times: int = 0  # the distinct times in that window

    def narrowed(self, outputs: Tensor, is_continued: Tensor) -> Tensor:
        """Shrink the quantiles of the rows (a column of bools) that go on from a residual."""
        centres = outputs.mean(-1, keepdim=True) if len(self.deviates) > 1 else outputs
        centres = centres + torch.tensor(self.skews)
        return outputs + (centres - outputs) * torch.tensor(1 - self.shrinkage) * is_continued

    def margins_at(self, horizons: Tensor) -> Tensor:
        """Return what is added to each quantile, given a column of horizons."""
        shares = (horizons / horizons.new_tensor(self.window)).clamp(min=0)
        noise, drift = torch.tensor(self.noise), torch.tensor(self.drift)
        drift = drift * shares ** torch.tensor(self.growth)
        return ((noise**2 + drift**2).sqrt() - noise) * torch.tensor(self.deviates)
