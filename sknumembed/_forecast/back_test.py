"""Forecast the latest rows from the earlier ones, to learn how a forecast should go on."""

import copy
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from scipy.special import logsumexp
from torch import Tensor

from sknumembed._fit.call import Call
from sknumembed._fit.fit import fit
from sknumembed._fit.recipe import MIN_ROWS_TO_HOLD_OUT
from sknumembed._forecast import recipe
from sknumembed._forecast.drift import with_drift, with_shrinkage, with_skews
from sknumembed._forecast.forecast import Forecast, series_keys
from sknumembed._forecast.intervals import Intervals
from sknumembed._forecast.reading import choose_columns_in_time, read_in_time
from sknumembed._forecast.residuals import Residuals, with_residuals
from sknumembed._forecast.spikes import Runs
from sknumembed._tables.model import TableModel
from sknumembed._targets.calibration import best_constant, fit_temperature, mean_loss
from sknumembed._targets.numbers import Numbers
from sknumembed._targets.quantiles import Quantiles


@dataclass
class Findings:
    """What the back-test found."""

    choices: dict[str, Any]  # the forecast's powers, trend_share, residual_share and memory
    trust: float = 1.0  # a factor on the logits of classes
    intervals: Intervals | None = None  # with the drift in the units of `y`


def back_test(
    call: Call, times: np.ndarray, series: list[int], powers: list[np.ndarray]
) -> Findings:
    """Fit a model without the latest rows, and see how it would best have forecast them.

    Each of the forecast's possible `powers` takes a fit of its own.
    """
    share = recipe.LATEST_SHARE
    cut = np.quantile(times, 1 - share, method="lower")
    cut = min(cut, np.max(times, where=times < times.max(), initial=-np.inf))
    if np.count_nonzero(times <= cut) < MIN_ROWS_TO_HOLD_OUT:
        return Findings({"powers": powers[0]})
    params: Any = copy.copy(call.params)
    vars(params).update(effort="standard", early_stopping="auto", callbacks=None, verbose=False)
    params.series_features, earlier = series, call.examples.take(np.flatnonzero(times <= cut))
    now, trials = time.monotonic(), []
    for number, own in enumerate(powers, 1):
        deadline = now + (call.deadline - now) * number / (len(powers) + 1)
        # The earlier rows alone may misread a column, as with codes that began as digits.
        columns = choose_columns_in_time(params, call.examples.data)
        target = copy.copy(call.target)
        trial = Call(params, target, earlier, deadline)
        model = fit(trial, partial(read_in_time, known=columns, choices={"powers": own})).model
        assert isinstance(model, TableModel)
        rows = Residuals.of(model, target, call.examples)
        past, later = (rows.take(np.flatnonzero(side)) for side in (times <= cut, times > cut))
        choices, outputs = _choose(model, past, later)
        findings = Findings(choices | {"powers": own})
        if isinstance(target, Quantiles):
            intervals = with_shrinkage(with_skews(None, past), past)
            forecast = replace(Forecast.of(model), **choices, intervals=intervals)
            found = with_drift(model, with_residuals(forecast, past, model), later)
            findings.intervals = replace(found, drift=found.drift * target.spread)
        trials.append((model, replace(later, outputs=outputs), findings))
    _, later, findings = trials[_best_trial(trials)]
    target, data = later.target, (later.targets, torch.from_numpy(later.weights))
    if target.is_discrete:
        constant = best_constant(target, later.targets.numpy(), later.weights)
        blend = fit_temperature(target, later.outputs, *data, constant)
        findings.trust = min(1.0, float(blend.weights))
        # the residuals are part of those logits
        findings.choices["residual_share"] *= findings.trust
    return findings


def _best_trial(trials: list[tuple[TableModel, Residuals, Findings]]) -> int:
    """Choose by the total error times its geometric mean over series, so small ones count too."""
    scores = []
    for model, later, _ in trials if len(trials) > 1 else []:
        assert isinstance(later.target, Numbers)
        errors = np.abs(np.subtract(*later.means())) * later.target.spread
        errors = np.nan_to_num(errors) * Forecast.of(model).scales_of(later.inputs).numpy()
        series = np.unique(series_keys(later.inputs).numpy(), return_inverse=True)[1]
        by_series = np.array([np.bincount(series, later.weights * own) for own in errors.T])
        logs, shares = np.log(by_series + 1e-300), np.bincount(series, later.weights)
        scores.append(np.sum(np.average(logs, 1, shares) + logsumexp(logs, 1)))
    return int(np.argmin(scores or [0]))


def _choose(
    model: TableModel, earlier: Residuals, later: Residuals
) -> tuple[dict[str, Any], Tensor]:
    """Return the choices for the forecast, and under them the outputs for the `later` rows."""
    fitted = Forecast.of(model)
    span = float(np.ptp(np.append(earlier.times, later.times)))
    memories, shares = [span * share for share in recipe.MEMORIES], np.linspace(0, 1, 5).tolist()
    # With few series there are too few residuals to judge a choice by, so they are also measured at
    # earlier times.
    n_origins = max(1, recipe.JUDGED_RESIDUALS // max(1, len(fitted.keys) - 1))
    origins = earlier.times.max() - memories[0] * 2 * np.arange(n_origins)
    pasts = [earlier.take(np.flatnonzero(earlier.times <= origin)) for origin in origins]
    paths = later.outputs - fitted.outputs(later.inputs)
    by_memory = {
        memory: [with_residuals(replace(fitted, memory=memory), past, model) for past in pasts]
        for memory in memories
    }

    def forecasts(memory: float, residual_share: float, trend_share: float) -> Iterator[Tensor]:
        for forecast in by_memory[memory]:
            yield paths + replace(
                forecast, residual_share=residual_share, trend_share=trend_share
            ).outputs(later.inputs)

    def loss(choice: tuple[float, float, float]) -> float:
        data = later.targets, torch.from_numpy(later.weights)
        return sum(mean_loss(later.target, outputs, *data) for outputs in forecasts(*choice))

    grid = list(product(memories, shares, shares))
    losses = np.array(list(map(loss, grid))) + 1e-12
    memory, residual_share, _ = grid[losses.argmin()]
    # The latest rows show only one change of the trend, so `trend_share` is an average over the
    # values that did well, not the single best.
    merits = (losses.min() / losses.reshape(-1, len(shares)).min(0)) ** recipe.MERIT_POWER
    trend_share = float(np.average(shares, weights=merits))
    # The choice from one window is noisy, so the residuals' autocorrelation corrects it. Residuals
    # that persist are worth carrying over, and those that do not are noise around a trend that has
    # held.
    whole = replace(fitted, trend_share=1.0).outputs(later.inputs)
    if (noise := _share_of_noise(replace(later, outputs=paths + whole))) is not None:
        residual_share = max(residual_share, (1 - noise) ** 2)
        trend_share += (1 - trend_share) * noise
    choices = {"memory": memory, "residual_share": residual_share, "trend_share": trend_share}
    return choices, next(forecasts(**choices))


def _share_of_noise(rows: Residuals) -> float | None:
    """Return the share of the residuals' mean square that a series' next row does not repeat."""
    series, shares = series_keys(rows.inputs).numpy(), []
    for misses in rows.misses().T:
        runs = Runs.of(misses, series, rows.times)
        if (steps := np.diff(runs.values)[np.diff(runs.series) == 0]).any():
            shares.append(min(1.0, np.mean(steps**2) / np.mean(runs.values**2) / 2))
    return float(np.mean(shares)) if shares else None
