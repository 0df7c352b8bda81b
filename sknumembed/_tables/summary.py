"""How the values of each column were spread in training. Explanations start from that."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed import _limits
from sknumembed._tables.ensemble import TableEnsemble, derived_features


@dataclass
class Summary:
    """Each column is sorted on its own, so no training row can be read from it."""

    quantiles: np.ndarray  # (quantiles, the columns of `described`)
    cell_sizes: np.ndarray | None  # of a wide, sparse table: each column's mean size in the bag
    n_rows: int


def described(ensemble: TableEnsemble, features: Tensor, sums: list[list[Tensor]]) -> Tensor:
    """Join the features, the derived ones, and what each bag adds to each linear path."""
    pairs = zip(ensemble.linears, sums, strict=True)
    of_bags = [
        s for linear, own in pairs if linear.solver for s in own[len(own) - len(linear.bags) :]
    ]
    return torch.cat([ensemble.with_derived(features, sums), *of_bags], dim=1)


def described_sources(ensemble: TableEnsemble) -> np.ndarray:
    """Tell where those columns come from: a feature, `n_features` + a bag, or -1 if from several."""
    bags = [bag for bag, _ in derived_features(ensemble.spec["linears"])]
    for linear in ensemble.linears:
        bags += np.repeat(linear.bags, linear.width * bool(linear.solver)).tolist()
    n = ensemble.n_features
    return np.array([*range(n), *(-1 if bag < 0 else n + bag for bag in bags)], np.int64)


def summarise(
    ensemble: TableEnsemble,
    features: Tensor,
    sums: list[list[Tensor]],
    cells: sparse.csr_array | None,
    weights: np.ndarray,
    earlier: Summary | None,
) -> Summary:
    """Summarise these rows, together with the `earlier` ones that they add to."""
    n_rows, n_quantiles = len(weights), _limits.SUMMARY_QUANTILES
    weights = weights / weights.max()
    cell_sizes = None if cells is None else weights @ abs(cells) / weights.sum()
    rows = slice(None, None, 1 + n_rows // _limits.SUMMARY_ROWS)
    _, first, numbers = np.unique(
        described_sources(ensemble), return_index=True, return_inverse=True
    )
    followed = first[numbers]
    values = described(ensemble, features[rows], [[s[rows] for s in own] for own in sums]).numpy()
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
