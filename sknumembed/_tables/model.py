"""Turn the columns of a table into a network, and run it."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor

from sknumembed import _limits
from sknumembed._tables import recipe, scores, survey
from sknumembed._tables.batches import (
    TableSource,
    prediction_blocks,
    prepared_rows,
    scaled_features,
)
from sknumembed._tables.levels import drop_lone_levels
from sknumembed._tables.linear import Bag, LinearModel, as_bag
from sknumembed._tables.network import TableNetwork, TableSpec, build_table_network
from sknumembed._tables.numbered import find_ids, id_codes
from sknumembed._tables.parameters import TableParameters
from sknumembed._tables.recall import recurring_inputs
from sknumembed._tables.step_scales import set_step_scales
from sknumembed._tables.summary import Summary, summarise
from sknumembed._targets.base import Target
from sknumembed._training.batches import Rows
from sknumembed._training.model import Job, Model
from sknumembed._training.parameters import AutoParams
from sknumembed._training.recipe import Demand
from sknumembed._training.rows import Sample
from sknumembed._training.run import Plan
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._categories import Categories
from sknumembed.encoding._containers import Table
from sknumembed.encoding._drift import warn_of_other_scale
from sknumembed.encoding._hashing import hash_rows, hash_texts
from sknumembed.encoding._scaling import Matrix, Scaler, dense_columns
from sknumembed.encoding._table import EncodedTable


class TableModel(Model[TableParameters, Table, EncodedTable]):
    """An encoder, a scaler and an ensemble of networks over embedded columns."""

    encoder: TableEncoder
    scaler: Scaler
    network: TableNetwork
    kept: list[int] | None = None  # of a wide, sparse table: the columns that are features...
    cell_scales: np.ndarray | None = None  # ...and what brings each column's cells within 1
    id_columns: Sequence[int] = ()  # numeric columns whose values are also levels...
    id_values: Sequence[np.ndarray] = ()  # ...and those values
    summary: Summary | None = None  # version-1 files have none
    head_rate = 1.0  # of the linear path, in the present fit
    size_parameters = "hidden_layer_sizes, embed_dim or n_estimators"

    @property
    def categories(self) -> dict[int, Categories]:
        return {i: c for i, c in enumerate(self.encoder.columns) if isinstance(c, Categories)}

    def wrap(self, X: Any) -> Table:
        return self.encoder.checked(Table.read(X))

    def learn(
        self,
        params: TableParameters,
        data: Table,
        weights: np.ndarray,
        target: Target,
        is_streaming: bool,
    ) -> EncodedTable:
        if hasattr(self, "encoder"):
            self.encoder = self.encoder.copy()
            self.encoder.extend(data, weights)
        else:
            choices = params.categorical_features, params.text_features, params.calendar_features
            self.encoder = TableEncoder.from_table(data, weights, *choices, is_streaming)
        n_weights = max(1, len(self.encoder.texts)) * survey.count_scores(
            max(1, target.n_free), data.n_rows
        )
        return self.encoder.learn_texts(data, _limits.LINEAR_WEIGHTS // n_weights, recipe.WEIGHTING)

    def sort_keys(self, encoded: EncodedTable) -> list[np.ndarray]:
        return [self._fingerprints(encoded.matrix), hash_rows(encoded.matrix)]

    def _fingerprints(self, matrix: Matrix) -> np.ndarray:
        """Hash the rows so that no code, letter case or last digit matters."""
        if categories := self.categories:
            by_code, matrix = np.zeros(self.encoder.n_codes), matrix.copy()
            for index, column in categories.items():
                by_code[column.codes] = hash_texts(column.folded_levels())
                matrix[:, index] = by_code[matrix[:, index].astype(np.int64)]
        return hash_rows(matrix, digits=36)

    def settle(
        self, params: TableParameters, encoded: EncodedTable, sample: Sample, auto: AutoParams
    ) -> np.ndarray:
        if self.encoder.n_codes:
            n_known = self.network.spec.columns.n_codes if hasattr(self, "network") else 0
            drop_lone_levels(self.encoder, encoded.matrix, sample, n_known)
        return sample.first_key

    def automatic(
        self, params: TableParameters, encoded: EncodedTable, order: np.ndarray, demand: Demand
    ) -> AutoParams:
        if not hasattr(self, "network"):
            is_plain = not self.encoder.n_codes and params.scaling is not None
            self.kept = survey.choose_kept(encoded.matrix, order, is_plain)
        n_columns = len(self.kept or self.encoder.sources())
        return recipe.automatic(params, n_columns, bool(self.encoder.texts), demand)

    def build(self, params: TableParameters, job: Job[EncodedTable]) -> Rows:
        if params.backbone == "transformer" and not np.size(params.hidden_layer_sizes):
            raise ValueError("The Transformer needs one or more hidden_layer_sizes, one per block.")
        earlier, order = getattr(self, "network", None), job.sample.order
        if self.kept:
            self._learn_cell_scales(job.encoded.matrix)
        elif not earlier and job.auto["early_stopping"]:
            self._learn_ids(job.encoded.matrix, order)
        encoded = self._narrowed(job.encoded)
        spec = self._survey(params, job, encoded, earlier)
        features = scaled_features(encoded.matrix, order, self.scaler)
        bags = [bag[order] for bag in encoded.bags]
        self.network = network = self._make_network(spec, features, bags, job, earlier)
        derived, folds = features.new_empty(1, len(order), 0), np.zeros(network.n_members, int)
        if network.linear is not None:
            derived, folds = self._solve_linear(features, bags, job, is_new=not earlier)
        self.summary = summarise(
            spec,
            features,
            derived[0],
            bags[0] if self.kept else None,
            job.sample.weights,
            self.summary if job.is_streaming else None,
        )
        source = TableSource(network, prepared_rows(features, network), derived, folds)
        if not earlier:
            set_step_scales(network.columns, source.prepared, job)
        return Rows(source, job.targets, job.weights, job.train_rows)

    def _make_network(
        self,
        spec: TableSpec,
        features: Tensor,
        bags: list[sparse.csr_array],
        job: Job,
        earlier: TableNetwork | None,
    ) -> TableNetwork:
        """Size the tables of pairs and of recalled inputs, build the network, and fill them."""
        pairs = None
        if spec.linear and spec.linear.pairs and not earlier:
            pairs = LinearModel(spec.linear).keys_of_pairs(features).unique(return_counts=True)
            spec.linear.n_pair_keys = len(pairs[0])
        recurring = recurring_inputs(job)
        spec.n_recalled = len(recurring)
        network = build_table_network(spec, job.generator)
        if earlier:
            network.adopt(earlier)
        else:
            network.start_at(job.target.start(job.targets, job.weights))
        if network.linear is not None and pairs is not None:
            network.linear.pair_keys[1:], network.linear.pair_counts[1:] = pairs
        if network.recall is not None:
            network.recall.learn(features, bags, job, recurring)
        return network

    def _solve_linear(
        self, features: Tensor, bags: list[sparse.csr_array], job: Job, is_new: bool
    ) -> tuple[Tensor, np.ndarray]:
        """Return the linear model's outputs (folds, rows, outputs), and each member's fold."""
        network, linear, head = self.network, self.network.linear, self.network.linear_head
        assert linear is not None and head is not None
        scores.learn_ranges(linear, self.scaler, features)
        if job.is_streaming and not is_new:  # the rows are scored before they are learnt
            derived = linear(features, list(map(as_bag, bags)))[None]
            scores.update(linear, features, bags, job)
            return derived, np.zeros(network.n_members, int)
        result = scores.fit(linear, features, bags, job, is_new)
        if not job.is_streaming:
            n_events = job.target.count_events(job.targets)
            self.head_rate = recipe.head_rate(n_events)
            network.default_mix = recipe.default_mix(n_events, sum(linear.spec.table_sizes))
        if is_new:
            weight, bias = scores.first_head(linear, job)
            head.weight.data.copy_(weight.clamp(-10, 10))
            head.bias.data.copy_(bias.unsqueeze(1))
            network.mix.copy_(torch.tensor(network.default_mix))
        return result

    def _learn_ids(self, matrix: Matrix, order: np.ndarray) -> None:
        if isinstance(matrix, np.ndarray):
            numeric = [i for i, c in enumerate(self.encoder.columns) if c.kind == "numeric"]
            ids = find_ids(matrix, order, numeric)
            self.id_columns, self.id_values = list(ids), list(ids.values())

    def _learn_cell_scales(self, matrix: Matrix) -> None:
        cells, largest = sparse.coo_array(matrix), np.zeros(matrix.shape[1])
        np.fmax.at(largest, cells.col, np.abs(cells.data.astype(np.float64)))
        scales = np.where(largest > 0, 1 / np.maximum(largest, 1e-300), 0)
        known = np.zeros_like(scales) if self.cell_scales is None else self.cell_scales
        self.cell_scales = np.where(known > 0, known, scales)

    def _survey(
        self, params: TableParameters, job: Job, encoded: EncodedTable, earlier: TableNetwork | None
    ) -> TableSpec:
        """Fit the scaler, and size the network: afresh, or grown from the earlier one."""
        matrix, categories = encoded.matrix, self.categories
        coded = {*categories, *range(matrix.shape[1] - len(self.id_columns), matrix.shape[1])}
        if earlier:
            self.scaler = copy.deepcopy(self.scaler)
        else:
            is_numeric = ~np.isin(np.arange(matrix.shape[1]), list(coded))
            self.scaler = Scaler.unfitted(is_numeric & (params.scaling is not None))
        edges, with_missing = survey.survey_numbers(matrix, job, self.scaler, coded)
        spec = (
            earlier.spec
            if earlier
            else TableSpec(
                survey.route_columns(params, job, edges, categories),
                params.backbone,
                np.atleast_1d(params.hidden_layer_sizes).tolist(),
                params.activation,
                0.0,
                len(job.train_rows),
                job.target.n_outputs,
                matrix.shape[1],
                survey.plan_linear(
                    job,
                    self.scaler,
                    categories,
                    list(map(len, self.id_values)),
                    len(encoded.bags),
                    job.auto["early_stopping"],
                ),
            )
        )
        linear = spec.linear and replace(
            spec.linear, n_codes=self.encoder.n_codes, bag_sizes=[b.shape[1] for b in encoded.bags]
        )
        is_scored = bool(linear and (linear.has_many_levels or linear.bag_sizes))
        columns = survey.with_new_levels(spec.columns, matrix, job, categories, is_scored)
        # The parts of a date are missing when the date is.
        new = [
            i for i in with_missing if i < len(self.encoder.columns) and i not in columns.flagged
        ]
        owners = dict(enumerate(text.column for text in self.encoder.texts))
        derived = [owners.get(bag, -1) for bag, _ in linear.input_names()] if linear else []
        columns = replace(columns, flagged=columns.flagged + new, derived=derived)
        return replace(spec, columns=columns, linear=linear, dropout=float(params.dropout))

    def adjust(self, params: TableParameters, plan: Plan, rows: Rows) -> None:
        settings, network = plan.optimizer, self.network
        weights = [layer.weight for layer in network.backbone_layers()]
        if settings.name == "muon":
            settings.hidden_weights = set(weights[:-1])
        if settings.name in ("muon", "adamw") and network.spec.backbone == "mlp":
            settings.decay_factors[weights[0]] = recipe.first_layer_decay(network.spec.n_features)
        if network.linear_head is not None:
            plan.lessons[0].losses[1] = plan.target.loss
            if not plan.is_streaming:
                settings.rate_factors = dict.fromkeys(
                    network.linear_head.parameters(), self.head_rate
                )

    def source(self, data: Table, job: Job[EncodedTable]) -> TableSource:
        encoded = self.encode(data)
        train = self._narrowed(job.encoded.take(job.sample.order[:: 1 + len(job.targets) // 2000]))
        columns = [self.encoder.columns[index] for index, part in self.sources() if not part]
        pairs = zip(
            columns, dense_columns(train.matrix), dense_columns(encoded.matrix), strict=False
        )
        warn_of_other_scale(
            "X_val", ((f"column {c.name!r}", a, b) for c, a, b in pairs if c.kind == "numeric")
        )
        features = scaled_features(encoded.matrix, np.arange(data.n_rows), self.scaler)
        derived = self.network.derive(features, list(map(as_bag, encoded.bags)))[None]
        folds = np.zeros(self.network.n_members, int)
        return TableSource(self.network, prepared_rows(features, self.network), derived, folds)

    def encode(self, table: Table) -> EncodedTable:
        """Return the network's features, not yet scaled, and its bags."""
        return self._narrowed(self.encoder.encode(table))

    def _narrowed(self, encoded: EncodedTable) -> EncodedTable:
        if self.id_columns:
            matrix = encoded.matrix
            matrix = matrix.toarray() if isinstance(matrix, sparse.csr_array) else matrix
            matrix = np.array(matrix, np.float64)
            codes = id_codes(torch.from_numpy(matrix), self.id_columns, self.id_values)
            return EncodedTable(np.hstack([matrix, codes.numpy()]), encoded.bags)
        if self.kept is None or self.cell_scales is None:
            return encoded
        return survey.narrowed(encoded, self.kept, self.cell_scales)

    def sources(self) -> list[tuple[int, str]]:
        """Tell for each feature which of the user's columns it comes from, and which part."""
        if self.kept is not None:
            return [(index, "") for index in self.kept]
        return self.encoder.sources() + [(index, "id") for index in self.id_columns]

    def codes_of(self, feature: int) -> list[int]:
        """List the codes of a categorical feature, or of one that numbers the values of an id."""
        if column := self.categories.get(feature):
            return [column.unknown_code, *column.codes]
        ends = np.cumsum([0, *(len(values) + 1 for values in self.id_values)])
        number = feature - len(self.encoder.sources())
        return list(range(-ends[number + 1], -ends[number]))

    def layout(self) -> list[tuple[int, str, int]]:
        """List the user's column, the name and the place in `Embedded.joined` of each embedding."""
        spec, sources = self.network.spec, self.sources()
        names = [name for _, name in spec.linear.input_names()] if spec.linear else []
        entries = [
            (sources[feature][0], f"{sources[feature][1]}_{part}".lstrip("_"), place)
            for feature, part, place in spec.columns.layout(names)
        ]
        return sorted(entries, key=lambda entry: entry[0])

    def chunks(self, data: Table) -> Iterator[Table]:
        # A text cell brings about as many values as a hundred others.
        n_cells = data.n_columns if not data.is_sparse else 1 + data.data.nnz // data.n_rows
        return data.chunks(
            max(256, _limits.CHUNK_CELLS // (n_cells + 100 * len(self.encoder.texts)))
        )

    def outputs(self, chunk: Table) -> np.ndarray:
        return self._apply(self.network, self.encode(chunk))

    def embeddings(self, chunk: Table) -> np.ndarray:
        return self._embed(self.encode(chunk))

    def column_vectors(self, index: int, values: ArrayLike) -> np.ndarray:
        """Embed encoded values of one column. Without an embedding, give the scaled value."""
        matrix = np.zeros((np.size(values), len(self.encoder.sources())))
        matrix[:, index] = values
        bags = [sparse.csr_array((len(matrix), t.n_rows), dtype="f") for t in self.encoder.texts]
        parts = [part if column == index else "" for column, part, _ in self.layout()]
        wanted = np.char.startswith(parts, "embed" if "embed0" in parts else "value")
        with torch.no_grad():
            return self._embed(self._narrowed(EncodedTable(matrix, bags)))[:, wanted]

    def _embed(self, encoded: EncodedTable) -> np.ndarray:
        places = [place for _, _, place in self.layout()]
        return self._apply(
            lambda *x: self.network.embed(*x).joined()[0, places].T.double(), encoded
        )

    def _apply(
        self, function: Callable[[Tensor, list[Bag]], Tensor], encoded: EncodedTable
    ) -> np.ndarray:
        blocks = prediction_blocks(encoded, self.scaler, self.network)
        return np.concatenate([function(x, bags)[:n_rows].numpy() for n_rows, x, bags in blocks])
