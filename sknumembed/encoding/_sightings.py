"""What a stream remembers of the values that it has seen too seldom to store."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from sknumembed._limits import SIGHTINGS
from sknumembed.encoding._hashing import scramble

# A sighting is one integer: the value's hash in the high bits, and the source's in these low ones.
_SOURCE_MASK = np.uint64(2**20 - 1)


def _no_hashes() -> np.ndarray:
    return np.empty(0, np.uint64)


@dataclass
class Sightings:
    """Lets the rows of different chunks share a value. It is never saved or pickled.

    Its arrays are replaced and never changed in place, so a shallow copy is a backup.
    """

    rare_values: np.ndarray = field(default_factory=_no_hashes)  # sorted sightings
    rows: np.ndarray = field(default_factory=_no_hashes)  # sorted hashes
    row_counts: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    are_rows_distinct: bool = False  # whether most of the first rows differed from each other
    first_numbers: dict[int, float] = field(default_factory=dict)  # of features without a scale

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Sightings, ()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return replace(self)

    def count_equal_rows(self, row_hashes: np.ndarray) -> np.ndarray:
        """Add a chunk's rows, and return how often each has come so far."""
        if len(self.rows) > SIGHTINGS:
            self.rows, self.row_counts = self.rows[:0], self.row_counts[:0]
        distinct, numbers, counts = np.unique(row_hashes, return_inverse=True, return_counts=True)
        if not len(self.rows):
            self.are_rows_distinct = len(distinct) > len(row_hashes) / 2
        is_new = ~_is_among(distinct, self.rows)
        gaps = np.searchsorted(self.rows, distinct[is_new])
        self.rows = np.insert(self.rows, gaps, distinct[is_new])
        self.row_counts = np.insert(self.row_counts, gaps, 0)
        places = np.searchsorted(self.rows, distinct)
        self.row_counts[places] += counts
        return np.asarray(self.row_counts[places][numbers])

    def count_sources(self, values: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """Note that each of the `sources` has its one of the `values`. Both are hashes.

        Return how many different sources each of these values has had so far.
        """
        if len(self.rare_values) > SIGHTINGS:
            self.rare_values = self.rare_values[:0]
        lowest = values & ~_SOURCE_MASK
        seen = np.unique(lowest | (scramble(sources) & _SOURCE_MASK))
        new = seen[~_is_among(seen, self.rare_values)]
        self.rare_values = np.insert(self.rare_values, np.searchsorted(self.rare_values, new), new)
        stops = np.searchsorted(self.rare_values, lowest | _SOURCE_MASK, "right")
        return np.asarray(stops - np.searchsorted(self.rare_values, lowest))


def _is_among(hashes: np.ndarray, sorted_hashes: np.ndarray) -> np.ndarray:
    """`np.isin` would sort the long array again for every chunk."""
    before, after = (np.searchsorted(sorted_hashes, hashes, side) for side in ("left", "right"))
    return np.asarray(before < after)
