"""Fit on rows in time.

The model itself is fitted as any other, around a trend. Before that, a back-test on the latest rows
chooses how the trend and each series' residual go on, and how much less sure of later rows to be.
"""

import copy
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from sknumembed._fit.call import Call, Fitted
from sknumembed._fit.fit import fit
from sknumembed._fit.recipe import MIN_ROWS_TO_HOLD_OUT
from sknumembed._forecast import recipe
from sknumembed._forecast.back_test import Findings, back_test
from sknumembed._forecast.cleaning import without_spikes, without_stray_times
from sknumembed._forecast.drift import with_drift, with_shrinkage, with_skews
from sknumembed._forecast.forecast import Forecast, series_keys
from sknumembed._forecast.reading import choose_columns_in_time, named_series, read_in_time
from sknumembed._forecast.residuals import Residuals, with_reach, with_residuals
from sknumembed._forecast.spikes import deviations_of
from sknumembed._forecast.trend import size_power
from sknumembed._paths.network.configs import BinsConfig
from sknumembed._tables.columns import check_same_roles, extend_columns
from sknumembed._tables.ensemble import TableEnsemble
from sknumembed._tables.model import Columns, TableModel
from sknumembed._tables.parameters import TableParameters
from sknumembed._tables.reading import training_inputs
from sknumembed._targets.calibration import dispersion, fit_shift
from sknumembed._targets.numbers import Numbers
from sknumembed._targets.quantiles import Quantiles
from sknumembed._warnings import warn


def fit_in_time(call: Call) -> Fitted:
    """Fit or update a model, and leave each series where its latest rows stand."""
    columns = call.earlier_model if call.mode.adds_rows else _columns(call)
    check_same_roles(columns.roles, cast(TableParameters, call.params), columns.encoder)
    _check_series(call, columns.roles.series)
    call = without_spikes(without_stray_times(call, columns), columns)
    if call.earlier and not call.examples.data.n_rows:  # a small update may be all spikes
        return call.earlier
    lowest, target = _lowest_target(call), call.target
    fitted = _update(call) if call.mode.adds_rows else _fit_after_back_test(call, columns)
    model = _with_latest_residuals(cast(TableModel, fitted.model), call)
    if isinstance(target, Numbers) and target.link == "identity":
        target.limits = np.array([lowest, np.full_like(lowest, np.inf)])
    return replace(fitted, model=model)


def _update(call: Call) -> Fitted:
    """Update the model, and take what the ensemble has learnt out of the series' residuals.

    Otherwise a change of level would be added twice.
    """
    typical = call.earlier_model.summary.quantiles
    before = call.earlier_model.mean_outputs(typical)
    fitted = fit(call.with_earlier_model(baseline=_learn_from_later_rows(call)), read_in_time)
    model = cast(TableModel, fitted.model)
    forecast = Forecast.of(model)
    shift = (model.mean_outputs(typical) - before).reshape(len(forecast.slopes), -1).mean(1)
    is_known = np.isfinite(forecast.last_times)[:, None]
    forecast = replace(forecast, residuals=forecast.residuals - shift * forecast.units * is_known)
    return replace(fitted, model=replace(model, baseline=forecast))


def _fit_after_back_test(call: Call, columns: Columns) -> Fitted:
    inputs = training_inputs(call, columns)
    if not np.ptp(times := inputs[:, 1].numpy()):
        _check_single_time(call)
    elif call.earlier:
        call = call.with_earlier_model(network=_with_spread_time_bins(call.earlier_model, times))
    findings = back_test(call, times, columns.roles.series, _size_powers(call, inputs))
    fitted = fit(
        call.with_earlier_model(baseline=None), partial(read_in_time, choices=findings.choices)
    )
    model = cast(TableModel, fitted.model)
    if not call.validation:  # the user's own later rows have calibrated the model already
        _temper(model, call, findings)
    if isinstance(call.target, Quantiles):
        call.target.widening = 1.0  # only files of format 3 have another
    if found := findings.intervals:
        intervals = replace(found, drift=found.drift / Forecast.of(model).units)
        model = replace(model, baseline=replace(Forecast.of(model), intervals=intervals))
    return replace(fitted, model=model)


def _with_latest_residuals(model: TableModel, call: Call) -> TableModel:
    forecast = Forecast.of(model)
    rows = Residuals.of(model, call.target, call.examples)
    if not call.target.is_discrete:
        deviations = deviations_of(rows.misses(), series_keys(rows.inputs).numpy(), rows.times)
        forecast = with_reach(forecast, deviations)
    n_earlier = call.prior_rows
    # An old file's model has no intervals, and an update has too few rows to measure them.
    if isinstance(call.target, Quantiles) and (forecast.intervals or not n_earlier):
        share = len(rows.times) / (len(rows.times) + n_earlier)
        intervals = with_skews(forecast.intervals, rows, share)
        # narrow them only once a drift has been measured that widens them again
        if intervals.n_times:
            intervals = with_shrinkage(intervals, rows)
        forecast = replace(forecast, intervals=intervals)
    return replace(model, baseline=with_residuals(forecast, rows, model))


def _columns(call: Call) -> Columns:
    """Decide what the columns are, only to find times and series.

    The fit decides again, once stray times and spikes have been left out.
    """
    given = cast(TableParameters, call.params), call.examples.data
    if call.earlier:
        return extend_columns(call.earlier_model, *given)
    return choose_columns_in_time(*given)


def _size_powers(call: Call, inputs: Tensor) -> list[np.ndarray]:
    """List the `powers` that the back-test may choose from. A warm start keeps its own."""
    if call.earlier:
        return [Forecast.of(call.earlier_model).powers]
    if call.target.is_discrete:
        return [np.zeros(1)]
    series, times = series_keys(inputs).numpy(), inputs[:, 1].numpy()
    y = call.examples.y.reshape(len(times), -1)
    powers = np.array([size_power(column, series, times) for column in y.T])
    return [powers, 0 * powers] if powers.any() else [powers]


def _check_series(call: Call, series: list[int]) -> None:
    params = cast(TableParameters, call.params)
    named = named_series(params, call.examples.data)
    if not isinstance(params.series_features, str) and named != series:
        raise ValueError("series_features cannot change while a model is trained on. Fit afresh.")


def _check_single_time(call: Call) -> None:
    """Refuse rows that all have one time, unless they begin a stream."""
    if not call.mode.is_stream:
        raise ValueError("time_feature has the same value in every row, so it gives no order.")
    is_auto = isinstance(cast(TableParameters, call.params).series_features, str)
    if is_auto and call.examples.data.n_rows > 1:
        warn(
            "time_feature has a single value in the first chunk, so no series can be found. Name "
            "their columns in series_features, pass None, or begin with a chunk of several times."
        )


def _with_spread_time_bins(model: TableModel, times: np.ndarray) -> TableEnsemble:
    """Return a copy of the ensemble whose bins of the time span these `times`.

    Past its last bin a network is constant, and could not learn how the trend has changed since.
    """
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
    """Return the lowest prediction: 0 if no target was ever negative, and else no limit."""
    if not isinstance(call.target, Numbers):
        return np.zeros(0)
    lowest = np.fmin.reduce(call.examples.y.reshape(call.examples.data.n_rows, -1))
    if call.earlier:
        lowest = np.fmin(lowest, call.target.limits[0])
    return np.where(lowest >= 0, 0, -np.inf)


def _temper(model: TableModel, call: Call, findings: Findings) -> None:
    """Scale the logits down by the factor that the back-test needed on its later rows."""
    network, target = model.network, call.target
    if findings.trust < 1:
        network.set_blend(network.get_blend().scaled(findings.trust))
        rows = Residuals.of(model, target, call.examples)
        shift = fit_shift(target, rows.outputs, rows.targets, torch.tensor(rows.weights))
        network.set_blend(network.get_blend().shifted(shift))


def _learn_from_later_rows(call: Call) -> Forecast:
    """Before new rows are learnt, let them correct the shares of the trend and of the residuals."""
    model = call.earlier_model
    forecast, rows = Forecast.of(model), Residuals.of(model, call.target, call.examples)
    if forecast.intervals and len(rows.times) >= MIN_ROWS_TO_HOLD_OUT:
        forecast = replace(forecast, intervals=with_drift(model, forecast, rows))
    outputs = rows.outputs + forecast.outputs(rows.inputs)
    outputs -= forecast.without_residuals().outputs(rows.inputs)
    first, second = call.target.derivatives(outputs, rows.targets)
    weights, now = torch.from_numpy(rows.weights)[:, None], forecast.outputs(rows.inputs)
    if forecast.powers.any():  # a new series has no scale yet
        weights = weights * (forecast.find_series(rows.inputs) > 0)[:, None]
    shares = forecast.trend_share, forecast.residual_share
    raised = (
        replace(forecast, trend_share=shares[0] + 1),
        replace(forecast, residual_share=shares[1] + 1),
    )
    moves = torch.stack([(own.outputs(rows.inputs) - now).expand_as(first) for own in raised])
    # One Newton step, against a prior that a few rows cannot overcome.
    prior = recipe.SHARE_PRECISION * dispersion(call.target, first, second, weights)
    hessian = (moves * second * weights).flatten(1) @ moves.flatten(1).T + prior * torch.eye(2)
    steps = torch.linalg.pinv(hessian) @ (moves * first * weights).sum((1, 2))
    trend_share, residual_share = (torch.tensor(shares) - steps).clamp(0, 1).tolist()
    return replace(forecast, trend_share=trend_share, residual_share=residual_share)
