"""Read strings, token lists and id matrices, in any container, as sequences of symbols."""

from collections import defaultdict, deque
from collections.abc import (
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Set,
    Sized,
    ValuesView,
)
from dataclasses import dataclass
from decimal import Decimal
from itertools import count, islice
from numbers import Real
from typing import Any, Literal, TypeVar

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sknumembed._warnings import warn
from sknumembed.encoding._cells import is_missing, level_key, plain_cell
from sknumembed.encoding._containers import as_frame_or_array, check_not_empty
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._rules import Rules
from sknumembed.encoding._tokenizer import split_characters, split_words

Analyzer = str | Callable[[str], Iterable[Any]]
Symbol = str | int | float
TruncationSide = Literal["right", "left"]
_Cut = TypeVar("_Cut", str, list[Any])

# Text is cut before it is split, generously enough that `max_length` tokens remain.
_CHARACTERS_PER_TOKEN, _RUNS_PER_TOKEN = 100, 2


@dataclass
class Documents:
    """Each row of `codes` lists indices into `symbols`, which is sorted."""

    codes: Ragged
    symbols: list[Any]
    kind: str | None  # "text", "ids", or None if every row is empty
    vectors: np.ndarray | None = None  # from a pretrained encoder

    def presence(self) -> sparse.csr_array:
        return self.codes.presence(len(self.symbols))

    def take(self, rows: np.ndarray) -> "Documents":
        vectors = None if self.vectors is None else self.vectors[rows]
        return Documents(self.codes.take(rows), self.symbols, self.kind, vectors)


@dataclass
class SymbolSettings:
    """The settings by which rows become symbols."""

    analyzer: Analyzer
    lowercase: bool
    max_length: int
    padding_idx: int | None
    rules: Rules
    truncation_side: TruncationSide = "right"
    respells_lists: bool = True

    def cut(self, items: _Cut, per_token: int = 1) -> _Cut:
        """Keep `per_token` items for each of `max_length` tokens, at the end that is read."""
        size = per_token * self.max_length
        return items[-size:] if self.truncation_side == "left" else items[:size]


class Corpus:
    """A uniform view of the user's `X`: a 2-D array, or a sequence with one item for each row."""

    def __init__(self, rows: Any, is_matrix: bool, row_numbers: Any = None) -> None:
        self.rows = rows
        self.is_matrix = is_matrix
        self.n_rows = len(rows)
        self.row_numbers = range(self.n_rows) if row_numbers is None else row_numbers

    @classmethod
    def read(cls, X: Any) -> "Corpus":
        if isinstance(X, str | bytes):
            raise ValueError(
                f"X is a single string, {X!r:.40}. Pass a list of documents, such as [text]."
            )
        if sparse.issparse(X):
            raise TypeError(
                "X is a sparse matrix, which has lost the order of its tokens. Pass the text or "
                "the token ids themselves, with no vectoriser in front."
            )
        if isinstance(X, list | tuple):
            check_not_empty((len(X),))
            return cls(X, is_matrix=False)
        if nw.dependencies.is_into_series(X):
            return cls.read(nw.from_native(X, series_only=True).to_list())
        if hasattr(X, "to_pylist") and not hasattr(X, "shape"):  # a pyarrow array
            return cls.read(X.to_pylist())
        if isinstance(X, ValuesView) or (isinstance(X, Iterable) and not isinstance(X, Sized)):
            return cls.read(list(X))
        data = as_frame_or_array(X)
        check_not_empty(data.shape)
        if isinstance(data, nw.DataFrame):
            data = _frame_cells(data)
        if data.ndim not in (1, 2):
            raise ValueError(
                f"X must be a list, a 1D or a 2D array of documents, got {type(X).__name__} with "
                f"{data.ndim} dimensions."
            )
        return cls(data, is_matrix=data.ndim == 2)

    def common_width(self) -> int | None:
        """Return the length of the rows, if they are sequences that all have the same one."""
        widths = {len(row) if isinstance(row, list | tuple) else None for row in self.rows}
        return widths.pop() if len(widths) == 1 else None

    def take(self, rows: np.ndarray) -> "Corpus":
        taken = self.rows[rows] if self.is_matrix else [self.rows[row] for row in rows]
        return Corpus(taken, self.is_matrix, rows)

    def chunks(self, size: int) -> Iterator["Corpus"]:
        for start in range(0, self.n_rows, size):
            yield Corpus(
                self.rows[start : start + size], self.is_matrix, range(start, start + size)
            )

    def documents(
        self, reading: SymbolSettings, nested_text: bool, expects_text: bool
    ) -> Documents:
        """Tokenise the rows, drop padding, and keep at most `max_length` symbols of each.

        With `nested_text`, rows such as `["some text"]` are documents, not lists of one token.
        With `expects_text`, a lone number is its text, as it is among strings.
        """
        rows, alone = self.rows, reading.rules.reads_each_document_alone
        if self.is_matrix:
            unwraps = rows.shape[1] == 1
            if rows.dtype.kind in "biuf" and not (unwraps and expects_text and alone):
                distinct, inverse = np.unique(rows, return_inverse=True)
                codes = Ragged(inverse.ravel(), np.arange(0, rows.size + 1, rows.shape[1]))
                return self._from_tokens(codes, distinct.tolist(), reading)
        else:
            unwraps = nested_text and (alone or self.has_single_cells())
        cells = [next(iter(row)) if unwraps and holds_one(row) else row for row in rows]
        if not (expects_text and alone) and not any(isinstance(c, str | bytes) for c in cells):
            lists = [
                c if isinstance(c, Collection) else row for c, row in zip(cells, rows, strict=True)
            ]
            return self._from_lists(lists, reading)
        texts = [_as_text(cell) for cell in cells]
        documents = _from_text((text or "" for text in texts), reading)
        if None not in texts:
            return documents
        return self._add_lists(documents, cells, [text is None for text in texts], reading)

    def texts(self, reading: SymbolSettings) -> list[str]:
        """Return what is kept of each document, as written. Tokens are joined by spaces."""
        if not reading.rules.truncates_for_pretrained:
            return [_joined(row) for row in self.rows]
        return [_kept_text(row, reading) for row in self.rows]

    def has_single_cells(self) -> bool:
        """Tell whether no row is a list of several tokens: each is a string, or holds one item."""
        return all(len(row) == 1 for row in self.rows if _is_sequence(row))

    def _add_lists(
        self, texts: Documents, rows: list[Any], is_list: list[bool], reading: SymbolSettings
    ) -> Documents:
        """Fill in the rows that are lists of tokens, which `texts` has left empty."""
        lists = self._from_lists(
            [row if wanted else () for row, wanted in zip(rows, is_list, strict=True)], reading
        )
        if not texts.kind:
            return lists
        if lists.kind == "ids":
            row = int(np.argmax(lists.codes.lengths > 0))
            raise TypeError(
                f"Row {self.row_numbers[row]} of X holds {rows[row]!r:.40} among strings. Make "
                "every row a string, or every row a list of tokens."
            )
        both = Ragged.from_lengths(
            np.concatenate([texts.codes.values, lists.codes.values + len(texts.symbols)]),
            np.concatenate([texts.codes.lengths, lists.codes.lengths]),
        )
        codes = both.take(np.arange(self.n_rows) + self.n_rows * np.array(is_list))
        parts = [[symbol] for symbol in texts.symbols + lists.symbols]
        return _assemble(codes, parts, reading, "text")

    def _from_lists(self, rows: list[Any], reading: SymbolSettings) -> Documents:
        try:
            codes, distinct = _number(self._token_lists(rows))
        except TypeError as error:
            raise TypeError(
                f"Cannot read the tokens of X ({error}). Each argument must be a string or a "
                "number; flatten nested values."
            ) from None
        if self.is_matrix and self.rows.shape[1] > 1 and any(map(_is_running_text, distinct)):
            raise ValueError(
                f"X has {self.rows.shape[1]} columns of text. Join them into one column, or pass "
                "lists if each cell really is one token."
            )
        return self._from_tokens(codes, distinct, reading)

    def _token_lists(self, rows: list[Any]) -> Iterator[Iterable[Any]]:
        for number, row in zip(self.row_numbers, rows, strict=False):
            if isinstance(row, Collection) and not isinstance(row, Mapping | Set):
                yield row.tolist() if hasattr(row, "tolist") else row
            elif is_missing(row):
                yield ()
            else:
                raise ValueError(
                    f"Row {number} of X holds {row!r:.40}, which is neither text nor a sequence. "
                    "Reshape your data: pass [ids] for one sequence, or one list for each row."
                )

    def _from_tokens(
        self, codes: Ragged, distinct: list[Any], reading: SymbolSettings
    ) -> Documents:
        def error_message(code: int, problem: str) -> str:
            row = np.searchsorted(codes.offsets, np.argmax(codes.values == code), "right") - 1
            return f"Row {self.row_numbers[row]} of X holds {distinct[code]!r:.40}: {problem}."

        parts = []
        for code, token in enumerate(distinct):
            try:
                symbol = _symbol(token, reading)
            except (TypeError, ValueError) as error:
                raise type(error)(error_message(code, str(error))) from None
            parts.append([] if symbol is None or symbol == reading.padding_idx else [symbol])
        examples = {type(part[0]): code for code, part in enumerate(parts) if part}
        if str in examples and len(examples) > 1:
            problem = "other tokens are numbers. Use only strings or only ids"
            raise TypeError(error_message(examples[str], problem))
        if float in examples:
            problem = (
                "token ids are whole numbers. Each distinct value is taken as its own token; "
                "for measurements, use NumericEmbedClassifier"
            )
            warn(error_message(examples[float], problem))
        if reading.padding_idx is not None:
            is_padding = np.array([_is_id(token, reading.padding_idx) for token in distinct], bool)
            if (row := _row_with_inner(codes, is_padding, parts)) is not None:
                warn(
                    f"Row {self.row_numbers[row]} of X holds {reading.padding_idx} between other "
                    f"ids, and it is dropped, because padding_idx={reading.padding_idx}. If it is "
                    "an id like the others, set padding_idx=None."
                )
        kind = "text" if str in examples else "ids" if examples else None
        return _assemble(codes, parts, reading, kind)


def _is_id(token: Any, wanted: int) -> bool:
    return isinstance(token, Real) and token == wanted


def _row_with_inner(codes: Ragged, is_padding: np.ndarray, parts: list[list[Any]]) -> int | None:
    """Return the first row in which padding has a real token on both sides."""
    if not is_padding.any():
        return None
    is_token = np.array([bool(part) for part in parts])
    codes = codes.keep((is_token | is_padding)[codes.values])
    tokens = np.flatnonzero(is_token[codes.values])
    before_gap = np.flatnonzero(np.diff(tokens) > 1)
    rows, next_rows = (
        np.searchsorted(codes.offsets, tokens[before_gap + step], "right") - 1 for step in (0, 1)
    )
    return next(iter(rows[rows == next_rows].tolist()), None)


def _is_sequence(row: Any) -> bool:
    return isinstance(row, list | tuple) or getattr(row, "ndim", 0) > 0


def holds_one(row: Any) -> bool:
    return _is_sequence(row) and len(row) == 1


def _as_text(cell: Any) -> str | None:
    """Return a row's text, or None if it is something else, such as a list of tokens."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if is_missing(cell):
        return ""
    # Whether 42 has become 42.0 depends on the other rows in a frame, so both are "42".
    return level_key(plain_cell(cell)) if isinstance(cell, Real | Decimal | np.bool_) else None


def _joined(row: Any) -> str:
    text = _as_text(row)
    return " ".join(map(_joined, row)) if text is None else text


def _kept_text(row: Any, reading: SymbolSettings) -> str:
    text = _as_text(next(iter(row)) if holds_one(row) else row)
    if text is None:
        return _joined(reading.cut(list(row)))
    if callable(reading.analyzer):  # a custom analyzer's tokens cannot be located in the text
        tokens = list(map(str, reading.analyzer(text))) if text else []
        return text if len(tokens) <= reading.max_length else " ".join(reading.cut(tokens))
    if len(text) <= reading.max_length:
        return text
    text, tokenizer = reading.cut(text, _CHARACTERS_PER_TOKEN), reading.rules.tokenizer
    if reading.analyzer == "char":
        return "".join(reading.cut(tokenizer.character.findall(" ".join(text.split()))))
    words = list(tokenizer.word.finditer(text))
    kept = reading.cut(words)
    return text if len(kept) == len(words) else text[kept[0].start() : kept[-1].end()]


def _is_running_text(cell: Any) -> bool:
    return isinstance(cell, str) and (" " in cell.strip() or len(split_words(cell, False, 6)) > 5)


def _symbol(token: Any, reading: SymbolSettings) -> Symbol | None:
    if isinstance(token, str) and not reading.respells_lists:
        return str(token) or None
    if isinstance(token, str):
        return str(reading.rules.tokenizer.normalize(token, reading.lowercase)) or None
    if is_missing(token):
        return None
    if isinstance(token, int | np.integer | np.bool_):
        return int(token)
    if isinstance(token, complex):
        raise ValueError("Complex data not supported")
    if not isinstance(token, Real):
        raise TypeError("each argument must be a string or a number")
    number = float(token)
    if np.isinf(number):
        raise ValueError("an infinite value is not a token id")
    return int(number) if number.is_integer() else number


def _from_text(texts: Iterable[str], reading: SymbolSettings) -> Documents:
    analyzer = reading.analyzer
    shortened = (reading.cut(text, _CHARACTERS_PER_TOKEN) for text in texts)
    # Splitting can stop early only if the first tokens are the ones that are kept.
    limit = reading.max_length if reading.truncation_side == "right" else None
    settings = reading.lowercase, limit, reading.rules.tokenizer
    if callable(analyzer):
        codes, distinct = _number(map(str, _analyze(analyzer, text, reading)) for text in texts)
    elif analyzer == "char":
        codes, distinct = _number(reading.cut(split_characters(t, *settings)) for t in shortened)
    else:  # most runs between spaces repeat, and splitting them into words is slow
        codes, runs = _number(reading.cut(text.split(), _RUNS_PER_TOKEN) for text in shortened)
        words = (reading.cut(split_words(run, *settings)) for run in runs)
        return _assemble(codes, words, reading, "text")
    return _sort_symbols(codes, list(map(str, distinct)), "text")


def _analyze(analyzer: Callable[[str], Any], text: str, reading: SymbolSettings) -> Iterable[Any]:
    tokens = analyzer(text) if text else ()
    if isinstance(tokens, str) or not isinstance(tokens, Iterable):
        raise TypeError(f"analyzer must return a list of tokens, but returned {tokens!r:.40}.")
    if reading.truncation_side == "left":
        return deque(tokens, reading.max_length)
    return islice(tokens, reading.max_length)


def _number(rows: Iterable[Iterable[Any]]) -> tuple[Ragged, list[Any]]:
    """Replace each item by its index among the distinct items, in order of appearance."""
    index: dict[Any, int] = defaultdict(count().__next__)
    flat: list[int] = []
    offsets, find = [0], index.__getitem__
    for row in rows:
        flat += map(find, row)
        offsets.append(len(flat))
    return Ragged(np.array(flat, dtype=np.int32), np.array(offsets)), list(index)


def _assemble(
    codes: Ragged, parts: Iterable[list[Any]], reading: SymbolSettings, kind: str | None
) -> Documents:
    """Replace each code by the symbols in `parts[code]`, and truncate the rows."""
    (part_codes, distinct), limit = _number(parts), reading.max_length
    if keeps_end := reading.truncation_side == "left":
        codes, part_codes = codes.reversed(), part_codes.reversed()
    # Codes past the limit are dropped first, because expanding them could take much memory.
    before = np.concatenate([[0], part_codes.lengths[codes.values].cumsum()])
    needed = codes.keep(before[:-1] - before[codes.offsets[:-1]].repeat(codes.lengths) < limit)
    kept = needed.expand(part_codes).head(limit)
    return _sort_symbols(kept.reversed() if keeps_end else kept, distinct, kind)


def _sort_symbols(codes: Ragged, symbols: list[Any], kind: str | None) -> Documents:
    order = sorted(range(len(symbols)), key=symbols.__getitem__)
    codes = Ragged(np.argsort(order).astype(np.int32)[codes.values], codes.offsets)
    return Documents(codes, [symbols[i] for i in order], kind if len(codes.values) else None)


def _frame_cells(frame: nw.DataFrame) -> np.ndarray:
    if all(dtype.is_numeric() for dtype in frame.schema.dtypes()):
        cells = frame.to_numpy()
        # Nulls turn integers into floats, which would merge large ids.
        if cells.dtype.kind != "f" or not (abs(cells) >= 2**53).any():
            return cells
    columns = [np.fromiter(column.to_list(), dtype=object) for column in frame.iter_columns()]
    return np.stack(columns, axis=1)
