"""The one rule on what a model may store: nothing that only one source has.

A *source* is a row, a row with its copies, or all the rows of a group. Whatever lists values from
the training data, be they levels, ids, tokens, n-grams or pairs, asks `Sources` which it may keep.
"""

import zlib
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from sknumembed._limits import CHUNK_CELLS

MIN_SOURCES = 2
# A handful of rows shares too little to learn from, so there a rare value is replaced by one of
# these slots. A slot keeps eight bits of the value, and stands for countless others too.
SLOTS = [f"<rare {number}>" for number in range(256)]


@dataclass(frozen=True)
class Sources:
    """Tells which values enough sources share to be stored."""

    of_rows: np.ndarray  # each row's source, numbered from 0
    minimum: int  # the sources that a value needs
    are_few: bool  # whether the rows are so few that rare values get slots
    cells: np.ndarray | None = None  # each row's distinct cell, if values are listed by cell

    @property
    def uses_slots(self) -> bool:
        """A higher minimum is the user's wish that rare values stay unknown."""
        return self.are_few and self.minimum == MIN_SOURCES

    def take(self, rows: np.ndarray) -> "Sources":
        return replace(self, of_rows=self.of_rows[rows])

    def for_combinations(self) -> "Sources":
        """Pairs of levels and n-grams need two sources, however many their parts need."""
        return replace(self, minimum=min(self.minimum, MIN_SOURCES))

    def count(self, holdings: sparse.sparray) -> np.ndarray:
        """Count the sources that have each column of `holdings`, (rows or cells, values)."""
        rows = np.arange(len(self.of_rows)) if self.cells is None else self.cells
        shape = int(self.of_rows.max()) + 1, holdings.shape[0]
        owners = sparse.csr_array((np.ones(len(rows), bool), (self.of_rows, rows)), shape)
        holdings = sparse.csr_array(holdings, dtype=bool)
        step = 1 + shape[0] * CHUNK_CELLS // (1 + int(np.diff(holdings.indptr)[rows].sum()))
        blocks = (owners[start : start + step] @ holdings for start in range(0, shape[0], step))
        return np.asarray(sum(np.bincount(b.indices, minlength=b.shape[1]) for b in blocks))

    def share(self, holdings: sparse.sparray) -> np.ndarray:
        """Mark the columns of `holdings` that may be stored."""
        return self.count(holdings) >= self.minimum

    def shared_values(self, values: np.ndarray) -> np.ndarray:
        """Return, sorted, those of the `values` (rows, ...) that may be stored."""
        distinct, codes = np.unique(values.ravel(), return_inverse=True)
        starts = np.arange(len(values) + 1) * values[0].size
        return distinct[self.share(sparse.csr_array((np.ones(len(codes), bool), codes, starts)))]


def slot_of(value: object) -> str:
    return SLOTS[zlib.crc32(str(value).encode(errors="surrogatepass")) % len(SLOTS)]


def has_slots(keys: Container[object]) -> bool:
    return any(slot in keys for slot in SLOTS)
