"""The first stage of a table's fit: decide what its columns hold, and encode its rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit.call import Call
from sknumembed._fit.plan import DataSummary
from sknumembed._fit.rows import Sample, TrainingSet
from sknumembed._tables import recipe
from sknumembed._tables.baseline import Baseline, Offset, baseline_inputs
from sknumembed._tables.columns import choose_columns, extend_columns
from sknumembed._tables.features import FeatureSelection, warn_of_identifiers
from sknumembed._tables.ids import find_id_columns
from sknumembed._tables.laying_out import TableReading
from sknumembed._tables.layout import (
    distinct_recipes,
    with_parameters,
)
from sknumembed._tables.model import Columns
from sknumembed._tables.parameters import TableParameters
from sknumembed.encoding._encoded import EncodedTable
from sknumembed.encoding._features import NUMBERS, Role
from sknumembed.encoding._hashing import hash_rows

# Learns or extends the baseline, once the rows are encoded and sorted.
BaselineLearner = Callable[[Call, Columns, EncodedTable, Sample], Baseline | None]


def read_table(call: Call) -> TableReading:
    """Read the rows as the earlier model does, or else decide what they hold."""
    params, data = cast(TableParameters, call.params), call.examples.data
    if call.earlier:
        return read_rows(call, extend_columns(call.earlier_model, params, data), _offset)
    return read_rows(call, choose_columns(params, data, call.mode.is_stream), _offset)


def read_rows(call: Call, columns: Columns, learn_baseline: BaselineLearner) -> TableReading:
    """Encode the rows. The encoder of `columns` learns their levels and words in place."""
    params, earlier = cast(TableParameters, call.params), call.earlier_model
    data = call.examples.data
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
    columns = replace(columns, baseline=learn_baseline(call, columns, cells, sample))
    rows = call.training_set(encoded, sample, columns.baseline_of(data), columns.scales_of(data))

    summary = DataSummary.of(call, rows)
    selection = earlier.selection if earlier else _select(params, columns, rows, summary)
    n_columns = sum(f.role not in (Role.DIMENSION, Role.ID) for f in selection.features(encoder))
    first = distinct_recipes(params, summary.target.n_outputs)[0]
    defaults = recipe.defaults(params, with_parameters(first, params), n_columns, encoder, summary)
    return TableReading(rows, defaults, params, columns, selection, earlier)


def training_inputs(call: Call, columns: Columns) -> Tensor:
    """Return the examples' `baseline_inputs`, also before there is a baseline."""
    link = "identity" if columns.roles.offset is None else call.target.link
    return baseline_inputs(call.examples.data, columns.encoder, columns.roles, link)


def _offset(call: Call, columns: Columns, cells: EncodedTable, sample: Sample) -> Baseline | None:
    if columns.roles.offset is None:
        return None
    inputs, weights = training_inputs(call, columns)[sample.order], sample.weights
    return columns.baseline or Offset.of(inputs, weights / weights.max(), call.target.link)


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
