"""Batches of table rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._tables.linear import Bag, as_bag
from sknumembed._tables.network import TableNetwork
from sknumembed._training.batches import split_evenly
from sknumembed.encoding._scaling import Matrix, Scaler
from sknumembed.encoding._table import EncodedTable

# Kernels round the rows left over from a full vector differently, so blocks are filled up.
ROW_MULTIPLE = 32


@dataclass
class TableSource:
    """Rows prepared for one network. `derived` is (folds, rows, outputs of the linear model)."""

    network: TableNetwork
    prepared: Tensor
    derived: Tensor
    member_folds: np.ndarray

    @property
    def values_per_row(self) -> int:
        return self.network.n_members * self.network.spec.values_per_row

    @property
    def n_values(self) -> int:
        return len(self.prepared) * self.values_per_row

    def gather(self, rows: np.ndarray) -> tuple[Tensor, ...]:
        places = (
            rows.reshape(len(self.member_folds), -1)
            + len(self.prepared) * self.member_folds[:, None]
        )
        derived = self.derived.flatten(0, 1).index_select(0, torch.from_numpy(places.ravel()))
        return self.prepared.index_select(0, torch.from_numpy(rows)), derived

    def shuffled(
        self, rows: np.ndarray, batch_size: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        return iter(split_evenly(rng.permuted(rows, axis=1), batch_size))

    def in_blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return iter(split_evenly(rows, _block_rows(self.network, _limits.VALIDATION_VALUES)))


def scaled_features(matrix: Matrix, order: np.ndarray, scaler: Scaler) -> Tensor:
    """Scale the rows `order`, a few at a time."""
    features = np.empty((len(order), matrix.shape[1]), np.float32)
    for rows in split_evenly(np.arange(len(order)), 1 + 50_000 // matrix.shape[1]):
        features[rows[0] : rows[-1] + 1] = scaler.transform(matrix[order[rows]])
    return torch.from_numpy(features)


def prepared_rows(features: Tensor, network: TableNetwork) -> Tensor:
    prepared, size = features.new_empty(len(features), sum(network.columns.sizes)), 4096
    for block, target in zip(features.split(size), prepared.split(size), strict=True):
        target.copy_(network.columns.prepare(block).T)
    return prepared


def _block_rows(network: TableNetwork, n_values: int) -> int:
    """How many rows to evaluate at once."""
    rows = n_values // (network.n_members * network.spec.values_per_row)
    return max(1, rows // ROW_MULTIPLE) * ROW_MULTIPLE


def prediction_blocks(
    encoded: EncodedTable, scaler: Scaler, network: TableNetwork
) -> Iterator[tuple[int, Tensor, list[Bag]]]:
    """Yield a number of rows, and their features and bags followed by filler rows."""
    size, n_rows = _block_rows(network, _limits.PREDICTION_VALUES), encoded.matrix.shape[0]
    for start in range(0, n_rows, size):
        block = encoded if n_rows <= size else encoded.take(slice(start, start + size))
        features = scaler.transform(block.matrix)
        filler = np.zeros((-len(features) % ROW_MULTIPLE, features.shape[1]), np.float32)
        bags = [as_bag(bag, len(filler)) for bag in block.bags]
        yield len(features), torch.from_numpy(np.concatenate([features, filler])), bags
