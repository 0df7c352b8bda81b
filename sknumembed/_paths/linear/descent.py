"""Stochastic gradient descent on sparse features, for the copies of all folds at once."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed._paths.linear import recipe
from sknumembed._paths.linear.folds import CrossFit
from sknumembed._paths.linear.terms import Bag, inverse_lengths, total


@dataclass
class Slice:
    """One term's features in one batch, by row and by feature. `ids` lists those that occur."""

    ids: Tensor
    by_row: Bag  # of places in `ids`
    of_table: Bag  # the same, of the table's rows
    by_feature: Bag
    scales: Any  # of each row in each copy, (rows, copies, 1); None if the term has no n-grams

    @classmethod
    def of(cls, matrix: sparse.csr_array, relevance: Tensor | None) -> "Slice":
        columns = matrix.tocsc()
        ids = np.flatnonzero(np.diff(columns.indptr)).astype(np.int32)
        places = np.empty(matrix.shape[1], np.int32)
        places[ids] = np.arange(len(ids))
        by_row = _bag(places[matrix.indices], matrix.indptr[:-1], matrix.data)
        of_table = by_row._replace(
            ids=torch.from_numpy(matrix.indices.astype(np.int32, copy=False))
        )
        by_feature = _bag(columns.indices, columns.indptr[ids], columns.data)
        scales = None
        if relevance is not None:
            squares = by_row._replace(weights=by_row.weights.square())
            scales = inverse_lengths(squares.times(relevance[ids]))[..., None]
        return cls(torch.from_numpy(ids).long(), by_row, of_table, by_feature, scales)

    def times(self, weights: Tensor, is_whole_table: bool = False) -> Tensor:
        """Map (ids, copies, outputs) to (rows, copies, outputs)."""
        sums = (self.of_table if is_whole_table else self.by_row).times(weights)
        return sums if self.scales is None else sums.mul_(self.scales)

    def transposed_times(self, values: Tensor) -> Tensor:
        return self.by_feature.times(values if self.scales is None else values * self.scales)

    def squares(self, weights: Tensor) -> Tensor:
        """Add up each feature's squared inputs, for rows of `weights` (rows, copies)."""
        weights = weights if self.scales is None else weights * self.scales[..., 0].square()
        return self.by_feature._replace(weights=self.by_feature.weights.square()).times(weights)


SlicedBatch = tuple[np.ndarray, list[Slice]]  # its rows, and each term's features


class SparseDescent:
    """Holds each term's table, (features, copies, outputs). The gradient needs no autograd."""

    def __init__(self, starts: list[Tensor], rows: CrossFit, smoothing: float = 0.0) -> None:
        self.tables = [start.clone(memory_format=torch.contiguous_format) for start in starts]
        self.rows, self.smoothing, self.rng = rows, smoothing, np.random.default_rng(rows.seed)

    def sums(self, slices: list[Slice]) -> list[Tensor]:
        """Return each term's sums, (rows, copies, outputs)."""
        return [part.times(table, True) for part, table in zip(slices, self.tables, strict=True)]

    def run_epoch(self, batches: list[SlicedBatch], steps: list[Tensor]) -> None:
        """Learn each batch once. `steps` are each term's step sizes, (features, copies)."""
        for done, number in enumerate(self.rng.permutation(len(batches))):
            self._learn(batches[number], steps, 1 - done / len(batches))  # so that it ends settled
            if time.monotonic() > self.rows.deadline:
                return

    def run_update(self, batches: list[SlicedBatch], steps: list[Tensor]) -> list[list[Tensor]]:
        """Learn each batch at a constant rate, and return its `sums` from before it was learnt."""
        before = {
            n: self._learn(batches[n], steps, 1.0) for n in self.rng.permutation(len(batches))
        }
        return [before[number] for number in range(len(batches))]

    def _learn(self, batch: SlicedBatch, steps_of_terms: list[Tensor], rate: float) -> list[Tensor]:
        (rows, slices), data = batch, self.rows
        sums = self.sums(slices)
        outputs, targets = total(sums), data.targets[rows]
        first, second = data.target.derivatives(outputs.transpose(0, 1), targets)
        if self.smoothing:
            constant = data.constant.float().expand_as(first[0])
            first -= self.smoothing * data.target.derivatives(constant, targets)[0]
        weights = data.copy_weights[rows][..., None]
        gradient = first.transpose(0, 1) * weights
        moves = [
            part.transposed_times(gradient).mul_(steps.index_select(0, part.ids)[..., None])
            for part, steps in zip(slices, steps_of_terms, strict=True)
        ]

        # The step is cut off at the minimum of the batch's loss, which keeps it stable under any
        # loss and any weights.
        change = total([part.times(move) for part, move in zip(slices, moves, strict=True)])
        curvature = second.maximum(first.abs() / recipe.MAX_MOVE).transpose(0, 1) * weights
        reach = (gradient * change).sum((0, 2)) / (curvature * change.square()).sum((0, 2))
        factors = reach.nan_to_num(0).clamp(0, 1)[:, None] * -rate
        for part, table, move in zip(slices, self.tables, moves, strict=True):
            table.index_add_(0, part.ids, move.mul_(factors))
        return sums


def _bag(ids: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> Bag:
    ids, offsets = ids.astype(np.int32, copy=False), offsets.astype(np.int32, copy=False)
    return Bag(*map(torch.from_numpy, (ids, offsets, weights)))
