"""Embedding layers for use in any torch model.

The numeric layers map ``(*, n_features)`` to ``(*, n_features, embed_dim)``, and
`TokenEmbedding` maps ids of shape ``(*)`` to ``(*, embed_dim)``. `BagEmbedding` adds up the vectors
of each bag of ids, and `KernelEmbedding` maps a whole row to its similarities to landmarks.
"""

from sknumembed.layers._kernel import KernelEmbedding
from sknumembed.layers._numeric import LinearEmbedding, PeriodicEmbedding, PiecewiseLinearEmbedding
from sknumembed.layers._token import BagEmbedding, TokenEmbedding

__all__ = [
    "BagEmbedding",
    "KernelEmbedding",
    "LinearEmbedding",
    "PeriodicEmbedding",
    "PiecewiseLinearEmbedding",
    "TokenEmbedding",
]
