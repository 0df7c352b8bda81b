"""Typical rows, made up from the spread of each column on its own, and curves over them."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from sknumembed._explaining import recipe
from sknumembed._explaining.explanation import in_units
from sknumembed._paths.linear.terms import Bag
from sknumembed._tables.features import main_places
from sknumembed._tables.model import TableModel
from sknumembed._tables.summary import described_origins
from sknumembed._targets.base import Target
from sknumembed._training.device import on_cpu

_CANDIDATES = 1000


def quantiles(model: TableModel) -> Tensor:
    """Return (quantiles, the columns of `described`)."""
    return torch.tensor(model.summary.quantiles)


def typical_rows(model: TableModel) -> Tensor:
    """Shuffle the quantiles of each feature and bag on its own, so that they are unrelated."""
    values, origins = quantiles(model), described_origins(model.network)
    orders = unrelated_orders(len(values), origins.max() + 1)[origins]
    return values.gather(0, torch.from_numpy(orders.T))


def slice_means(values: Tensor, n_rows: int, origins: Tensor) -> Tensor:
    """Cut (..., inputs, quantiles) into `n_rows` slices, and deal out their means as rows.

    Any number of such rows has the right mean. Inputs with the same origin stay together.
    """
    n = values.shape[-1]
    weights = np.eye(n, dtype=np.float32).repeat(n_rows, 1).reshape(n, n_rows, n).mean(2)
    means = values @ torch.from_numpy(weights)
    orders = unrelated_orders(n_rows, int(origins.max()) + 1)[origins.numpy()]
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


def column_effects(
    model: TableModel, target: Target, column: int, values: np.ndarray
) -> np.ndarray:
    """Return (values, outputs): the mean output of typical rows that are given each value."""
    place, n = main_places(model.features())[column], len(values)
    scaled = torch.from_numpy(model.scaler.transform(values[:, None], [place])[:, 0])
    outputs, bags = [], list(map(Bag.of_rows, model.with_one_column(column, values).bags))
    with torch.no_grad(), on_cpu():
        for row in typical_rows(model)[: recipe.EFFECT_ROWS, : model.network.n_features]:
            features = row.repeat(n, 1)
            features[:, place] = scaled
            raw = model.network(features, bags)
            if model.baseline:
                raw = model.baseline.complete_typical(raw, column, values, model.roles)
            outputs.append(in_units(target, raw.numpy()))
    return np.mean(outputs, axis=0).reshape(n, -1)
