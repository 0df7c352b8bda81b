"""The first stages of a table's fit: read its columns, and lay an ensemble out for them."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch

from sknumembed import _limits
from sknumembed._fit.call import Call
from sknumembed._fit.plan import DataSummary, Job
from sknumembed._fit.rows import Sample, TrainingSet
from sknumembed._fit.stages import Reading
from sknumembed._paths.base import PathInputs, Profile
from sknumembed._paths.network.blocks import ShrunkCodes
from sknumembed._tables import recipe
from sknumembed._tables.baseline import Baseline, baseline_inputs
from sknumembed._tables.batches import scaled_features
from sknumembed._tables.ensemble import TableEnsemble
from sknumembed._tables.features import FeatureSelection, warn_of_identifiers
from sknumembed._tables.layout import (
    distinct_recipes,
    first_config,
    grown_config,
    with_parameters,
    with_wider_ranges,
)
from sknumembed._tables.model import Columns, TableModel, TablePredictor
from sknumembed._tables.parameters import TableParameters
from sknumembed._tables.roles import Roles
from sknumembed._tables.series import find_series
from sknumembed._tables.solving import TableLayout, learn_without_target, shared_pairs
from sknumembed._tables.trend import learn_baseline, with_sizes
from sknumembed._targets.correction import output_units
from sknumembed._training.network import grown
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._blurring import blurred_sample
from sknumembed.encoding._categories import Categories
from sknumembed.encoding._containers import Choice, Table, column_mask
from sknumembed.encoding._hashing import hash_rows
from sknumembed.encoding._scaling import Scaler, bin_edges, dense_columns, thinned
from sknumembed.encoding._table import EncodedTable


def read_table(
    call: Call, known: Columns | None = None, choices: Mapping[str, Any] | None = None
) -> "TableReading":
    """Read the rows as `known` or as the earlier model does, or else decide what they hold.

    `choices` are those that a back-test has made for a new baseline.
    """
    params, earlier, data = (
        cast(TableParameters, call.params),
        call.earlier_model,
        call.examples.data,
    )
    y, weights = call.y, call.examples.weights / call.examples.weights.max()
    if known := known or earlier:
        columns = extend_columns(known, params, data, weights)
    else:
        columns = choose_columns(params, data, weights, call.is_streaming)
    encoder, roles = columns.encoder, columns.roles
    if encoder.pretrained or not earlier:
        encoder.use_pretrained(params.pretrained, data, bool(params.verbose))
    cells = encoder.encode_cells(data)
    keys = [encoder.hash_inputs(data, cells), hash_rows(cells.matrix)]
    sample = call.sample(keys)
    roles.check_target(call.target, y)

    n_known_codes = len(earlier.level_counts) if earlier else None
    if not n_known_codes:
        warn_of_identifiers(encoder, cells.matrix, sample.order)
    n_scores = max(1, len(encoder.texts)) * max(1, call.target.n_outputs)
    ngrams = _limits.max_ngrams(n_scores), recipe.WEIGHTING
    encoded = encoder.learn_shared(cells, sample.sources, n_known_codes, roles.series, *ngrams)
    columns = replace(columns, baseline=_baseline(call, columns, cells, sample, choices or {}))
    rows = call.training_set(encoded, sample, columns.baseline_of(data), columns.scales_of(data))

    summary = DataSummary.of(call, rows)
    selection = earlier.selection if earlier else _select(params, columns, rows, summary)
    n_columns = sum(not part.startswith(("dim", "id")) for _, part in selection.owners(encoder))
    first = distinct_recipes(params, summary.target.n_outputs)[0]
    defaults = recipe.defaults(params, with_parameters(first, params), n_columns, encoder, summary)
    return TableReading(rows, defaults, params, columns, selection, earlier, call.is_streaming)


def choose_columns(
    params: TableParameters, data: Table, weights: np.ndarray, is_streaming: bool = False
) -> Columns:
    """Decide what each column is. With `is_streaming`, these are only a stream's first rows."""

    def encoder_with(levels: Any) -> TableEncoder:
        choices = levels, params.text_features, params.calendar_features, is_streaming
        return TableEncoder.from_table(
            data, weights, *choices, sequence_features=params.sequence_features
        )

    encoder = encoder_with(params.categorical_features)
    roles = Roles.read(params, encoder)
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
        before, encoder = encoder, encoder_with(levels)
        encoder.mark_numbered_series(before)
    return Columns(encoder, roles, None)


def extend_columns(
    known: Columns, params: TableParameters, data: Table, weights: np.ndarray
) -> Columns:
    """Add the levels that are new in `data`, and leave `known` as it is."""
    encoder = known.encoder.copy()
    encoder.extend(data, weights)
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


def _select(
    params: TableParameters, columns: Columns, rows: TrainingSet, summary: DataSummary
) -> FeatureSelection:
    kinds = [column.kind for column in columns.encoder.columns] if params.scaling else []
    numeric = {index for index, kind in enumerate(kinds) if kind in ("numeric", "boolean")}
    free = sorted(numeric - columns.roles.columns)
    return FeatureSelection.choose(rows.encoded.matrix, rows.sample, free, summary.is_validated)


@dataclass(frozen=True)
class TableReading(Reading):
    """With the columns as they are now known."""

    params: TableParameters
    columns: Columns
    selection: FeatureSelection
    earlier: TableModel | None
    is_streaming: bool

    def lay_out(self, job: Job[EncodedTable]) -> TableLayout:
        params, earlier, order = self.params, self.earlier, job.sample.order
        encoder, roles, baseline = self.columns.encoder, self.columns.roles, self.columns.baseline
        if params.backbone == "transformer" and not np.size(params.hidden_layer_sizes):
            raise ValueError("The Transformer needs one or more hidden_layer_sizes, one per block.")
        selection = self.selection.with_scales(job.encoded.matrix, job.sample.sources)
        selection = selection.with_ranks(encoder, list(roles.constrained))
        encoded = selection.apply(job.encoded)
        scaler, profile = self._profile(selection, encoded, job)
        features = scaled_features(encoded.matrix, order, scaler)
        inputs = PathInputs(features, [bag[order] for bag in encoded.bags])

        network = earlier.network if earlier else None
        if network and not job.plan.is_update:
            network = with_wider_ranges(network, profile.edges)
        config = network.config if network else first_config(params, job, profile)
        config = grown_config(config, params, job, profile)
        pairs = None if earlier else shared_pairs(config, features, job.sample.sources.take(order))
        network = grown(network, TableEnsemble, config, job.generator)
        for block in (m for m in network.modules() if isinstance(m, ShrunkCodes)):
            block.count_rows(torch.from_numpy(profile.level_counts))
        learn_without_target(network, inputs.bags, scaler, pairs)

        baseline = baseline and replace(baseline, units=output_units(job.target))
        parts = selection, scaler, network, profile.level_counts
        model = TablePredictor(encoder, roles, baseline, *parts)
        summary = earlier.summary if earlier and job.plan.is_update else None
        return TableLayout(model, inputs, not earlier, summary)

    def _profile(
        self, selection: FeatureSelection, encoded: EncodedTable, job: Job
    ) -> tuple[Scaler, Profile]:
        """Fit the scaler to the selected features, and describe them."""
        encoder, roles, earlier = self.columns.encoder, self.columns.roles, self.earlier
        if earlier:
            scaler = copy.deepcopy(earlier.scaler)
        else:
            owners, is_number = selection.owners(encoder), ~coded_features(encoder, selection)
            is_number &= [not part.startswith("dim") for _, part in owners]
            is_scaled = [bool(self.params.scaling) or c in roles.columns for c, _ in owners]
            scaler = Scaler.unfitted(is_number & is_scaled)
        parts = encoder, selection, roles, scaler
        profile = profile_features(encoded, job.sample, *parts, job.plan.auto["n_bins"])
        profile.is_stream = self.is_streaming
        if not self.is_streaming:
            profile.ranges = {
                f: [*own[:1].tolist(), *own[-1:].tolist()] for f, own in profile.edges.items()
            }
        if earlier:  # a whole warm start may bring the earlier rows again
            counts = np.pad(earlier.level_counts, (0, encoder.n_codes - len(earlier.level_counts)))
            combine = np.add if job.plan.is_update else np.maximum
            profile.level_counts = combine(profile.level_counts, counts)
        return scaler, profile


def coded_features(encoder: TableEncoder, selection: FeatureSelection) -> np.ndarray:
    """Mark the features that hold codes, not numbers."""
    return np.array(
        [
            part == "id"
            or (
                not part
                and isinstance(encoder.columns[column], Categories)
                and column not in selection.ranked_columns
            )
            for column, part in selection.owners(encoder)
        ]
    )


def profile_features(
    encoded: EncodedTable,
    training: Sample,
    encoder: TableEncoder,
    selection: FeatureSelection,
    roles: Roles,
    scaler: Scaler,
    n_bins: int,
) -> Profile:
    """Look at the training rows of the selected features, and fit `scaler` to them."""
    rows, sources = training.order, training.sources.take(training.order)
    owners, is_coded = selection.owners(encoder), coded_features(encoder, selection)
    edges, with_missing, categories = {}, [], {}
    counts = np.zeros(encoder.n_codes, np.int64)
    own: dict[int | None, int] = {
        column: feature for feature, (column, part) in enumerate(owners) if not part
    }
    hidden = {own.get(roles.offset)}
    hidden |= {f for f, (column, part) in enumerate(owners) if part and column in roles.constrained}
    gaps = {f"gap{column}" for column in roles.constrained}
    hidden |= {feature for feature, (_, part) in enumerate(owners) if part in gaps}
    vectors: dict[int, list[int]] = {}
    for feature, values in enumerate(dense_columns(encoded.matrix)):
        column, part = encoder.columns[owners[feature][0]], owners[feature][1]
        if part.startswith("dim"):
            vectors.setdefault(owners[feature][0], []).append(feature)
        elif not is_coded[feature]:
            # A feature without values stays 0, which hides it from the ensemble.
            shown = values[rows[:0] if feature in hidden else rows].astype(np.float64)
            sample = thinned(blurred_sample(shown, sources, feature))
            scaler.learn(feature, sample, recipe.SOFT_RANGE)
            edges[feature] = bin_edges(scaler.transform(sample[:, None], [feature])[:, 0], n_bins)
            if not part and np.isnan(values).any():  # a date's parts are missing when it is
                with_missing.append(feature)
        elif isinstance(column, Categories):
            categories[feature] = column
            counts += np.bincount(values[rows].astype(np.int64), minlength=len(counts))
    id_sizes = dict(
        enumerate(map(len, selection.id_values), len(owners) - len(selection.id_values))
    )
    return Profile(
        n_features=len(owners),
        edges=edges,
        ranges={},
        scaled=np.flatnonzero(scaler.scaled).tolist(),
        signs={own[column]: sign for column, sign in roles.constrained.items()},
        time=own.get(roles.time),
        with_missing=with_missing,
        categories=categories,
        level_sizes={f: len(c.codes) for f, c in categories.items() if c.kind == "categorical"}
        | id_sizes,
        level_counts=counts,
        first_code=-sum(id_sizes.values()) - len(id_sizes),
        bag_sizes=[bag.shape[1] for bag in encoded.bags],
        bag_features=[
            -1 if c < 0 else owners.index((c, "")) for c in selection.bag_owners(encoder)
        ],
        vocab_sizes=dict(
            enumerate((t.vocab_size for t in encoder.sequence_texts()), len(encoder.texts))
        ),
        ngram_bags=[bag for bag, text in enumerate(encoder.texts) if text.reader.ngrams],
        vectors=list(vectors.values()),
    )
