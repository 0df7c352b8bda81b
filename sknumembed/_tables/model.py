"""Turn the columns of a table into a network, and run it."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sknumembed import _limits
from sknumembed._tables import recipe
from sknumembed._tables.batches import TableSource, prediction_blocks
from sknumembed._tables.columns import ColumnSpec
from sknumembed._tables.network import TableNetwork, TableSpec, build_table_network
from sknumembed._tables.parameters import TableParameters
from sknumembed._tables.step_scales import set_step_scales
from sknumembed._training.batches import Rows
from sknumembed._training.model import Job, Model
from sknumembed._training.parameters import AutoParams
from sknumembed._training.recipe import Demand
from sknumembed._training.rows import chance_of_equal_values
from sknumembed._training.run import Plan
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._categories import Categories
from sknumembed.encoding._containers import Table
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

    def learn(self, params: TableParameters, data: Table, counts: np.ndarray) -> Matrix:
        if hasattr(self, "encoder"):
            self.encoder = copy.deepcopy(self.encoder)
            self.encoder.extend(data, counts)
        else:
            self.encoder = TableEncoder.from_table(data, counts, params.categorical_features)
        return self.encoder.encode(data)

    def sort_keys(self, encoded: Matrix) -> Iterable[np.ndarray]:
        return dense_columns(encoded)

    def match_chance(self, encoded: Matrix, rows: np.ndarray) -> float:
        return math.prod(chance_of_equal_values(column[rows]) for column in dense_columns(encoded))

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
            )
        self.network = build_table_network(spec, job.generator)
        source = TableSource(job.encoded, job.order, self.scaler, self.network)
        rows = Rows(source, job.targets, job.weights, job.train_rows)
        if earlier:
            self.network.adopt(earlier)
        else:
            set_step_scales(self.network.columns, rows, job.target)
        return rows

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
            values = sample_values(column, job.order)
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

    def adjust(self, plan: Plan, rows: Rows) -> None:
        settings, weights = plan.optimizer, self.network.linear_weights()
        if settings.name == "muon":
            settings.hidden_weights = set(weights[:-1])
        if settings.name in ("muon", "adamw") and self.network.spec.backbone == "mlp":
            settings.decay_factors[weights[0]] = recipe.first_layer_decay(len(self.encoder.columns))

    def source(self, data: Table) -> TableSource:
        matrix = self.encoder.encode(data)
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
