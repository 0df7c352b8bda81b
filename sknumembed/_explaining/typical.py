"""Typical rows, made up from the spread of each column on its own."""

from functools import lru_cache

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from sknumembed import _limits
from sknumembed._tables.columns import MemberPiecewise
from sknumembed._tables.model import TableModel

_CANDIDATES = 1000


def quantiles(model: TableModel) -> Tensor:
    """Return those of the summary. For a version-1 file, estimate them from what it holds."""
    if model.summary:
        return torch.tensor(model.summary.quantiles)
    levels = (np.arange(_limits.SUMMARY_QUANTILES) + 0.5) / _limits.SUMMARY_QUANTILES
    scaler, network = model.scaler, model.network
    ends = scaler.transform(np.where(scaler.low <= scaler.high, [scaler.low, scaler.high], 0))
    even = ends[0] + levels[:, None] * (ends[1] - ends[0])
    values = np.where(scaler.scaled, ndtri(levels)[:, None].clip(*ends), even)
    if isinstance(layer := network.columns.numeric, MemberPiecewise):
        for place, column in enumerate(network.spec.columns.embedded):
            shares = layer.edge_share[place, 0].numpy().cumsum()
            values[:, column] = layer.edges[place].numpy()[np.searchsorted(shares[:-1], levels)]
    for column, categories in model.categories.items():
        codes = np.array(categories.codes or [categories.unknown_code])
        values[:, column] = codes[(levels * len(codes)).astype(int)]
    return torch.from_numpy(values.astype(np.float32))


def slice_means(values: Tensor, n_rows: int, sources: Tensor) -> Tensor:
    """Cut (..., inputs, quantiles) into `n_rows` slices, and deal out their means as rows.

    Any number of such rows has the right mean. Inputs with the same source stay together.
    """
    n = values.shape[-1]
    weights = np.eye(n, dtype=np.float32).repeat(n_rows, 1).reshape(n, n_rows, n).mean(2)
    means = values @ torch.from_numpy(weights)
    orders = unrelated_orders(n_rows, int(sources.max()) + 1)[sources.numpy()]
    return means.gather(-1, torch.from_numpy(orders).expand_as(means))


@lru_cache(maxsize=8)
def unrelated_orders(n_rows: int, n_columns: int) -> np.ndarray:
    """Return an order of the rows for each column. Each is least like those before it."""
    ranks = np.tile(np.arange(n_rows), (_CANDIDATES + n_columns, 1))
    orders = np.random.default_rng(0).permuted(ranks, axis=1)
    candidates, chosen = orders[:_CANDIDATES], orders[_CANDIDATES:].copy()
    centred, likeness = candidates - (n_rows - 1) / 2, np.zeros(_CANDIDATES)
    for column in range(min(n_columns, 2 * n_rows)):  # past that, chance does as well
        best = likeness.argmin()
        chosen[column] = candidates[best]
        likeness += (centred @ centred[best]) ** 4
    return chosen
