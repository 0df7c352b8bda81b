"""A lookup table that adds up the rows of a bag of ids."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from sknumembed.layers._token import Table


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
