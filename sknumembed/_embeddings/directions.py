"""Describe a key by what it does to a table's networks.

Each member has its own vectors, in an orientation of its own. So a key is described by what it
adds to the first layer of every member, and the main directions of that are kept. What the members
agree on stays, and what a seed put there does not.
"""

import numpy as np
import torch
from sklearn.decomposition import PCA

from sknumembed import _limits
from sknumembed._paths.network.configs import EmbeddedConfig
from sknumembed._tables.batches import prediction_blocks
from sknumembed._tables.model import TableModel
from sknumembed._training.device import on_cpu
from sknumembed.encoding._encoded import EncodedTable


def embedding_size(model: TableModel, place: int) -> int:
    """Return the length of the vector that the first network gives a feature, or 0 for none."""
    blocks = model.network.config.networks[0].blocks.values()
    embedded = (block for block in blocks if isinstance(block, EmbeddedConfig))
    return sum(block.embed_dim for block in embedded if place in block.features)


def first_layer_vectors(
    model: TableModel, rows: EncodedTable, size: int, n_keys: int | None = None
) -> np.ndarray:
    """Return (rows, size) for rows that differ in one column. The first `n_keys` set the axes."""
    with torch.inference_mode(), on_cpu():
        blocks = prediction_blocks(rows, model.scaler, model.network)
        joined = torch.cat([model.network.first_layers(x, bags)[:n] for n, x, bags in blocks])
    values, vectors = joined.numpy(), np.zeros((len(joined), size))
    if len(keys := values[:n_keys]) and np.ptp(keys, axis=0).any():
        pca = PCA(min(size, len(keys) - 1, keys.shape[1]), svd_solver="covariance_eigh")
        sample = keys[:: 1 + keys.size // _limits.SAMPLE_VALUES].astype(float)
        if len(sample) < sample.shape[1]:
            pca.set_params(svd_solver="full")  # far quicker for a handful of levels
        vectors[:, : pca.n_components] = pca.fit(sample).transform(values)
    return vectors / model.network.n_members**0.5
