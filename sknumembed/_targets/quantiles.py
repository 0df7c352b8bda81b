"""Quantiles of a number, and with them the absolute error."""

from dataclasses import dataclass, field

import numpy as np
import torch
from sklearn.metrics import d2_pinball_score
from torch import Tensor

from sknumembed._targets.numbers import NO_SPREAD, Numbers
from sknumembed.encoding._blurring import rounded_up
from sknumembed.encoding._sources import MIN_SOURCES

_REACH = 3  # times the usual range of the targets, past which one does not stretch their scale
_MAX_SPREADS = 100  # from the centre, at which targets are clipped
_TAIL_ROWS = 10  # with so many rows beyond it, a quantile lies within the targets' range
_FITTED_VALUES = 4  # about as many values as validation rows choose: weights and epoch


@dataclass
class Quantiles(Numbers):
    """One level for each of several targets, or several levels for one target."""

    levels: float | list[float] = 0.5  # a list gives a column for each, even for one
    factor: float = 1.0  # the absolute error is twice the median's pinball loss
    widening: float = field(default=1.0, compare=False)  # of a forecast's intervals, in format 3

    is_squared_error = False

    @property
    def n_outputs(self) -> int:
        return self.width * np.size(self.levels)

    @property
    def has_tails(self) -> bool:
        return bool(np.any(np.not_equal(self.levels, 0.5)))

    def learn(self, y: np.ndarray, weights: np.ndarray) -> None:
        if isinstance(self.levels, list) and y.size > len(y):
            raise ValueError(
                f"y has {y.shape[1]} targets, but several quantiles need a single one. Fit one "
                "model for each target, or pass a single quantile."
            )
        low, high = self.limits if self.width else (np.inf, -np.inf)
        targets = y.reshape(len(y), -1)
        lowest, highest = np.fmin.reduce(targets), np.fmax.reduce(targets)
        # Quantiles stay within the targets so far, unless too few rows show where the tails end.
        n_in_tail = len(y) * (0.5 - np.abs(np.subtract(self.levels, 0.5)).max())
        slack = (
            (highest - lowest)
            * max(0, 1 - n_in_tail / _TAIL_ROWS)
            * (self.has_tails and not self.width)
        )
        super().learn(np.column_stack(list(map(_winsorize, targets.T))).reshape(y.shape), weights)
        floor = np.where(lowest >= 0, 0, -np.inf)
        lowest = self._hidden(lowest - slack, targets, -1)
        highest = self._hidden(highest + slack, targets, 1)
        self.limits = np.array([np.fmin(low, np.maximum(lowest, floor)), np.fmax(high, highest)])

    def _hidden(self, end: np.ndarray, targets: np.ndarray, side: int) -> np.ndarray:
        """Round an end of the targets' range outwards, unless it is the value of several rows."""
        distance, unit = end - self.center, self.spread.clip(NO_SPREAD)
        steps = np.sign(distance) * rounded_up((np.abs(distance) / unit).clip(1e-9))
        from_zero = side * rounded_up(np.abs(end).clip(1e-300))  # a single row has no spread
        coarse = np.where(self.spread > NO_SPREAD, self.center + unit * steps, from_zero)
        return np.where((targets == end).sum(0) > MIN_SOURCES, end, coarse)

    def clipped(self, y: np.ndarray) -> np.ndarray:
        """A quantile does not depend on how far off an outlier lies, but the loss's size would."""
        reach = _MAX_SPREADS * self.spread
        return np.asarray(y.reshape(len(y), -1).clip(self.center - reach, self.center + reach))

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
        density = 0.5 / (errors.abs().clamp(max=_REACH).nanmean(-2, keepdim=True) + 1e-9)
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


def _winsorize(values: np.ndarray) -> np.ndarray:
    """Pull outliers in. Each distinct value counts once, so that many zeros leave a range."""
    if not len(distinct := np.unique(values[~np.isnan(values)])):
        return values
    low, high = (
        np.quantile(distinct, 0.1, method="higher"),
        np.quantile(distinct, 0.9, method="lower"),
    )
    return (
        values.clip(low - _REACH * (high - low), high + _REACH * (high - low))
        if low < high
        else values
    )


def new_row_quantile(values: np.ndarray, weights: np.ndarray, level: float) -> float:
    """Return the value below which a new row falls with probability `level`; 0 without rows."""
    used = np.flatnonzero((weights > 0) & ~np.isnan(values))
    if not len(used):
        return 0.0
    order = used[np.argsort(values[used])]
    values, shares = values[order], weights[order]
    # A new row is as likely to fall beyond the ends as between two neighbours.
    below = (shares.cumsum() - (shares - shares.mean()) / 2) / (shares.sum() + shares.mean())
    found, median = np.interp([level, 0.5], below, values)
    # Past the outermost rows, the tails are taken to fall off exponentially.
    beyond = np.log(max(1, (1 - below[-1]) / (1 - level))) - np.log(max(1, below[0] / level))
    found += beyond * np.abs(values - median).mean()
    # Rows lie closer to what was fitted to them than new rows will.
    n_free = max(2, shares.sum() ** 2 / (shares @ shares) - _FITTED_VALUES)
    return float(median + (found - median) * (1 + _FITTED_VALUES / n_free))
