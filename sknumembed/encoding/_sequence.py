"""Turn the user's documents into token ids and weighted n-grams."""

from collections.abc import Container
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from sknumembed import _schema
from sknumembed._limits import MAX_DOCUMENT, MAX_VOCABULARY, check_limit
from sknumembed.encoding import _spelling
from sknumembed.encoding._cells import is_list, is_missing
from sknumembed.encoding._documents import (
    Analyzer,
    Corpus,
    Documents,
    Symbol,
    SymbolSettings,
    TruncationSide,
    holds_one,
)
from sknumembed.encoding._ngrams import NgramIndex, Weighting
from sknumembed.encoding._pretrained import PretrainedEncoder
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._rules import CURRENT, RULES, Version
from sknumembed.encoding._sources import Sources, has_slots, slot_of

PADDING, UNKNOWN, FIRST_TOKEN = 0, 1, 2
_UNDECIDED = "auto"


@dataclass
class Sequences:
    """Encoded documents: the token ids for the LSTM, and the weights of the n-grams."""

    ids: Ragged
    ngrams: sparse.csr_array | None
    vectors: np.ndarray | None

    def padded(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the network's inputs for `rows`, with zeros behind each."""
        inputs = {"token_ids": self.ids.take(rows).padded().astype(np.int64)}
        if self.ngrams is not None:
            ngram_ids = Ragged(self.ngrams.indices, self.ngrams.indptr).take(rows)
            weights = Ragged(self.ngrams.data, self.ngrams.indptr).take(rows)
            inputs["ngram_ids"] = ngram_ids.padded().astype(np.int64)
            inputs["ngram_weights"] = weights.padded()
        if self.vectors is not None:
            inputs["vectors"] = self.vectors[rows]
        return inputs


@dataclass
class SequenceEncoder:
    """What was decided at fit about how documents are read.

    Parameters
    ----------
    analyzer, lowercase, max_length, padding_idx
        As they were given to `sknumembed.TokenSequenceClassifier`.
    nested_text : bool
        Whether a row such as ``["some text"]`` is a document; after token lists it is a token.
    vocabulary : dict
        Each token's row in the embedding table. Row 0 is padding and row 1 any unknown token.
        Keys such as ``<rare 7>`` are slots, which the rare tokens of very few documents share.
    kind : {"text", "ids"} or None
        What the tokens are.
    ngrams : object or None
        The keys and weights of the n-gram table's rows.
    rules : {1, 2, 3, 4, 5, 6}
        The format version under which the encoder was first fitted. It reads text as that did.
    pretrained : object or None
        The ``name`` of the sentence encoder, and the ``probe`` vector by which it is recognised.
    truncation_side : {"right", "left"}
        The end of a long document that `max_length` cuts off for the LSTM.
    delimiter : str or None
        None if the documents at fit were text. Otherwise a string that spells a list is read as
        that list, and this is the mark between its tokens, or "" if fit saw only lists.
    respells_lists : bool
        Whether the strings in a list of tokens are normalised as text is, or kept as they are.

    Examples
    --------
    >>> from sknumembed import TokenSequenceClassifier
    >>> clf = TokenSequenceClassifier(max_epochs=1)
    >>> clf = clf.fit(["good film", "bad film", "good plot", "bad plot"], [1, 0, 1, 0])
    >>> clf.encoder_.transform(["A GOOD film", "bad"])["token_ids"]
    array([[1, 4, 3],
           [2, 0, 0]])
    """

    analyzer: Analyzer
    lowercase: bool
    max_length: int
    padding_idx: int | None
    nested_text: bool
    vocabulary: dict[Symbol, int]
    kind: str | None = None
    ngrams: NgramIndex | None = None
    rules: Version = CURRENT
    pretrained: PretrainedEncoder | None = None
    truncation_side: TruncationSide = "right"
    delimiter: str | None = _UNDECIDED  # the first documents that are read decide
    respells_lists: bool = True

    @property
    def _reads_whole(self) -> bool:
        """Only the LSTM needs a cut. Up to version 4 the n-grams had the same one."""
        return self.ngrams is not None and self.rules >= 5

    def cut(self, ids: Ragged) -> Ragged:
        """Keep the tokens that the LSTM reads."""
        if self.truncation_side == "right" or ids.lengths.max(initial=0) <= self.max_length:
            return ids.head(self.max_length)
        return ids.reversed().head(self.max_length).reversed()

    def read(self, corpus: Corpus, verbose: bool = False) -> Documents:
        if self.delimiter == _UNDECIDED:
            may_be_lists = self.analyzer == "word" and self.kind is None
            self.delimiter = delimiter_of(corpus) if may_be_lists else None
            self.nested_text &= self.delimiter is None
        if self.delimiter is not None:
            corpus = with_lists(corpus, self.delimiter, self.vocabulary, self.kind)
        reading = SymbolSettings(
            self.analyzer,
            self.lowercase,
            self.max_length,
            self.padding_idx,
            RULES[self.rules],
            self.truncation_side,
            self.respells_lists,
        )
        whole = replace(reading, max_length=MAX_DOCUMENT + 1) if self._reads_whole else reading
        documents = corpus.documents(whole, self.nested_text, self.kind == "text")
        if (lengths := documents.codes.lengths).max() > MAX_DOCUMENT:
            raise ValueError(
                f"Row {corpus.row_numbers[lengths.argmax()]} of X has more than {MAX_DOCUMENT:,} "
                "tokens. Shorten that document, or split it."
            )
        if self.kind and documents.kind and documents.kind != self.kind:
            raise ValueError(
                f"The model was fitted on {self.kind}, but X holds {documents.kind}, such as "
                f"{documents.symbols[-1]!r:.40}. Pass X in the form used at fit."
            )
        if self.pretrained:
            if documents.kind == "ids":
                raise ValueError(
                    f"A pretrained encoder reads text, but X holds ids, such as "
                    f"{documents.symbols[-1]!r}. Pass the text, or set pretrained=None."
                )
            documents.vectors = self.pretrained.encode(corpus.texts(reading), verbose)
        return documents

    def learn_tokens(
        self, documents: Documents, sources: Sources, max_features: int | None
    ) -> None:
        """Append the unseen tokens that enough sources share, those of the most sources first."""
        symbols = documents.symbols
        new_tokens = {i: token for i, token in enumerate(symbols) if token not in self.vocabulary}
        counts = sources.count_new(documents.presence(), new_tokens)
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
        unseen = [i for i in order if i in new_tokens]
        new = [symbols[i] for i in unseen if counts[i] >= sources.minimum]
        if sources.uses_slots:
            new += sorted(
                {slot_of(symbols[i]) for i in unseen[len(new) :]} - {*self.vocabulary, *new}
            )
        if max_features is not None:
            new = new[: max(0, max_features - len(self.vocabulary))]
        size = len(self.vocabulary) + len(new)
        check_limit("The size of the vocabulary", size, MAX_VOCABULARY, "Lower max_features.")
        first = FIRST_TOKEN + len(self.vocabulary)
        self.vocabulary = self.vocabulary | {token: row for row, token in enumerate(new, first)}
        self.kind = self.kind or documents.kind

    def ids(self, documents: Documents) -> Ragged:
        symbols, find = documents.symbols, self.vocabulary.get
        rows = np.array([find(symbol, UNKNOWN) for symbol in symbols], np.int32)
        if len(unknown := np.flatnonzero(rows == UNKNOWN)) and has_slots(self.vocabulary):
            rows[unknown] = [find(slot_of(symbols[i]), UNKNOWN) for i in unknown]
        return Ragged(rows[documents.codes.values], documents.codes.offsets)

    def learn_ngrams(
        self, documents: Documents, sources: Sources, max_rows: int, how: Weighting
    ) -> Sequences:
        """Append the unseen n-grams that sources share, and encode."""
        ids = self.ids(documents)
        if self.ngrams is None:
            return Sequences(ids, None, documents.vectors)
        pieces = self.ngrams.pieces_of(documents.symbols)
        counts = self.ngrams.learn(ids, pieces, documents.codes, sources, max_rows, how)
        return Sequences(self.cut(ids), self.ngrams.weigh(counts), documents.vectors)

    def encode(self, corpus: Corpus) -> Sequences:
        return self.encode_documents(self.read(corpus))

    def encode_documents(self, documents: Documents) -> Sequences:
        ids = self.ids(documents)
        if self.ngrams is None:
            return Sequences(ids, None, documents.vectors)
        pieces = self.ngrams.pieces_of(documents.symbols if documents.kind else [])
        counts = self.ngrams.count(ids, pieces, documents.codes)
        return Sequences(self.cut(ids), self.ngrams.weigh(counts), documents.vectors)

    def transform(self, X: Any) -> dict[str, np.ndarray]:
        """Encode documents as the inputs of the network.

        Parameters
        ----------
        X : strings, token lists or ids
            Documents of the kind seen at fit.

        Returns
        -------
        dict of ndarray
            ``token_ids`` and, with n-grams, ``ngram_ids`` and ``ngram_weights``. Each has one row
            for each document, filled up with zeros. With a pretrained encoder, also ``vectors``.
        """
        corpus = Corpus.read(X)
        return self.encode(corpus).padded(np.arange(corpus.n_rows))

    def to_dict(self) -> dict[str, Any]:
        """Return the encoder as plain data: what JSON can hold, and numpy arrays."""
        if callable(self.analyzer):
            raise ValueError(
                "A callable analyzer is code, which cannot be stored as data. Apply it yourself "
                "and fit on the token lists, or keep the model with pickle or joblib."
            )
        ngrams = self.ngrams and {
            "ngram_range": list(self.ngrams.ngram_range),
            "piece_lengths": list(self.ngrams.piece_lengths),
            "gaps": list(self.ngrams.gaps),
            "keys": self.ngrams.keys,
            "weights": self.ngrams.weights,
            "length_scale": list(self.ngrams.length_scale),
            "masks_digits": self.ngrams.masks_digits,
        }
        pretrained = self.pretrained and _schema.write(self.pretrained, _schema.PRETRAINED)
        state = {"version": _schema.VERSION} | _schema.write(self, _schema.SEQUENCE_ENCODER)
        return state | {
            "vocabulary": list(self.vocabulary),
            "ngrams": ngrams,
            "pretrained": pretrained,
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "SequenceEncoder":
        """Rebuild the encoder that gave `state`. Its arrays may have become lists."""
        state = _schema.migrate(state)
        vocabulary = {token: row for row, token in enumerate(state["vocabulary"], FIRST_TOKEN)}
        ngrams = state["ngrams"] and NgramIndex(
            tuple(state["ngrams"]["ngram_range"]),
            tuple(state["ngrams"]["piece_lengths"]),
            tuple(state["ngrams"]["gaps"]),
            np.asarray(state["ngrams"]["keys"], np.uint64),
            np.asarray(state["ngrams"]["weights"], np.float32),
            tuple(state["ngrams"]["length_scale"]),
            state["ngrams"]["masks_digits"],
        )
        pretrained = state["pretrained"] and PretrainedEncoder(
            **_schema.read(state["pretrained"], _schema.PRETRAINED)
        )
        return cls(
            **_schema.read(state, _schema.SEQUENCE_ENCODER),
            vocabulary=vocabulary,
            ngrams=ngrams,
            pretrained=pretrained,
        )


def delimiter_of(corpus: Corpus) -> str | None:
    """Return the mark between the tokens in a string, "" for lists, and None for text."""
    if any(is_list(_unwrapped(row)) for row in corpus.rows if not isinstance(row, str)):
        return ""
    strings = _spelling.filled_strings(map(_unwrapped, corpus.rows))
    if _spelling.are_printed(strings):
        return _spelling.stray_delimiter(strings)
    return _spelling.find_delimiter(strings)


def with_lists(corpus: Corpus, delimiter: str, known: Container[Any], kind: str | None) -> Corpus:
    """Replace each string that spells a list by that list. Any other string stays text."""
    if corpus.is_matrix and (corpus.rows.shape[1] > 1 or corpus.rows.dtype.kind in "biuf"):
        return corpus
    rows, spelt, has_text = list(corpus.rows), {}, kind == "text"
    for place, row in enumerate(corpus.rows):
        cell = _unwrapped(row)
        if corpus.is_matrix or is_list(cell):
            rows[place] = cell
        if isinstance(cell, Real) and (corpus.is_matrix or delimiter):
            spelt[place] = [] if is_missing(cell) else [cell]
        if not isinstance(cell, str):
            continue
        # A list of one string may be a table's row, but is more often a single token.
        is_token = is_list(rows[place]) and not (delimiter or _spelling.printed_list(cell))
        try:
            items = None if is_token else _spelling.read_list(str(cell), delimiter, known)
            if items is not None:
                spelt[place] = _spelling.check_whole(items)
        except ValueError as error:
            number = corpus.row_numbers[place]
            raise ValueError(f"Row {number} of X holds {cell!r:.40}: {error}.") from None
        has_text = has_text or (bool(cell.strip()) if items is None else str in map(type, items))
    for place, items in spelt.items():
        as_text = has_text and kind != "ids"  # as the 2 in "a|2" is
        rows[place] = [str(item) for item in items if item is not None] if as_text else items
    return Corpus(rows, is_matrix=False, row_numbers=corpus.row_numbers)


def _unwrapped(row: Any) -> Any:
    return next(iter(row)) if holds_one(row) else row
