"""How the values of each column were spread in training. Explanations start from that."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed import _limits
from sknumembed._linear.terms import Bag
from sknumembed._tables.ensemble import TableEnsemble, derived_features


@dataclass
class Summary:
    """Each column is sorted on its own, so no training row can be read from it."""

    quantiles: np.ndarray  # (quantiles, the columns of `described`)
    cell_sizes: np.ndarray | None  # of a wide, sparse table: each column's mean size in the bag
    n_rows: int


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
    bags = [bag for bag, _ in derived_features(ensemble.spec)]
    for linear in ensemble.linears:
        bags += np.repeat(linear.bags, linear.width * bool(linear.solver)).tolist()
    n = ensemble.n_features
    return np.array([*range(n), *(-1 if bag < 0 else n + bag for bag in bags)], np.int64)


@dataclass
class SummarySample:
    """Evenly spaced training rows, which are summarised once the networks are trained."""

    features: Tensor
    bags: list[sparse.csr_array]
    sums: list[list[Tensor]]
    shares: np.ndarray
    cell_sizes: np.ndarray | None
    n_rows: int  # that they were drawn from

    @classmethod
    def draw(
        cls,
        features: Tensor,
        bags: list[sparse.csr_array],
        sums: list[list[Tensor]],
        weights: np.ndarray,
        is_wide: bool,
    ) -> "SummarySample":
        weights, n_rows = weights / weights.max(), len(weights)
        rows = np.arange(0, n_rows, 1 + n_rows // _limits.SUMMARY_ROWS)
        return cls(
            features[rows],
            [bag[rows] for bag in bags],
            [[part[rows] for part in own] for own in sums],
            weights[rows] / weights[rows].sum(),
            weights @ abs(bags[-1]) / weights.sum() if is_wide else None,
            n_rows,
        )

    @torch.no_grad()
    def summarise(self, ensemble: TableEnsemble, earlier: Summary | None) -> Summary:
        """Summarise these rows, together with the `earlier` ones that they add to."""
        parts, size = [], _limits.SEQUENCE_ROWS if ensemble.networks[0].readers else self.n_rows
        for rows in (slice(start, start + size) for start in range(0, len(self.shares), size)):
            sums = [[part[rows] for part in own] for own in self.sums]
            bags = [Bag.of_rows(bag[rows]) for bag in self.bags]
            parts.append(described(ensemble, self.features[rows], sums, bags).numpy())
        shares, cell_sizes, n_rows = self.shares, self.cell_sizes, self.n_rows
        if earlier:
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
