"""Leave out of a fit in time the rows whose time or target cannot be right."""

from dataclasses import replace
from itertools import islice

import numpy as np

from sknumembed import _limits
from sknumembed._fit.call import Call
from sknumembed._forecast.forecast import Forecast, series_keys
from sknumembed._forecast.residuals import Residuals, later_spikes
from sknumembed._forecast.spikes import find_spikes, unexplained
from sknumembed._forecast.times import find_strays, warn_of_numbered_dates
from sknumembed._tables.baseline import baseline_inputs
from sknumembed._tables.model import Columns
from sknumembed._tables.reading import training_inputs
from sknumembed.encoding._features import Role
from sknumembed.encoding._scaling import dense_columns


def _without(call: Call, is_left_out: np.ndarray) -> Call:
    kept = np.flatnonzero(~is_left_out)
    return replace(call, examples=call.examples.take(kept)) if is_left_out.any() else call


def without_stray_times(call: Call, columns: Columns) -> Call:
    roles = replace(columns.roles, offset=None, series=[])
    times = baseline_inputs(call.examples.data, columns.encoder, roles, "identity")[:, 1].numpy()
    assert roles.time is not None
    column, role = columns.encoder.columns[roles.time], columns.encoder.features[roles.time].role
    if role is Role.NUMBER:
        warn_of_numbered_dates(column.name, times)
    span = np.inf
    if columns.baseline and (known := Forecast.of(columns)).slopes.any():  # it saw several times
        span = 2 * abs(known.latest_time - known.middle)
    return _without(call, find_strays(column.name, times, span))


def without_spikes(call: Call, columns: Columns) -> Call:
    """Leave out isolated extreme targets, which under most losses would distort the model."""
    examples, target, roles = call.examples, call.target, columns.roles
    if target.is_discrete:
        return call
    inputs, y = training_inputs(call, columns), target.as_numbers(examples.y, "y")
    times, series = inputs[:, 1].numpy(), series_keys(inputs).numpy()
    if call.mode.adds_rows:
        rows = Residuals.of(call.earlier_model, target, examples)
        is_spike, forecast = later_spikes(Forecast.of(call.earlier_model), rows)
        call = call.with_earlier_model(baseline=forecast)
    else:
        y, offsets = y.reshape(len(y), -1), inputs[:, :1].numpy()
        y = y / offsets if target.link == "log" and roles.offset is not None else y - offsets
        is_spike = np.any([find_spikes(column, series, times) for column in y.T], 0)
    if is_spike.sum() > 1:
        features = dense_columns(columns.encoder.encode(examples.data).matrix)
        # A date singles out any row, so its calendar parts explain a spike only if they recur at
        # different times.
        places, owners = np.arange(len(times)), columns.encoder.features
        occasions = (times if own.column == roles.time else places for own in owners)
        pairs = zip(features, occasions, strict=True)
        is_spike = unexplained(is_spike, islice(pairs, _limits.COMPARED_COLUMNS))
    return _without(call, is_spike)
