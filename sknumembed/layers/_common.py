"""Argument checks and initialisation shared by the layers."""

from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor, nn


def check_positive(**sizes: object) -> None:
    for name, size in sizes.items():
        if not isinstance(size, Integral) or int(size) < 1:
            raise ValueError(f"{name} must be a positive integer, got {size!r}.")


def check_columns(x: Tensor, n_features: int) -> None:
    if x.ndim == 0 or x.shape[-1] != n_features:
        raise ValueError(f"The input must have shape (*, {n_features}), got {tuple(x.shape)}.")


def uniform_parameter(
    shape: Sequence[int], bound: float, generator: torch.Generator | None, dtype: torch.dtype | None
) -> nn.Parameter:
    return nn.Parameter(
        torch.empty(shape, dtype=dtype).uniform_(-bound, bound, generator=generator)
    )
