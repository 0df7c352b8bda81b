"""Embedding layers for use in any torch model.

The numeric layers map ``(*, n_features)`` to ``(*, n_features, embed_dim)``, and
`TokenEmbedding` maps ids of shape ``(*)`` to ``(*, embed_dim)``.
"""

from sknumembed.layers._numeric import LinearEmbedding, PeriodicEmbedding
from sknumembed.layers._piecewise import PiecewiseLinearEmbedding
from sknumembed.layers._token import TokenEmbedding

__all__ = ["LinearEmbedding", "PeriodicEmbedding", "PiecewiseLinearEmbedding", "TokenEmbedding"]
