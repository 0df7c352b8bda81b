"""The user's rows with their targets, weights and groups."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sknumembed.encoding._cells import is_missing
from sknumembed.encoding._containers import as_array
from sknumembed.encoding._hashing import hash_texts


@dataclass
class Examples:
    """Rows to train or to validate on."""

    data: Any  # a `Data` of the kind that the model reads
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None = None  # as hashes
    taken_rows: np.ndarray | None = None  # their places in the user's X; None if they are all

    @property
    def user_rows(self) -> np.ndarray:
        return np.arange(len(self.y)) if self.taken_rows is None else self.taken_rows

    def take(self, rows: np.ndarray) -> "Examples":
        groups = None if self.groups is None else self.groups[rows]
        arrays = self.y[rows], self.weights[rows], groups, self.user_rows[rows]
        return Examples(self.data.take(rows), *arrays)

    def weighted(self) -> "Examples":
        """Leave out the rows of weight 0."""
        return self if self.weights.all() else self.take(np.flatnonzero(self.weights))


def read_weights(sample_weight: ArrayLike | None, n_rows: int, name: str) -> np.ndarray:
    """Return valid float64 weights; ones if there are none."""
    if sample_weight is None:
        return np.ones(n_rows)
    try:
        weights = np.asarray(sample_weight).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"{name} must have shape ({n_rows},), got {weights.shape}.")
    if (invalid := ~np.isfinite(weights) | (weights < 0)).any():
        row = int(invalid.argmax())
        raise ValueError(
            f"{name} is {weights[row]} in row {row}. Weights must be finite and not "
            "negative; use 0 to leave a row out."
        )
    if not weights.any():
        raise ValueError(f"Every {name} is zero. At least one weight must be positive.")
    return weights


def read_groups(groups: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    """Return a hash of each row's group."""
    if groups is None:
        return None
    values = as_array(groups)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups must have shape ({n_rows},), got {values.shape}.")
    labels = values.ravel().tolist()
    if missing := [row for row, label in enumerate(labels) if is_missing(label)]:
        raise ValueError(f"groups is missing in row {missing[0]}. Give every row a group.")
    return hash_texts(labels)
