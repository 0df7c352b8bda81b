"""Read rows as the sequence estimators do, but also as sets, and with 0 as a possible item."""

from collections.abc import Set
from typing import Literal

import numpy as np

from sknumembed._limits import MAX_DOCUMENT
from sknumembed.encoding import SequenceEncoder
from sknumembed.encoding._documents import Analyzer, Corpus, Documents
from sknumembed.encoding._lists import items_of
from sknumembed.encoding._sequence import delimiter_of


def with_sets_as_lists(corpus: Corpus) -> Corpus:
    """A basket has no order, so it may well come as a set."""
    cells = corpus.rows[:, 0] if corpus.is_matrix else corpus.rows
    if not any(isinstance(cell, Set) for cell in cells):
        return corpus
    return Corpus([items_of(c) if isinstance(c, Set) else c for c in cells], is_matrix=False)


def holds_text(corpus: Corpus, analyzer: Analyzer) -> bool:
    """Tell strings that are to be split from lists of tokens, and from strings that spell those."""
    return delimiter_of(corpus) is None if analyzer == "word" else corpus.has_single_cells()


def read_first_rows(
    corpus: Corpus, analyzer: Analyzer, lowercase: bool, padding_idx: int | Literal["auto"] | None
) -> tuple[SequenceEncoder, Documents]:
    """Return an encoder that has no vocabulary yet, and the rows as it reads them."""
    encoder = SequenceEncoder(
        analyzer,
        lowercase,
        max_length=MAX_DOCUMENT + 1,  # so that a longer row is refused, and none is cut
        padding_idx=None if padding_idx is None or padding_idx == "auto" else int(padding_idx),
        nested_text=corpus.has_single_cells(),
        vocabulary={},
        respells_lists=lowercase,
    )
    documents = encoder.read(corpus)
    if padding_idx == "auto" and _are_padded(documents):
        encoder.padding_idx = 0
        documents = encoder.read(corpus)
    return encoder, documents


def _are_padded(documents: Documents) -> bool:
    """Tell whether runs of 0 at the ends fill the rows up to one length. Else 0 is an item."""
    codes = documents.codes
    if documents.kind != "ids" or 0 not in documents.symbols or np.ptp(codes.lengths):
        return False
    is_zero = (codes.values == documents.symbols.index(0)).reshape(len(codes), -1)
    leading, trailing = (np.logical_and.accumulate(is_zero[:, ::step], 1) for step in (1, -1))
    return bool((is_zero == leading | trailing[:, ::-1]).all() and is_zero.sum(1).max() > 1)
