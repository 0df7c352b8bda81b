"""Fit on rows in time.

The model itself is fitted as any other, around a trend. Before that, a back-test on the latest rows
chooses how the trend and each series' residual go on, and how much less sure of later rows to be.
"""

import copy
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit.call import Call, Fitted
from sknumembed._fit.fit import fit
from sknumembed._fit.recipe import MIN_ROWS_TO_HOLD_OUT
from sknumembed._forecast import recipe
from sknumembed._forecast.back_test import Findings, back_test
from sknumembed._forecast.drift import with_drift, with_shrinkage, with_skews
from sknumembed._forecast.residuals import Residuals, later_spikes, with_reach, with_residuals
from sknumembed._paths.network.configs import BinsConfig
from sknumembed._tables.baseline import Baseline, baseline_inputs, series_keys
from sknumembed._tables.ensemble import TableEnsemble
from sknumembed._tables.model import Columns, TableModel
from sknumembed._tables.parameters import TableParameters
from sknumembed._tables.reading import choose_columns, extend_columns, read_table
from sknumembed._tables.series import find_strays, warn_of_numbered_dates
from sknumembed._tables.spikes import deviations_of, find_spikes, unexplained
from sknumembed._tables.trend import size_power
from sknumembed._targets.calibration import dispersion, fit_shift
from sknumembed._targets.numbers import Numbers
from sknumembed._targets.quantiles import Quantiles
from sknumembed._warnings import warn
from sknumembed.encoding._containers import column_mask
from sknumembed.encoding._features import Role
from sknumembed.encoding._scaling import dense_columns


def fit_in_time(call: Call) -> Fitted:
    """Fit or update a model, and leave each series where its latest rows stand."""
    columns = call.earlier_model if call.mode.adds_rows else _columns(call)
    _check_series(call, columns.roles.series)
    call = _without_spikes(_with_credible_times(call, columns), columns)
    if call.earlier and not call.examples.data.n_rows:  # a small update may be all spikes
        return call.earlier
    lowest, target = _lowest_target(call), call.target
    fitted = _update(call) if call.mode.adds_rows else _fit_after_back_test(call, columns)
    model = _with_latest_residuals(cast(TableModel, fitted.model), call)
    if isinstance(target, Numbers) and target.link == "identity":
        target.limits = np.array([lowest, np.full_like(lowest, np.inf)])
    return replace(fitted, model=model)


def _update(call: Call) -> Fitted:
    """What the ensemble learns of the series' residuals must not be added a second time."""
    typical = call.earlier_model.summary.quantiles
    before = call.earlier_model.mean_outputs(typical)
    fitted = fit(_going_on_with(call, baseline=_learn_from_later_rows(call)), read_table)
    model = cast(TableModel, fitted.model)
    baseline = model.baseline
    assert baseline
    shift = (model.mean_outputs(typical) - before).reshape(len(baseline.slopes), -1).mean(1)
    is_known = np.isfinite(baseline.last_times)[:, None]
    baseline = replace(baseline, residuals=baseline.residuals - shift * baseline.units * is_known)
    return replace(fitted, model=replace(model, baseline=baseline))


def _fit_after_back_test(call: Call, columns: Columns) -> Fitted:
    inputs = _inputs(call, columns)
    if not np.ptp(times := inputs[:, 1].numpy()):
        _check_single_time(call)
    elif call.earlier:
        call = _going_on_with(call, network=_with_spread_time_bins(call.earlier_model, times))
    findings = back_test(call, times, columns.roles.series, _size_powers(call, inputs))
    fitted = fit(_going_on_with(call, baseline=None), partial(read_table, choices=findings.choices))
    model = cast(TableModel, fitted.model)
    if not call.validation:  # the user's own later rows have calibrated the model already
        _temper(model, call, findings)
    if isinstance(call.target, Quantiles):
        call.target.widening = 1.0  # only files of format 3 have another
    if found := findings.intervals:
        assert model.baseline
        intervals = replace(found, drift=found.drift / model.baseline.units)
        model = replace(model, baseline=replace(model.baseline, intervals=intervals))
    return replace(fitted, model=model)


def _with_latest_residuals(model: TableModel, call: Call) -> TableModel:
    baseline = model.baseline
    assert baseline
    rows = Residuals.of(model, call.target, call.examples)
    if not call.target.is_discrete:
        deviations = deviations_of(rows.misses(), series_keys(rows.inputs).numpy(), rows.times)
        baseline = with_reach(baseline, deviations)
    n_earlier = call.prior_rows
    # An update has too few rows to give intervals to the model of an older file.
    if isinstance(call.target, Quantiles) and (baseline.intervals or not n_earlier):
        share = len(rows.times) / (len(rows.times) + n_earlier)
        intervals = with_skews(baseline.intervals, rows, share)
        if intervals.n_times:  # narrower intervals need a drift to make up for it
            intervals = with_shrinkage(intervals, rows)
        baseline = replace(baseline, intervals=intervals)
    return replace(model, baseline=with_residuals(baseline, rows, model))


def _going_on_with(call: Call, **changes: Any) -> Call:
    """Let the call go on from a copy of its earlier model, if it has one, with these changes."""
    if not call.earlier:
        return call
    model = replace(call.earlier_model, **changes)
    return replace(call, earlier=replace(call.earlier, model=model))


def _columns(call: Call) -> Columns:
    """Read the columns for their times and series alone. The fit reads them from clean rows."""
    given = cast(TableParameters, call.params), call.examples.data
    return extend_columns(call.earlier_model, *given) if call.earlier else choose_columns(*given)


def _inputs(call: Call, columns: Columns) -> Tensor:
    """Return the rows' `baseline_inputs`, also before there is a baseline."""
    link = "identity" if columns.roles.offset is None else call.target.link
    return baseline_inputs(call.examples.data, columns.encoder, columns.roles, link)


def _without(call: Call, is_left_out: np.ndarray) -> Call:
    kept = np.flatnonzero(~is_left_out)
    return replace(call, examples=call.examples.take(kept)) if is_left_out.any() else call


def _with_credible_times(call: Call, columns: Columns) -> Call:
    roles = replace(columns.roles, offset=None, series=[])
    times = baseline_inputs(call.examples.data, columns.encoder, roles, "identity")[:, 1].numpy()
    assert roles.time is not None
    column, role = columns.encoder.columns[roles.time], columns.encoder.features[roles.time].role
    if role is Role.NUMBER:
        warn_of_numbered_dates(column.name, times)
    span, known = np.inf, columns.baseline
    if known and known.slopes.any():  # it has then seen more than one time
        span = 2 * abs(max(known.end, known.last_times.max()) - known.middle)
    return _without(call, find_strays(column.name, times, span))


def _without_spikes(call: Call, columns: Columns) -> Call:
    """Under most losses one wild target would move every part of the model."""
    examples, target, roles = call.examples, call.target, columns.roles
    if target.is_discrete:
        return call
    inputs, y = _inputs(call, columns), target.as_numbers(examples.y, "y")
    times, series = inputs[:, 1].numpy(), series_keys(inputs).numpy()
    if call.mode.adds_rows:
        rows = Residuals.of(call.earlier_model, target, examples)
        is_spike, baseline = later_spikes(call.earlier_model.baseline, rows)
        call = _going_on_with(call, baseline=baseline)
    else:
        y, offsets = y.reshape(len(y), -1), inputs[:, :1].numpy()
        y = y / offsets if target.link == "log" and roles.offset is not None else y - offsets
        is_spike = np.any([find_spikes(column, series, times) for column in y.T], 0)
    if is_spike.sum() > 1:
        features = dense_columns(columns.encoder.encode(examples.data).matrix)
        # Any day is set apart by its own date, so only a recurring one counts.
        places, owners = np.arange(len(times)), columns.encoder.features
        occasions = (times if own.column == roles.time else places for own in owners)
        pairs = zip(features, occasions, strict=True)
        is_spike = unexplained(is_spike, islice(pairs, _limits.COMPARED_COLUMNS))
    return _without(call, is_spike)


def _size_powers(call: Call, inputs: Tensor) -> list[np.ndarray]:
    """List the `powers` that the baseline may have. A fitted ensemble is bound to its own."""
    if call.earlier and (known := call.earlier_model.baseline):
        return [known.powers]
    if call.target.is_discrete:
        return [np.zeros(1)]
    series, times = series_keys(inputs).numpy(), inputs[:, 1].numpy()
    y = call.examples.y.reshape(len(times), -1)
    powers = np.array([size_power(column, series, times) for column in y.T])
    return [powers, 0 * powers] if powers.any() else [powers]


def _check_series(call: Call, series: list[int]) -> None:
    given = cast(TableParameters, call.params).series_features
    named = np.flatnonzero(column_mask("series_features", given, call.examples.data)).tolist()
    if not isinstance(given, str) and named != series:
        raise ValueError("series_features cannot change while a model is trained on. Fit afresh.")


def _check_single_time(call: Call) -> None:
    """Only a stream may begin so, and it then cannot tell a series' name from a row's."""
    if not call.mode.is_stream:
        raise ValueError("time_feature has the same value in every row, so it gives no order.")
    is_auto = isinstance(cast(TableParameters, call.params).series_features, str)
    if is_auto and call.examples.data.n_rows > 1:
        warn(
            "time_feature has a single value in the first chunk, so no series can be found. Name "
            "their columns in series_features, pass None, or begin with a chunk of several times."
        )


def _with_spread_time_bins(model: TableModel, times: np.ndarray) -> TableEnsemble:
    """Past its last bin a network is flat, and could not learn where the trend has bent since."""
    ensemble = copy.deepcopy(model.network)  # a failure must leave the old one
    for network, config in zip(ensemble.networks, ensemble.config.networks, strict=True):
        if isinstance(block := config.blocks.get("time"), BinsConfig):
            old = network.blocks["time"].layer.edges[0]
            places = np.quantile(np.unique(times), np.linspace(0, 1, len(old)))
            new = model.scaler.transform(places[:, None], block.features)[:, 0]
            if new[-1] > float(old[-1]) and (np.diff(new) > 0).all():
                block.bin_edges = [old.copy_(torch.from_numpy(new)).tolist()]
    return ensemble


def _lowest_target(call: Call) -> np.ndarray:
    """A trend may lead out of the range of training, but not below 0 if no target ever was."""
    if not isinstance(call.target, Numbers):
        return np.zeros(0)
    lowest = np.fmin.reduce(call.examples.y.reshape(call.examples.data.n_rows, -1))
    if call.earlier:
        lowest = np.fmin(lowest, call.target.limits[0])
    return np.where(lowest >= 0, 0, -np.inf)


def _temper(model: TableModel, call: Call, findings: Findings) -> None:
    """Be as much less sure of later rows as the back-test had to be."""
    network, target = model.network, call.target
    if findings.trust < 1:
        network.set_blend(network.get_blend().scaled(findings.trust))
        rows = Residuals.of(model, target, call.examples)
        shift = fit_shift(target, rows.outputs, rows.targets, torch.tensor(rows.weights))
        network.set_blend(network.get_blend().shifted(shift))


def _learn_from_later_rows(call: Call) -> Baseline:
    """Before new rows are learnt, let them correct the shares of the trend and of the residuals."""
    model = call.earlier_model
    baseline, rows = model.baseline, Residuals.of(model, call.target, call.examples)
    if baseline.intervals and len(rows.times) >= MIN_ROWS_TO_HOLD_OUT:
        baseline = replace(baseline, intervals=with_drift(model, baseline, rows))
    shares = {"trend_share": baseline.trend_share, "residual_share": baseline.residual_share}
    outputs = rows.outputs + baseline.outputs(rows.inputs)
    outputs -= baseline.without_residuals().outputs(rows.inputs)
    first, second = call.target.derivatives(outputs, rows.targets)
    weights, now = torch.from_numpy(rows.weights)[:, None], baseline.outputs(rows.inputs)
    if baseline.powers.any():  # a new series has no scale yet
        weights = weights * (baseline.find_series(rows.inputs) > 0)[:, None]
    raised = (replace(baseline, **{name: share + 1}) for name, share in shares.items())
    moves = torch.stack([(own.outputs(rows.inputs) - now).expand_as(first) for own in raised])
    # One Newton step, against a prior that a few rows cannot overcome.
    prior = recipe.SHARE_PRECISION * dispersion(call.target, first, second, weights)
    hessian = (moves * second * weights).flatten(1) @ moves.flatten(1).T + prior * torch.eye(2)
    steps = torch.linalg.pinv(hessian) @ (moves * first * weights).sum((1, 2))
    found = (torch.tensor(list(shares.values())) - steps).clamp(0, 1).tolist()
    return replace(baseline, **dict(zip(shares, found, strict=True)))
