"""Batches of sequences, grouped by length so that little of the work is padding."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._paths.linear.terms import Bag
from sknumembed._text import recipe
from sknumembed._training.batches import split_evenly
from sknumembed.encoding._sequence import Sequences


class SequenceFeed:
    """Encoded documents for an ensemble of one member."""

    solved: Tensor

    def __init__(self, sequences: Sequences, values_per_token: int) -> None:
        self.sequences, self.lengths = sequences, sequences.ids.lengths
        self.values_per_token = values_per_token
        self.values_per_row = int(self.lengths.max()) * values_per_token
        self.n_values = len(sequences.ids.values) * values_per_token
        no_vectors = np.empty((len(self.lengths), 0), np.float32)
        self.vectors = torch.from_numpy(
            no_vectors if sequences.vectors is None else sequences.vectors
        )

    def token_ids(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self.sequences.ids.take(rows).padded().astype(np.int64))

    def bags(self, rows: np.ndarray | None = None) -> list[Bag]:
        ngrams = self.sequences.ngrams
        return [] if ngrams is None else [Bag.of_rows(ngrams if rows is None else ngrams[rows])]

    def gather(self, rows: np.ndarray, network: int) -> tuple[Tensor, ...]:
        return (self.vectors[rows] if network else self.token_ids(rows),)

    def apply(self, function: Callable[..., Tensor], *others: np.ndarray) -> np.ndarray:
        """Run a function of an ensemble's three inputs, and of `others`, on all the documents."""
        blocks = [block[0] for block in self.in_blocks(np.arange(len(self.lengths))[None])]
        results = []
        for rows in blocks:
            # The LSTM kernel rounds a lone row differently, so that one is run twice.
            run = np.resize(rows, max(2, len(rows)))
            inputs = self.token_ids(run), self.vectors[run], self.bags(run)
            outputs = function(*inputs, *(torch.from_numpy(other[run]) for other in others))
            results.append(outputs[: len(rows)].numpy())
        return np.concatenate(results)[np.argsort(np.concatenate(blocks))]

    def shuffled(
        self, rows: np.ndarray, batch_size: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        return batches_by_length(rows, self.lengths, batch_size, rng)

    def in_blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        order = rows[0][np.argsort(-self.lengths[rows[0]], kind="stable")]
        while len(order):
            values_per_row = self.values_per_token * max(1, self.lengths[order[0]])
            size = np.clip(_limits.SEQUENCE_VALUES // values_per_row, 1, _limits.SEQUENCE_ROWS)
            padding = np.cumsum(self.lengths[order[0]] - self.lengths[order[:size]])
            size = np.searchsorted(padding, recipe.BLOCK_PADDING, "right")
            yield order[None, :size]
            order = order[size:]


def batches_by_length(
    rows: np.ndarray, lengths: np.ndarray, batch_size: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Deal `rows` (members, rows) into batches of similar lengths, in a random order."""
    rows = rng.permuted(rows, axis=1)
    pools = np.arange(rows.shape[1]) // (recipe.POOL_BATCHES * batch_size)
    # The jitter mixes neighbouring lengths, which may go with different labels.
    jittered = lengths[rows] * rng.uniform(0.97, 1.03, rows.shape)
    order = np.lexsort([jittered, np.broadcast_to(pools, rows.shape)])
    batches = split_evenly(np.take_along_axis(rows, order, 1), batch_size)
    return (batches[number] for number in rng.permutation(len(batches)))
