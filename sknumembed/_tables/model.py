"""Turn the columns of a table into a network, and run it."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sknumembed import _limits
from sknumembed._tables import recipe
from sknumembed._tables.batches import TableSource, prediction_blocks
from sknumembed._tables.columns import ColumnSpec
from sknumembed._tables.levels import drop_lone_levels
from sknumembed._tables.network import TableNetwork, TableSpec, build_table_network
from sknumembed._tables.parameters import TableParameters
from sknumembed._tables.recall import Recall
from sknumembed._tables.step_scales import set_step_scales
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
from sknumembed.encoding._scaling import Matrix, Scaler, bin_edges, dense_columns, sample_values


class TableModel(Model[TableParameters, Table, Matrix]):
    """An encoder, a scaler and an ensemble of networks over embedded columns."""

    encoder: TableEncoder
    scaler: Scaler
    network: TableNetwork
    size_parameters = "hidden_layer_sizes, embed_dim or n_estimators"

    @property
    def is_categorical(self) -> np.ndarray:
        return np.array([isinstance(column, Categories) for column in self.encoder.columns])

    def wrap(self, X: Any) -> Table:
        return self.encoder.checked(Table.read(X))

    def learn(self, params: TableParameters, data: Table, weights: np.ndarray) -> Matrix:
        if hasattr(self, "encoder"):
            self.encoder = copy.deepcopy(self.encoder)
            self.encoder.extend(data, weights)
        else:
            self.encoder = TableEncoder.from_table(data, weights, params.categorical_features)
        return self.encoder.encode(data)

    def sort_keys(self, encoded: Matrix) -> list[np.ndarray]:
        return [self._fingerprints(encoded), hash_rows(encoded)]

    def _fingerprints(self, matrix: Matrix) -> np.ndarray:
        """Hash the rows so that no code, letter case or last digit matters."""
        if self.encoder.n_codes:
            by_code = np.zeros(self.encoder.n_codes)
            for column in self.encoder.columns:
                if isinstance(column, Categories):
                    by_code[column.codes] = hash_texts(map(column.fold, column.levels))
            matrix = matrix.copy()
            matrix[:, self.is_categorical] = by_code[matrix[:, self.is_categorical].astype(int)]
        return hash_rows(matrix, digits=36)

    def settle(
        self, params: TableParameters, encoded: Matrix, sample: Sample, auto: AutoParams
    ) -> np.ndarray:
        fingerprints = self._fingerprints(encoded)[sample.order]
        if self.encoder.n_codes:
            n_known = self.network.spec.columns.n_codes if hasattr(self, "network") else 0
            drop_lone_levels(self.encoder, encoded, sample, n_known)
        return fingerprints

    def automatic(
        self, params: TableParameters, encoded: Matrix, order: np.ndarray, demand: Demand
    ) -> AutoParams:
        return recipe.automatic(params, len(self.encoder.columns), demand)

    def build(self, params: TableParameters, job: Job[Matrix]) -> Rows:
        if params.backbone == "transformer" and not np.size(params.hidden_layer_sizes):
            raise ValueError("The Transformer needs one or more hidden_layer_sizes, one per block.")
        earlier = getattr(self, "network", None)
        columns = self._survey_columns(params, job, earlier)
        if earlier:
            spec = replace(earlier.spec, columns=columns, dropout=float(params.dropout))
        else:
            spec = TableSpec(
                columns,
                params.backbone,
                np.atleast_1d(params.hidden_layer_sizes).tolist(),
                params.activation,
                float(params.dropout),
                len(job.train_rows),
                job.target.n_outputs,
                len(self.encoder.columns),
            )
        recurring = _recurring_inputs(job)
        self.network = build_table_network(replace(spec, n_recalled=len(recurring)), job.generator)
        source = TableSource(job.encoded, job.sample.order, self.scaler, self.network)
        rows = Rows(source, job.targets, job.weights, job.train_rows)
        if earlier:
            self.network.adopt(earlier)
        else:
            set_step_scales(self.network.columns, rows, job.target)
        if self.network.recall is not None:
            self._fill_recall(self.network.recall, job, recurring)
        return rows

    def _fill_recall(self, recall: Recall, job: Job[Matrix], recurring: np.ndarray) -> None:
        sample, inputs = job.sample, torch.from_numpy(job.sample.inputs)
        vectors = job.target.as_vectors(torch.from_numpy(job.targets)).double()
        weighted = vectors * torch.from_numpy(job.weights)[:, None]
        sums = vectors.new_zeros(int(inputs[-1]) + 1, vectors.shape[1]).index_add_(
            0, inputs, weighted
        )
        totals, counts = (
            torch.from_numpy(np.bincount(sample.inputs, shares))[:, None]
            for shares in (job.weights, sample.counts)
        )
        prior = recipe.RECALL_PRIOR * job.target.is_discrete
        sums = sums / totals.clamp(min=1e-30) * counts + prior * (vectors.mean(0) + 1e-9)
        rows = sample.order[np.searchsorted(sample.inputs, recurring)]
        blocks = prediction_blocks(job.encoded[rows], self.scaler, self.network)
        keys = torch.cat([recall.project(features)[:n_rows] for n_rows, features in blocks])
        recall.store(keys, job.target.baseline(sums, counts + prior)[recurring])

    def _survey_columns(
        self, params: TableParameters, job: Job[Matrix], earlier: TableNetwork | None
    ) -> ColumnSpec:
        """Fit the scaler, and decide each column's route into the network."""
        is_categorical = self.is_categorical
        if earlier:
            self.scaler = copy.deepcopy(self.scaler)
        else:
            self.scaler = Scaler.unfitted(~is_categorical & (params.scaling is not None))
        flagged = list(earlier.spec.columns.flagged) if earlier else []
        was_flagged = set(flagged)
        edges: dict[int, np.ndarray] = {}
        for index, column in enumerate(dense_columns(job.encoded)):
            if is_categorical[index]:
                continue
            values = sample_values(column, job.sample.order)
            self.scaler.learn(index, values, recipe.SOFT_RANGE)
            if index not in was_flagged and np.isnan(column).any():
                flagged.append(index)
            scaled = self.scaler.transform(values[:, None], [index])[:, 0]
            edges[index] = bin_edges(scaled, job.auto["n_bins"])
        if earlier:
            return replace(earlier.spec.columns, flagged=flagged, n_codes=self.encoder.n_codes)

        direct, embedded = list(edges), []
        if params.embedding == "linear":
            direct, embedded = [], direct
        elif params.embedding is not None:  # with two values, the value itself says it all
            richest = sorted(edges, key=lambda index: -len(edges[index]))[
                : _limits.EMBEDDED_COLUMNS
            ]
            embedded = sorted(index for index in richest if len(edges[index]) > 2)
        is_binned = params.embedding == "piecewise_linear"
        # One wild extrapolation can dominate a squared error, and the bins cover the tails anyway.
        # In a stream they may not: its first chunk need not show the whole range.
        shuns_outliers = not job.target.is_discrete and not job.is_streaming
        return ColumnSpec(
            embedding=params.embedding,
            embed_dim=job.auto["embed_dim"],
            frequency_scale=float(params.frequency_scale),
            direct=direct,
            bounded=is_binned and params.scaling is not None and shuns_outliers,
            embedded=embedded,
            bin_edges=[edges[index].tolist() for index in embedded] if is_binned else [],
            flagged=flagged,
            categorical=np.flatnonzero(is_categorical).tolist(),
            unknown_codes=[
                c.unknown_code for c in self.encoder.columns if isinstance(c, Categories)
            ],
            n_codes=self.encoder.n_codes,
        )

    def adjust(self, params: TableParameters, plan: Plan, rows: Rows) -> None:
        settings, weights = plan.optimizer, self.network.linear_weights()
        if settings.name == "muon":
            settings.hidden_weights = set(weights[:-1])
        if settings.name in ("muon", "adamw") and self.network.spec.backbone == "mlp":
            settings.decay_factors[weights[0]] = recipe.first_layer_decay(len(self.encoder.columns))

    def source(self, data: Table, job: Job[Matrix]) -> TableSource:
        self.encoder.check_order(data)
        matrix = self.encoder.encode(data)
        train = job.encoded[job.sample.order[:: 1 + len(job.targets) // 2000]]
        columns = zip(
            self.encoder.columns, dense_columns(train), dense_columns(matrix), strict=True
        )
        warn_of_other_scale(
            "X_val", ((f"column {c.name!r}", a, b) for c, a, b in columns if c.kind == "numeric")
        )
        return TableSource(matrix, np.arange(data.n_rows), self.scaler, self.network)

    def chunks(self, data: Table) -> Iterator[Table]:
        return data.chunks(max(256, _limits.CHUNK_CELLS // data.n_columns))

    def outputs(self, chunk: Table) -> np.ndarray:
        return self._apply(self.network, self.encoder.encode(chunk))

    def embeddings(self, chunk: Table) -> np.ndarray:
        return self._embed(self.encoder.encode(chunk))

    def column_vectors(self, index: int, values: ArrayLike) -> np.ndarray:
        """Embed encoded values of one column. Without an embedding, give the scaled value."""
        matrix = np.zeros((np.size(values), len(self.encoder.columns)))
        matrix[:, index] = values
        parts = [part if c == index else "" for c, part, _ in self.network.spec.columns.layout()]
        wanted = np.char.startswith(parts, "embed" if "embed0" in parts else "value")
        with torch.no_grad():
            return self._embed(matrix)[:, wanted]

    def _embed(self, matrix: Matrix) -> np.ndarray:
        places = [place for _, _, place in self.network.spec.columns.layout()]
        return self._apply(lambda x: self.network.embed(x).joined()[0, places].T.double(), matrix)

    def _apply(self, function: Callable[[Tensor], Tensor], matrix: Matrix) -> np.ndarray:
        blocks = prediction_blocks(matrix, self.scaler, self.network)
        return np.concatenate([function(features)[:n_rows].numpy() for n_rows, features in blocks])


def _recurring_inputs(job: Job[Matrix]) -> np.ndarray:
    """List the inputs to recall, the commonest if there are too many."""
    if not job.sample.is_lookup:
        return np.empty(0, np.int64)
    counts = np.bincount(job.sample.inputs, job.sample.counts)
    commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts > 1.5)]
    return commonest[: _limits.RECALLED_VALUES // (job.target.n_outputs + 3)]
