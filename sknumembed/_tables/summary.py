"""How the values of each column were spread in training. Explanations start from that."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed import _limits
from sknumembed._tables.network import TableSpec


@dataclass
class Summary:
    """Each column is sorted on its own, so no training row can be read from it."""

    quantiles: np.ndarray  # (quantiles, scaled features and then the outputs of each bag)
    cell_sizes: np.ndarray | None  # of a wide, sparse table: each column's mean size in the bag
    n_rows: int


def leaders(spec: TableSpec) -> np.ndarray:
    """Tell whose order each input follows: a feature its own, a bag's outputs that of the first."""
    width = spec.linear.n_scores + spec.linear.n_topics if spec.linear else 1
    outputs = np.arange(spec.linear.n_bag_outputs if spec.linear else 0)
    return np.append(np.arange(spec.n_features), spec.n_features + outputs // width * width)


def summarise(
    spec: TableSpec,
    features: Tensor,
    derived: Tensor,
    cells: sparse.csr_array | None,
    weights: np.ndarray,
    earlier: Summary | None,
) -> Summary:
    """Summarise these rows, together with the `earlier` chunks of a stream."""
    n_rows, n_quantiles = len(weights), _limits.SUMMARY_QUANTILES
    weights = weights / weights.max()
    cell_sizes = None if cells is None else weights @ abs(cells) / weights.sum()
    rows = slice(None, None, 1 + n_rows // _limits.SUMMARY_ROWS)
    followed = leaders(spec)
    values = np.hstack([features[rows].numpy(), derived[rows].numpy()])[:, : len(followed)]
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
    # The scores and topics of a text rise and fall together, which their ranks keep.
    ranks = np.take_along_axis(columns, chosen[followed], 1).argsort(1, kind="stable").argsort(1)
    quantiles = np.take_along_axis(columns, np.take_along_axis(chosen, ranks, 1), 1)
    return Summary(quantiles.T.copy(), cell_sizes, n_rows)
