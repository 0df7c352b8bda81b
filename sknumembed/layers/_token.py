"""Lookup tables: for single token ids, with a backward pass of their own, and for bags of ids."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from sknumembed.layers._common import check_positive


class LookupTable(nn.Module):
    """The weights and the checks that the lookup tables share."""

    def __init__(
        self,
        vocab_size: int,
        embed_dim: int,
        init: Literal["uniform", "normal", "zeros"],
        generator: torch.Generator | None,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        check_positive(vocab_size=vocab_size, embed_dim=embed_dim)
        self.vocab_size, self.embed_dim = vocab_size, embed_dim
        weight = torch.zeros(vocab_size, embed_dim, dtype=dtype)
        if init == "uniform":
            weight.uniform_(-0.1, 0.1, generator=generator)
        elif init == "normal":
            weight.normal_(generator=generator)
        elif init != "zeros":
            raise ValueError(f'init must be "uniform", "normal" or "zeros", got {init!r}.')
        self.weight = nn.Parameter(weight)

    def checked(self, ids: Tensor) -> Tensor:
        """Return the ids as one flat int64 tensor, if they are rows of the table."""
        if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
            raise TypeError(f"Token ids must be integers, got {ids.dtype}.")
        flat = ids.reshape(-1).long()
        if not torch.compiler.is_compiling() and flat.numel():
            for extreme in map(int, flat.aminmax()):
                if not 0 <= extreme < self.vocab_size:
                    raise IndexError(
                        f"Token ids must be from 0 to {self.vocab_size - 1}, got {extreme}."
                    )
        return flat


class TokenEmbedding(LookupTable):
    """Look up one learnt vector for each token id.

    Maps integer ids of shape ``(*)`` to ``(*, embed_dim)``. An id outside the table raises
    ``IndexError``; negative ids never wrap around.

    Parameters
    ----------
    vocab_size : int
        Number of rows.
    embed_dim : int
        Length of each row.
    padding_idx : int, optional
        A row that starts at zero and gets no gradient.
    init : {"uniform", "normal", "zeros"}, default="uniform"
        U(-0.1, 0.1); N(0, 1), as in ``torch.nn.Embedding``; or all zeros.
    sparse : bool, default=False
        Give the weight a sparse gradient that holds only the rows used. It needs an optimizer
        such as ``torch.optim.SparseAdam`` or ``torch.optim.SGD``.
    generator : torch.Generator, optional
        Source of the initial weights; torch's global one by default.
    dtype : torch.dtype, optional
        Type of the weights.

    Attributes
    ----------
    weight : Parameter of shape (vocab_size, embed_dim)

    Examples
    --------
    >>> import torch
    >>> vectors = TokenEmbedding(100, 3, padding_idx=0)(torch.tensor([[7, 42, 0]]))
    >>> vectors.shape
    torch.Size([1, 3, 3])
    >>> vectors[0, 2].tolist()
    [0.0, 0.0, 0.0]
    """

    def __init__(
        self,
        vocab_size: int,
        embed_dim: int,
        padding_idx: int | None = None,
        *,
        init: Literal["uniform", "normal", "zeros"] = "uniform",
        sparse: bool = False,
        generator: torch.Generator | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(vocab_size, embed_dim, init, generator, dtype)
        if padding_idx is not None and not 0 <= padding_idx < vocab_size:
            raise ValueError(f"padding_idx must be from 0 to {vocab_size - 1}, got {padding_idx}.")
        self.padding_idx, self.sparse = padding_idx, sparse
        if padding_idx is not None:
            self.weight.data[padding_idx] = 0

    def forward(self, ids: Tensor) -> Tensor:
        flat = self.checked(ids)
        if torch.is_grad_enabled() and self.weight.requires_grad:
            rows = _Lookup.apply(self.weight, flat, self.padding_idx, self.sparse)
        else:
            rows = self.weight.index_select(0, flat)
        return rows.view(*ids.shape, self.embed_dim)

    def extra_repr(self) -> str:
        return (
            f"{self.vocab_size}, {self.embed_dim}, "
            f"padding_idx={self.padding_idx}, sparse={self.sparse}"
        )


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, ids: Tensor, padding_idx: int | None, sparse: bool
    ) -> Tensor:
        ctx.save_for_backward(ids)
        ctx.shape, ctx.padding_idx, ctx.sparse = weight.shape, padding_idx, sparse
        return weight.index_select(0, ids)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        (slots,) = ctx.saved_tensors
        n_slots, width = ctx.shape
        if ctx.sparse:
            used, slots = slots.unique(return_inverse=True)
            n_slots = len(used)
        gradient = upstream.new_zeros(n_slots, width)
        gradient.scatter_add_(0, slots.unsqueeze(1).expand(-1, width), upstream)
        if not ctx.sparse:
            if ctx.padding_idx is not None:
                gradient[ctx.padding_idx] = 0
            return gradient, None, None, None
        if ctx.padding_idx is not None:
            keep = used != ctx.padding_idx
            used, gradient = used[keep], gradient[keep]
        gradient = torch.sparse_coo_tensor(
            used.unsqueeze(0), gradient, ctx.shape, is_coalesced=True, check_invariants=False
        )
        return gradient, None, None, None


class BagEmbedding(LookupTable):
    """Add up one learnt vector for each id in a bag, each times its weight.

    Bags lie end to end in one flat tensor, so nothing is padded. An id outside the table raises
    ``IndexError``.

    Parameters
    ----------
    vocab_size : int
        Number of rows.
    embed_dim : int
        Length of each row.
    init : {"uniform", "normal", "zeros"}, default="uniform"
        U(-0.1, 0.1), N(0, 1), or all zeros.
    generator : torch.Generator, optional
        Source of the initial weights; torch's global one by default.
    dtype : torch.dtype, optional
        Type of the weights.

    Attributes
    ----------
    weight : Parameter of shape (vocab_size, embed_dim)

    Examples
    --------
    >>> import torch
    >>> layer = BagEmbedding(100, 4)
    >>> ids, offsets = torch.tensor([7, 42, 7]), torch.tensor([0, 2])  # the bags [7, 42] and [7]
    >>> sums = layer(ids, offsets)
    >>> torch.allclose(sums[0] - sums[1], layer.weight[42], atol=1e-6)
    True
    """

    def __init__(
        self,
        vocab_size: int,
        embed_dim: int,
        *,
        init: Literal["uniform", "normal", "zeros"] = "uniform",
        generator: torch.Generator | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(vocab_size, embed_dim, init, generator, dtype)

    def forward(
        self, ids: Tensor, offsets: Tensor | None = None, weights: Tensor | None = None
    ) -> Tensor:
        """Return the sums, of shape (bags, embed_dim).

        Bag ``i`` starts at ``ids[offsets[i]]``. Without `offsets`, each row of a 2-D `ids` is a
        bag. `weights` has the shape of `ids`, and is all ones by default.
        """
        if ids.ndim != 1 + (offsets is None):
            raise ValueError("ids must be 1-D with offsets, or 2-D without.")
        if offsets is None and torch.compiler.is_compiling():  # ONNX would run the bags in a loop
            vectors = functional.embedding(ids.long(), self.weight)
            if weights is not None:
                vectors = vectors * weights.to(vectors.dtype).unsqueeze(2)
            return vectors.sum(1)
        flat = self.checked(ids)
        weights = torch.ones_like(flat) if weights is None else weights.reshape(-1)
        weights = weights.to(self.weight.dtype)
        if offsets is None:
            offsets = torch.arange(len(ids), device=ids.device) * ids.shape[1]
        return functional.embedding_bag(
            flat, self.weight, offsets.long(), mode="sum", per_sample_weights=weights
        )

    def extra_repr(self) -> str:
        return f"{self.vocab_size}, {self.embed_dim}"
