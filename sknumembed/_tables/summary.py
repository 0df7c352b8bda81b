"""How the values of each column were spread in training. Explanations start from that."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._paths.base import PathInputs
from sknumembed._paths.linear.models import TermSums
from sknumembed._paths.linear.terms import Bag
from sknumembed._tables.ensemble import TableEnsemble
from sknumembed._training.batches import split_evenly
from sknumembed.encoding._blurring import blurred
from sknumembed.encoding._sources import Sources

_SLICE_ROWS = 5


@dataclass
class Summary:
    """The quantiles of each input of the ensemble. No training row can be read from them.

    Each column is blurred and sorted on its own. Weights are ignored, or a heavy row would be the
    commonest value of every column.
    """

    quantiles: np.ndarray  # (quantiles, the columns of `described`)
    cell_sizes: np.ndarray | None  # of a wide, sparse table: each column's mean size in the bag
    n_rows: int  # 0 if the quantiles are only estimated, for a file of format 1


def described(ensemble: TableEnsemble, features: Tensor, sums: TermSums, bags: list[Bag]) -> Tensor:
    """Join the features, the derived ones, and what each bag adds to each linear path."""
    of_bags = []
    for name, linear in ensemble.linears.paths.items():
        of_bags += sums[name][len(linear.terms) - len(linear.bags) :]
    return torch.cat([ensemble.with_derived(features, sums, bags), *of_bags], dim=1)


def described_origins(ensemble: TableEnsemble) -> np.ndarray:
    """Tell where those columns come from: a feature, `n_features` + a bag, or -1 for several."""
    origins = [*range(ensemble.n_features), *(f.origin for f in ensemble.config.derived_features())]
    for linear in ensemble.linears.paths.values():
        origins += [ensemble.n_features + bag for bag in linear.bags for _ in range(linear.width)]
    return np.array(origins, np.int64)


def summarise(
    ensemble: TableEnsemble,
    inputs: PathInputs,
    sums: TermSums,
    sources: Sources,
    is_wide: bool,
    earlier: Summary | None,
) -> Summary:
    """Summarise evenly spaced training rows, together with the `earlier` ones that they add to."""
    n_rows = len(inputs.features)
    sample, parts = np.arange(0, n_rows, 1 + n_rows // _limits.SUMMARY_ROWS), []
    for rows in split_evenly(sample, _limits.SEQUENCE_ROWS if ensemble.readers else n_rows):
        sampled = {name: [part[rows] for part in own] for name, own in sums.items()}
        bags = [Bag.of_rows(bag[rows]) for bag in inputs.bags]
        parts.append(described(ensemble, inputs.features[rows], sampled, bags).numpy())
    columns, shares = np.vstack(parts).T, np.full(len(sample), 1 / len(sample))
    safe = earlier.quantiles.T if earlier else [None] * len(columns)
    pairs = zip(columns, safe, strict=True)
    values = np.array([blurred(own, sources.take(sample), points) for own, points in pairs])
    values[np.isnan(values) & ~np.isnan(columns)] = 0  # the centre of a scaled column
    cell_sizes = abs(inputs.bags[-1]).mean(axis=0, dtype=np.float64) if is_wide else None
    if earlier and earlier.n_rows:
        n_rows += earlier.n_rows
        old, n_old = earlier.n_rows / n_rows, len(earlier.quantiles)
        values = np.hstack([values, earlier.quantiles.T])
        shares = np.append(shares * (1 - old), np.full(n_old, old / n_old))
        if cell_sizes is not None and earlier.cell_sizes is not None:
            cell_sizes = cell_sizes * (1 - old) + earlier.cell_sizes * old
    quantiles = _quantiles(values, shares, described_origins(ensemble))
    return Summary(quantiles, cell_sizes, n_rows)


def _quantiles(columns: np.ndarray, shares: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Map (columns, rows) to (quantiles, columns). `owners` are the `described_origins`."""
    n_quantiles = _limits.SUMMARY_QUANTILES
    order = columns.argsort(1)  # missing values come last
    levels = np.tile((np.arange(n_quantiles) + 0.5) / n_quantiles, (len(columns), 1))
    places = torch.searchsorted(torch.from_numpy(shares[order].cumsum(1)), torch.from_numpy(levels))
    quantiles = np.take_along_axis(columns, np.take_along_axis(order, places.numpy(), 1), 1)
    # The scores and topics of one text rise and fall together. To keep that, the columns of one
    # owner are ranked as their means are, over slices of the rows in the order of the first column.
    # Ranks in single rows would describe those rows.
    _, first, numbers = np.unique(owners, return_index=True, return_inverse=True)
    followers = np.flatnonzero(first[numbers] != np.arange(len(owners)))
    n_slices = np.clip(columns.shape[1] // _SLICE_ROWS, 1, n_quantiles)
    in_order = np.take_along_axis(columns[followers], order[first[numbers][followers]], 1)
    means = np.column_stack([part.mean(1) for part in np.array_split(in_order, n_slices, 1)])
    by_quantile = means[:, np.arange(n_quantiles) * n_slices // n_quantiles]
    ranks = by_quantile.argsort(1, kind="stable").argsort(1)
    quantiles[followers] = np.take_along_axis(quantiles[followers], ranks, 1)
    return quantiles.T.copy()
