"""A lookup table that adds up the rows of a bag of ids."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from sknumembed.layers._token import Table

# A hinge loss leaves most gradients zero. With this few in a bag, they are applied one by one.
_FEW_COLUMNS = 3


class BagEmbedding(Table):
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
    deferred : bool, default=False
        Give the weight no gradient, and let `descend` update the rows that were used. The cost of
        a step then ignores the size of the table, and no sparse gradient is built.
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
    >>> layer = BagEmbedding(100, 1, init="zeros", deferred=True)
    >>> ids, offsets = torch.tensor([7, 42, 7]), torch.tensor([0, 2])  # the bags [7, 42] and [7]
    >>> layer(ids, offsets).sum().backward()
    >>> layer.descend(0.5)
    >>> layer(ids, offsets).tolist()
    [[-1.5], [-1.0]]
    """

    def __init__(
        self,
        vocab_size: int,
        embed_dim: int,
        *,
        init: Literal["uniform", "normal", "zeros"] = "uniform",
        deferred: bool = False,
        generator: torch.Generator | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(vocab_size, embed_dim, init, generator, dtype)
        self.deferred = deferred
        self._lookups: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []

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
        table = self.weight.detach() if self.deferred else self.weight
        sums = functional.embedding_bag(
            flat, table, offsets.long(), mode="sum", per_sample_weights=weights
        )
        if self.deferred and self.weight.requires_grad and torch.is_grad_enabled():
            lookup = flat, offsets, weights.detach()
            sums.requires_grad_().register_hook(
                lambda gradient: self._lookups.append((*lookup, gradient.clone()))
            )
        return sums

    def pending(self) -> list[Tensor]:
        """List the gradients of the sums that `descend` will apply. They may be scaled in place."""
        return [lookup[-1] for lookup in self._lookups]

    @torch.no_grad()
    def descend(self, rate: float, row_factors: Tensor | None = None) -> None:
        """Take a step of plain gradient descent, for the backward passes since the last one.

        Row ``i`` moves at `rate` times ``row_factors[i]``, if those are given.
        """
        while self._lookups:
            ids, offsets, weights, gradient = self._lookups.pop()
            ends = torch.cat([offsets[1:], offsets.new_tensor([len(ids)])])
            bags, columns = gradient.nonzero().unbind(1)
            if is_dense := len(bags) > _FEW_COLUMNS * len(offsets):
                bags = torch.arange(len(offsets), device=ids.device)
            # One entry for each id in each of those bags.
            lengths = (ends - offsets).index_select(0, bags).long()
            owners = torch.repeat_interleave(lengths)
            shifts = ends.index_select(0, bags) - lengths.cumsum(0)
            entries = torch.arange(len(owners), device=ids.device) + shifts.index_select(0, owners)
            rows, shares = ids.index_select(0, entries), weights.index_select(0, entries)
            if row_factors is not None:
                shares *= row_factors.to(ids.device).index_select(0, rows)
            if is_dense:
                places, shape = torch.stack([rows, owners]), (self.vocab_size, len(offsets))
                batch = torch.sparse_coo_tensor(places, shares, shape, check_invariants=False)
                self.weight.addmm_(batch, gradient, alpha=-rate)
            else:
                shares *= (gradient[bags, columns] * -rate).index_select(0, owners)
                cells = columns.index_select(0, owners).add_(rows, alpha=self.embed_dim)
                self.weight.view(-1).index_add_(0, cells, shares)

    def extra_repr(self) -> str:
        return f"{self.vocab_size}, {self.embed_dim}, deferred={self.deferred}"
