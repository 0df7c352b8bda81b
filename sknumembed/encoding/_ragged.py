"""Sequences of different lengths, held in one flat array."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray | list[int]) -> "Ragged":
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def row_of_values(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.lengths)

    def positions(self) -> np.ndarray:
        """Return each value's place in its row."""
        return np.arange(len(self.values)) - np.repeat(self.offsets[:-1], self.lengths)

    def take(self, rows: np.ndarray, max_length: int | None = None) -> "Ragged":
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        if max_length is not None:
            lengths = np.minimum(lengths, max_length)
        taken = Ragged.from_lengths(self.values[:0], lengths)
        positions = np.repeat(starts - taken.offsets[:-1], lengths)
        positions += np.arange(len(positions))
        return Ragged(self.values[positions], taken.offsets)

    def head(self, max_length: int) -> "Ragged":
        if self.lengths.max(initial=0) <= max_length:
            return self
        return self.take(np.arange(len(self)), max_length)

    def reversed(self) -> "Ragged":
        """Reverse each row."""
        mirrors = np.repeat(self.offsets[:-1] + self.offsets[1:] - 1, self.lengths)
        return Ragged(self.values[mirrors - np.arange(len(mirrors))], self.offsets)

    def keep(self, mask: np.ndarray) -> "Ragged":
        """Drop the values where `mask` is false."""
        return Ragged(self.values[mask], np.concatenate([[0], np.cumsum(mask)])[self.offsets])

    def expand(self, parts: "Ragged") -> "Ragged":
        """Replace each value `v` by row `v` of `parts`."""
        expanded = parts.take(self.values)
        return Ragged(expanded.values, expanded.offsets[self.offsets])

    def padded(self, min_width: int = 1) -> np.ndarray:
        """Return a matrix with zeros behind each row."""
        lengths = self.lengths
        matrix = np.zeros((len(self), lengths.max(initial=min_width)), dtype=self.values.dtype)
        matrix[np.arange(matrix.shape[1]) < lengths[:, None]] = self.values
        return matrix

    def blocks(self, max_rows: int, max_values: int) -> Iterator["Ragged"]:
        """Yield consecutive slices within both sizes; a longer row goes alone."""
        start = 0
        while start < len(self):
            fitting = np.searchsorted(self.offsets, self.offsets[start] + max_values, "right") - 1
            stop = max(start + 1, min(int(fitting), start + max_rows))
            offsets = self.offsets[start : stop + 1]
            yield Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
            start = stop

    def presence(self, n_values: int) -> sparse.csr_array:
        """Mark the values that each row holds."""
        entries = np.ones(len(self.values), bool), self.values.copy(), self.offsets.copy()
        matrix = sparse.csr_array(entries, shape=(len(self), n_values))
        matrix.sum_duplicates()
        return matrix

    def rows_holding(self, n_values: int) -> np.ndarray:
        """Count, for each value, the rows that hold it."""
        return np.bincount(self.presence(n_values).indices, minlength=n_values)
