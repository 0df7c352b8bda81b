"""Numeric columns that may be ids: values that recur, and are too many or too scattered for bins.

They stay numbers for the network. The linear model also takes each value as a level, and since it
is cross-fitted, that costs nothing where the values are amounts after all.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sknumembed._fit.rows import Sample
from sknumembed._tables import recipe
from sknumembed._warnings import warn
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._categories import MANY_LEVELS, Categories
from sknumembed.layers._piecewise import find_bins


def find_ids(matrix: np.ndarray, sample: Sample, columns: list[int]) -> dict[int, np.ndarray]:
    """Return the sorted values that sources share, of those `columns` that may be ids."""
    found: dict[int, np.ndarray] = {}
    sources = sample.sources.take(sample.order)
    for index in columns:
        values = matrix[sample.order, index].astype(np.float64)
        distinct = np.unique(values[~np.isnan(values)])
        if MANY_LEVELS < len(distinct) <= np.count_nonzero(~np.isnan(values)) / 2:
            gaps = np.diff(distinct / 2)
            is_counted = (
                len(distinct) > recipe.MAX_AUTO_BINS and (distinct == np.round(distinct)).all()
            )
            is_scattered = np.median(gaps) > recipe.SCATTER * gaps.min()
            if is_counted or is_scattered:
                shared = np.intersect1d(distinct, sources.shared_values(values))
                found |= {index: shared} if len(shared) > 1 else {}
    return dict(sorted(found.items(), key=lambda item: -len(item[1]))[: recipe.MAX_PAIRED_COLUMNS])


def id_codes(
    X: Tensor, columns: Sequence[int], values: Sequence[np.ndarray], reach: float
) -> Tensor:
    """Number each column's values from -1 downwards, its unknown slot first, as float64.

    A number counts as the nearest value if it is within `reach` times the median gap of it.
    """
    codes, first = [], 1
    for index, known in zip(columns, values, strict=True):
        edges = np.concatenate([[-np.inf], known[1:] / 2 + known[:-1] / 2, [np.inf]])
        x = X[:, index].contiguous()
        place = find_bins(torch.tensor(edges)[None], x[None])[0]
        nearest = torch.tensor(known)[place]
        rounding = (1e-7 * nearest.abs()).clamp(max=0.25)  # of a trip through float32
        tolerance = rounding.maximum(x.new_tensor(2 * reach * np.median(np.diff(known / 2))))
        is_known = (x - nearest).abs() <= tolerance
        codes.append(-(first + (place + 1) * is_known).double())
        first += len(known) + 1
    return torch.stack(codes, dim=1)


def warn_of_identifiers(encoder: TableEncoder, matrix: np.ndarray, rows: np.ndarray) -> None:
    """Name the columns of which nearly nothing is learnt, as they may have been misread."""
    with_words = {text.column for text in encoder.texts}
    for index, column in enumerate(encoder.columns):
        if isinstance(column, Categories) and index not in with_words:
            counts = np.bincount(matrix[rows, index].astype(np.int64))
            if len(column.levels) > MANY_LEVELS and (counts == 1).sum() > 0.8 * len(rows):
                warn(
                    f"Column {column.name!r} has {len(column.levels):,} distinct values, such as "
                    f"{column.levels[-1]!r:.60}, and few repeat. It looks like an identifier: "
                    "values seen once are not learnt. Drop the column, convert it if it holds "
                    "numbers or dates, or name it in text_features if its parts have a meaning."
                )
