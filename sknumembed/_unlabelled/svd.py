"""A randomised singular value decomposition of a sparse matrix (Halko et al. 2011)."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional
from tqdm.auto import trange

from sknumembed._unlabelled import recipe

_ROUNDING = 1e-3  # of the largest singular value; in float32, smaller ones are noise


def main_directions(
    matrix: sparse.csr_array,
    rank: int,
    rng: np.random.Generator,
    verbose: bool = False,
    n_iterations: int = recipe.N_ITERATIONS,
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `rank` right singular vectors as columns, and their singular values."""
    # The basis is kept on the shorter side, where it is cheaper to make orthogonal.
    is_wide = matrix.shape[0] < matrix.shape[1]
    tall, wide = (matrix.T.tocsr(), matrix) if is_wide else (matrix, matrix.T.tocsr())
    size = min(rank + recipe.EXTRA_DIRECTIONS, *matrix.shape)
    basis = torch.from_numpy(rng.standard_normal((tall.shape[1], size), np.float32))
    for _ in trange(n_iterations, desc="Solving", disable=not verbose):
        basis = torch.linalg.qr(_product(wide, _product(tall, basis))).Q
    image = _product(tall, basis)
    squares, rotation = torch.linalg.eigh(image.T @ image)
    values = squares.flip(0)[:rank].clamp(min=0).sqrt()
    values = values[values > _ROUNDING * values[0]]
    rotation = rotation.flip(1)[:, : len(values)]
    vectors = image @ (rotation / values) if is_wide else basis @ rotation
    # A column of zeros has no direction, though rounding in the basis would give it one.
    vectors[torch.from_numpy(matrix.sum(0) == 0)] = 0
    return vectors.numpy(), values.numpy()


def _product(matrix: sparse.csr_array, dense: Tensor) -> Tensor:
    """Return `matrix @ dense`, several times as fast as scipy does."""
    ids, offsets, weights = map(torch.from_numpy, (matrix.indices, matrix.indptr[:-1], matrix.data))
    return functional.embedding_bag(
        ids, dense.contiguous(), offsets, mode="sum", per_sample_weights=weights
    )
