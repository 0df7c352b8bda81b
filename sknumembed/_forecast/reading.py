"""Read a table in time: find its series, and give the ordinary fit a forecast as its baseline."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from sknumembed._fit.call import Call
from sknumembed._fit.rows import Sample
from sknumembed._forecast.forecast import Forecast
from sknumembed._forecast.series import find_series
from sknumembed._forecast.trend import learn_forecast, with_sizes
from sknumembed._tables.columns import choose_columns, extend_columns, new_encoder
from sknumembed._tables.laying_out import TableReading
from sknumembed._tables.model import Columns
from sknumembed._tables.parameters import TableParameters
from sknumembed._tables.reading import read_rows, training_inputs
from sknumembed.encoding._containers import Choice, Table, column_mask
from sknumembed.encoding._encoded import EncodedTable

_SERIES_RULE = (
    "series_features needs time_feature, and cannot name the time, the offset or a column of "
    "monotonic_cst."
)


def read_in_time(
    call: Call, known: Columns | None = None, choices: Mapping[str, Any] | None = None
) -> TableReading:
    """Read the rows as `known` or as the earlier model does, or else decide what they hold.

    `choices` are those that a back-test has made for a new forecast.
    """
    params, data = cast(TableParameters, call.params), call.examples.data
    if known := known or call.earlier_model:
        columns = extend_columns(known, params, data)
    else:
        columns = choose_columns_in_time(params, data, call.mode.is_stream)
    return read_rows(call, columns, partial(_forecast, choices=choices or {}))


def choose_columns_in_time(
    params: TableParameters, data: Table, is_stream: bool = False
) -> Columns:
    """Decide what each column is, and which of them name the series."""
    columns, series = choose_columns(params, data, is_stream), named_series(params, data)
    before, roles = columns.encoder, columns.roles
    if roles.columns.intersection(series):
        raise ValueError(_SERIES_RULE)
    if isinstance(params.series_features, str):
        series = find_series(data, before, roles)
    if not series:
        return columns
    categorical = Choice.of("categorical_features", params.categorical_features, data)
    categorical.named[series] = True  # even a series that is named by a number
    quantities = {index for index in roles.columns if index not in before.categories}
    encoder = new_encoder(params, data, is_stream, categorical, quantities)
    encoder.mark_numbered_series(before)
    return Columns(encoder, replace(roles, series=series), None)


def named_series(params: TableParameters, data: Table) -> list[int]:
    return np.flatnonzero(column_mask("series_features", params.series_features, data)).tolist()


def check_no_series(params: TableParameters, data: Table) -> None:
    """Refuse `series_features` in a fit without a time."""
    if named_series(params, data):
        raise ValueError(_SERIES_RULE)


def _forecast(
    call: Call, columns: Columns, cells: EncodedTable, sample: Sample, choices: Mapping[str, Any]
) -> Forecast:
    inputs = training_inputs(call, columns)[sample.order]
    rows = call.y[sample.order], sample.weights / sample.weights.max(), call.target
    if columns.baseline:
        return with_sizes(Forecast.of(columns), inputs, *rows)
    described = cells.matrix[sample.order], columns.encoder, columns.roles
    return learn_forecast(inputs, *described, *rows, choices)
