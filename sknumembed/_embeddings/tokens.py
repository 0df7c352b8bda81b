"""Take the vectors of the tokens out of a model of documents."""

from dataclasses import replace
from functools import partial
from typing import Any

from sknumembed._embeddings.embeddings import Embeddings
from sknumembed._text.model import SequenceModel
from sknumembed.encoding import SequenceEncoder
from sknumembed.encoding._documents import Corpus
from sknumembed.encoding._sources import SLOTS


def token_embeddings(model: SequenceModel) -> Embeddings:
    tokens = stored_tokens(model.encoder, "The model")
    vectors = model.network.embedding.weight.detach().numpy()[list(tokens.values())]
    rows = {token: row for row, token in enumerate(tokens)}
    return Embeddings(
        list(tokens), vectors.astype(float), _locate=partial(_token_row, model.encoder, rows)
    )


def stored_tokens(encoder: SequenceEncoder, owner: str) -> dict[Any, int]:
    slots = set(SLOTS)
    if not (tokens := {t: row for t, row in encoder.vocabulary.items() if t not in slots}):
        raise ValueError(f"{owner} has no embedding: no token occurs in enough rows.")
    return tokens


def _token_row(encoder: SequenceEncoder, rows: dict[Any, int], key: Any) -> int | None:
    if key in rows:
        return rows[key]
    if encoder.kind != "text":
        return None
    is_text = encoder.delimiter is None and encoder.nested_text
    tokens = replace(encoder, pretrained=None).read(
        Corpus([str(key) if is_text else [str(key)]], is_matrix=False)
    )
    return rows.get(tokens.symbols[0]) if len(tokens.codes.values) == 1 else None
