"""Measure each series' recent residual: how far its latest rows lie above the model's outputs."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from sknumembed._fit.examples import Examples
from sknumembed._forecast import recipe
from sknumembed._forecast.forecast import Forecast, series_keys
from sknumembed._forecast.spikes import Runs, deviations_of
from sknumembed._forecast.trend import as_columns
from sknumembed._tables.model import TableModel
from sknumembed._targets.base import Target
from sknumembed._targets.classes import Classes
from sknumembed._targets.numbers import known_mean
from sknumembed._targets.quantiles import Quantiles
from sknumembed.encoding._blurring import rounded_up


@dataclass
class Residuals:
    """Rows in time, with their encoded targets, and raw outputs that carry no residual over.

    Both are in units of the series' scale.
    """

    target: Target
    inputs: Tensor  # of the forecast
    outputs: Tensor
    targets: Tensor
    weights: np.ndarray

    @classmethod
    def of(cls, model: TableModel, target: Target, examples: Examples) -> "Residuals":
        y, shares = target.as_numbers(examples.y, "y"), examples.weights / examples.weights.max()
        targets, weights = target.encode(y, shares)
        inputs = model.baseline_inputs(examples.data)
        outputs = torch.from_numpy(model.evaluate(examples.data, model.ensemble_outputs))
        outputs = outputs + Forecast.of(model).without_residuals().outputs(inputs)
        if (scales := model.scales_of(examples.data)) is not None:
            targets = targets / scales
        return cls(target, inputs, outputs, torch.from_numpy(targets), weights / weights.mean())

    @property
    def times(self) -> np.ndarray:
        return self.inputs[:, 1].numpy()

    def take(self, rows: np.ndarray) -> "Residuals":
        inputs, outputs, targets = (x[rows] for x in (self.inputs, self.outputs, self.targets))
        return Residuals(self.target, inputs, outputs, targets, self.weights[rows])

    def means(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the observed and the predicted (rows, targets), with probabilities for classes."""
        target, predicted = self.target, self.target.predictions(self.outputs).numpy()
        observed = as_columns(target, self.targets.numpy()).astype(float)
        if isinstance(target, Quantiles):
            predicted = predicted.reshape(*observed.shape, -1).mean(2)
        return observed, predicted[:, -observed.shape[1] :]

    def misses(self) -> np.ndarray:
        """Return the residuals; under the log link, relative to the prediction."""
        observed, predicted = self.means()
        return np.asarray((observed - predicted) / (predicted if self.target.link == "log" else 1))

    def steps(self) -> np.ndarray:
        """Return how far each miss lies above its series' previous one; NaN for a first one."""
        misses, series = self.misses(), series_keys(self.inputs).numpy()
        steps = np.full(misses.shape, np.nan)
        for own, column in zip(steps.T, misses.T, strict=True):
            runs = Runs.of(column, series, self.times)
            own[runs.rows[1:]] = np.where(np.diff(runs.series), np.nan, np.diff(runs.values))
        return steps

    def mean_misses(self) -> np.ndarray:
        return known_mean(self.misses(), self.weights)

    def recent_means(
        self, series: np.ndarray, n_series: int, memory: float, skews: np.ndarray | None = None
    ) -> np.ndarray:
        """Return (series, targets) in the units of the raw outputs; 0 for a series without rows.

        These are exponentially weighted means of the residuals, the most extreme ones winsorised.
        """
        target, (observed, predicted) = self.target, self.means()
        if not target.is_discrete:
            deviations = deviations_of(self.misses(), series, self.times)
            rare = np.quantile(np.abs(deviations), 1 - recipe.ODD_ROWS / 2, 0, method="lower")
            limits = recipe.SPIKE_GAP * rare
            excess = deviations - deviations.clip(-limits, limits)
            observed = observed - excess * (predicted if target.link == "log" else 1)
        if isinstance(target, Quantiles):  # a quantile lies off the mean on purpose
            predicted = predicted + (self.mean_misses() if skews is None else skews)
        age = last_times(series, n_series, self.times)[series] - self.times
        shares = (self.weights * np.exp(-age / max(memory, 1e-200)))[:, None] * ~np.isnan(observed)
        sums = np.zeros((3, n_series, observed.shape[1]))
        for total, values in zip(sums, (1, np.nan_to_num(observed), predicted), strict=True):
            np.add.at(total, series, shares * values)
        if target.link == "identity":
            return np.asarray((sums[1] - sums[2]) / sums[0].clip(1e-200))
        # A prior at the prediction keeps the result finite where the latest targets are all 0.
        typical = predicted.mean(0)
        if target.link == "log":
            typical = np.minimum(typical, sums[2] / sums[0].clip(1e-200) + 1e-9 * typical)
        means = (sums[1:] + recipe.RESIDUAL_PRIOR * typical) / (sums[0] + recipe.RESIDUAL_PRIOR)
        is_log = target.link == "log" or (isinstance(target, Classes) and target.n_outputs > 1)
        seen, expected = np.log(means.clip(1e-200)) if is_log else logit(means)
        return np.asarray(seen - expected)


def last_times(series: np.ndarray, n_series: int, times: np.ndarray) -> np.ndarray:
    latest = np.full(n_series, -np.inf)
    np.maximum.at(latest, series, times)
    return latest


def _latest_misses(rows: Residuals, series: np.ndarray, n_series: int) -> np.ndarray:
    """Return the running median of each series' residuals at its end; NaN without rows."""
    misses = rows.misses()
    latest = np.full((n_series, misses.shape[1]), np.nan)
    for own, column in zip(latest.T, misses.T, strict=True):
        runs = Runs.of(column, series, rows.times)
        ends = np.bincount(runs.series).cumsum() - 1
        medians = runs.values - runs.deviations()[0]
        own[series[runs.rows[ends]]] = medians[ends]
    return latest


def later_spikes(forecast: Forecast, rows: Residuals) -> tuple[np.ndarray, Forecast]:
    """Mark an update's spikes. The stored residuals stand in for the earlier neighbours."""
    series, misses = forecast.find_series(rows.inputs).numpy(), rows.misses()
    residuals = forecast.residuals / forecast.units
    residuals = np.expm1(residuals) if rows.target.link == "log" else residuals
    # Where the last update ended on a spike, a next row on the same side confirms it.
    values = np.vstack([misses, residuals, residuals + 1e100 * forecast.last_spikes])
    numbers = np.r_[series, np.tile(np.arange(len(residuals)), 2)]
    times = np.r_[rows.times, np.repeat([-np.inf, -1e300], len(residuals))]
    deviations = deviations_of(values, numbers, times)[: len(series)]
    deviations *= np.isfinite(forecast.last_times)[series, None]  # a new series has no neighbours
    sides = np.sign(deviations) * (np.abs(deviations) > recipe.SPIKE_GAP * forecast.reach)
    sides *= forecast.reach > 0
    is_last = rows.times == last_times(series, len(residuals), rows.times)[series]
    last_spikes = forecast.last_spikes.copy()
    last_spikes[series[is_last]] = sides[is_last]
    forecast = replace(forecast, last_spikes=last_spikes)
    return sides.any(1), with_reach(forecast, deviations * (sides == 0))


def with_reach(forecast: Forecast, deviations: np.ndarray) -> Forecast:
    """Extend the `reach` to the largest of the deviations, rounded since it is one row's own."""
    largest = np.abs(deviations).max(0)
    coarse = rounded_up(largest.clip(1e-300)) * (largest > 0)
    return replace(forecast, reach=coarse.clip(forecast.reach))


def with_residuals(forecast: Forecast, rows: Residuals, model: TableModel) -> Forecast:
    """Move each series on to where `rows` leave it."""
    columns = [model.encoder.categories[index] for index in model.roles.series]
    is_named = (rows.inputs[:, 2:].numpy() != [c.unknown_code for c in columns]).all(1)
    # Adding a residual makes a jump, which could go against a constraint on the time.
    if not is_named.any() or model.roles.time in model.roles.constrained:
        return forecast
    rows = rows.take(np.flatnonzero(is_named))
    forecast = forecast.with_series(rows.inputs)
    keys, residuals, ends = forecast.keys, forecast.residuals, forecast.last_times
    series = forecast.find_series(rows.inputs).numpy()
    skews = forecast.intervals.skews if forecast.intervals else None
    found = rows.recent_means(series, len(keys), forecast.memory, skews) * forecast.units

    # The earlier residual keeps the weight that its rows would have, which falls with their age.
    last, first = (sign * last_times(series, len(keys), sign * rows.times) for sign in (1, -1))
    is_moved, kept = (last >= ends) & np.isfinite(last), np.ones(len(keys))
    covered = last[is_moved] - np.minimum(first, ends)[is_moved]
    kept[is_moved] = np.exp(-covered / max(forecast.memory, 1e-200))
    residuals = kept[:, None] * residuals + (1 - kept[:, None]) * found

    # After a jump the earlier rows tell nothing of a series' level.
    latest = _latest_misses(rows, series, len(keys))
    if rows.target.link == "log":
        latest = np.log1p(latest.clip(-0.999))
    has_jumped = np.abs(latest - residuals / forecast.units) > recipe.SPIKE_GAP * forecast.reach
    has_jumped &= is_moved[:, None] & (forecast.reach > 0)
    residuals = np.where(has_jumped, latest * forecast.units, residuals)
    return replace(forecast, residuals=residuals, last_times=np.maximum(last, ends))
