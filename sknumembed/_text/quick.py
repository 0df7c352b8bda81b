"""The paths that need no recurrence: n-gram scores, and a head on a pretrained encoder."""

import torch
from torch import Tensor, nn

from sknumembed._text import recipe
from sknumembed._training.network import DTYPE, linear, random_mask
from sknumembed.layers import BagEmbedding


class QuickPaths(nn.Module):
    """Maps a batch's n-grams and vectors to a list of outputs, one for each path that it has."""

    vector_center: Tensor
    vector_scale: Tensor

    def __init__(
        self, n_ngrams: int | None, vector_size: int, n_outputs: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.generator = generator
        self.ngram_table = self.vector_layers = None
        if n_ngrams is not None:  # row 0 is padding
            self.ngram_table = BagEmbedding(
                n_ngrams + 1, n_outputs, init="zeros", deferred=True, dtype=DTYPE
            )
            self.ngram_bias = nn.Parameter(torch.zeros(n_outputs, dtype=DTYPE))
        if vector_size:
            sizes = (vector_size, recipe.VECTOR_UNITS), (recipe.VECTOR_UNITS, n_outputs)
            self.vector_layers = nn.ModuleList(linear(*size, generator) for size in sizes)
            self.register_buffer("vector_center", torch.zeros(vector_size, dtype=DTYPE))
            self.register_buffer("vector_scale", torch.ones(1, dtype=DTYPE))

    def start(self, bias: Tensor, vectors: Tensor | None) -> None:
        """Start from the best constant, and standardise the vectors as a whole."""
        if self.ngram_table is not None:
            self.ngram_bias.data.copy_(bias)
        if vectors is not None:
            self.vector_center.copy_(vectors.mean(0))
            self.vector_scale.copy_(
                ((vectors - self.vector_center).square().mean() + 1e-12).rsqrt()
            )

    def forward(
        self, ids: Tensor, weights: Tensor, x: Tensor, offsets: Tensor | None
    ) -> list[Tensor]:
        outputs = []
        if self.ngram_table is not None:
            outputs.append(self.ngram_table(ids, offsets, weights) + self.ngram_bias)
        if self.vector_layers is not None:
            hidden, last = self.vector_layers
            x = self._dropout((x - self.vector_center) * self.vector_scale)
            outputs.append(last(self._dropout(hidden(x).relu())))
        return outputs

    def _dropout(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        rate = recipe.VECTOR_DROPOUT
        return x.masked_fill(random_mask(x.shape, rate, self.generator, x.device), 0) / (1 - rate)

    def biases(self) -> list[Tensor]:
        biases: list[Tensor] = [m.bias for m in self.modules() if isinstance(m, nn.Linear)]
        return biases + ([] if self.ngram_table is None else [self.ngram_bias])
