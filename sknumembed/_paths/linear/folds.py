"""Cross-fitting, the one guard against leaking labels.

A linear model over rare words or levels learns its own rows by heart. So a copy of it is fitted
for each fold, on the other rows, and everything downstream sees a training row only through the
copy that has not seen it. One more copy, the last, is fitted on all rows and predicts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sknumembed._paths.linear.terms import Linear
from sknumembed._targets.base import Target
from sknumembed._targets.blend import Blend
from sknumembed._targets.calibration import fit_blend, fit_temperature, mean_loss


@dataclass
class CrossFit:
    """The rows that a linear model is fitted on."""

    target: Target
    targets: Tensor
    weights: Tensor
    constant: Tensor  # the best outputs without any feature
    folds: np.ndarray  # of each row; -1 if every copy trains on it
    n_folds: int
    seed: int
    deadline: float  # by `time.monotonic`
    are_aggregated: bool = False  # whether the rows are aggregated counts of each class

    @property
    def n_copies(self) -> int:
        return self.n_folds + 1

    @cached_property
    def copy_weights(self) -> Tensor:
        """The weight of each row in each copy, (rows, copies)."""
        is_trained = torch.from_numpy(self.folds[:, None] != np.arange(self.n_copies))
        return self.weights[:, None] * is_trained

    def take(self, rows: np.ndarray) -> "CrossFit":
        parts = {name: getattr(self, name)[rows] for name in ("targets", "weights", "folds")}
        return replace(self, **parts)

    def out_of_fold(self, outputs: Tensor, rows: np.ndarray | slice = slice(None)) -> Tensor:
        """Take each row's own copy from (rows, copies, outputs)."""
        return outputs[torch.arange(len(outputs)), torch.from_numpy(self.folds[rows])]

    def calibrate(self, outputs: Tensor, rows: np.ndarray) -> tuple[float, Blend]:
        """Calibrate the out-of-fold `outputs` of `rows`. Return their loss then, and the blend."""
        data = self.targets[rows], self.weights[rows]
        blend = fit_temperature(self.target, outputs, *data, self.constant)
        return mean_loss(self.target, blend(outputs[:, None]), *data), blend

    def gain_over(self, rivals: Sequence[Tensor], outputs: Tensor, rows: np.ndarray) -> float:
        """Tell by what share the loss of `rows` falls when `outputs` join the blend of `rivals`."""
        data, losses = (self.targets[rows], self.weights[rows]), []
        for paths in rivals, [*rivals, outputs]:
            shares = {str(number): 1 / len(paths) for number in range(len(paths))}
            prior, stacked = Blend.of(shares, len(self.constant)), torch.stack(list(paths), 1)[rows]
            blend = fit_blend(self.target, stacked, *data, self.constant, prior)
            losses.append(mean_loss(self.target, blend(stacked), *data))
        return (losses[0] - losses[1]) / max(losses[0], 1e-12)


def recalibrate(linear: Linear, sums: list[Tensor], blend: Blend) -> None:
    """Fold a calibration into the tables, and into the terms' out-of-fold `sums`."""
    for term, own in zip(linear.terms, sums, strict=True):
        for part in term.table.weight, term.fold_weights, own:
            part.mul_(float(blend.weights))
            if term is linear.terms[0]:
                part.add_(blend.offsets.float())
