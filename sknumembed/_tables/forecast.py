"""Fit on rows in time.

The model itself is fitted as any other, around a trend. Before that, a back-test on the latest rows
chooses how the trend and each series' lead go on, and how much less sure of later rows to be.
"""

import copy
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from scipy.special import ndtri

from sknumembed._fit.call import Call, Fitted
from sknumembed._fit.verbs import train
from sknumembed._tables import recipe
from sknumembed._tables.back_test import Lessons, back_test
from sknumembed._tables.baseline import Baseline, baseline_inputs
from sknumembed._tables.leads import Residuals, with_leads
from sknumembed._tables.model import TableModel
from sknumembed._tables.parameters import TableParameters
from sknumembed._tables.series import find_strays, warn_of_numbered_dates
from sknumembed._targets.calibration import dispersion, fit_shift
from sknumembed._targets.numbers import Numbers
from sknumembed._targets.quantiles import Quantiles
from sknumembed._warnings import warn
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
        lessons = back_test(call, times, series)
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
        warn(
            "time_feature has a single value in the first chunk, so no series can be found. Name "
            "their columns in series_features, pass None, or begin with a chunk of several times."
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
    shares = {"trend_share": baseline.trend_share, "lead_share": baseline.lead_share}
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
