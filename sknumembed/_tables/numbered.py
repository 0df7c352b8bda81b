"""Numeric columns that may be ids: whole numbers that recur, too many or too scattered for bins.

They stay numbers for the network. The linear model also takes each value as a level, and since it
is cross-fitted, that costs nothing where the values are amounts after all.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sknumembed._tables import recipe
from sknumembed.layers._piecewise import find_bins


def find_ids(
    matrix: np.ndarray, rows: np.ndarray, columns: list[int], n_bins: int
) -> dict[int, np.ndarray]:
    """Return the sorted values of those `columns` that may be ids."""
    found = {}
    for index in columns:
        values = matrix[rows, index].astype(np.float64)
        values = values[~np.isnan(values)]
        if (values == np.round(values)).all():
            distinct = np.unique(values)
            recur = recipe.MANY_LEVELS < len(distinct) <= len(values) / 2
            if recur and (len(distinct) > n_bins or np.median(np.diff(distinct)) > 1):
                found[index] = distinct
    return dict(sorted(found.items(), key=lambda item: -len(item[1]))[: recipe.MAX_PAIRED_COLUMNS])


def id_codes(X: Tensor, columns: Sequence[int], values: Sequence[np.ndarray]) -> Tensor:
    """Number each column's values from -1 downwards, its unknown slot first, as float64."""
    codes, first = [], 1
    for index, known in zip(columns, values, strict=True):
        edges = torch.tensor(np.concatenate([[-np.inf], known, [np.inf]]))
        x = X[:, index]
        place = find_bins(edges[None], x[None])[0] + 1
        codes.append(-(first + place * (edges[place] == x)).double())
        first += len(known) + 1
    return torch.stack(codes, dim=1)
