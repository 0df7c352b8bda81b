"""Batches of table rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._paths.linear.terms import Bag
from sknumembed._tables.ensemble import TableEnsemble
from sknumembed._text.batches import batches_by_length
from sknumembed._training.batches import split_evenly, stack_paths
from sknumembed.encoding._encoded import EncodedTable
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._scaling import Matrix, Scaler


@dataclass
class TableFeed:
    """A table's rows, prepared for each network as far as that needs no trained weights."""

    prepared: list[Tensor]  # for each network, (rows, prepared features)
    sequences: list[Ragged]
    solved: Tensor
    values_per_row: int

    @classmethod
    def of(
        cls,
        ensemble: TableEnsemble,
        inputs: Tensor,
        solved: list[Tensor],
        sequences: list[Ragged],
    ) -> "TableFeed":
        """`inputs` have the derived features, and `solved` holds each solved path's outputs."""
        prepared = []
        for network in ensemble.networks:
            prepared.append(inputs.new_empty(len(inputs), sum(network.sizes)))
            for block, target in zip(inputs.split(4096), prepared[-1].split(4096), strict=True):
                target.copy_(network.prepare(block).T)
        outputs = stack_paths(solved, len(inputs), ensemble.n_outputs)
        return cls(prepared, sequences, outputs, _values_per_row(ensemble, sequences))

    @property
    def n_values(self) -> int:
        return len(self.solved) * self.values_per_row

    def gather(self, rows: np.ndarray, network: int) -> tuple[Tensor, ...]:
        ids = (torch.from_numpy(own.take(rows).padded()).long() for own in self.sequences)
        return self.prepared[network].index_select(0, torch.from_numpy(rows)), *ids

    def shuffled(
        self, rows: np.ndarray, batch_size: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        if self.sequences:
            lengths = np.sum([ids.lengths for ids in self.sequences], axis=0)
            return batches_by_length(rows, lengths, batch_size, rng)
        return iter(split_evenly(rng.permuted(rows, axis=1), batch_size))

    def in_blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return iter(split_evenly(rows, max(1, _limits.VALIDATION_VALUES // self.values_per_row)))


def _values_per_row(ensemble: TableEnsemble, sequences: list[Ragged]) -> int:
    """Estimate one row's activations, taking each sequence to have its column's mean length."""
    pairs = zip(ensemble.networks[0].readers, sequences, strict=True)
    read = sum(block.lstms[0].values_per_token * ids.lengths.mean() for block, ids in pairs)
    return ensemble.values_per_row + int(read)


def scaled_features(matrix: Matrix, order: np.ndarray, scaler: Scaler) -> Tensor:
    """Scale the rows `order`, a few at a time."""
    features = np.empty((len(order), matrix.shape[1]), np.float32)
    for rows in split_evenly(np.arange(len(order)), 1 + 50_000 // matrix.shape[1]):
        features[rows[0] : rows[-1] + 1] = scaler.transform(matrix[order[rows]])
    return torch.from_numpy(features)


def prediction_blocks(
    encoded: EncodedTable, scaler: Scaler, ensemble: TableEnsemble
) -> Iterator[tuple[int, Tensor, list[Bag]]]:
    """Yield a number of rows, and their features and bags followed by filler rows."""
    values_per_row = _values_per_row(ensemble, encoded.sequences)
    size = _limits.rows_within(_limits.PREDICTION_VALUES, values_per_row)
    n_rows = encoded.matrix.shape[0]
    for start in range(0, n_rows, size):
        block = encoded if n_rows <= size else encoded.take(slice(start, start + size))
        features = scaler.transform(block.matrix)
        filler = features[:1].repeat(-len(features) % _limits.ROW_MULTIPLE, axis=0)
        bags = [Bag.of_rows(bag, len(filler)) for bag in block.bags]
        yield len(features), torch.from_numpy(np.concatenate([features, filler])), bags
