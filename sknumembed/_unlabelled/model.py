"""The fitted vectors, and how they embed a row and rank the tokens for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional

from sknumembed import _limits
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._sequence import FIRST_TOKEN
from sknumembed.layers import BagEmbedding

_TIE_BREAK = 1e-6  # too small to outweigh any true difference of two scores


def bags_of(ids: Ragged, n_ids: int) -> sparse.csr_array:
    """Return (rows, ids): 1 for an id that a row has, plus the logarithm of how often."""
    entries = np.ones(len(ids.values), np.float32), ids.values.copy(), ids.offsets.copy()
    bags = sparse.csr_array(entries, shape=(len(ids), n_ids))
    bags.sum_duplicates()
    bags.data = 1 + np.log(bags.data)
    return bags


def count_rows(bags: sparse.csr_array) -> np.ndarray:
    """Count the rows that have each id, as at least 1, so that the count can be a divisor."""
    return np.bincount(bags.indices, minlength=bags.shape[1]).clip(1).astype(np.float32)


@dataclass(frozen=True, eq=False)
class TokenVectors:
    """Each token id has a vector of length 1, or of zeros if nothing is known of it.

    A row's vector is the direction of the sum of its tokens' vectors, each times its
    `input_weights`. A token's score for a row is their cosine times its `output_weights`.
    """

    layer: BagEmbedding
    input_weights: np.ndarray
    output_weights: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray, input_weights: np.ndarray, output_weights: np.ndarray) -> Self:
        n_ids, embed_dim = table.shape
        layer = BagEmbedding(n_ids, embed_dim, init="zeros", dtype=torch.float32)
        layer.weight.data.copy_(torch.tensor(table))
        return cls(layer, input_weights.astype(np.float32), output_weights.astype(np.float32))

    @property
    def table(self) -> np.ndarray:
        return self.layer.weight.detach().numpy()

    def widened(self, embed_dim: int) -> Self:
        """Add dimensions that are zero, where the data had too few directions."""
        table = np.pad(self.table, [(0, 0), (0, embed_dim - self.layer.embed_dim)])
        return self.of(table, self.input_weights, self.output_weights)

    @torch.no_grad()
    def embed(self, bags: sparse.csr_array) -> np.ndarray:
        weights = bags.data * self.input_weights[bags.indices]
        sums = self.layer(*map(torch.from_numpy, (bags.indices, bags.indptr[:-1], weights)))
        return functional.normalize(sums).numpy()

    def best_tokens(self, bags: sparse.csr_array, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids and the scores, (rows, up to n), of the best tokens that each row lacks.

        Where a row lacks too few tokens, the last scores are minus infinity.
        """
        found = [block.topk(min(n, block.shape[1])) for block in self._score_blocks(bags)]
        scores, ids = (torch.cat(parts).numpy() for parts in zip(*found, strict=True))
        return ids, scores

    def _score_blocks(self, bags: sparse.csr_array) -> Iterator[torch.Tensor]:
        n_ids, outputs = self.layer.vocab_size, self.table * self.output_weights[:, None]
        # The commonest tokens have the lowest ids, so they win ties, as for a row without any known
        # token.
        offsets = np.linspace(_TIE_BREAK, 0, n_ids, dtype=np.float32)
        offsets[:FIRST_TOKEN] = -np.inf
        step = 1 + _limits.RANKED_SCORES // n_ids
        for start in range(0, bags.shape[0], step):
            block = bags[start : start + step]
            scores = self.embed(block) @ outputs.T
            scores += offsets
            scores[block.nonzero()] = -np.inf
            yield torch.from_numpy(scores)
