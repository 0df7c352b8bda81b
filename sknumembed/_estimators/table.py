"""The part of the table estimators that turns columns into a network."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sknumembed._batches.base import Rows
from sknumembed._batches.table import TableSource, prediction_blocks
from sknumembed._estimators.base import EmbedEstimator, Job
from sknumembed._estimators.feature_names import check_columns
from sknumembed._networks.columns import ColumnSpec
from sknumembed._networks.table import TableNetwork, TableSpec, build_table_network
from sknumembed._training.run import Plan
from sknumembed._training.step_scales import set_step_scales
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._categories import Categories
from sknumembed.encoding._containers import Table
from sknumembed.encoding._rows import chance_of_equal_values
from sknumembed.encoding._scaling import Scaler, bin_edges, dense_columns, sample_values

# In wider tables, only the columns with the most distinct values get an embedding.
_MAX_EMBEDDED_COLUMNS = 2048
_CHUNK_CELLS = 1_000_000
_BATCH_CELLS = 16_384
# The more columns, the more ways to overfit: the first layer's decay grows over this range.
_NARROW, _WIDE = 10, 60


class TableEstimator(EmbedEstimator):
    """Base of the classifier and the regressor for tables."""

    module_: TableNetwork
    encoder_: TableEncoder
    scaler_: Scaler
    _optimizers = "muon", "adamw", "adam", "sgd"
    _size_parameters = "hidden_layer_sizes, embed_dim or n_estimators"

    @property
    def column_kinds_(self) -> dict[str | int, str]:
        return {column.name: column.kind for column in self.encoder_.columns}

    @property
    def is_categorical_(self) -> np.ndarray:
        return np.array([isinstance(column, Categories) for column in self.encoder_.columns])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns of `transform`.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names of the input columns; those seen at fit, or x0, x1, ..., by default.

        Returns
        -------
        ndarray of str
            For each input column, as far as it has them: ``<name>_value`` (the scaled value),
            ``<name>_embed0`` and so on, and ``<name>_missing``.
        """
        names = self._input_names(input_features)
        layout = self.module_.spec.columns.layout()
        return np.array([f"{names[column]}_{part}" for column, part, _ in layout], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read(self, X: Any, reset: bool) -> Table:
        table = Table.read(X)
        native = table.data.to_native() if table.is_frame else table.data
        check_columns(self, native, reset)
        if not reset:
            self.encoder_.check_order(table)
        return table

    def _learn_input(self, data: Table, counts: np.ndarray) -> tuple[Any, Iterable[np.ndarray]]:
        if hasattr(self, "encoder_"):
            self.encoder_ = copy.deepcopy(self.encoder_)
            self.encoder_.extend(data, counts)
        else:
            self.encoder_ = TableEncoder.from_table(data, counts, self.categorical_features)
        matrix = self.encoder_.encode(data)
        return matrix, dense_columns(matrix)

    def _match_chance(self, encoded: Any, rows: np.ndarray) -> float:
        return math.prod(chance_of_equal_values(column[rows]) for column in dense_columns(encoded))

    def _automatic(self, encoded: Any, order: np.ndarray, is_streaming: bool) -> dict[str, Any]:
        n_rows = len(order)
        root = n_rows**0.5
        ideal_batch = int(np.clip(2 ** round(np.log2(3 * root)), 64, 1024))
        # Wide tables take the same rows in more, smaller steps, to bound the activations.
        batch_size = min(ideal_batch, max(256, _BATCH_CELLS // self.n_features_in_))
        decay = 0 if is_streaming else n_rows**-0.25  # a small chunk does not mean little data
        values = {
            "embed_dim": 4,
            "n_bins": int(np.clip(min(n_rows // 24, 4096 // self.n_features_in_), 4, 192)),
            "n_estimators": 8,
            "learning_rate": 0.07 if self.optimizer == "muon" else 0.025,
            "weight_decay": round(float(np.clip(decay, 0.05, 0.25)), 3),
            "batch_size": batch_size,
            "n_steps": max(50, min(7.5 * root, 0.3 * n_rows)) * ideal_batch / batch_size,
        }
        if self._n_classes() is None:  # a number takes longer to fit than a boundary
            values["n_steps"] *= 2
        if self.backbone == "transformer":
            values.update(embed_dim=16, n_estimators=2)
        return values

    def _build(self, job: Job) -> tuple[TableNetwork, Rows]:
        if self.backbone == "transformer" and not np.size(self.hidden_layer_sizes):
            raise ValueError("The Transformer needs one or more hidden_layer_sizes, one per block.")
        columns = self._survey_columns(job)
        if job.earlier:
            spec = replace(job.earlier.spec, columns=columns, dropout=float(self.dropout))
        else:
            spec = TableSpec(
                columns,
                self.backbone,
                np.atleast_1d(self.hidden_layer_sizes).tolist(),
                self.activation,
                float(self.dropout),
                len(job.train_rows),
                self._n_outputs(),
            )
        network = build_table_network(spec, job.generator)
        source = TableSource(job.encoded, job.order, self.scaler_, network)
        rows = Rows(source, job.targets, job.weights, job.train_rows)
        if job.earlier:
            network.adopt(job.earlier)
        else:
            set_step_scales(network.columns, rows, self._n_classes())
        return network, rows

    def _survey_columns(self, job: Job) -> ColumnSpec:
        """Fit the scaler, and decide each column's route into the network."""
        is_categorical = self.is_categorical_
        if job.earlier:
            self.scaler_ = copy.deepcopy(self.scaler_)
        else:
            self.scaler_ = Scaler.unfitted(~is_categorical & (self.scaling is not None))
        flagged = list(job.earlier.spec.columns.flagged) if job.earlier else []
        was_flagged = set(flagged)
        edges: dict[int, np.ndarray] = {}
        for index, column in enumerate(dense_columns(job.encoded)):
            if is_categorical[index]:
                continue
            values = sample_values(column, job.order)
            self.scaler_.learn(index, values)
            if index not in was_flagged and np.isnan(column).any():
                flagged.append(index)
            scaled = self.scaler_.transform(values[:, None], [index])[:, 0]
            edges[index] = bin_edges(scaled, self.auto_params_["n_bins"])
        if job.earlier:
            return replace(job.earlier.spec.columns, flagged=flagged, n_codes=self.encoder_.n_codes)

        direct, embedded = list(edges), []
        if self.embedding == "linear":
            direct, embedded = [], direct
        elif self.embedding is not None:  # with two values, the value itself says it all
            richest = sorted(edges, key=lambda index: -len(edges[index]))[:_MAX_EMBEDDED_COLUMNS]
            embedded = sorted(index for index in richest if len(edges[index]) > 2)
        is_binned = self.embedding == "piecewise_linear"
        # One wild extrapolation can dominate a squared error, and the bins cover the tails anyway.
        # In a stream they may not: its first chunk need not show the whole range.
        shuns_outliers = self._n_classes() is None and not job.is_streaming
        return ColumnSpec(
            embedding=self.embedding,
            embed_dim=self.auto_params_["embed_dim"],
            frequency_scale=float(self.frequency_scale),
            direct=direct,
            bounded=is_binned and self.scaling is not None and shuns_outliers,
            embedded=embedded,
            bin_edges=[edges[index].tolist() for index in embedded] if is_binned else [],
            flagged=flagged,
            categorical=np.flatnonzero(is_categorical).tolist(),
            unknown_codes=[
                c.unknown_code for c in self.encoder_.columns if isinstance(c, Categories)
            ],
            n_codes=self.encoder_.n_codes,
        )

    def _plan(self, rows: Rows, is_streaming: bool) -> Plan:
        plan = super()._plan(rows, is_streaming)
        if self.optimizer == "muon":
            plan.optimizer.hidden_weights = self.module_.hidden_weights()
        if self.optimizer in ("muon", "adamw") and self.n_features_in_ > _NARROW:
            factor = min(self.n_features_in_, _WIDE) / _NARROW
            plan.optimizer.decay_factors["layers.0.weight"] = factor
        return plan

    def _source(self, data: Table) -> TableSource:
        matrix = self.encoder_.encode(data)
        return TableSource(matrix, np.arange(data.n_rows), self.scaler_, self.module_)

    def _values_per_row(self, rows: Rows) -> int:
        return self.module_.n_members * self.module_.spec.values_per_row

    def _chunks(self, data: Table) -> Iterator[Table]:
        return data.chunks(max(256, _CHUNK_CELLS // data.n_columns))

    def _outputs(self, chunk: Table) -> np.ndarray:
        return self._apply(self.module_, self.encoder_.encode(chunk))

    def _embeddings(self, chunk: Table) -> np.ndarray:
        return self._embed_encoded(self.encoder_.encode(chunk))

    def _embed_encoded(self, matrix: Any) -> np.ndarray:
        places = [place for _, _, place in self.module_.spec.columns.layout()]
        return self._apply(lambda x: self.module_.embed(x).joined()[0, places].T.double(), matrix)

    def _column_vectors(self, index: int, values: Any) -> np.ndarray:
        """Embed encoded values of one column. Without an embedding, give the scaled value."""
        matrix = np.zeros((len(values), len(self.encoder_.columns)))
        matrix[:, index] = values
        parts = [part if c == index else "" for c, part, _ in self.module_.spec.columns.layout()]
        wanted = np.char.startswith(parts, "embed" if "embed0" in parts else "value")
        with torch.no_grad():
            return self._embed_encoded(matrix)[:, wanted]

    def _apply(self, function: Callable[[Tensor], Tensor], matrix: Any) -> np.ndarray:
        blocks = prediction_blocks(matrix, self.scaler_, self.module_)
        return np.concatenate([function(features)[:n_rows].numpy() for n_rows, features in blocks])
