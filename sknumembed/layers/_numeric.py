"""The embeddings of a number: linear, periodic and piecewise linear."""

import math
from collections.abc import Callable, Sequence
from typing import Any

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


class PiecewiseLinearEmbedding(nn.Module):
    """Move each column's vector by a learnt step across each of the column's bins.

    Maps ``(*, n_features)`` to ``(*, n_features, embed_dim)``. A value gets the steps of all bins
    below it, and a share of the step of its own bin; outside the edges the vector is constant.
    This equals the piecewise-linear encoding of Gorishniy et al. 2022 followed by a linear layer,
    but is computed by interpolating a table. NaN gives NaN.

    Parameters
    ----------
    bin_edges : sequence of 1-D array-like
        For each column, two or more strictly increasing edges. Their number may differ.
    embed_dim : int
        Length of each column's vector.
    generator : torch.Generator, optional
        Source of the initial weights; torch's global one by default.
    dtype : torch.dtype, optional
        Type of the weights and the edges.

    Attributes
    ----------
    weight : Parameter of shape (n_features, embed_dim, n_edges)
        Entry 0 is the vector at the first edge, and entry ``j`` the step from edge ``j - 1`` to
        edge ``j``. Entries past a column's last edge are unused.
    edges : Tensor of shape (n_features, n_edges)
        The edges, with each column's last one repeated to fill its row.

    Examples
    --------
    >>> import torch
    >>> layer = PiecewiseLinearEmbedding([[0.0, 1.0, 4.0], [-1.0, 1.0]], embed_dim=3)
    >>> layer(torch.zeros(6, 2)).shape
    torch.Size([6, 2, 3])
    >>> layer.locate(torch.tensor([[2.5, 9.0]]))
    tensor([[1.5000, 1.0000]])
    """

    edges: Tensor

    def __init__(
        self,
        bin_edges: Sequence[Any],
        embed_dim: int,
        *,
        generator: torch.Generator | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_positive(n_features=len(bin_edges), embed_dim=embed_dim)
        self.n_features, self.embed_dim = len(bin_edges), embed_dim
        self.register_buffer("edges", stack_edges(bin_edges, dtype or torch.get_default_dtype()))
        n_edges = self.edges.shape[1]
        shape = (self.n_features, embed_dim, n_edges)
        self.weight = uniform_parameter(shape, n_edges**-0.5, generator, dtype)

    def locate(self, x: Tensor) -> Tensor:
        """Return each value's position among its column's edges: 1.5 is halfway from 1 to 2."""
        n_features = self.n_features
        check_columns(x, n_features)
        columns = x.reshape(-1, n_features).T.contiguous().to(self.edges.dtype)
        # torch's ONNX exporter has no searchsorted, so a model of the user's own is traced without.
        search = _bisect if torch.compiler.is_compiling() else find_bins
        return positions_among(self.edges, columns, search).T.reshape(x.shape)

    def forward(self, x: Tensor) -> Tensor:
        positions = self.locate(x).reshape(-1, self.n_features).T
        vectors = interpolate(self.weight.cumsum(-1), self.weight, positions, check_nan=True)
        return vectors.permute(2, 0, 1).reshape(*x.shape, self.embed_dim)

    def extra_repr(self) -> str:
        return f"n_features={self.n_features}, embed_dim={self.embed_dim}"


def interpolate(table: Tensor, steps: Tensor, positions: Tensor, check_nan: bool = False) -> Tensor:
    """Read `table` (*, embed_dim, n_edges) at `positions` (*, n_rows) as (*, embed_dim, n_rows)."""
    above = positions.detach().ceil()
    shortfall = (positions - above).unsqueeze(-2)
    index = (above.nan_to_num() if check_nan else above).long().unsqueeze(-2)
    index = index.expand(*table.shape[:-1], -1)
    return torch.addcmul(table.gather(-1, index), steps.gather(-1, index), shortfall)


def find_bins(edges: Tensor, columns: Tensor) -> Tensor:
    """Index the last edge below each value, or the first edge if there is none."""
    if not torch.compiler.is_compiling() and columns.numel() > 4096:
        return _bisect(edges, columns)  # on whole tensors it is quicker for many values
    return (torch.searchsorted(edges, columns.detach()) - 1).clamp(0, edges.shape[1] - 2)


def positions_among(
    edges: Tensor, columns: Tensor, search: Callable[[Tensor, Tensor], Tensor] = find_bins
) -> Tensor:
    """Locate the values (features, rows) among their feature's `edges`, (features, n_edges)."""
    columns = torch.minimum(torch.maximum(columns, edges[:, :1]), edges[:, -1:])
    below = search(edges, columns)
    left, right = edges.gather(1, below), edges[:, 1:].gather(1, below)
    return below + (columns - left) / (right - left)


def _bisect(edges: Tensor, columns: Tensor) -> Tensor:
    below, span = torch.zeros_like(columns, dtype=torch.int64), edges.shape[1] - 1
    while span > 1:
        half = span // 2
        below = below.add((edges[:, half:].gather(1, below) < columns).long(), alpha=half)
        span -= half
    return below


def stack_edges(bin_edges: Sequence[Any], dtype: torch.dtype) -> Tensor:
    rows = [torch.as_tensor(edges, dtype=dtype).detach() for edges in bin_edges]
    for column, row in enumerate(rows):
        if row.ndim != 1 or len(row) < 2 or not (row.isfinite().all() and (row.diff() > 0).all()):
            raise ValueError(
                f"bin_edges[{column}] must hold two or more finite, strictly increasing values "
                f"in {dtype}, got {row.tolist()!r:.200}."
            )
    width = max(len(row) for row in rows)
    return torch.stack([torch.cat([row, row[-1].expand(width - len(row))]) for row in rows])
