"""How the values of each column were spread in training. Explanations start from that."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed import _limits


@dataclass
class Summary:
    """Each column is sorted on its own, so no training row can be read from it."""

    quantiles: np.ndarray  # (quantiles, scaled features and then the outputs of each bag)
    cell_sizes: np.ndarray | None  # of a wide, sparse table: each column's mean size in the bag
    n_rows: int


def summarise(
    inputs: list[Tensor],
    cells: sparse.csr_array | None,
    weights: np.ndarray,
    earlier: Summary | None,
) -> Summary:
    """Summarise blocks of (rows, inputs), together with the `earlier` chunks of a stream."""
    n_rows, n_quantiles = len(weights), _limits.SUMMARY_QUANTILES
    weights = weights / weights.max()
    cell_sizes = None if cells is None else weights @ abs(cells) / weights.sum()
    rows = slice(None, None, 1 + n_rows // _limits.SUMMARY_ROWS)
    values = np.hstack([block[rows].numpy() for block in inputs])
    shares = weights[rows] / weights[rows].sum()
    if earlier:
        n_rows += earlier.n_rows
        old = earlier.n_rows / n_rows
        values = np.vstack([values, earlier.quantiles])
        shares = np.append(shares * (1 - old), np.full(n_quantiles, old / n_quantiles))
        if cell_sizes is not None and earlier.cell_sizes is not None:
            cell_sizes = cell_sizes * (1 - old) + earlier.cell_sizes * old
    columns = np.ascontiguousarray(values.T)
    order = columns.argsort(1)  # missing values come last
    levels = np.tile((np.arange(n_quantiles) + 0.5) / n_quantiles, (len(columns), 1))
    places = torch.searchsorted(torch.from_numpy(shares[order].cumsum(1)), torch.from_numpy(levels))
    chosen = np.take_along_axis(order, places.numpy(), 1)
    return Summary(np.take_along_axis(columns, chosen, 1).T.copy(), cell_sizes, n_rows)
