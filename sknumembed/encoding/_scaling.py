"""Bring numeric columns to a common scale in float64, and choose their bin edges."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse

from sknumembed._limits import SAMPLE_ROWS

Matrix: TypeAlias = np.ndarray | sparse.csr_array

# Distances from the median count logarithmically past a soft range, and no further than this.
MAX_DISTANCE = 1e7
_MAX_UNSCALED = 1e18


@dataclass
class Scaler:
    """Computes `asinh((x - center) / spread) * gain + offset` for the columns marked `scaled`."""

    scaled: np.ndarray
    center: np.ndarray
    spread: np.ndarray
    gain: np.ndarray  # 0 until a column has shown two values, so that it has no effect
    offset: np.ndarray
    low: np.ndarray  # the range seen in training, in the user's units
    high: np.ndarray

    @classmethod
    def unfitted(cls, scaled: np.ndarray) -> "Scaler":
        n = len(scaled)
        return cls(
            scaled,
            np.zeros(n),
            np.ones(n),
            np.zeros(n),
            np.zeros(n),
            np.full(n, np.inf),
            np.full(n, -np.inf),
        )

    def learn(self, index: int, values: np.ndarray, soft_range: float) -> None:
        """Fit one column to its sorted, filled `values`, unless it is fitted already."""
        if not len(values):
            return
        self.low[index] = min(self.low[index], values[0])
        self.high[index] = max(self.high[index], values[-1])
        if not self.scaled[index] or self.gain[index] or self.low[index] == self.high[index]:
            return
        if values[0] == values[-1]:  # a stream's column may vary only between chunks
            values = np.array([self.low[index], self.high[index]])
        lower, center, upper = values[np.array([1, 2, 3]) * (len(values) - 1) // 4]
        half_range = upper / 2 - lower / 2  # halves, because the difference may overflow
        if half_range == 0:
            half_range = np.quantile(
                np.abs(values[values != center] / 2 - center / 2), 0.5, method="lower"
            )
        self.center[index] = center
        self.spread[index] = np.clip(2 * soft_range * min(half_range, 1e307), 5e-324, None)
        squashed = _squash(values, center, self.spread[index]).astype(np.float64)
        self.gain[index] = 1 / max(squashed.std(), 1e-3)
        self.offset[index] = -squashed.mean() * self.gain[index]

    def transform(self, matrix: Matrix, columns: slice | list[int] = slice(None)) -> np.ndarray:
        """Return float32 features. NaN stays NaN; category codes stay as they are."""
        values = matrix.toarray() if isinstance(matrix, sparse.csr_array) else matrix
        features = _squash(values, self.center[columns], self.spread[columns])
        features *= self.gain[columns].astype(np.float32)
        features += self.offset[columns].astype(np.float32)
        unscaled = ~self.scaled[columns]
        if unscaled.any():
            kept = values[..., unscaled].astype(np.float64)
            if (np.abs(kept) > _MAX_UNSCALED).any():
                raise ValueError(
                    f"X holds {np.nanmax(np.abs(kept)):.3g}, which is too large to use with "
                    'scaling=None. Use scaling="robust".'
                )
            features[..., unscaled] = kept
        return features


def _squash(values: np.ndarray, center: np.ndarray, spread: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        distance = np.subtract(values, center, dtype=np.float64)
        distance /= spread
    return np.arcsinh(np.clip(distance, -MAX_DISTANCE, MAX_DISTANCE).astype(np.float32))


def dense_columns(matrix: Matrix) -> Iterator[np.ndarray]:
    """Yield the columns of a dense or sparse matrix, one at a time."""
    if isinstance(matrix, np.ndarray):
        yield from matrix.T
        return
    matrix = matrix.tocsc()
    for index in range(matrix.shape[1]):
        column = np.zeros(matrix.shape[0], dtype=matrix.dtype)
        filled = slice(matrix.indptr[index], matrix.indptr[index + 1])
        column[matrix.indices[filled]] = matrix.data[filled]
        yield column


def thinned(sorted_values: np.ndarray) -> np.ndarray:
    """Keep evenly spaced ones of very many values, and both ends."""
    if len(sorted_values) <= SAMPLE_ROWS:
        return sorted_values
    return sorted_values[np.linspace(0, len(sorted_values) - 1, SAMPLE_ROWS).astype(np.int64)]


def bin_edges(values: np.ndarray, n_bins: int) -> np.ndarray:
    """Choose at most `n_bins + 1` of the values as edges.

    They are quantiles in which a value counts by the root of its frequency, so that a column
    of mostly zeros still spends its bins on the other values.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= n_bins + 1:
        return distinct
    mass = np.cumsum(np.sqrt(counts))
    return np.unique(distinct[np.searchsorted(mass, np.linspace(mass[0], mass[-1], n_bins + 1))])
