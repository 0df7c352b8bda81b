"""Numeric embeddings that are a formula of the value."""

import math

import torch
from torch import Tensor, nn

from sknumembed.layers._common import check_columns, check_positive, uniform_parameter


class LinearEmbedding(nn.Module):
    """Multiply each column's value by that column's own vector.

    Maps ``(*, n_features)`` to ``(*, n_features, embed_dim)``. Followed by a linear layer it is
    just one linear layer; it is useful for making tokens of columns.

    Parameters
    ----------
    n_features : int
        Number of columns.
    embed_dim : int
        Length of each column's vector.
    generator : torch.Generator, optional
        Source of the initial weights; torch's global one by default.
    dtype : torch.dtype, optional
        Type of the weights.

    Attributes
    ----------
    weight : Parameter of shape (n_features, embed_dim)
        Drawn from U(-0.1, 0.1).

    Examples
    --------
    >>> import torch
    >>> LinearEmbedding(4, 2)(torch.ones(6, 4)).shape
    torch.Size([6, 4, 2])
    """

    def __init__(
        self,
        n_features: int,
        embed_dim: int,
        *,
        generator: torch.Generator | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive(n_features=n_features, embed_dim=embed_dim)
        self.n_features, self.embed_dim = n_features, embed_dim
        self.weight = uniform_parameter((n_features, embed_dim), 0.1, generator, dtype)

    def forward(self, x: Tensor) -> Tensor:
        check_columns(x, self.n_features)
        return x.unsqueeze(-1) * self.weight

    def extra_repr(self) -> str:
        return f"{self.n_features}, {self.embed_dim}"


class PeriodicEmbedding(nn.Module):
    """Mix cosines and sines of each value, at frequencies learnt for its column.

    Maps ``(*, n_features)`` to ``(*, n_features, embed_dim)``. With ``a = 2 pi f x``, a column
    gives ``weight @ [cos(a), sin(a)] + bias`` (Gorishniy et al. 2022, without the final ReLU).

    Parameters
    ----------
    n_features : int
        Number of columns.
    embed_dim : int
        Length of each column's vector.
    n_frequencies : int, default=16
        Frequencies for each column.
    frequency_scale : float, default=0.3
        Standard deviation of the initial frequencies, in cycles per unit of the input.
    generator : torch.Generator, optional
        Source of the initial weights; torch's global one by default.
    dtype : torch.dtype, optional
        Type of the weights.

    Attributes
    ----------
    frequencies : Parameter of shape (n_features, n_frequencies)
    weight : Parameter of shape (n_features, embed_dim, 2 * n_frequencies)
    bias : Parameter of shape (n_features, embed_dim)

    Examples
    --------
    >>> import torch
    >>> PeriodicEmbedding(4, 8, frequency_scale=1.0)(torch.ones(6, 4)).shape
    torch.Size([6, 4, 8])
    """

    def __init__(
        self,
        n_features: int,
        embed_dim: int,
        *,
        n_frequencies: int = 16,
        frequency_scale: float = 0.3,
        generator: torch.Generator | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive(n_features=n_features, embed_dim=embed_dim, n_frequencies=n_frequencies)
        if not 0 < frequency_scale < math.inf:
            raise ValueError(f"frequency_scale must be positive, got {frequency_scale!r}.")
        self.n_features, self.embed_dim = n_features, embed_dim
        self.frequencies = nn.Parameter(
            frequency_scale
            * torch.randn(n_features, n_frequencies, generator=generator, dtype=dtype)
        )
        n_waves = 2 * n_frequencies
        bound = n_waves**-0.5
        self.weight = uniform_parameter((n_features, embed_dim, n_waves), bound, generator, dtype)
        self.bias = uniform_parameter((n_features, embed_dim), bound, generator, dtype)

    def forward(self, x: Tensor) -> Tensor:
        check_columns(x, self.n_features)
        columns = x.reshape(-1, self.n_features).T.unsqueeze(1)
        angles = (2 * math.pi * self.frequencies).unsqueeze(-1) * columns
        waves = torch.cat([angles.cos(), angles.sin()], dim=1)
        vectors = torch.baddbmm(self.bias.unsqueeze(-1), self.weight, waves)
        return vectors.permute(2, 0, 1).reshape(*x.shape, self.embed_dim)

    def extra_repr(self) -> str:
        return f"{self.n_features}, {self.embed_dim}, n_frequencies={self.frequencies.shape[1]}"
