"""Read a column as bags: text through its words and their pieces, lists through their tokens."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from sknumembed import _schema
from sknumembed._limits import MAX_CELL_LENGTH, MAX_TEXT_CHARACTERS, TEXT_TOKENS, check_limit
from sknumembed.encoding._cells import level_key
from sknumembed.encoding._containers import Column, Table
from sknumembed.encoding._documents import Corpus
from sknumembed.encoding._lists import SEPARATOR, join_tokens
from sknumembed.encoding._ngrams import NgramIndex, Weighting
from sknumembed.encoding._pretrained import PretrainedEncoder
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._rules import RULES
from sknumembed.encoding._sequence import FIRST_TOKEN, UNKNOWN, SequenceEncoder, Sequences
from sknumembed.encoding._sources import Sources
from sknumembed.encoding._vector_scale import VectorScale

_PRETRAINED_CHARACTERS = 20_000  # of a cell; a tokeniser would split all of it before it cuts


@dataclass
class Text:
    """The vocabulary and the n-grams of one column of text or of tokens."""

    column: int
    reader: SequenceEncoder
    delimiter: str | None = None  # between the tokens in a string; "" for lists, None for text
    is_sequence: bool = False  # whether `sequence_features` names the column
    vector: VectorScale | None = None  # centres and scales the output of a pretrained encoder

    @classmethod
    def empty(cls, column: int, delimiter: str | None, is_sequence: bool) -> "Text":
        is_text = delimiter is None
        ngrams = NgramIndex((1, 2), (4,) if is_text else (), ()) if is_text or is_sequence else None
        reader = SequenceEncoder("word", is_text, TEXT_TOKENS, None, False, {}, "text", ngrams)
        reader.delimiter = None  # `cells` has split any lists before the reader sees them
        reader.truncation_side = "left" if is_sequence else "right"  # keep the latest events
        return cls(column, reader, delimiter, is_sequence)

    def copy(self) -> "Text":
        """Return a reader whose vocabulary can grow while this one stays as it is."""
        return replace(self, reader=replace(self.reader, ngrams=copy(self.reader.ngrams)))

    @property
    def bag_size(self) -> int:
        """The number of columns of the bag: one for each n-gram, or else for each token id."""
        return len(self.reader.ngrams.keys) + 1 if self.reader.ngrams else self.vocab_size

    def bag(self, encoded: Sequences) -> sparse.csr_array:
        """Return weighted n-grams, or for tags plain counts, since the effects of tags add up."""
        if encoded.ngrams is not None:
            return encoded.ngrams
        ids = encoded.ids.keep(encoded.ids.values != UNKNOWN)
        entries = np.ones(len(ids.values), np.float32), ids.values, ids.offsets
        counts = sparse.csr_array(entries, shape=(len(ids), self.vocab_size))
        counts.sum_duplicates()
        return counts

    @property
    def vocab_size(self) -> int:
        """The number of token ids, with 0 for padding and 1 for an unknown token."""
        return FIRST_TOKEN + len(self.reader.vocabulary)

    def cells(self, table: Table) -> Column:
        """Return the column as strings, which `learn` and `encode` take."""
        if self.delimiter is None:
            return table.column(self.column, self.reader.rules)
        column, rules = table.raw_column(self.column), RULES[self.reader.rules]
        return join_tokens(column, self.delimiter, self.is_sequence, self.reader.vocabulary, rules)

    def learn(
        self, column: Column, sources: Sources, max_rows: int, how: Weighting
    ) -> tuple[np.ndarray, Sequences]:
        """Add the new words and n-grams that sources share, and encode as `encode` does."""
        rows, texts = _distinct_cells(column)
        what = f"The number of characters in column {column.name!r}"
        remedy = "Use partial_fit" + ", or set text_features=None" * (self.delimiter is None)
        check_limit(what, sum(map(len, texts)), MAX_TEXT_CHARACTERS, f"{remedy}.")
        documents = self.reader.read(self._corpus(texts))
        sources = replace(sources, cells=rows, column=f"tokens of {column.name}")
        if documents.kind:
            self.reader.learn_tokens(documents, sources, max_rows)
        return rows, self.reader.learn_ngrams(documents, sources, max_rows, how)

    def encode(self, column: Column) -> tuple[np.ndarray, Sequences]:
        """Return each row's index among the distinct cells, and those cells encoded."""
        rows, texts = _distinct_cells(column)
        return rows, self.reader.encode(self._corpus(texts))

    def token_ids(self, table: Table) -> Ragged:
        """Return each row's token ids in the order in which they were written."""
        rows, texts = _distinct_cells(replace(self, is_sequence=True).cells(table))
        return self.reader.ids(self.reader.read(self._corpus(texts))).take(rows)

    def learn_vectors(self, column: Column, pretrained: PretrainedEncoder, verbose: bool) -> None:
        """Learn the centre and scale of the encoder's output, counting each distinct cell once."""
        values = _pretrained_vectors(_distinct_cells(column)[1], pretrained, verbose)
        self.vector = VectorScale.from_values(values)

    def vectors(self, column: Column, pretrained: PretrainedEncoder) -> np.ndarray:
        """Return the encoder's scaled output for each row, and NaN for a row without text."""
        assert self.vector is not None
        rows, texts = _distinct_cells(column)
        return self.vector.standardize(_pretrained_vectors(texts, pretrained, False))[rows]

    def to_dict(self) -> dict[str, Any]:
        reader = self.reader.to_dict()
        if ngrams := reader["ngrams"]:
            ngrams |= {name: ngrams[name].tolist() for name in ("keys", "weights")}
        vector = self.vector and _schema.write(self.vector, _schema.VECTOR_SCALE)
        return _schema.write(self, _schema.TEXT) | {"reader": reader, "vector": vector}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "Text":
        vector = state["vector"]
        return cls(
            **_schema.read(state, _schema.TEXT),
            reader=SequenceEncoder.from_dict(state["reader"]),
            vector=vector and VectorScale(**_schema.read(vector, _schema.VECTOR_SCALE)),
        )

    def _corpus(self, texts: list[str]) -> Corpus:
        if self.delimiter is None:
            return Corpus(texts, is_matrix=False)
        return Corpus([text.split(SEPARATOR) for text in texts], is_matrix=False)


def _pretrained_vectors(
    texts: list[str], pretrained: PretrainedEncoder, verbose: bool
) -> np.ndarray:
    values = np.full((len(texts), len(pretrained.probe)), np.nan)
    if filled := [text[:_PRETRAINED_CHARACTERS] for text in texts if text]:
        values[list(map(bool, texts))] = pretrained.encode(filled, verbose)
    return values


def _distinct_cells(column: Column) -> tuple[np.ndarray, list[str]]:
    rows, cells = column.factorized()
    texts = [level_key(cell) or "" for cell in cells]
    what = f"The length of a cell in column {column.name!r}"
    check_limit(what, max(map(len, texts)), MAX_CELL_LENGTH, "Shorten it.")
    distinct = sorted(set(texts))  # so that the order of the rows leaves no trace
    place = {text: number for number, text in enumerate(distinct)}
    return np.array([place[text] for text in texts])[rows], distinct
