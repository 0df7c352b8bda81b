"""How the output moves with one numeric column."""

import numpy as np
import torch

from sknumembed._explaining import recipe
from sknumembed._explaining.typical import typical_rows
from sknumembed._explaining.units import in_units
from sknumembed._linear.terms import Bag
from sknumembed._tables.model import TableModel
from sknumembed._targets.base import Target
from sknumembed._training.device import on_cpu


def column_effects(
    model: TableModel, target: Target, column: int, values: np.ndarray
) -> np.ndarray:
    """Return (values, outputs): the mean output of typical rows that are given each value."""
    place, n = model.owners().index((column, "")), len(values)
    scaled = torch.from_numpy(model.scaler.transform(values[:, None], [place])[:, 0])
    outputs, bags = [], list(map(Bag.of_rows, model.with_one_column(column, values).bags))
    with torch.no_grad(), on_cpu():
        first, scale = torch.zeros(n, 1, dtype=torch.float64), torch.ones(1)
        if baseline := model.baseline:  # as for an unknown series
            no_series = -np.ones((n, len(model.roles.series)))
            inputs = torch.from_numpy(np.c_[values, values, no_series])
            parts, scale = baseline.parts(inputs), baseline.scales_of(inputs)
            first = torch.tensor(baseline.levels[:1]) / scale
            if column in (roles := (model.roles.offset, model.roles.time)):
                first = first + parts[:, roles.index(column)]
            first = first / torch.tensor(baseline.units)
        for row in typical_rows(model)[: recipe.EFFECT_ROWS, : model.network.n_features]:
            features = row.repeat(n, 1)
            features[:, place] = scaled
            raw = (model.network(features, bags) + first) * scale
            outputs.append(in_units(target, raw.numpy()))
    return np.mean(outputs, axis=0).reshape(n, -1)
