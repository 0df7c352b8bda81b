"""Columns whose cells are lists, or strings that spell them: as tokens or as vectors."""

import re
from collections.abc import Container, Sequence, Set
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import numpy as np

from sknumembed._limits import MAX_VECTOR_LENGTH, TEXT_TOKENS, check_limit
from sknumembed._warnings import warn
from sknumembed.encoding import _spelling
from sknumembed.encoding._cells import (
    MANY_LEVELS,
    NUMBER_TYPES,
    clean_cell,
    is_list,
    is_missing,
    level_key,
)
from sknumembed.encoding._containers import Column
from sknumembed.encoding._rules import CURRENT, Rules, Version
from sknumembed.encoding._spelling import check_whole, is_blank_text, printed_numbers

SEPARATOR = "\x1f"  # joins a cell's tokens; cleaning takes it for a space, so no token holds it
_NEARLY_ALL = 0.9
_THREE_DIGIT_IDS = re.compile(r"[1-9]\d\d(?:,[1-9]\d\d)*")


def items_of(cell: Any) -> Sequence[Any]:
    """Return the items of a list, an array or a set, in an order that every process shares."""
    if isinstance(cell, Set):
        return sorted(cell, key=str)
    return cell if isinstance(cell, list | tuple) else np.asarray(cell).tolist()


def are_ids_like_amounts(cells: list[str]) -> bool:
    """Tell lists such as "101,135,120" from amounts, in which some group would begin with 0."""
    if not all(map(_THREE_DIGIT_IDS.fullmatch, cells)):
        return False
    return sum(cell.count(",") for cell in cells) > 2 * MANY_LEVELS


def are_delimited_floats(cells: list[str]) -> bool:
    """Tell whether nearly all strings hold equally many numbers, with floats, as "0.5;2" does."""
    sample = _spelling.sample_of(cells)
    lists = [i for i in map(_spelling.printed_numbers, sample) if i and str not in map(type, i)]
    if not any(isinstance(item, float | bool) for items in lists for item in items):
        return False
    lengths = np.bincount(list(map(len, lists)))
    return bool(lengths[2:].max(initial=0) > _NEARLY_ALL * len(sample))


def holds_vectors(column: Column) -> bool:
    """Tell lists of measurements from lists of strings or ids, by their items.

    One null turns all the ids of a column into floats. So whole numbers are a vector only if they
    are floats without a gap, in lists of one length.
    """
    lengths, repeats, has_floats, has_gaps = set(), [], False, False
    for cell in column.cells or []:
        items = _spelling.printed_numbers(cell) if isinstance(cell, str) else cell
        if items is None or not is_list(items):
            continue
        filled = items = items_of(items)
        if not set(map(type, items)) <= NUMBER_TYPES:
            filled = [item for item in items if item is not ... and not is_missing(item)]
        types = set(map(type, filled))
        if not all(issubclass(kind, Real | Decimal | np.bool_) for kind in types):
            return False
        if not all(issubclass(kind, int | np.integer) and kind is not bool for kind in types):
            values, has_floats = np.array(filled, float), True
            is_no_id = (np.abs(np.modf(values)[0]) > 0) | (np.abs(values) > 2.0**64)
            if types & {bool, np.bool_} or is_no_id.any():
                return True
            has_gaps |= bool(np.isnan(values).any())
        has_gaps |= len(filled) < len(items)
        lengths.add(len(items))
        repeats += [len(set(filled)) < len(filled)] if filled else []
    is_vector = has_floats and len(lengths) == 1 and not has_gaps
    # A cell seldom holds an id twice, whereas counts and ratings repeat.
    if is_vector and not any(repeats):
        remedy = "If they are ids, make them integers or name the column in text_features"
        _warn_of_whole_floats(column, f"which are read as a vector. {remedy}")
    elif has_floats and not is_vector and len(lengths - {0}) == 1 and np.mean(repeats) > 0.9:
        remedy = "If they are a vector, fill the gaps or give each position a column of its own"
        _warn_of_whole_floats(column, f"which have gaps and so are read as ids. {remedy}")
    return is_vector


def _warn_of_whole_floats(column: Column, problem: str) -> None:
    example = next(cell for cell in column.cells or [] if not is_missing(cell))
    cause = "and only such lists of whole numbers as floats"
    warn(f"Column {column.name!r} holds {example!r:.60}, {cause}, {problem}.")


def join_tokens(
    column: Column, delimiter: str, in_order: bool, known: Container[Any], rules: Rules
) -> Column:
    """Spell each cell as its tokens joined by `SEPARATOR`, sorted unless their order counts.

    Equal cells are then equal strings, which can be levels like those of any other column.
    """
    spellings: dict[tuple[type, Any], str | None] = {}

    def spell(item: Any) -> str | None:
        if not isinstance(item, str | int):
            if rules.reads_spelt_lists and isinstance(item, float) and abs(item) >= 2**53:
                raise ValueError(
                    "ids of this size lose digits as floats. Keep them integers, as "
                    'read_parquet does with dtype_backend="pyarrow"'
                )
            return level_key(clean_cell(item))
        if (key := (type(item), item)) not in spellings:
            spellings[key] = level_key(clean_cell(item))
        return spellings[key]

    def split(text: str) -> Sequence[Any] | None:
        if not rules.reads_spelt_lists:
            items = _split_as_version_3(text, delimiter) if delimiter else None
        elif (items := _spelling.read_list(text, delimiter, known)) is not None:
            _spelling.check_whole(items)
        elif _spelling.is_blank_text(text):
            return None
        if items is None:
            raise TypeError("the column holds lists. Make this cell a list too, or None")
        return items

    def join(cell: Any) -> str | None:
        if is_list(cell):
            items = items_of(cell)
        elif is_missing(cell) or (text := spell(cell)) is None or (parts := split(text)) is None:
            return None
        else:
            items = parts
        tokens = list(filter(None, map(spell, items)))
        tokens = tokens[-TEXT_TOKENS:] if rules.keeps_latest_events else tokens[:TEXT_TOKENS]
        return SEPARATOR.join(tokens if in_order else sorted(tokens))

    codes: dict[str | None, int] = {}
    rows = []
    for row, cell in enumerate(column.cells or []):
        try:
            rows.append(codes.setdefault(join(cell), len(codes)))
        except (TypeError, ValueError) as error:
            raise type(error)(column.error_message(row, cell, str(error))) from None
    return Column(column.name, column.row_numbers, np.array(rows), cells=list(codes))


def _split_as_version_3(text: str, delimiter: str) -> list[str]:
    if text[:1] + text[-1:] in ("[]", "{}"):
        return [code.strip(" '\"") for code in text[1:-1].split(delimiter)]
    return [code.strip() for code in text.split(delimiter)]


@dataclass
class Vector:
    """Centres each dimension and divides all by one scale, so that distances keep their ratios."""

    name: str | int
    center: list[float]
    scale: float  # makes the mean variance 1; it is 0, as is the output, until two vectors differ
    kind: Literal["vector"] = "vector"
    rules: Version = CURRENT

    @classmethod
    def learn(cls, column: Column, length: int | None = None) -> "Vector":
        column = _with_lists(column)
        if length is None:  # the commonest, so that a refusal names the odd row
            lengths = [len(cell) for cell in column.cells or [] if is_list(cell)]
            length = 1 + int(np.bincount(lengths, minlength=2)[1:].argmax())
        what = f"The length of the vectors in column {column.name!r}"
        check_limit(what, length, MAX_VECTOR_LENGTH, "Reduce them, as with PCA.")
        return cls.from_values(column.name, _stack(column, length))

    @classmethod
    def from_values(cls, name: str | int, values: np.ndarray) -> "Vector":
        """Learn from a float64 array of shape (rows, length), which is overwritten."""
        values.sort(axis=0)  # so that the order of the rows leaves no trace in the sums
        counts = np.maximum(np.count_nonzero(~np.isnan(values), axis=0), 1)
        size = np.fmax.reduce(np.abs(values), axis=None, initial=1e-300)
        values /= size  # squares could overflow
        lowest = np.nan_to_num(values[0])
        values -= lowest  # a constant dimension becomes exactly 0
        mean = np.nansum(values, axis=0) / counts
        values -= mean
        variance = np.nansum(np.square(values, out=values), axis=0) / counts
        center, scale = (lowest + mean) * size, np.sqrt(variance.mean()) * size
        center *= scale > 0  # the mean of a single vector would be that vector
        return cls(name, center.tolist(), float(scale))

    def encode(self, column: Column) -> np.ndarray:
        """Return an array of shape (rows, length), with NaN for what is missing."""
        return self.standardize(_stack(_with_lists(column), len(self.center)))

    def standardize(self, values: np.ndarray) -> np.ndarray:
        """Centre and scale `values` in place."""
        values -= self.center
        values /= self.scale or np.inf
        return values


def _with_lists(column: Column) -> Column:
    """Replace each string that spells a list by that list."""
    cells = list(column.cells or [])
    for row, cell in enumerate(cells):
        if isinstance(cell, str) and is_blank_text(cell):
            cells[row] = None
        elif isinstance(cell, str) and (items := printed_numbers(cell)) is not None:
            try:
                cells[row] = check_whole(items)
            except ValueError as error:
                raise ValueError(column.error_message(row, cell, str(error))) from None
    return replace(column, cells=cells)


def _stack(column: Column, length: int) -> np.ndarray:
    values = np.full((len(column.values), length), np.nan)
    for row, cell in enumerate(column.cells or []):
        if is_missing(cell) or (is_list(cell) and not len(cell)):
            continue
        if problem := _fill(values[row], cell):
            raise ValueError(column.error_message(row, cell, problem))
    if (is_infinite := np.isinf(values).any(axis=1)).any():
        row = int(is_infinite.argmax())
        problem = "infinite values cannot be learnt; replace them with NaN or a finite number"
        raise ValueError(column.error_message(row, values[row].tolist(), problem))
    return values


def _fill(row: np.ndarray, cell: Any) -> str | None:
    """Copy a cell into `row`, or return why it does not fit."""
    if is_list(cell) and len(cell) != len(row):
        return (
            f"its length is {len(cell)}, and the column's vectors have {len(row)}. Give all one "
            "length, with None for a missing one. If these are lists of codes, name the "
            "column in text_features"
        )
    try:
        vector = np.asarray(cell)
        if vector.shape == row.shape and vector.dtype.kind in "biufO":
            row[:] = vector
            return None
    except (TypeError, ValueError, OverflowError):
        pass
    return f"the column holds vectors. Make this cell a flat list of {len(row)} numbers, or None"
