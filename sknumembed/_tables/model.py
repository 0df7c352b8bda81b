"""A fitted model of a table: how its columns are read, and the ensemble that they feed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit.model import Model
from sknumembed._paths.linear.terms import Bag
from sknumembed._tables.baseline import Baseline, baseline_inputs
from sknumembed._tables.batches import prediction_blocks
from sknumembed._tables.ensemble import TableEnsemble
from sknumembed._tables.features import FeatureSelection
from sknumembed._tables.roles import Roles
from sknumembed._tables.summary import Summary
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._containers import Table
from sknumembed.encoding._encoded import EncodedTable
from sknumembed.encoding._features import Feature, Role
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._scaling import Scaler


@dataclass(frozen=True, eq=False)
class Columns:
    """How the user's columns are read, and which of them give a baseline."""

    encoder: TableEncoder
    roles: Roles
    baseline: Baseline | None

    def baseline_inputs(self, data: Table, to_predict: bool = False) -> Tensor:
        link = self.baseline.link if self.baseline else "identity"
        return baseline_inputs(data, self.encoder, self.roles, link, to_predict)

    def baseline_of(self, data: Table) -> np.ndarray | None:
        if not self.baseline:
            return None
        return self.baseline.first_prediction(self.baseline_inputs(data)).numpy()

    def scales_of(self, data: Table) -> np.ndarray | None:
        if not self.baseline or not self.baseline.has_scales:
            return None
        return self.baseline.scales_of(self.baseline_inputs(data)).numpy()


@dataclass(frozen=True, eq=False)
class TablePredictor(Columns, Model[Table]):
    """A row passes through the encoder, the selection, the scaler and the network."""

    selection: FeatureSelection
    scaler: Scaler
    network: TableEnsemble
    level_counts: np.ndarray  # the training rows of each code

    def wrap(self, X: Any) -> Table:
        return self.encoder.checked(Table.read(X))

    def encode(self, table: Table) -> EncodedTable:
        """Return the features, not yet scaled, and the bags."""
        return self.selection.apply(self.encoder.encode(table))

    def features(self) -> list[Feature]:
        """Describe each column of the matrix that `encode` returns."""
        return self.selection.features(self.encoder)

    def chunks(self, data: Table) -> Iterator[Table]:
        # A text cell brings about as many values as a hundred others.
        n_cells = data.n_columns if not data.is_sparse else 1 + data.data.nnz // data.n_rows
        n_cells += sum(
            feature.role is Role.DIMENSION for feature in self.encoder.features[data.n_columns :]
        )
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

    def with_one_column(self, index: int, values: ArrayLike) -> EncodedTable:
        """Return features and bags for rows that have these encoded values, and else only zeros."""
        n_rows, n_columns = np.size(values), len(self.encoder.features)
        entries = np.asarray(values, float), np.full(n_rows, index), np.arange(n_rows + 1)
        bags = [sparse.csr_array((n_rows, text.bag_size), dtype="f") for text in self.encoder.texts]
        empty = Ragged.from_lengths(np.zeros(0, np.int32), [0] * n_rows)
        matrix, sequences = (
            sparse.csr_array(entries, (n_rows, n_columns)),
            self.encoder.sequence_texts(),
        )
        return self.selection.apply(EncodedTable(matrix, bags, [empty] * len(sequences)))


@dataclass(frozen=True, eq=False)
class TableModel(TablePredictor):
    """A trained model, with the quantiles of its inputs, from which explanations start."""

    summary: Summary

    @torch.no_grad()
    def mean_outputs(self, quantiles: np.ndarray) -> np.ndarray:
        """Run the ensemble on the `quantiles` of a summary, with empty bags, and take the mean."""
        bags = self.with_one_column(0, np.zeros(len(quantiles))).bags
        features = torch.tensor(quantiles[:, : self.network.n_features])
        return np.asarray(self.network(features, list(map(Bag.of_rows, bags))).mean(0))
