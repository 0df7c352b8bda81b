"""Typical rows, made up from the spread of each column on its own."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from sknumembed._tables.model import TableModel
from sknumembed._tables.summary import described_sources

_CANDIDATES = 1000


def quantiles(model: TableModel) -> Tensor:
    """Return (quantiles, the columns of `described`)."""
    return torch.tensor(model.summary.quantiles)


def typical_rows(model: TableModel) -> Tensor:
    """Shuffle the quantiles of each feature and bag on its own, so that they are unrelated."""
    values, sources = quantiles(model), described_sources(model.network)
    orders = unrelated_orders(len(values), sources.max() + 1)[sources]
    return values.gather(0, torch.from_numpy(orders.T))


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
