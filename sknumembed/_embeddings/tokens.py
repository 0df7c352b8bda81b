"""The vectors of the tokens of documents."""

from dataclasses import replace
from typing import Any

import numpy as np

from sknumembed._embeddings.embeddings import Embeddings
from sknumembed.encoding import SequenceEncoder
from sknumembed.encoding._documents import Corpus
from sknumembed.encoding._sources import SLOTS


class TokenEmbeddings(Embeddings):
    """Finds a token under any spelling that a document may have, such as "Fine" for "fine"."""

    def __init__(self, keys: list[Any], vectors: np.ndarray, encoder: SequenceEncoder) -> None:
        super().__init__(keys, vectors)
        # Only the settings are kept. Two tokens are read, so that a phrase is not taken for a word.
        self._settings = replace(encoder, vocabulary={}, ngrams=None, pretrained=None, max_length=2)

    def _read_key(self, key: Any) -> int | None:
        if self._settings.kind != "text" or key is None:
            return None
        is_text = self._settings.delimiter is None and self._settings.nested_text
        row = str(key) if is_text else [str(key)]
        tokens = self._settings.read(Corpus([row], is_matrix=False))
        return self._rows.get(tokens.symbols[0]) if len(tokens.codes.values) == 1 else None


def token_embeddings(encoder: SequenceEncoder, table: np.ndarray) -> Embeddings:
    """`table` has a row for each token id."""
    tokens = stored_tokens(encoder, "The model")
    return TokenEmbeddings(list(tokens), table[list(tokens.values())].astype(float), encoder)


def stored_tokens(encoder: SequenceEncoder, owner: str) -> dict[Any, int]:
    """Return the vocabulary without the hash slots that stand in for rare tokens."""
    slots = set(SLOTS)
    if not (tokens := {t: row for t, row in encoder.vocabulary.items() if t not in slots}):
        raise ValueError(
            f"{owner} has no embedding: no token occurs in enough rows, or with `groups`, in "
            "enough groups."
        )
    return tokens
