"""A fitted model of documents: its vocabulary, and the ensemble that it feeds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sknumembed import _limits
from sknumembed._fit.left_out import LeftOut
from sknumembed._fit.model import Model
from sknumembed._text.batches import SequenceFeed
from sknumembed._text.ensemble import (
    LEFT_OUT_PATHS,
    SequenceEnsemble,
)
from sknumembed._training.network import (
    DTYPE,
)
from sknumembed.encoding import SequenceEncoder
from sknumembed.encoding._documents import Corpus, Documents
from sknumembed.encoding._hashing import hash_texts, scramble, sum_rows
from sknumembed.encoding._sequence import Sequences


@dataclass(frozen=True, eq=False)
class SequenceModel(Model[Corpus]):
    """A vocabulary, an LSTM over it, and a linear model over n-grams."""

    encoder: SequenceEncoder
    network: SequenceEnsemble

    def wrap(self, X: Any) -> Corpus:
        return Corpus.read(X)

    def chunks(self, data: Corpus) -> Iterator[Corpus]:
        return data.chunks(_limits.CHUNK_DOCUMENTS)

    def outputs(self, chunk: Corpus) -> np.ndarray:
        return self.outputs_for(self.encoder.encode(chunk))

    def outputs_for(self, sequences: Sequences) -> np.ndarray:
        return self.feed_of(sequences).apply(self.network)

    def embeddings(self, chunk: Corpus, left_out: LeftOut) -> np.ndarray:
        documents = self.encoder.read(chunk)
        feed = self.feed_of(self.encoder.encode_documents(documents))
        folds = self.network.linears.folds_of(torch.from_numpy(hash_documents(documents)), left_out)
        shape = chunk.n_rows, len(self.network.linears.paths), self.network.n_outputs
        known = left_out.fill(LEFT_OUT_PATHS, torch.full(shape, torch.nan, dtype=DTYPE))
        return feed.apply(self.network.embed, folds.numpy(), known.numpy())

    def feed_of(self, sequences: Sequences) -> SequenceFeed:
        return SequenceFeed(sequences, self.network.lstm.values_per_token)


def hash_documents(documents: Documents) -> np.ndarray:
    codes = documents.codes
    tokens = hash_texts(documents.symbols)[codes.values] + codes.positions().astype(np.uint64)
    return sum_rows(scramble(tokens), codes.offsets)
