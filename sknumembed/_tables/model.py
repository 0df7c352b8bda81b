"""Turn the columns of a table into an ensemble, and run it."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit.blend import Blend
from sknumembed._fit.examples import Examples
from sknumembed._fit.model import (
    Model,
    PathInputs,
    Round,
    SolvedPath,
    rows_to_train_on,
)
from sknumembed._fit.plan import DataSummary, Defaults, Job
from sknumembed._fit.rows import Sample, TrainingSet, chance_of_a_tie
from sknumembed._paths.kernel.path import KernelPath
from sknumembed._paths.linear.paths import LinearPath
from sknumembed._paths.linear.terms import Bag, path_outputs, total
from sknumembed._paths.network.blocks import ShrunkCodes
from sknumembed._paths.network.step_scales import set_step_scales
from sknumembed._tables import recipe
from sknumembed._tables.baseline import Baseline, baseline_inputs
from sknumembed._tables.batches import TableSource, prediction_blocks, scaled_features
from sknumembed._tables.ensemble import TableEnsemble, derived_features
from sknumembed._tables.features import FeatureSelection, warn_of_identifiers
from sknumembed._tables.layout import first_spec, grown_spec, under, variants
from sknumembed._tables.linears import learn_without_target, shared_pairs
from sknumembed._tables.parameters import TableParameters
from sknumembed._tables.profile import Profile, coded_features, profile_features
from sknumembed._tables.ranges import with_wider_ranges
from sknumembed._tables.roles import Roles
from sknumembed._tables.series import find_series
from sknumembed._tables.summary import Summary, summarise
from sknumembed._tables.transform import LevelOutputs
from sknumembed._tables.trend import learn_baseline, with_sizes
from sknumembed._targets.base import Target
from sknumembed._targets.correction import output_units
from sknumembed._training.batches import Rows, Task, stack_paths
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._categories import Categories
from sknumembed.encoding._containers import Table
from sknumembed.encoding._drift import warn_of_other_scale
from sknumembed.encoding._hashing import hash_rows
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._scaling import Scaler, dense_columns
from sknumembed.encoding._selection import Choice, column_mask
from sknumembed.encoding._table import EncodedTable


class TableModel(Model[TableParameters, Table, EncodedTable]):
    """A row passes through the first four attributes in their order."""

    encoder: TableEncoder
    selection: FeatureSelection
    scaler: Scaler
    network: TableEnsemble
    roles: Roles
    baseline: Baseline | None = None
    choices: Mapping[str, Any] = {}  # that a back-test has made for the next baseline
    summary: Summary
    level_counts = np.zeros(0, np.int64)  # the training rows of each code
    architecture = (
        "embedding",
        "frequency_scale",
        "embed_dim",
        "hidden_layer_sizes",
        "n_estimators",
        "n_landmarks",
    )

    def learn(
        self,
        params: TableParameters,
        data: Table,
        weights: np.ndarray,
        target: Target,
        is_chunk: bool,
    ) -> tuple[EncodedTable, list[np.ndarray]]:
        if hasattr(self, "encoder"):
            self.encoder = self.encoder.copy()
            self.encoder.extend(data, weights)
            if Roles.read(params, self.encoder) != replace(self.roles, series=[]):
                raise ValueError(
                    "monotonic_cst, offset_feature and time_feature cannot change while a model "
                    "is trained on. Fit afresh."
                )
        else:
            self.choose_encoder(params, data, weights, is_chunk)
        if self.encoder.pretrained or not hasattr(self, "network"):
            self.encoder.use_pretrained(params.pretrained, data, bool(params.verbose))
        encoded = self.encoder.encode_cells(data)
        return encoded, [self.encoder.hash_inputs(data, encoded), hash_rows(encoded.matrix)]

    def choose_encoder(
        self, params: TableParameters, data: Table, weights: np.ndarray, is_chunk: bool
    ) -> None:
        def encoder_with(levels: Any) -> TableEncoder:
            choices = levels, params.text_features, params.calendar_features, is_chunk
            return TableEncoder.from_table(
                data, weights, *choices, sequence_features=params.sequence_features
            )

        self.encoder = encoder_with(params.categorical_features)
        self.roles = roles = Roles.read(params, self.encoder)
        named = np.flatnonzero(
            column_mask("series_features", params.series_features, data)
        ).tolist()
        if named and (roles.time is None or roles.columns.intersection(named)):
            raise ValueError(
                "series_features needs time_feature, and cannot name the time, the offset or a "
                "column of monotonic_cst."
            )
        is_auto = isinstance(params.series_features, str) and roles.time is not None
        roles.series = find_series(data, self.encoder, roles) if is_auto else named
        if roles.series:  # a numbered series is a category
            levels = Choice.of("categorical_features", params.categorical_features, data)
            levels.named[roles.series] = True
            before, self.encoder = self.encoder, encoder_with(levels)
            self.encoder.mark_numbered_series(before)

    def settle(
        self,
        examples: Examples,
        encoded: EncodedTable,
        sample: Sample,
        y: np.ndarray,
        target: Target,
    ) -> EncodedTable:
        roles, matrix, first_new = self.roles, encoded.matrix, len(self.level_counts)
        roles.check_target(target, y)
        if not first_new:
            warn_of_identifiers(self.encoder, matrix, sample.order)
        n_scores = max(1, len(self.encoder.texts)) * max(1, target.n_outputs)
        ngrams = _limits.max_ngrams(n_scores), recipe.WEIGHTING
        encoded = self.encoder.learn_shared(
            encoded, sample.sources, first_new, roles.series, *ngrams
        )
        if (roles.offset, roles.time) != (None, None):
            link = "identity" if roles.offset is None else target.link
            inputs = baseline_inputs(examples.data, self.encoder, roles, link)[sample.order]
            rows = y[sample.order], sample.weights / sample.weights.max(), target
            if self.baseline:
                self.baseline = with_sizes(self.baseline, inputs, *rows)
            else:
                columns = matrix[sample.order], self.encoder, roles
                self.baseline = learn_baseline(inputs, *columns, *rows, self.choices)
        return encoded

    def baseline_inputs(self, data: Table, to_predict: bool = False) -> Tensor:
        link = self.baseline.link if self.baseline else "identity"
        return baseline_inputs(data, self.encoder, self.roles, link, to_predict)

    def baseline_of(self, data: Table) -> np.ndarray | None:
        if not self.baseline:
            return None
        return self.baseline.without_leads().parts(self.baseline_inputs(data)).sum(1).numpy()

    def scales_of(self, data: Table) -> np.ndarray | None:
        if not self.baseline or not self.baseline.powers.any():
            return None
        return self.baseline.scales_of(self.baseline_inputs(data)).numpy()

    def coincidence(self, encoded: EncodedTable) -> float:
        if any(column.kind in ("text", "tokens") for column in self.encoder.columns):
            return 0.0
        chances = map(chance_of_a_tie, dense_columns(encoded.matrix[: _limits.SAMPLE_ROWS]))
        return math.prod(islice(chances, _limits.COMPARED_COLUMNS))

    def defaults(
        self, params: TableParameters, data: TrainingSet[EncodedTable], summary: DataSummary
    ) -> Defaults:
        if not hasattr(self, "network"):
            kinds = [column.kind for column in self.encoder.columns] if params.scaling else []
            numeric = [index for index, kind in enumerate(kinds) if kind in ("numeric", "boolean")]
            numeric = sorted(set(numeric) - self.roles.columns)
            matrix, sample = data.encoded.matrix, data.sample
            self.selection = FeatureSelection.choose(matrix, sample, numeric, summary.is_validated)
        n_columns = sum(not part.startswith(("dim", "id")) for _, part in self.owners())
        first = under(params, variants(params, summary.n_rows, summary.target.n_outputs)[0])
        defaults = recipe.defaults(params, first, n_columns, self.encoder, summary)
        # A kernel cannot be monotone, and of a wide sparse table it would see only a few columns.
        if self.roles.signs or self.selection.is_wide:
            defaults.values["n_landmarks"] = 0
        return defaults

    def build(self, params: TableParameters, job: Job[EncodedTable]) -> PathInputs:
        if params.backbone == "transformer" and not np.size(params.hidden_layer_sizes):
            raise ValueError("The Transformer needs one or more hidden_layer_sizes, one per block.")
        is_new, order = job.plan.is_first, job.sample.order
        encoded, profile = self._profile(params, job, is_new)
        features = scaled_features(encoded.matrix, order, self.scaler)
        bags = [bag[order] for bag in encoded.bags]
        if not is_new and not job.plan.is_update:
            self.network = with_wider_ranges(self.network, profile.edges)
        spec = first_spec(params, job, profile) if is_new else self.network.spec
        spec = grown_spec(spec, params, job, profile)
        pairs = shared_pairs(spec, features, job.sample.sources.take(order)) if is_new else None
        self.use_ensemble(TableEnsemble, spec, job)
        for block in (m for m in self.network.modules() if isinstance(m, ShrunkCodes)):
            block.count_rows(torch.from_numpy(self.level_counts))
        if self.baseline:
            self.baseline = replace(self.baseline, units=output_units(job.target))
        learn_without_target(self.network, bags, self.scaler, pairs)
        return PathInputs(features, bags, job.plan.split.folds, [])

    def solved_paths(self, inputs: PathInputs, job: Job) -> Iterator[SolvedPath]:
        for linear in self.network.linears:
            yield LinearPath(linear)
            if job.plan.is_first and linear.inputs:
                linear.center.copy_(linear.as_inputs(inputs.sums[-1]).mean(0))
        if kernel := self.network.kernel:
            with_scores = self.network.with_derived(inputs.features, inputs.sums, None)
            yield KernelPath(kernel, self.network, with_scores)

    def training_rows(self, params: TableParameters, inputs: PathInputs, job: Job) -> Rows:
        ensemble, is_new = self.network, job.plan.is_first
        sequences = [own.take(job.sample.order) for own in job.encoded.sequences]
        sums, of_kernel = inputs.sums[: len(ensemble.linears)], inputs.sums[len(ensemble.linears) :]
        with_scores = ensemble.with_derived(inputs.features, sums, None)
        solved = path_outputs(ensemble.linears, sums) + list(map(total, of_kernel))
        source = TableSource.of(ensemble, with_scores, solved, sequences)
        if is_new:
            mix = recipe.default_mix(ensemble.spec, job)
            ensemble.mix[:] = ensemble.mix.new_tensor(mix)
            for network, prepared in zip(ensemble.networks, source.prepared, strict=True):
                network.linear_layers()[-1].bias.data.copy_(job.constant.unsqueeze(1))
                set_step_scales(network, prepared, job)
        # Only a sparse path learns rows by heart. The others are matched to the totals as they are.
        bags = list(map(Bag.of_rows, inputs.bags))
        pairs = zip(ensemble.linears, sums, strict=True)
        sums = [
            line(inputs.features, bags) if line.solver == "dense" else own for line, own in pairs
        ]
        for_totals = ensemble.solved_outputs(sums, with_scores)
        rows = rows_to_train_on(source, job)
        return replace(rows, for_totals=stack_paths(for_totals, len(job.y), job.target.n_outputs))

    def finish(self, inputs: PathInputs, job: Job) -> None:
        earlier = self.summary if job.plan.n_earlier else None
        weights, is_wide = job.sample.weights, self.selection.is_wide
        self.summary = summarise(self.network, inputs, weights, is_wide, earlier)

    def _profile(
        self, params: TableParameters, job: Job[EncodedTable], is_new: bool
    ) -> tuple[EncodedTable, Profile]:
        """Select the features, and fit the scaler to them."""
        self.selection = self.selection.with_scales(job.encoded.matrix, job.sample.sources)
        self.selection = self.selection.with_ranks(self.encoder, list(self.roles.constrained))
        encoded = self.selection.apply(job.encoded)
        if is_new:
            is_number = ~coded_features(self.encoder, self.selection)
            is_number &= [not part.startswith("dim") for _, part in self.owners()]
            is_scaled = [bool(params.scaling) or c in self.roles.columns for c, _ in self.owners()]
            self.scaler = Scaler.unfitted(is_number & is_scaled)
        self.scaler = copy.deepcopy(self.scaler)
        profile = profile_features(
            encoded,
            job.sample.order,
            self.encoder,
            self.selection,
            self.roles,
            self.scaler,
            job.plan.auto["n_bins"],
        )
        earlier = np.pad(self.level_counts, (0, self.encoder.n_codes - len(self.level_counts)))
        combine = np.add if job.plan.is_update else np.maximum
        self.level_counts = profile.level_counts = combine(profile.level_counts, earlier)
        return encoded, profile

    def source(self, data: Table, job: Job[EncodedTable]) -> TableSource:
        encoded = self.encode(data)
        sample = job.encoded.take(job.sample.order[:: 1 + len(job.targets) // 2000])
        columns = [self.encoder.columns[index] for index, part in self.owners() if not part]
        train = self.selection.apply(sample).matrix
        triples = zip(columns, dense_columns(train), dense_columns(encoded.matrix), strict=False)
        numbers = ((f"column {c.name!r}", a, b) for c, a, b in triples if c.kind == "numeric")
        warn_of_other_scale("X_val", numbers if self.roles.time is None else ())
        features = scaled_features(encoded.matrix, np.arange(data.n_rows), self.scaler)
        bags = list(map(Bag.of_rows, encoded.bags))
        sums = [linear(features, bags) for linear in self.network.linears]
        with_scores = self.network.with_derived(features, sums, None)
        solved = self.network.solved_outputs(sums, with_scores)
        return TableSource.of(self.network, with_scores, solved, encoded.sequences)

    def rounds(
        self, params: TableParameters, job: Job, rows: Rows, blend: Blend | None
    ) -> Iterator[Round]:
        size = job.plan.auto["batch_size"]
        n_steps = math.ceil(len(rows) / size)
        tasks = [Task(network, size, n_steps) for network in range(self.network.n_networks)]
        yield tasks, job.plan.auto["max_epochs"]

    def wrap(self, X: Any) -> Table:
        return self.encoder.checked(Table.read(X))

    def encode(self, table: Table) -> EncodedTable:
        """Return the features, not yet scaled, and the bags."""
        return self.selection.apply(self.encoder.encode(table))

    def owners(self) -> list[tuple[int, str]]:
        """Tell for each feature which of the user's columns it comes from, and which part."""
        return self.selection.owners(self.encoder)

    def embedding_layout(self) -> list[tuple[int, str, int]]:
        """List the column, the name and the place in `TableEnsemble.embed` of each embedding."""
        bag_owners = [*self.selection.bag_owners(self.encoder), -1]
        derived = derived_features(self.network.spec)
        owners = self.owners() + [(bag_owners[bag], name) for bag, name in derived]
        entries = []
        inputs, n_outputs = self.network.networks[0].inputs, self.network.spec["n_outputs"]
        scores = [
            (c.feature, f"effect{i}") for c in self._level_outputs() for i in range(n_outputs)
        ]
        for place, (feature, part) in enumerate(inputs + scores):
            column, name = owners[feature]
            is_of_date = bool(name and part)  # such parts follow all that the column itself gives
            entries.append((column, is_of_date * feature, place, f"{name}_{part}".strip("_")))
        return [(column, name, place) for column, _, place, name in sorted(entries) if column >= 0]

    def chunks(self, data: Table) -> Iterator[Table]:
        # A text cell brings about as many values as a hundred others.
        n_cells = data.n_columns if not data.is_sparse else 1 + data.data.nnz // data.n_rows
        n_cells += sum(place.stop - place.start for place in self.encoder.vector_slices().values())
        return data.chunks(
            max(256, _limits.CHUNK_CELLS // (n_cells + 100 * len(self.encoder.texts)))
        )

    def ensemble_outputs(self, chunk: Table) -> np.ndarray:
        blocks = prediction_blocks(self.encode(chunk), self.scaler, self.network)
        return np.concatenate([self.network(x, bags)[:n].numpy() for n, x, bags in blocks])

    def outputs(self, chunk: Table) -> np.ndarray:
        outputs = self.ensemble_outputs(chunk)
        if not self.baseline:
            return outputs
        inputs = self.baseline_inputs(chunk, to_predict=True)
        return self.baseline.complete(torch.from_numpy(outputs), inputs).numpy()

    def embeddings(self, chunk: Table) -> np.ndarray:
        cells = self.encoder.encode_cells(chunk := self.encoder.align(chunk))
        hashes = self.encoder.hash_inputs(chunk, cells)
        encoded = self.encoder.complete(chunk, cells)
        places, parts = [place for _, _, place in self.embedding_layout()], []
        many = [(column, column.slopes()) for column in self._level_outputs()]
        for n, x, bags in prediction_blocks(
            self.selection.apply(encoded), self.scaler, self.network
        ):
            own, hashes = torch.from_numpy(np.resize(hashes[:n], len(x))), hashes[n:]
            embedded = self.network.embed(x, bags, own)
            scores = [column.complete(embedded, x, own, slopes) for column, slopes in many]
            parts.append(torch.cat([embedded, *scores], dim=1)[:n, places].double().numpy())
        return np.concatenate(parts)

    def _level_outputs(self) -> list[LevelOutputs]:
        columns = (self.encoder.columns[column] for column, _ in self.owners())
        codes = {f: c.codes for f, c in enumerate(columns) if isinstance(c, Categories)}
        return LevelOutputs.all_of(self.network, codes)

    def with_one_column(self, index: int, values: ArrayLike) -> EncodedTable:
        """Return features and bags for rows that have these encoded values, and else only zeros."""
        n_rows, n_columns = np.size(values), len(self.encoder.sources())
        entries = np.asarray(values, float), np.full(n_rows, index), np.arange(n_rows + 1)
        bags = [sparse.csr_array((n_rows, text.n_rows), dtype="f") for text in self.encoder.texts]
        empty = Ragged.from_lengths(np.zeros(0, np.int32), [0] * n_rows)
        matrix, sequences = (
            sparse.csr_array(entries, (n_rows, n_columns)),
            self.encoder.sequence_texts(),
        )
        return self.selection.apply(EncodedTable(matrix, bags, [empty] * len(sequences)))
