"""Which levels meet in the rows, and the sums over those rows that a factorisation needs."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

_BLOCK_ROWS = 8192  # rows at once, whose vectors then stay in the processor's cache


@dataclass(frozen=True)
class Side:
    """One column's view of the rows. A row's levels in the other columns are its *partners*."""

    span: slice  # of its levels among those of all columns
    own: Tensor  # each row's level, counted from the start of the span
    partners: Tensor  # (rows, other columns)
    rows_by_level: Tensor  # each row once for every partner, sorted by its own level
    partners_by_level: Tensor  # in the same order
    starts: Tensor  # of each level in that order

    @classmethod
    def of(cls, levels: Tensor, column: int, span: slice) -> "Side":
        own = levels[:, column] - span.start
        partners = levels[:, torch.arange(levels.shape[1]) != column].contiguous()
        order, n_partners = own.argsort(stable=True), partners.shape[1]
        sizes = own.bincount(minlength=span.stop - span.start) * n_partners
        by_level = order.repeat_interleave(n_partners), partners[order].flatten()
        return cls(span, own, partners, *by_level, sizes.cumsum(0) - sizes)

    def sum_of_rows(self, values: Tensor) -> Tensor:
        """Add up a value of each row for each level."""
        return self.own.bincount(values, len(self.starts))

    def sum_of_partners(self, table: Tensor, weights: Tensor) -> Tensor:
        """Add up the partners' entries in `table` for each level, with a weight for each row."""
        weights = weights.index_select(0, self.rows_by_level)
        return functional.embedding_bag(
            self.partners_by_level, table, self.starts, mode="sum", per_sample_weights=weights
        )

    def products(self, vectors: Tensor, table: Tensor) -> Tensor:
        """For each row, multiply its level's entry in `vectors` by its partners' in `table`."""
        blocks = zip(self.own.split(_BLOCK_ROWS), self.partners.split(_BLOCK_ROWS), strict=True)
        ones = table.new_ones(table.shape[1])
        return torch.cat([
            functional.embedding_bag(partners, table, mode="sum").mul_(vectors.index_select(0, own))
            @ ones
            for own, partners in blocks
        ])  # fmt: skip


@dataclass(frozen=True)
class Meetings:
    """The rows' levels, which are numbered from 0 upwards, one column after another."""

    codes: Tensor  # that each level has in the encoder
    levels: Tensor  # (rows, columns)
    sides: list[Side]

    @classmethod
    def of(cls, codes: Tensor) -> "Meetings":
        """Number the levels that occur in `codes`, (rows, columns)."""
        found = [column.unique(return_inverse=True) for column in codes.T]
        ends = np.cumsum([0, *(len(distinct) for distinct, _ in found)]).tolist()
        levels = torch.stack([own for _, own in found], 1) + torch.tensor(ends[:-1])
        sides = [Side.of(levels, k, slice(*ends[k : k + 2])) for k in range(len(found))]
        return cls(torch.cat([distinct for distinct, _ in found]), levels, sides)

    @property
    def counts(self) -> Tensor:
        """The number of rows of each level."""
        return self.levels.flatten().bincount().float()

    def cross_table(self, values: np.ndarray, order: np.ndarray | None = None) -> sparse.csr_array:
        """Add up the rows' `values` by the first column's level and by its partners.

        The result is (levels of the first column, all other levels). An `order` shuffles the first
        column against the others.
        """
        first = self.sides[0]
        own, n_own = first.own.numpy(), first.span.stop
        own, n_partners = own if order is None else own[order], first.partners.shape[1]
        places = own.repeat(n_partners), first.partners.numpy().ravel() - n_own
        shape = n_own, len(self.codes) - n_own
        return sparse.csr_array((values.repeat(n_partners), places), shape, np.float32)
