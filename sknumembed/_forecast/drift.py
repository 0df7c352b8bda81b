"""Measure how a forecast's errors grow with the horizon, and fit its intervals to that."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.special import ndtr, ndtri

from sknumembed._fit.recipe import MIN_ROWS_TO_HOLD_OUT
from sknumembed._forecast import recipe
from sknumembed._forecast.forecast import Forecast, series_keys
from sknumembed._forecast.intervals import Intervals
from sknumembed._forecast.residuals import Residuals, with_residuals
from sknumembed._tables.model import TableModel
from sknumembed._targets.numbers import known_mean
from sknumembed._targets.quantiles import Quantiles, new_row_quantile

_DEVIATIONS_PER_STEP = np.sqrt(np.pi / 2)  # normal steps: their standard deviation over their mean


def with_skews(earlier: Intervals | None, rows: Residuals, share: float = 1.0) -> Intervals:
    """Move the skews towards those of training `rows`, which are this `share` of all so far."""
    assert isinstance(rows.target, Quantiles)
    skews, deviates = rows.mean_misses(), ndtri(np.atleast_1d(rows.target.levels))
    if earlier:
        return replace(earlier, skews=earlier.skews + share * (skews - earlier.skews))
    return Intervals(deviates, skews, np.ones_like(skews), *np.zeros((3, len(skews))))


def with_shrinkage(
    intervals: Intervals, rows: Residuals, steps: np.ndarray | None = None
) -> Intervals:
    """Narrow the quantiles of `rows` to the spread of the `steps` from a series' row to its next.

    No forecast from a last row errs by less. By default they are the steps among the `rows`.
    """
    if not rows.target.has_tails:
        return intervals
    lower, upper, deviates = _bounds(intervals, rows.target.predictions(rows.outputs).numpy())
    deviations = ((upper - lower).mean(0) / np.ptp(deviates)).clip(1e-300)
    sizes = np.abs(rows.steps() if steps is None else steps)
    is_measured = np.isfinite(sizes).sum(0) >= MIN_ROWS_TO_HOLD_OUT
    found = np.minimum(_DEVIATIONS_PER_STEP * known_mean(sizes, rows.weights), deviations)
    noise = np.where(is_measured, found, intervals.shrinkage * deviations)
    return replace(intervals, shrinkage=noise / deviations, noise=noise)


def with_drift(model: TableModel, forecast: Forecast, later: Residuals) -> Intervals:
    """Fit the drift of the `forecast` to rows that neither it nor the `model` has learnt.

    Near horizons would get only a few errors from one forecast, so it is repeated from several
    origins, between which the residuals move on as in an update.
    """
    intervals, target = forecast.intervals, later.target
    assert intervals and isinstance(target, Quantiles)
    later = _without_episodes(later)
    times = np.unique(later.times[later.times > forecast.latest_time])
    if not target.has_tails or len(times) < max(1, intervals.n_times):
        return intervals  # a drift that was measured on more times is better
    window = float(times[-1] - forecast.latest_time)
    paths = later.outputs - Forecast.of(model).without_residuals().outputs(later.inputs)
    if len(times) == 1:  # one time shows no growth, so errors last as residuals do
        misses = replace(later, outputs=paths + forecast.outputs(later.inputs)).misses()
        intervals = with_shrinkage(intervals, later, misses - intervals.skews)
        drift = forecast.residual_share * intervals.noise
        growth = np.full_like(drift, recipe.PRIOR_GROWTH)
        return replace(intervals, drift=drift, growth=growth, window=window, n_times=1)
    if not intervals.noise.any():
        intervals = with_shrinkage(intervals, later)
    starts = np.unique(
        np.quantile(times, np.linspace(0, 1, recipe.ORIGINS + 1)[:-1], method="lower")
    )
    forecasts = []
    for start, stop in pairwise([*starts, np.inf]):
        rows = np.flatnonzero(later.times >= start)
        ahead, is_continued = forecast.horizons(later.inputs[rows])
        outputs = paths[rows] + forecast.outputs(later.inputs[rows])
        outputs = target.predictions(intervals.narrowed(outputs, is_continued))
        # The first error of a new series says nothing about the horizon.
        is_judged = (is_continued | ~is_continued.any()).numpy()[:, 0]
        parts = rows, ahead.numpy()[:, 0] / window, outputs.numpy()
        forecasts.append([part[is_judged] for part in parts])
        forecast = with_residuals(forecast, later.take(rows[later.times[rows] < stop]), model)
    rows, horizons, quantiles = (np.concatenate(part) for part in zip(*forecasts, strict=True))
    lower, upper, deviates = _bounds(intervals, quantiles, intervals.shrinkage)
    y, coverage = later.targets.numpy()[rows], float(np.ptp(ndtr(deviates)))
    needed = np.maximum((y - lower) / deviates[0], (y - upper) / deviates[1])
    # Every origin reaches the near horizons, and only the first the furthest. All count alike.
    weights = later.weights[rows] / (1 + (len(starts) - 1) * (1 - horizons).clip(0))
    n_series = len(np.unique(series_keys(later.inputs)))
    drift, growth = np.zeros((2, needed.shape[1]))
    for number, own in enumerate(needed.T):
        known = ~np.isnan(own)
        noise = float(intervals.noise[number])
        errors = _Errors(own[known], horizons[known], weights[known], noise, coverage)
        # Only a constant margin is sure to keep a constraint on the time.
        if model.roles.time not in model.roles.constrained:
            best = min(recipe.GROWTH_POWERS, key=errors.pinball_loss)
            growth[number] = (n_series * best + recipe.PRIOR_GROWTH) / (n_series + 1)
        drift[number] = errors.drift(growth[number]) * (1 + recipe.SPARE_DRIFT / n_series)
    return replace(intervals, drift=drift, growth=growth, window=window, n_times=len(times))


@dataclass
class _Errors:
    """The margins that forecasts of one target would have `needed` to cover their rows."""

    needed: np.ndarray
    horizons: np.ndarray  # as shares of the longest
    weights: np.ndarray
    noise: float
    coverage: float  # that the interval claims

    def drift(self, growth: float) -> float:
        """Return the least drift at the longest horizon that gives the claimed coverage."""
        sizes = np.sqrt(np.abs(self.needed) * (np.abs(self.needed) + 2 * self.noise))
        drifts = np.sign(self.needed) * sizes / self.horizons**growth
        return max(0.0, new_row_quantile(drifts, self.weights, self.coverage))

    def pinball_loss(self, growth: float) -> float:
        margins = np.hypot(self.noise, self.drift(growth) * self.horizons**growth) - self.noise
        excess = self.needed - margins
        return float(self.weights @ (excess * (self.coverage - (excess < 0))))


def _without_episodes(rows: Residuals) -> Residuals:
    """Leave out the few times, such as a holiday, whose errors dwarf those of all the others."""
    misses = np.nan_to_num(rows.misses())
    steps = np.unique(rows.times, return_inverse=True)[1]
    sizes = np.bincount(steps, np.abs(misses - np.median(misses, 0)).sum(1)) / np.bincount(steps)
    usual = np.quantile(sizes, 1 - recipe.EPISODE_SHARE)
    return rows.take(np.flatnonzero(sizes[steps] <= recipe.SPIKE_GAP * usual)) if usual else rows


def _bounds(
    intervals: Intervals, quantiles: np.ndarray, shrinkage: np.ndarray | float = 1.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ends of each row's widest interval (rows, targets), and their two deviates.

    Where the levels all lie on one side, the outermost is mirrored at the centre: rows that drifted
    away from it might as well have drifted towards it.
    """
    deviates = intervals.deviates
    quantiles = quantiles.reshape(len(quantiles), -1, len(deviates))
    if deviates.min() < 0 < deviates.max():
        ends = [deviates.argmin(), deviates.argmax()]
        return quantiles[..., ends[0]], quantiles[..., ends[1]], deviates[ends]
    outermost = np.abs(deviates).argmax()
    centres = quantiles.mean(2) + shrinkage * intervals.skews
    distances = (quantiles[..., outermost] - centres) * np.sign(deviates[outermost])
    return centres - distances, centres + distances, abs(deviates[outermost]) * np.array([-1, 1])
