"""Batches of table rows."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed import _limits
from sknumembed._tables.network import TableNetwork
from sknumembed._training.batches import split_evenly
from sknumembed.encoding._scaling import Matrix, Scaler

# Kernels round the rows left over from a full vector differently, so blocks are filled up.
_ROW_MULTIPLE = 32


class TableSource:
    """Rows `order` of an encoded matrix, scaled and prepared for one network."""

    def __init__(self, matrix: Matrix, order: np.ndarray, scaler: Scaler, network: TableNetwork):
        self.matrix, self.order, self.scaler, self.network = matrix, order, scaler, network
        self.values_per_row = network.n_members * network.spec.values_per_row
        self.prepared = None
        if not sparse.issparse(matrix) or len(order) * matrix.shape[1] <= _limits.DENSIFIED_CELLS:
            prepared = torch.empty(len(order), sum(network.columns.sizes), dtype=torch.float32)
            for rows in split_evenly(np.arange(len(order)), 1 + 50_000 // matrix.shape[1]):
                prepared[rows[0] : rows[-1] + 1] = self.gather(rows)[0]
            self.prepared = prepared

    def gather(self, rows: np.ndarray) -> tuple[Tensor, ...]:
        if self.prepared is not None:
            return (self.prepared.index_select(0, torch.from_numpy(rows)),)
        features = torch.from_numpy(self.scaler.transform(self.matrix[self.order[rows]]))
        return (self.network.columns.prepare(features.to(self.network.mix.device)).T,)

    def shuffled(
        self, rows: np.ndarray, batch_size: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        return iter(split_evenly(rng.permuted(rows, axis=1), batch_size))

    def in_blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return iter(split_evenly(rows, _block_rows(self.network, _limits.VALIDATION_VALUES)))


def _block_rows(network: TableNetwork, n_values: int) -> int:
    """How many rows to evaluate at once."""
    rows = n_values // (network.n_members * network.spec.values_per_row)
    return max(1, rows // _ROW_MULTIPLE) * _ROW_MULTIPLE


def prediction_blocks(
    matrix: Matrix, scaler: Scaler, network: TableNetwork
) -> Iterator[tuple[int, Tensor]]:
    """Yield a number of rows, and their features followed by filler rows."""
    size = _block_rows(network, _limits.PREDICTION_VALUES)
    for start in range(0, matrix.shape[0], size):
        features = scaler.transform(matrix[start : start + size])
        filler = np.zeros((-len(features) % _ROW_MULTIPLE, features.shape[1]), np.float32)
        yield len(features), torch.from_numpy(np.concatenate([features, filler]))
