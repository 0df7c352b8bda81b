"""What the solved paths gave each training row without having learnt it, for `fit_transform`.

These values belong to single rows, so they last only for that call and are never stored.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

FOLDS = "folds"  # the key of each row's fold in the sparse path; -1 if it was in none


@dataclass(frozen=True)
class LeftOut:
    """The values for the rows of the user's `X`. It is empty for rows that no fit has seen."""

    values: dict[str, Tensor] = field(default_factory=dict)  # each is (training rows, ...)
    # For each row of `X`, its position in those tensors, or -1 if it did not train.
    places: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    def part(self, start: int, n_rows: int) -> "LeftOut":
        return LeftOut(self.values, self.places[start : start + n_rows])

    def fill(self, key: str, others: Tensor) -> Tensor:
        """Return `others`, with the values under `key` in place of the training rows' entries.

        `others` may be longer than `places`, and its further rows stay as they are.
        """
        if key not in self.values:
            return others
        rows = np.flatnonzero(self.places >= 0)
        known = self.values[key][self.places[rows]].to(others.dtype)
        return others.index_put([torch.from_numpy(rows)], known)
