"""Batches of sequences, grouped by length so that little of the work is padding."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed import _limits
from sknumembed._text import recipe
from sknumembed._text.network import SequenceSpec
from sknumembed._training.batches import split_evenly
from sknumembed.encoding._ngrams import NgramIndex
from sknumembed.encoding._sequence import Sequences


class SequenceSource:
    """Encoded documents for a network of one member."""

    def __init__(self, sequences: Sequences, spec: SequenceSpec, with_tokens: bool = True) -> None:
        self.sequences, self.with_tokens = sequences, with_tokens
        self.lengths = sequences.ids.lengths
        self.values_per_token = spec.values_per_token
        self.values_per_row = int(self.lengths.max()) * self.values_per_token
        self.n_values = len(sequences.ids.values) * self.values_per_token

    def gather(self, rows: np.ndarray) -> tuple[Tensor, ...]:
        """Return the inputs of the network's `forward`; those that it does not use are empty."""
        sequences, (tokens, ids, offsets, weights, vectors) = self.sequences, [np.empty(0)] * 5
        if self.with_tokens:
            tokens = sequences.ids.take(rows).padded().astype(np.int64)
        if sequences.ngrams is not None:
            bags = self.bags(rows)
            ids, offsets, weights = bags.indices, bags.indptr[:-1], bags.data
        if sequences.vectors is not None:
            vectors = sequences.vectors[rows]
        return tuple(map(torch.from_numpy, (tokens, ids, weights, vectors, offsets)))

    def bags(self, rows: np.ndarray) -> sparse.csr_array:
        assert self.sequences.ngrams is not None
        return self.sequences.ngrams[rows]

    def shuffled(
        self, rows: np.ndarray, batch_size: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        order = rng.permutation(rows[0])
        if not self.with_tokens:
            return iter(split_evenly(order[None], batch_size))
        pool = np.arange(len(order)) // (recipe.POOL_BATCHES * batch_size)
        # The jitter mixes neighbouring lengths, which may go with different labels.
        lengths = self.lengths[order] * rng.uniform(0.97, 1.03, len(order))
        batches = split_evenly(order[np.lexsort([lengths, pool])][None], batch_size)
        return (batches[number] for number in rng.permutation(len(batches)))

    def in_blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        order = rows[0][np.argsort(-self.lengths[rows[0]], kind="stable")]
        while len(order):
            values_per_row = self.values_per_token * max(1, self.lengths[order[0]])
            size = np.clip(_limits.SEQUENCE_VALUES // values_per_row, 1, _limits.SEQUENCE_ROWS)
            padding = np.cumsum(self.lengths[order[0]] - self.lengths[order[:size]])
            size = np.searchsorted(padding, recipe.BLOCK_PADDING, "right")
            yield order[None, :size]
            order = order[size:]


class RehearsalSource(SequenceSource):
    """Weighs the n-grams of held-out documents as if the others alone had made the table.

    A new document reaches unit length without its unseen n-grams. If one that stands in for it did
    not, the calibration would make the scores too large.
    """

    def __init__(
        self, sequences: Sequences, spec: SequenceSpec, index: NgramIndex, is_trained: np.ndarray
    ) -> None:
        super().__init__(sequences, spec)
        ngrams = sequences.ngrams
        assert ngrams is not None
        self.index, self.is_trained = index, is_trained
        self.is_known = np.zeros(ngrams.shape[1], bool)
        self.is_known[ngrams.indices[is_trained.repeat(np.diff(ngrams.indptr))]] = True

    def bags(self, rows: np.ndarray) -> sparse.csr_array:
        bags = super().bags(rows)
        if not self.is_trained[rows].all():
            bags.data *= self.is_known[bags.indices]
            self.index.normalize(bags.data, bags.indices, bags.indptr)
        return bags
