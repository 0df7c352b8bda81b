"""Weigh each n-gram by how much it tells of the target (Wang and Manning 2012)."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed._paths.linear import recipe
from sknumembed._paths.linear.folds import CrossFit


def naive_bayes_ratios(matrix: sparse.csr_array, rows: CrossFit) -> Tensor:
    """Return (n-grams, copies), each from the copy's own rows, and 0 for an n-gram that they lack.

    The ratio grows with how unevenly the n-gram falls over the classes.
    """
    classes = sparse.diags_array(rows.weights.numpy()) @ _classes(rows)
    present = sparse.csr_array(
        (np.ones_like(matrix.data), matrix.indices, matrix.indptr), matrix.shape
    )
    everywhere = classes.T.tocsr() @ present
    ratios = np.zeros((rows.n_copies, matrix.shape[1]), np.float32)
    for copy, own in enumerate(ratios):
        held = np.flatnonzero(rows.folds == copy)
        counts = everywhere - classes[held].T.tocsr() @ present[held]
        class_sizes = counts.sum(axis=1)
        n_classes = max(2, int(np.count_nonzero(class_sizes)))
        scales = class_sizes.sum() / n_classes / np.maximum(class_sizes, 1) / recipe.COUNT_PRIOR
        logs = np.log1p(counts.data * np.repeat(scales, np.diff(counts.indptr)), dtype=np.float32)
        np.maximum.at(own, counts.indices, logs)
        contrast = own - np.bincount(counts.indices, logs, len(own)) / n_classes
        own[:] = (own > 0) * (recipe.RATIO_FLOOR + contrast)
    return torch.from_numpy(ratios.T.copy())


def _classes(rows: CrossFit) -> sparse.csr_array:
    """Mark the outputs that each row would raise above the constant, and last, if there is none."""
    parts = []
    for targets in rows.targets.split(4096):
        raises = rows.target.derivatives(rows.constant.expand(len(targets), -1), targets)[0] < 0
        parts.append(sparse.csr_array(torch.cat([raises, ~raises.any(1, keepdim=True)], 1).numpy()))
    return sparse.vstack(parts, "csr", np.float32)
