"""The first stage of a table's fit: decide what its columns hold, and encode its rows."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from sknumembed import _limits
from sknumembed._fit.call import Call
from sknumembed._fit.plan import DataSummary
from sknumembed._fit.rows import Sample, TrainingSet
from sknumembed._tables import recipe
from sknumembed._tables.baseline import Baseline, baseline_inputs
from sknumembed._tables.features import FeatureSelection, warn_of_identifiers
from sknumembed._tables.ids import find_id_columns
from sknumembed._tables.laying_out import TableReading
from sknumembed._tables.layout import (
    distinct_recipes,
    with_parameters,
)
from sknumembed._tables.model import Columns
from sknumembed._tables.parameters import TableParameters
from sknumembed._tables.roles import Roles
from sknumembed._tables.series import find_series
from sknumembed._tables.trend import learn_baseline, with_sizes
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._containers import Choice, Table, column_mask
from sknumembed.encoding._encoded import EncodedTable
from sknumembed.encoding._features import NUMBERS, Role
from sknumembed.encoding._hashing import hash_rows


def read_table(
    call: Call, known: Columns | None = None, choices: Mapping[str, Any] | None = None
) -> TableReading:
    """Read the rows as `known` or as the earlier model does, or else decide what they hold.

    `choices` are those that a back-test has made for a new baseline.
    """
    params, earlier, data = (
        cast(TableParameters, call.params),
        call.earlier_model,
        call.examples.data,
    )
    if known := known or earlier:
        columns = extend_columns(known, params, data)
    else:
        columns = choose_columns(params, data, call.mode.is_stream)
    encoder, roles = columns.encoder, columns.roles
    if encoder.pretrained or not earlier:
        encoder.use_pretrained(params.pretrained, data, bool(params.verbose))
    cells = encoder.encode_cells(data)
    keys = [encoder.hash_inputs(data, cells), hash_rows(cells.matrix)]
    sample = call.sample(keys)
    roles.check_target(call.target, call.y)

    n_known_codes = len(earlier.level_counts) if earlier else None
    if not n_known_codes and not call.mode.is_stream:  # later chunks may repeat its values
        warn_of_identifiers(encoder, cells.matrix, sample.order)
    if not earlier:
        cells = encoder.with_ids(data, cells, _id_columns(call, columns, cells, sample))
    n_scores = max(1, len(encoder.texts)) * max(1, call.target.n_outputs)
    ngrams = _limits.max_ngrams(n_scores), recipe.WEIGHTING
    # A series may be a single group, or bring one row to each update, and must still be followed.
    keeps_series = sample.is_grouped or not call.mode.has_all_rows
    kept = roles.series if keeps_series else []
    encoded = encoder.learn_shared(cells, sample.sources, n_known_codes, kept, *ngrams)
    columns = replace(columns, baseline=_baseline(call, columns, cells, sample, choices or {}))
    rows = call.training_set(encoded, sample, columns.baseline_of(data), columns.scales_of(data))

    summary = DataSummary.of(call, rows)
    selection = earlier.selection if earlier else _select(params, columns, rows, summary)
    n_columns = sum(f.role not in (Role.DIMENSION, Role.ID) for f in selection.features(encoder))
    first = distinct_recipes(params, summary.target.n_outputs)[0]
    defaults = recipe.defaults(params, with_parameters(first, params), n_columns, encoder, summary)
    return TableReading(rows, defaults, params, columns, selection, earlier)


def choose_columns(params: TableParameters, data: Table, is_stream: bool = False) -> Columns:
    """Decide what each column is. With `is_stream`, these are only a stream's first rows."""

    def encoder_with(levels: Any, quantities: Collection[int] = ()) -> TableEncoder:
        choices = levels, params.text_features, params.calendar_features, is_stream
        return TableEncoder.from_table(
            data, *choices, sequence_features=params.sequence_features, quantities=quantities
        )

    encoder = encoder_with(params.categorical_features)
    roles = Roles.read(params, encoder)
    # A level beside a constrained value could undo the constraint.
    quantities = {index for index in roles.columns if index not in encoder.categories}
    if any(encoder.columns[index].categories() for index in quantities):
        encoder = encoder_with(params.categorical_features, quantities)
    named = np.flatnonzero(column_mask("series_features", params.series_features, data)).tolist()
    if named and (roles.time is None or roles.columns.intersection(named)):
        raise ValueError(
            "series_features needs time_feature, and cannot name the time, the offset or a "
            "column of monotonic_cst."
        )
    is_auto = isinstance(params.series_features, str) and roles.time is not None
    roles.series = find_series(data, encoder, roles) if is_auto else named
    if roles.series:  # a numbered series is a category
        levels = Choice.of("categorical_features", params.categorical_features, data)
        levels.named[roles.series] = True
        before, encoder = encoder, encoder_with(levels, quantities)
        encoder.mark_numbered_series(before)
    return Columns(encoder, roles, None)


def extend_columns(known: Columns, params: TableParameters, data: Table) -> Columns:
    """Add the levels that are new in `data`, and leave `known` as it is."""
    encoder = known.encoder.copy()
    encoder.extend(data)
    if Roles.read(params, encoder) != replace(known.roles, series=[]):
        raise ValueError(
            "monotonic_cst, offset_feature and time_feature cannot change while a model is "
            "trained on. Fit afresh."
        )
    return Columns(encoder, known.roles, known.baseline)


def _baseline(
    call: Call, columns: Columns, cells: EncodedTable, sample: Sample, choices: Mapping[str, Any]
) -> Baseline | None:
    encoder, roles, order = columns.encoder, columns.roles, sample.order
    if (roles.offset, roles.time) == (None, None):
        return None
    link = "identity" if roles.offset is None else call.target.link
    inputs = baseline_inputs(call.examples.data, encoder, roles, link)[order]
    rows = call.y[order], sample.weights / sample.weights.max(), call.target
    if columns.baseline:
        return with_sizes(columns.baseline, inputs, *rows)
    return learn_baseline(inputs, cells.matrix[order], encoder, roles, *rows, choices)


def _free_numbers(params: TableParameters, columns: Columns) -> list[int]:
    """List the columns of plain numbers that may be read in another way than the user wrote."""
    encoder = columns.encoder
    with_levels = {f.column for f in encoder.features if f.role is Role.LEVEL and not f.index}
    main = encoder.features[: len(encoder.columns)] if params.scaling else []
    numeric = {feature.column for feature in main if feature.role in NUMBERS}
    return sorted(numeric - columns.roles.columns - with_levels)


def _id_columns(call: Call, columns: Columns, cells: EncodedTable, sample: Sample) -> list[int]:
    free = _free_numbers(cast(TableParameters, call.params), columns)
    if len(free) > recipe.WIDE_COLUMNS or not isinstance(cells.matrix, np.ndarray):
        return []
    has_classes = call.target.is_discrete and call.y.ndim == 1
    features = columns.encoder.features
    return find_id_columns(cells.matrix, features, free, call.y, has_classes, sample)


def _select(
    params: TableParameters, columns: Columns, rows: TrainingSet, summary: DataSummary
) -> FeatureSelection:
    free = _free_numbers(params, columns)
    return FeatureSelection.choose(rows.encoded.matrix, rows.sample, free, summary.is_validated)
