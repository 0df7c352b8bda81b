"""Centre and scale vectors: those in a column's cells, and those of a pretrained encoder."""

from dataclasses import dataclass

import numpy as np

from sknumembed.encoding._features import Feature, Role


@dataclass
class VectorScale:
    """Centres each dimension and divides all by one scale, so that distances keep their ratios."""

    center: list[float]
    scale: float  # makes the mean variance 1; it is 0, as is the output, until two vectors differ

    @classmethod
    def from_values(cls, values: np.ndarray) -> "VectorScale":
        """Learn from a float64 array of shape (rows, length), which is overwritten."""
        values.sort(axis=0)  # so that the order of the rows leaves no trace in the sums
        counts = np.maximum(np.count_nonzero(~np.isnan(values), axis=0), 1)
        size = np.fmax.reduce(np.abs(values), axis=None, initial=1e-300)
        values /= size  # squares could overflow
        lowest = np.nan_to_num(values[0])
        values -= lowest  # a constant dimension becomes exactly 0
        mean = np.nansum(values, axis=0) / counts
        values -= mean
        variance = np.nansum(np.square(values, out=values), axis=0) / counts
        center, scale = (lowest + mean) * size, np.sqrt(variance.mean()) * size
        center *= scale > 0  # the mean of a single vector would be that vector
        return cls(center.tolist(), float(scale))

    def standardize(self, values: np.ndarray) -> np.ndarray:
        """Centre and scale `values` in place."""
        values -= self.center
        values /= self.scale or np.inf
        return values

    def features(self, column: int) -> list[Feature]:
        return [Feature(column, Role.DIMENSION, i, f"dim{i}") for i in range(len(self.center))]
