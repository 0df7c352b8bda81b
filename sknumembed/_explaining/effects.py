"""How the output moves with one numeric column."""

import numpy as np
import torch
from scipy import sparse

from sknumembed._explaining import recipe
from sknumembed._explaining.tables import typical_rows
from sknumembed._explaining.units import in_units
from sknumembed._tables.linear import as_bag
from sknumembed._tables.model import TableModel
from sknumembed._targets.base import Target
from sknumembed._training.device import on_cpu
from sknumembed.encoding._containers import Table


def column_effects(
    model: TableModel, target: Target, column: int, values: np.ndarray
) -> np.ndarray:
    """Return (values, outputs): the mean output of typical rows that are given each value."""
    place, n = model.sources().index((column, "")), len(values)
    bags = [sparse.csr_array((n, text.n_rows), dtype="f") for text in model.encoder.texts]
    if model.kept:
        entries, shape = (values, np.full(n, column), np.arange(n + 1)), len(model.encoder.columns)
        bags = model.encode(Table(sparse.csr_array(entries, shape=(n, shape)))).bags
    scaled = torch.from_numpy(model.scaler.transform(values[:, None], [place])[:, 0])
    outputs, text_inputs = [], list(map(as_bag, bags))
    with torch.no_grad(), on_cpu():
        for row in typical_rows(model)[: recipe.EFFECT_ROWS, : model.network.spec.n_features]:
            features = row.repeat(n, 1)
            features[:, place] = scaled
            outputs.append(in_units(target, model.network(features, text_inputs).numpy()))
    return np.mean(outputs, axis=0).reshape(n, -1)
