"""The one rule on what a model may store: nothing that only one source has.

A *source* is a row, or all the rows of a group. Of equal rows the first two are one source, so that
a stray duplicate gives nobody away. Whatever lists values from the training data, be they levels,
ids, tokens, n-grams or pairs, asks `Sources` which it may keep.
"""

import zlib
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from sknumembed._limits import CHUNK_CELLS
from sknumembed.encoding._hashing import hash_texts
from sknumembed.encoding._sightings import Sightings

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
    sightings: Sightings | None = None  # of a stream's earlier chunks
    hashes: np.ndarray | None = None  # of each source, by which `sightings` knows it again
    column: str | int | None = None  # whose values are counted, if a table has several

    @property
    def uses_slots(self) -> bool:
        """Whether rare values get slots. A user who has raised the minimum wants them unknown."""
        return self.are_few and self.minimum == MIN_SOURCES

    def take(self, rows: np.ndarray) -> "Sources":
        return replace(self, of_rows=self.of_rows[rows])

    def in_stream(
        self, sightings: Sightings, row_hashes: np.ndarray, n_equal: np.ndarray
    ) -> "Sources":
        """Let a chunk's rows, each of which has come `n_equal` times, join the earlier chunks."""
        first_rows = np.unique(self.of_rows, return_index=True)[1]
        # From the third on, each equal row is a further source, in whichever chunk it comes.
        copy_numbers = (n_equal[first_rows] - MIN_SOURCES).clip(0).astype(np.uint64)
        return replace(self, sightings=sightings, hashes=row_hashes[first_rows] + copy_numbers)

    def for_combinations(self) -> "Sources":
        """Pairs of levels and n-grams need two sources, however many their parts need."""
        return replace(self, minimum=min(self.minimum, MIN_SOURCES))

    def count(self, holdings: sparse.sparray) -> np.ndarray:
        """Count the sources that have each column of `holdings`, (rows or cells, values)."""
        blocks = self._by_source(holdings)
        return np.asarray(sum(np.bincount(b.indices, minlength=b.shape[1]) for b in blocks))

    def count_new(self, holdings: sparse.sparray, values: Mapping[int, object]) -> np.ndarray:
        """Count as `count` does, and add the sources in a stream's earlier chunks.

        `values` spells those columns of `holdings` that are not stored yet.
        """
        counts = self.count(holdings)
        if self.sightings is None or self.hashes is None:
            return counts
        rare = np.array([place for place in values if 0 < counts[place] < self.minimum], np.int64)
        if len(rare):
            held = sparse.vstack(list(self._by_source(sparse.csr_array(holdings)[:, rare]))).tocoo()
            hashes = hash_texts((self.column, values[place]) for place in rare.tolist())
            counts[rare[held.col]] = self.sightings.count_sources(
                hashes[held.col], self.hashes[held.row]
            )
        return counts

    def _by_source(self, holdings: sparse.sparray) -> Iterator[sparse.csr_array]:
        """Yield (sources, values) in blocks of sources, to bound the memory."""
        rows = np.arange(len(self.of_rows)) if self.cells is None else self.cells
        shape = int(self.of_rows.max()) + 1, holdings.shape[0]
        owners = sparse.csr_array((np.ones(len(rows), bool), (self.of_rows, rows)), shape)
        holdings = sparse.csr_array(holdings, dtype=bool)
        step = 1 + shape[0] * CHUNK_CELLS // (1 + int(np.diff(holdings.indptr)[rows].sum()))
        return (owners[start : start + step] @ holdings for start in range(0, shape[0], step))

    def share(self, holdings: sparse.sparray) -> np.ndarray:
        """Mark the columns of `holdings` that may be stored."""
        return self.count(holdings) >= self.minimum

    def shared_values(self, values: np.ndarray) -> np.ndarray:
        """Return, sorted, those of the `values` (rows, ...) that may be stored."""
        distinct, codes = np.unique(values.ravel(), return_inverse=True)
        starts = np.arange(len(values) + 1) * values[0].size
        return distinct[self.share(sparse.csr_array((np.ones(len(codes), bool), codes, starts)))]

    def shared_codes(self, codes: np.ndarray, new_levels: Mapping[int, object]) -> set[int]:
        """Return those codes of the `new_levels` that may be stored, given each row's code."""
        entries = np.ones(len(codes), bool), codes, np.arange(len(codes) + 1)
        holdings = sparse.csr_array(entries, (len(codes), 1 + max([codes.max(), *new_levels])))
        counts = self.count_new(holdings, new_levels)
        return {code for code in new_levels if counts[code] >= self.minimum}


def slot_of(value: object) -> str:
    return SLOTS[zlib.crc32(str(value).encode(errors="surrogatepass")) % len(SLOTS)]


def has_slots(keys: Container[object]) -> bool:
    return any(slot in keys for slot in SLOTS)
