"""Columns of strings that are also read through their words, n-grams and word pieces."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import regex
from scipy import sparse

from sknumembed._limits import MAX_CELL_LENGTH, MAX_TEXT_CHARACTERS, TEXT_TOKENS, check_limit
from sknumembed.encoding._categories import MANY_LEVELS
from sknumembed.encoding._cells import level_key
from sknumembed.encoding._containers import Column
from sknumembed.encoding._documents import Corpus
from sknumembed.encoding._ngrams import NgramIndex, Weighting
from sknumembed.encoding._sequence import SequenceEncoder

# A word has no digits, which codes and identifiers have. In some scripts it is one character.
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|\b[\p{L}\p{M}]{2,}\b")
_CODE = regex.compile(r"\S*\d\S*|\p{Lu}{1,4}")
_PHRASE_WORDS, _SENTENCE_WORDS = 3, 7
_SAMPLE_SIZE = 300


def kind_of_strings(column: Column) -> Literal["text", "names"] | None:
    """Tell free text, and short strings of many spellings, from codes and plain categories."""
    cells = sorted({cell for cell in column.cells or [] if isinstance(cell, str)})
    sample = [cell[:300] for cell in cells[:: 1 + len(cells) // _SAMPLE_SIZE]]
    found: list[list[str]] = [
        [] if _CODE.fullmatch(cell) else _WORD.findall(cell) for cell in sample
    ]
    words = list(map(len, found))
    # In "user 12", only the number tells the cells apart.
    is_numbered = len(found) > 1 and len(set(map(tuple, found))) == 1
    if np.count_nonzero(words) <= len(words) / 2 or is_numbered:
        return None
    is_many = len(cells) > MANY_LEVELS
    seldom_repeats = len(cells) > len(column.values) / 2
    # Shorter cells pass for text if they seldom repeat, as do the cells of a very small table.
    if np.mean(words) >= (_PHRASE_WORDS if seldom_repeats else _SENTENCE_WORDS) and (
        is_many or seldom_repeats
    ):
        return "text"
    return "names" if is_many else None


@dataclass
class Text:
    """The vocabulary and the n-grams of one column."""

    column: int
    reader: SequenceEncoder

    @classmethod
    def empty(cls, column: int) -> "Text":
        reader = SequenceEncoder("word", True, TEXT_TOKENS, None, False, {}, kind="text")
        return cls(column, replace(reader, ngrams=NgramIndex((1, 2), (4,), ())))

    @property
    def n_rows(self) -> int:
        assert self.reader.ngrams is not None
        return len(self.reader.ngrams.keys) + 1

    def learn(self, column: Column, max_rows: int, how: Weighting) -> sparse.csr_array:
        """Add the column's new words and n-grams, counting each distinct cell once, and encode."""
        rows, corpus = _distinct_cells(column)
        size = sum(map(len, corpus.rows))
        what = f"The number of characters in column {column.name!r}"
        check_limit(what, size, MAX_TEXT_CHARACTERS, "Use partial_fit, or set text_features=None.")
        documents = self.reader.read(corpus)
        if documents.kind:
            self.reader.learn_tokens(documents, 1, max_rows)
        return self.reader.learn_ngrams(documents, max_rows, how).ngrams[rows]  # type: ignore[index]

    def encode(self, column: Column) -> sparse.csr_array:
        rows, corpus = _distinct_cells(column)
        return self.reader.encode(corpus).ngrams[rows]  # type: ignore[index]


def _distinct_cells(column: Column) -> tuple[np.ndarray, Corpus]:
    rows, cells = column.factorized()
    texts = [level_key(cell) or "" for cell in cells]
    what = f"The length of a cell in column {column.name!r}"
    check_limit(what, max(map(len, texts)), MAX_CELL_LENGTH, "Shorten it.")
    distinct = sorted(set(texts))  # so that the order of the rows leaves no trace
    place = {text: number for number, text in enumerate(distinct)}
    return np.array([place[text] for text in texts])[rows], Corpus(distinct, is_matrix=False)
