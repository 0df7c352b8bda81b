"""Fit on rows in time.

The model itself is fitted as any other, around a trend. Before that, a back-test on the latest rows
chooses how the trend and each series' lead go on, and how much less sure of later rows to be.
"""

import copy
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, cast

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from sknumembed._fit.call import Call, Fitted
from sknumembed._fit.recipe import MIN_ROWS_TO_HOLD_OUT
from sknumembed._fit.verbs import train
from sknumembed._tables import recipe
from sknumembed._tables.baseline import Baseline, baseline_inputs
from sknumembed._tables.leads import Residuals, with_leads
from sknumembed._tables.model import TableModel
from sknumembed._tables.parameters import TableParameters
from sknumembed._tables.series import find_strays, warn_of_numbered_dates
from sknumembed._targets.calibration import best_constant, dispersion, fit_mix, fit_shift, mean_loss
from sknumembed._targets.numbers import Numbers
from sknumembed._targets.quantiles import Quantiles, new_row_quantile
from sknumembed.encoding._selection import column_mask


def train_in_time(call: Call) -> Fitted:
    """Fit or update `call.model`, and leave each series where its latest rows stand."""
    model, target = call.model, call.target
    is_update = call.count_earlier_rows(call.examples.data.n_rows) > 0
    call, times, series = _with_credible_times(call)
    _check_series(call, series)
    lowest = _lowest_target(call)
    if is_update:
        model.baseline = model.baseline and _learn_from_later_rows(call)
        fitted = train(call)
    else:
        if not np.ptp(times):
            _tell_of_a_single_time(call)
        elif call.earlier:
            _spread_time_bins(model, times)
        lessons = _back_test(call, times, series)
        model.baseline, model.choices = None, lessons.choices
        fitted = train(call)
        if not call.validation:  # the user's own later rows have calibrated the model already
            _temper(call, lessons)
    if model.baseline:
        rows = Residuals.of(model, target, call.examples)
        model.baseline = with_leads(model.baseline, rows, model)
    if isinstance(target, Numbers) and target.link == "identity":
        target.limits = np.array([lowest, np.full_like(lowest, np.inf)])
    return fitted


@dataclass
class Lessons:
    """What the back-test found."""

    choices: dict[str, float]  # of the baseline's `continuation`, `carry` and `memory`
    trust: float = 1.0  # a factor on the logits of classes
    margin: float = 0.0  # by which a quantile moves out, for each standard normal deviate


def _with_credible_times(call: Call) -> tuple[Call, np.ndarray, list[int]]:
    """Leave out rows with stray times. Also return the others' times, and the series' columns."""
    model, examples = call.model, call.examples
    if not call.earlier:  # the fit chooses its encoder again, without the stray rows
        model, params = TableModel(), cast(TableParameters, call.params)
        model.choose_encoder(params, examples.data, examples.weights, is_chunk=False)
    roles = replace(model.roles, offset=None, series=[])
    times = baseline_inputs(examples.data, model.encoder, roles, "identity")[:, 1].numpy()
    if (column := model.encoder.columns[roles.time]).kind == "numeric":
        warn_of_numbered_dates(column.name, times)
    span, known = np.inf, model.baseline
    if known and known.slopes.any():  # it has then seen more than one time
        span = 2 * abs(max(known.end, known.last_times.max()) - known.middle)
    kept = np.flatnonzero(~find_strays(examples.data, roles.time, times, span))
    if len(kept) < len(times):
        call = replace(call, examples=examples.take(kept))
    return call, times[kept], model.roles.series


def _check_series(call: Call, series: list[int]) -> None:
    given = cast(TableParameters, call.params).series_features
    named = np.flatnonzero(column_mask("series_features", given, call.examples.data)).tolist()
    if not isinstance(given, str) and named != series:
        raise ValueError("series_features cannot change while a model is trained on. Fit afresh.")


def _tell_of_a_single_time(call: Call) -> None:
    """Only a stream may begin so, and it then cannot tell a series' name from a row's."""
    if not call.is_streaming:
        raise ValueError("time_feature has the same value in every row, so it gives no order.")
    is_auto = isinstance(cast(TableParameters, call.params).series_features, str)
    if is_auto and call.examples.data.n_rows > 1:
        warnings.warn(
            "time_feature has a single value in the first chunk, so no series can be found. Name "
            "their columns in series_features, pass None, or begin with a chunk of several times.",
            stacklevel=2,
        )


def _spread_time_bins(model: TableModel, times: np.ndarray) -> None:
    """Past its last bin a network is flat, and could not learn where the trend has bent since."""
    model.network = ensemble = copy.deepcopy(model.network)  # a failure must leave the old one
    for network, spec in zip(ensemble.networks, ensemble.spec["networks"], strict=True):
        if block := spec["blocks"].get("time"):
            old = network.blocks["time"].layer.edges[0]
            places = np.quantile(np.unique(times), np.linspace(0, 1, len(old)))
            new = model.scaler.transform(places[:, None], block["features"])[:, 0]
            if new[-1] > float(old[-1]) and (np.diff(new) > 0).all():
                block["bin_edges"] = [old.copy_(torch.from_numpy(new)).tolist()]


def _lowest_target(call: Call) -> np.ndarray:
    """A trend may lead out of the range of training, but not below 0 if no target ever was."""
    if not isinstance(call.target, Numbers):
        return np.zeros(0)
    lowest = np.fmin.reduce(call.examples.y.reshape(call.examples.data.n_rows, -1))
    if call.earlier:
        lowest = np.fmin(lowest, call.target.limits[0])
    return np.where(lowest >= 0, 0, -np.inf)


def _back_test(call: Call, times: np.ndarray, series: list[int]) -> Lessons:
    """Fit a model without the latest rows, and see how it would best have forecast them."""
    share = max(recipe.LATEST_SHARE, call.params.validation_fraction)
    cut = np.quantile(times, 1 - share, method="lower")
    cut = min(cut, np.max(times, where=times < times.max(), initial=-np.inf))
    if np.count_nonzero(times <= cut) < MIN_ROWS_TO_HOLD_OUT:
        return Lessons({})
    params: Any = copy.copy(call.params)
    vars(params).update(effort="standard", early_stopping="auto", callbacks=None, verbose=False)
    params.series_features, earlier = series, call.examples.take(np.flatnonzero(times <= cut))
    halfway = (time.monotonic() + call.deadline) / 2

    def residuals_of(model: TableModel) -> Residuals:
        target = copy.copy(call.target)
        train(Call(params, model, target, None, earlier, None, None, halfway, False))
        return Residuals.of(model, target, call.examples)

    try:
        rows = residuals_of(model := TableModel())
    except ValueError:  # the earlier rows may misread a column, as with codes that began as digits
        model = TableModel()
        model.choose_encoder(params, call.examples.data, call.examples.weights, False)
        rows = residuals_of(model)
    target = rows.target
    past, later = (rows.take(np.flatnonzero(side)) for side in (times <= cut, times > cut))
    lessons, data = Lessons({}), (later.targets, torch.from_numpy(later.weights))
    if model.baseline:
        lessons.choices, later.outputs = _choose(model, past, later)
    if target.is_discrete:
        constant = best_constant(target, later.targets.numpy(), later.weights)
        mix = fit_mix(
            target, later.outputs[:, None], *data, constant, torch.ones(1, dtype=torch.float64)
        )
        lessons.trust = min(1.0, float(mix.weights))
        if model.baseline:  # the leads were among the logits that proved too sure
            lessons.choices["carry"] *= lessons.trust
    elif isinstance(target, Quantiles):
        # The further half of the window lies further ahead than most forecasts do.
        nearer = later.take(np.flatnonzero(later.times <= np.median(later.times)))
        lessons.margin = _needed_margin(target, nearer) * float(target.spread.mean())
    return lessons


def _choose(
    model: TableModel, earlier: Residuals, later: Residuals
) -> tuple[dict[str, float], Tensor]:
    """Return the choices for the baseline, and under them the outputs for the `later` rows."""
    assert model.baseline
    span = float(np.ptp(np.append(earlier.times, later.times)))
    memories, shares = [span * share for share in recipe.MEMORIES], np.linspace(0, 1, 5).tolist()
    # A few series show too few leads to judge by, so theirs are also taken at earlier times.
    n_origins = max(1, recipe.JUDGED_LEADS // max(1, len(model.baseline.keys) - 1))
    origins = earlier.times.max() - memories[0] * 2 * np.arange(n_origins)
    pasts = [earlier.take(np.flatnonzero(earlier.times <= origin)) for origin in origins]
    paths = later.outputs - model.baseline.outputs(later.inputs)
    baselines = {
        memory: [with_leads(replace(model.baseline, memory=memory), past, model) for past in pasts]
        for memory in memories
    }

    def forecasts(memory: float, carry: float, continuation: float) -> Iterator[Tensor]:
        for baseline in baselines[memory]:
            yield paths + replace(baseline, carry=carry, continuation=continuation).outputs(
                later.inputs
            )

    def loss(choice: tuple[float, float, float]) -> float:
        data = later.targets, torch.from_numpy(later.weights)
        return sum(mean_loss(later.target, outputs, *data) for outputs in forecasts(*choice))

    grid = list(product(memories, shares, shares))
    losses = np.array(list(map(loss, grid))) + 1e-12
    memory, carry, _ = grid[losses.argmin()]
    # One window shows only one turn of the trend, so its share is a mean over those that did well.
    merits = (losses.min() / losses.reshape(-1, len(shares)).min(0)) ** recipe.MERIT_POWER
    continuation = float(np.average(shares, weights=merits))
    choices = {"memory": memory, "carry": carry, "continuation": continuation}
    return choices, next(forecasts(**choices))


def _needed_margin(target: Quantiles, later: Residuals) -> float:
    """Return the least margin under which the outermost quantiles hold for the `later` rows."""
    levels = np.broadcast_to(target.levels, target.n_outputs)
    is_outer = np.isin(levels, [levels.min(), levels.max()]) & (levels != 0.5)
    if not is_outer.any():
        return 0.0
    misses = (later.targets - target.predictions(later.outputs)).numpy()[:, is_outer]
    needed = np.fmax.reduce(misses / ndtri(levels[is_outer]), axis=1)
    coverage = (levels.max() if levels.max() > 0.5 else 1) - levels.min() * (levels.min() < 0.5)
    return max(0.0, new_row_quantile(needed, later.weights, coverage))


def _temper(call: Call, lessons: Lessons) -> None:
    """Be as much less sure of later rows as the back-test had to be."""
    network, target = call.model.network, call.target
    if isinstance(target, Quantiles):
        target.widening = 1.0  # only files of format 3 have another
        deviates = lessons.margin * ndtri(target.levels) / target.spread.mean()
        network.offsets += torch.tensor(deviates)
    elif lessons.trust < 1:
        network.mix *= lessons.trust
        rows = Residuals.of(call.model, target, call.examples)
        network.offsets += fit_shift(target, rows.outputs, rows.targets, torch.tensor(rows.weights))


def _learn_from_later_rows(call: Call) -> Baseline:
    """Before new rows are learnt, let them correct the shares of the trend and of the leads."""
    baseline, rows = call.model.baseline, Residuals.of(call.model, call.target, call.examples)
    shares = {"continuation": baseline.continuation, "carry": baseline.carry}
    outputs = rows.outputs + baseline.parts(rows.inputs)[:, 2] / torch.tensor(baseline.units)
    first, second = call.target.derivatives(outputs, rows.targets)
    weights, now = torch.from_numpy(rows.weights)[:, None], baseline.outputs(rows.inputs)
    raised = (replace(baseline, **{name: share + 1}) for name, share in shares.items())
    moves = torch.stack([(own.outputs(rows.inputs) - now).expand_as(first) for own in raised])
    # One Newton step, against a prior that a few rows cannot overcome.
    prior = recipe.SHARE_PRECISION * dispersion(call.target, first, second, weights)
    hessian = (moves * second * weights).flatten(1) @ moves.flatten(1).T + prior * torch.eye(2)
    steps = torch.linalg.pinv(hessian) @ (moves * first * weights).sum((1, 2))
    found = (torch.tensor(list(shares.values())) - steps).clamp(0, 1).tolist()
    return replace(baseline, **dict(zip(shares, found, strict=True)))
