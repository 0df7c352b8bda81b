"""Quantiles of a number, and with them the absolute error."""

from dataclasses import dataclass, field

import numpy as np
import torch
from sklearn.metrics import d2_pinball_score
from torch import Tensor

from sknumembed._targets.numbers import Numbers


@dataclass
class Quantiles(Numbers):
    """One level for each of several targets, or several levels for one target."""

    levels: float | list[float] = 0.5  # a list gives a column for each, even for one
    factor: float = 1.0  # the absolute error is twice the median's pinball loss
    widening: float = field(default=1.0, compare=False)  # of a forecast's intervals, in format 3

    @property
    def n_outputs(self) -> int:
        return self.width * np.size(self.levels)

    def learn(self, y: np.ndarray, weights: np.ndarray) -> None:
        if isinstance(self.levels, list) and y.size > len(y):
            raise ValueError(
                f"y has {y.shape[1]} targets, but several quantiles need a single one. Fit one "
                "model for each target, or pass a single quantile."
            )
        # Quantiles stay between the lowest and the highest value of each target so far.
        low, high = self.limits if self.width else (np.inf, -np.inf)
        super().learn(y, weights)
        targets = y.reshape(len(y), -1)
        self.limits = np.array(
            [np.fmin(low, np.fmin.reduce(targets)), np.fmax(high, np.fmax.reduce(targets))]
        )

    def _levels(self, like: Tensor) -> Tensor:
        return like.new_tensor(self.levels).expand(self.n_outputs)

    def cell_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # In training each output keeps to its own level; a prediction is judged as it is given.
        errors = targets - (outputs if outputs.requires_grad else self.predictions(outputs))
        slopes = self._levels(outputs) - (errors < 0).to(errors.dtype)
        return self.factor * errors * slopes

    def cell_derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The curvature is the errors' density, taken to be that of a Laplace distribution."""
        errors = targets - outputs
        density = 0.5 / (errors.abs().nanmean(-2, keepdim=True) + 1e-9)
        return (errors < 0).to(errors.dtype) - self._levels(outputs), density.expand_as(outputs)

    def shifts_for_coverage(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Return the shift under which each output has its level's share of the rows below it."""
        shifts = []
        for column, level in zip(
            (targets - outputs).T, self._levels(outputs).tolist(), strict=True
        ):
            shifts.append(new_row_quantile(column.numpy(), weights.numpy(), level))
        return torch.tensor(shifts, dtype=torch.float64)

    def predictions(self, outputs: Tensor) -> Tensor:
        """Sort each row, so that quantiles never cross."""
        if not isinstance(self.levels, list):
            return outputs
        return self.widened(outputs).sort(1).values[:, np.argsort(np.argsort(self.levels)).tolist()]

    def widened(self, outputs: Tensor) -> Tensor:
        """Move the outputs away from their middle by the factor `widening`."""
        if self.widening == 1:
            return outputs
        middle = self.middle(outputs)
        return middle + (outputs - middle) * outputs.new_tensor(self.widening)

    def middle(self, outputs: Tensor) -> Tensor:
        """Interpolate the median between the levels, or take the level that is nearest to it."""
        order = np.argsort(self.levels)
        shares = [np.interp(0.5, np.sort(self.levels), order == i) for i in range(len(order))]
        return (outputs * outputs.new_tensor(shares)).sum(-1, keepdim=True)

    def inverse_link(self, outputs: Tensor) -> Tensor:
        return (
            self.in_units(outputs)
            if isinstance(self.levels, list)
            else super().inverse_link(outputs)
        )

    def score_one(self, y: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> float:
        columns = predictions.T if isinstance(self.levels, list) else [predictions]
        pairs = zip(columns, np.atleast_1d(self.levels), strict=True)
        return float(
            np.mean([d2_pinball_score(y, c, sample_weight=weights, alpha=a) for c, a in pairs])
        )


def new_row_quantile(values: np.ndarray, weights: np.ndarray, level: float) -> float:
    """Return the value below which a new row falls with probability `level`; 0 without rows."""
    used = np.flatnonzero((weights > 0) & ~np.isnan(values))
    if not len(used):
        return 0.0
    order = used[np.argsort(values[used])]
    shares = weights[order]
    # A new row is as likely to fall beyond the ends as between two neighbours.
    below = shares.cumsum() - (shares - shares.mean()) / 2
    return float(np.interp(level, below / (shares.sum() + shares.mean()), values[order]))
