"""Columns that are read as bags: text through its words and pieces, lists through their tokens."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import regex

from sknumembed._limits import MAX_CELL_LENGTH, MAX_TEXT_CHARACTERS, TEXT_TOKENS, check_limit
from sknumembed.encoding._categories import MANY_LEVELS
from sknumembed.encoding._cells import level_key
from sknumembed.encoding._containers import Column, Table
from sknumembed.encoding._documents import Corpus
from sknumembed.encoding._lists import SEPARATOR, join_tokens
from sknumembed.encoding._ngrams import NgramIndex, Weighting
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._sequence import FIRST_TOKEN, SequenceEncoder, Sequences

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
    # Cells that seldom repeat are of no use as levels, so a few words make them text.
    if np.mean(words) >= (_PHRASE_WORDS if seldom_repeats else _SENTENCE_WORDS) and (
        is_many or seldom_repeats
    ):
        return "text"
    return "names" if is_many else None


@dataclass
class Text:
    """The vocabulary and the n-grams of one column of text or of tokens."""

    column: int
    reader: SequenceEncoder
    delimiter: str | None = None  # between the tokens in a string; "" for lists, None for text
    is_sequence: bool = False  # whether `sequence_features` names the column

    @classmethod
    def empty(cls, column: int, delimiter: str | None, is_sequence: bool) -> "Text":
        is_text = delimiter is None
        ngrams = NgramIndex((1, 2 if is_text or is_sequence else 1), (4,) if is_text else (), ())
        reader = SequenceEncoder("word", is_text, TEXT_TOKENS, None, False, {}, "text", ngrams)
        return cls(column, reader, delimiter, is_sequence)

    @property
    def n_rows(self) -> int:
        """The rows of the n-gram table, which are the columns of the bag."""
        assert self.reader.ngrams is not None
        return len(self.reader.ngrams.keys) + 1

    @property
    def vocab_size(self) -> int:
        """The number of token ids, with 0 for padding and 1 for an unknown token."""
        return FIRST_TOKEN + len(self.reader.vocabulary)

    def cells(self, table: Table) -> Column:
        """Return the column as strings, which `learn` and `encode` take."""
        if self.delimiter is None:
            return table.column(self.column, self.reader.rules)
        return join_tokens(table.raw_column(self.column), self.delimiter, self.is_sequence)

    def learn(self, column: Column, max_rows: int, how: Weighting) -> tuple[np.ndarray, Sequences]:
        """Add the column's new words and n-grams, counting each distinct cell once, and encode."""
        rows, texts = _distinct_cells(column)
        what = f"The number of characters in column {column.name!r}"
        remedy = "Use partial_fit" + ", or set text_features=None" * (self.delimiter is None)
        check_limit(what, sum(map(len, texts)), MAX_TEXT_CHARACTERS, f"{remedy}.")
        documents = self.reader.read(self._corpus(texts))
        if documents.kind:
            self.reader.learn_tokens(documents, 1, max_rows)
        return rows, self.reader.learn_ngrams(documents, max_rows, how)

    def encode(self, column: Column) -> tuple[np.ndarray, Sequences]:
        """Return each row's index among the distinct cells, and those cells encoded."""
        rows, texts = _distinct_cells(column)
        return rows, self.reader.encode(self._corpus(texts))

    def token_ids(self, table: Table) -> Ragged:
        """Return each row's token ids in the order in which they were written."""
        rows, texts = _distinct_cells(replace(self, is_sequence=True).cells(table))
        return self.reader.ids(self.reader.read(self._corpus(texts))).take(rows)

    def _corpus(self, texts: list[str]) -> Corpus:
        if self.delimiter is None:
            return Corpus(texts, is_matrix=False)
        return Corpus([text.split(SEPARATOR) for text in texts], is_matrix=False)


def _distinct_cells(column: Column) -> tuple[np.ndarray, list[str]]:
    rows, cells = column.factorized()
    texts = [level_key(cell) or "" for cell in cells]
    what = f"The length of a cell in column {column.name!r}"
    check_limit(what, max(map(len, texts)), MAX_CELL_LENGTH, "Shorten it.")
    distinct = sorted(set(texts))  # so that the order of the rows leaves no trace
    place = {text: number for number, text in enumerate(distinct)}
    return np.array([place[text] for text in texts])[rows], distinct
