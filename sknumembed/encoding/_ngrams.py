"""Count a document's n-grams and word pieces, and weight them for the n-gram table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._sources import Sources

# A key is a 48-bit hash: an n-gram's length in the top 4 bits (0 for a word piece), then its
# content. The 16 bits left in a uint64 hold the row, so one plain sort counts a whole block.
_ROW_BITS, _LENGTH_SHIFT = np.uint64(16), np.uint64(44)
_BLOCK_ROWS, _BLOCK_TOKENS = 2**16, 400_000
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
MAX_NGRAM_LENGTH = 15
_GAP = np.uint64(2**32)  # no token has this id
_MAX_PIECE_CHARACTERS = 40
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_LENGTH_KEY = np.uint64(0)  # every token has this piece, so its count is the document's length
_LENGTH_SPREADS = 3  # a document's log length is clipped this many deviations from the mean


@dataclass
class Weighting:
    """The weight of each kind of n-gram, beside that of a word or a pair of words."""

    piece: float  # of a run of characters inside a word
    idf_power: float
    length: float  # the spread of the weight for a document's length
    long: float = 1  # of three or more tokens, and of a pair across a gap


class _Counts(NamedTuple):
    """The n-grams of a block of documents. Plain arrays, as a sparse matrix is slow to make."""

    keys: np.ndarray  # sorted
    frequency: np.ndarray  # for each key, the number of documents that hold it
    documents: np.ndarray  # those documents, key after key
    counts: np.ndarray  # how often each of them holds its key
    n_documents: int


@dataclass
class NgramIndex:
    """Maps n-grams to rows of the n-gram table. Row 0 is padding; key `i` has row `i + 1`.

    One more key stands for the document's length, which rows of unit norm would hide.
    """

    ngram_range: tuple[int, int]
    piece_lengths: tuple[int, ...]
    gaps: tuple[int, ...]  # a pair of tokens with this many between them is an n-gram too
    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    weights: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    length_scale: tuple[float, ...] = ()  # the mean and spread of log lengths, and a gain
    # In pieces of words, all digits are read as 0. Otherwise serial numbers would share pieces in
    # training but not with later ones, which would change the scale of later texts.
    masks_digits: bool = True

    def learn(
        self,
        ids: Ragged,
        pieces: Ragged,
        codes: Ragged,
        sources: Sources,
        max_rows: int,
        how: Weighting,
    ) -> sparse.csr_array:
        """Append the unseen n-grams that sources share, with idf weights. Return the counts."""
        keys, frequency = np.empty(0, np.uint64), np.empty(0, np.int64)
        is_small, kept = len(ids.values) <= 2 * _BLOCK_TOKENS, []
        for block in self._count(ids, pieces, codes):
            kept += [block] if is_small else []  # a large corpus is counted again, to spare memory
            keys = np.concatenate([keys, block.keys])
            frequency = np.concatenate([frequency, block.frequency])
            order = np.argsort(keys, kind="stable")  # merges two sorted runs
            starts = _run_starts(keys[order])
            keys, frequency = keys[order[starts]], np.add.reduceat(frequency[order], starts)

        # Only the counts show which n-grams sources share, so they are made for these candidates.
        length = keys >> _LENGTH_SHIFT
        is_short = (length >= 1) & (length <= max(2, self.ngram_range[0]))
        # their sources were counted for the vocabulary
        is_token = (length == 1) | (keys == _LENGTH_KEY)
        one_may_do = sources.minimum == 1 or sources.cells is not None
        is_candidate = is_token | (frequency > 1) | (is_short & one_may_do)
        new = np.flatnonzero(is_candidate & (self._rows_of(keys) == 0))
        new = new[np.argsort(-frequency[new], kind="stable")][: max(0, max_rows - len(self.keys))]
        idf = (np.log((1 + len(ids)) / (1 + frequency[new])) + 1) ** how.idf_power
        idf *= np.where(is_short[new], 1, np.where(length[new] == 0, how.piece, how.long))
        idf[keys[new] == _LENGTH_KEY] = 0  # set in `weigh`
        if not self.length_scale and _LENGTH_KEY in keys[new]:
            logs = np.log(ids.lengths[ids.lengths > 0])
            self.length_scale = float(logs.mean()), float(logs.std() + 0.05), how.length
        is_allowed = np.append(np.ones(1 + len(self.keys), bool), is_token[new])
        self._set(np.append(self.keys, keys[new]), np.append(self.weights, idf.astype(np.float32)))
        del keys, frequency, length, order, starts
        counts = self._stack(kept) if is_small else self.count(ids, pieces, codes)
        # A word's pieces spell it, so they need as many sources as the word does.
        is_piece = np.append(False, self.keys >> _LENGTH_SHIFT == 0)
        needed = np.where(is_piece, sources.minimum, sources.for_combinations().minimum)
        is_allowed |= sources.count(counts) >= needed
        self._set(self.keys[is_allowed[1:]], self.weights[is_allowed[1:]])
        return counts if is_allowed.all() else counts[:, is_allowed]

    def _set(self, keys: np.ndarray, weights: np.ndarray) -> None:
        self.keys, self.weights = keys, weights
        vars(self).pop("_sorted", None)

    def count(self, ids: Ragged, pieces: Ragged, codes: Ragged) -> sparse.csr_array:
        """Return the counts, of shape (documents, table rows)."""
        return self._stack(self._count(ids, pieces, codes))

    def locate(self, ids: Ragged, pieces: Ragged, codes: Ragged) -> sparse.coo_array:
        """Share each n-gram's count among its tokens, in a matrix of (tokens, table rows)."""
        own = pieces.take(codes.values)
        parts = [(self._rows_of(own.values), own.row_of_values(), np.ones(len(own.values)))]
        low, high = self.ngram_range
        shapes = [(n, n, False) for n in range(low, high + 1)]
        for length, mark, ends_only in shapes + [(gap + 2, 3, True) for gap in self.gaps]:
            keys, rows = _hash_runs(ids, length, ends_only)
            found = self._rows_of(keys | (np.uint64(mark) << _LENGTH_SHIFT))
            starts = np.arange(len(rows)) - np.searchsorted(rows, rows) - (length > 1)
            places = starts[:, None] + ([0, length - 1] if ends_only else np.arange(length))
            is_token = (places >= 0) & (places < ids.lengths[rows, None])
            is_token[:, 0] |= (is_edges := ~is_token.any(1))  # a gap that spans a whole document
            places[is_edges] = 0
            runs = is_token.nonzero()[0]
            tokens = ids.offsets[rows[runs]] + places[is_token]
            parts.append((found[runs], tokens, 1 / is_token.sum(1)[runs]))
        found, tokens, shares = map(np.concatenate, zip(*parts, strict=True))
        entries = shares[found > 0], (tokens[found > 0], found[found > 0])
        return sparse.coo_array(entries, shape=(len(ids.values), len(self.keys) + 1))

    def _stack(self, blocks: Iterable[_Counts]) -> sparse.csr_array:
        parts = []
        for block in blocks:
            rows = self._rows_of(block.keys).repeat(block.frequency)
            known = np.flatnonzero(rows)
            documents = block.documents[known]
            known = known[np.argsort(documents, kind="stable")]
            ends = np.bincount(documents, minlength=block.n_documents).cumsum()
            offsets = np.concatenate([[0], ends]).astype(np.int32)
            entries = block.counts[known].astype(np.float32), rows[known], offsets
            parts.append(sparse.csr_array(entries, shape=(block.n_documents, len(self.keys) + 1)))
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")

    def weigh(self, counts: sparse.csr_array) -> sparse.csr_array:
        """Turn counts, in place, into weights of unit length for each document.

        That hides how long a document is, so one further row has this as its weight.
        """
        for start in range(0, counts.shape[0], 1024):
            bounds = counts.indptr[start : start + 1025]
            entries = slice(bounds[0], bounds[-1])
            logs, table_rows = np.log(counts.data[entries]), counts.indices[entries]
            values = (1 + logs) * self.weights[table_rows - 1]
            if self.length_scale:
                (mean, spread, gain), places = self.length_scale, table_rows == self._length_row
                distances = (logs[places] - mean) / spread
                values[places] = gain * distances.clip(-_LENGTH_SPREADS, _LENGTH_SPREADS)
            self.normalize(values, table_rows, bounds)
            counts.data[entries] = values
        return counts

    def normalize(self, values: np.ndarray, table_rows: np.ndarray, bounds: np.ndarray) -> None:
        """Scale each document's `values` in place to unit length. The length key is left out."""
        places = np.flatnonzero(table_rows == self._length_row)
        lengths, values[places] = values[places], 0
        rows = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        values /= np.sqrt(np.bincount(rows, values**2) + 1e-30)[rows]
        values[places] = lengths

    @property
    def _length_row(self) -> int:
        return int(self._rows_of(np.array([_LENGTH_KEY]))[0])

    def pieces_of(self, symbols: list[str]) -> Ragged:
        """Return the keys of each symbol's runs of characters, word boundaries included."""
        words = [word[:_MAX_PIECE_CHARACTERS] if self.piece_lengths else "" for word in symbols]
        joined = "".join(words).translate(_DIGITS_TO_ZERO if self.masks_digits else {})
        raw = joined.encode("utf-32-le", errors="surrogatepass")
        characters = Ragged.from_lengths(np.frombuffer(raw, "<u4"), [len(word) for word in words])
        runs = [_hash_runs(characters, length) for length in self.piece_lengths or [1]]
        runs.append((np.full(len(words), _LENGTH_KEY), np.arange(len(words))))
        keys, owners = map(np.concatenate, zip(*runs, strict=True))
        return Ragged.from_lengths(
            keys[np.argsort(owners, kind="stable")], np.bincount(owners, minlength=len(words))
        )

    def _count(self, ids: Ragged, pieces: Ragged, codes: Ragged) -> Iterator[_Counts]:
        """Yield, block by block, the sorted keys and their counts in each document."""
        low, high = self.ngram_range
        size = _BLOCK_ROWS, _BLOCK_TOKENS
        for block, block_codes in zip(ids.blocks(*size), codes.blocks(*size), strict=True):
            block_pieces = block_codes.expand(pieces)
            parts = [(block_pieces.values, block_pieces.row_of_values())]
            for length in range(low, high + 1):
                keys, rows = _hash_runs(block, length)
                parts.append((keys | (np.uint64(length) << _LENGTH_SHIFT), rows))
            for gap in self.gaps:
                keys, rows = _hash_runs(block, gap + 2, ends_only=True)
                parts.append((keys | (np.uint64(3) << _LENGTH_SHIFT), rows))
            pairs = np.concatenate([(k << _ROW_BITS) | rows.view(np.uint64) for k, rows in parts])
            pairs.sort()
            starts = _run_starts(pairs)
            counts = np.minimum(np.diff(starts, append=len(pairs)), 2**16 - 1).astype(np.uint16)
            pairs = pairs[starts]
            keys, documents = pairs >> _ROW_BITS, pairs.astype(np.uint16)
            starts = _run_starts(keys)
            frequency = np.diff(starts, append=len(keys))
            yield _Counts(keys[starts], frequency, documents, counts, len(block))

    def _rows_of(self, keys: np.ndarray) -> np.ndarray:
        known, rows = self._sorted
        place = np.searchsorted(known, keys)
        return np.where(known[place] == keys, rows[place], 0)

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        keys = np.append(self.keys, np.uint64(2**63))  # a sentinel above every key
        order = np.argsort(keys)
        return keys[order], (order + 1).astype(np.int32)


def _hash_runs(
    sequences: Ragged, length: int, ends_only: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Hash each run of `length` values to 44 bits, and say which row it is from.

    A zero marks both ends of a row, so that runs also tell how it starts and stops. With
    `ends_only`, what lies between a run's first and last value is hashed as one gap.
    """
    values, lengths = sequences.values.astype(np.uint64), sequences.lengths
    if length > 1:
        filled = lengths > 0
        ends = np.stack([sequences.offsets[:-1][filled], sequences.offsets[1:][filled]], axis=1)
        values, lengths = np.insert(values, ends.ravel(), 0), lengths + 2 * filled
    rows = np.repeat(np.arange(len(lengths)), lengths)
    n_runs = max(0, len(values) - length + 1)
    keys = np.zeros(n_runs, np.uint64)
    parts: list[Any] = [values[shift : shift + n_runs] for shift in range(length)]
    for part in (parts[0], _GAP, parts[-1]) if ends_only else parts:
        keys += part + np.uint64(1)
        keys *= _MULTIPLIER
        keys ^= keys >> np.uint64(29)
    inside = rows[:n_runs] == rows[length - 1 :]
    return (keys[inside] * _MULTIPLIER) >> (np.uint64(64) - _LENGTH_SHIFT), rows[:n_runs][inside]


def _run_starts(values: np.ndarray) -> np.ndarray:
    """Index the first of each run of equal values."""
    is_start = np.ones(len(values), dtype=bool)
    is_start[1:] = values[1:] != values[:-1]
    return np.flatnonzero(is_start)
