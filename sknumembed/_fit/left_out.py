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
    """Describes rows of the user's `X`. The default suits rows that the fit has not seen."""

    values: dict[str, Tensor] = field(default_factory=dict)  # each has a row for a training row
    places: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # there, or -1

    def part(self, start: int, n_rows: int) -> "LeftOut":
        return LeftOut(self.values, self.places[start : start + n_rows])

    def fill(self, key: str, others: Tensor) -> Tensor:
        """Return `others`, with the training rows' entries replaced. Filler rows may follow."""
        if key not in self.values:
            return others
        rows = np.flatnonzero(self.places >= 0)
        known = self.values[key][self.places[rows]].to(others.dtype)
        return others.index_put([torch.from_numpy(rows)], known)
