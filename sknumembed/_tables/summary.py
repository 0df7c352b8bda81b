"""How the values of each column were spread in training. Explanations start from that."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._paths.base import PathInputs
from sknumembed._paths.linear.terms import Bag
from sknumembed._tables.ensemble import TableEnsemble
from sknumembed._training.batches import split_evenly


@dataclass
class Summary:
    """Each column is sorted on its own, so no training row can be read from it."""

    quantiles: np.ndarray  # (quantiles, the columns of `described`)
    cell_sizes: np.ndarray | None  # of a wide, sparse table: each column's mean size in the bag
    n_rows: int  # 0 if the quantiles are only estimated, for a file of format 1


def described(
    ensemble: TableEnsemble, features: Tensor, sums: list[list[Tensor]], bags: list[Bag]
) -> Tensor:
    """Join the features, the derived ones, and what each bag adds to each linear path."""
    pairs = zip(ensemble.linears, sums, strict=True)
    of_bags = [
        s for linear, own in pairs if linear.solver for s in own[len(own) - len(linear.bags) :]
    ]
    return torch.cat([ensemble.with_derived(features, sums, bags), *of_bags], dim=1)


def described_sources(ensemble: TableEnsemble) -> np.ndarray:
    """Tell where those columns come from: a feature, `n_features` + a bag, or -1 for several."""
    bags = [bag for bag, _ in ensemble.config.derived_features()]
    for linear in ensemble.linears:
        bags += np.repeat(linear.bags, linear.width * bool(linear.solver)).tolist()
    n = ensemble.n_features
    return np.array([*range(n), *(-1 if bag < 0 else n + bag for bag in bags)], np.int64)


def summarise(
    ensemble: TableEnsemble,
    inputs: PathInputs,
    sums: list[list[Tensor]],
    weights: np.ndarray,
    is_wide: bool,
    earlier: Summary | None,
) -> Summary:
    """Summarise evenly spaced training rows, together with the `earlier` ones that they add to."""
    weights, n_rows = weights / weights.max(), len(weights)
    sample, parts = np.arange(0, n_rows, 1 + n_rows // _limits.SUMMARY_ROWS), []
    for rows in split_evenly(sample, _limits.SEQUENCE_ROWS if ensemble.readers else n_rows):
        sampled = [[part[rows] for part in own] for own in sums]
        bags = [Bag.of_rows(bag[rows]) for bag in inputs.bags]
        parts.append(described(ensemble, inputs.features[rows], sampled, bags).numpy())
    shares = weights[sample] / weights[sample].sum()
    cell_sizes = weights @ abs(inputs.bags[-1]) / weights.sum() if is_wide else None
    if earlier and earlier.n_rows:
        n_rows += earlier.n_rows
        old, n_old = earlier.n_rows / n_rows, len(earlier.quantiles)
        parts.append(earlier.quantiles)
        shares = np.append(shares * (1 - old), np.full(n_old, old / n_old))
        if cell_sizes is not None and earlier.cell_sizes is not None:
            cell_sizes = cell_sizes * (1 - old) + earlier.cell_sizes * old
    quantiles = _quantiles(np.vstack(parts), shares, described_sources(ensemble))
    return Summary(quantiles, cell_sizes, n_rows)


def _quantiles(values: np.ndarray, shares: np.ndarray, sources: np.ndarray) -> np.ndarray:
    n_quantiles, columns = _limits.SUMMARY_QUANTILES, np.ascontiguousarray(values.T)
    order = columns.argsort(1)  # missing values come last
    levels = np.tile((np.arange(n_quantiles) + 0.5) / n_quantiles, (len(columns), 1))
    places = torch.searchsorted(torch.from_numpy(shares[order].cumsum(1)), torch.from_numpy(levels))
    chosen = np.take_along_axis(order, places.numpy(), 1)
    # The scores and topics of one text rise and fall together. To keep that, all columns of a
    # source are ranked as in the rows that were chosen for its first column.
    _, first, numbers = np.unique(sources, return_index=True, return_inverse=True)
    in_first = np.take_along_axis(columns, chosen[first[numbers]], 1)
    ranks = in_first.argsort(1, kind="stable").argsort(1)
    return np.take_along_axis(columns, np.take_along_axis(chosen, ranks, 1), 1).T.copy()
