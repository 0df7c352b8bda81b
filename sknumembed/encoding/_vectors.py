"""The kind of column whose cells are vectors: lists of measurements, all of one length."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any, Self

import numpy as np

from sknumembed import _schema
from sknumembed._limits import MAX_VECTOR_LENGTH, check_limit
from sknumembed._warnings import warn
from sknumembed.encoding import _spelling
from sknumembed.encoding._cells import (
    NUMBER_TYPES,
    is_list,
    is_missing,
)
from sknumembed.encoding._containers import Column, Table
from sknumembed.encoding._features import Feature, Role
from sknumembed.encoding._kind import Candidate, Kind
from sknumembed.encoding._lists import items_of
from sknumembed.encoding._rules import CURRENT, Version
from sknumembed.encoding._spelling import check_whole, is_blank_text, printed_numbers
from sknumembed.encoding._vector_scale import VectorScale

_NEARLY_ALL = 0.9


@dataclass
class VectorColumn(Kind):
    """Gives a feature for each dimension. Its main feature only tells if the cell is missing."""

    stored_kinds, stored_fields, takes_lists = ("vector",), _schema.VECTOR, True

    name: str | int
    center: list[float]  # with `scale`, as in `VectorScale`
    scale: float
    kind: str = "vector"
    rules: Version = CURRENT

    @classmethod
    def choose(cls, candidate: Candidate) -> Self | None:
        if candidate.named_as_bag or not (
            candidate.holds_lists or are_delimited_floats(candidate.strings)
        ):
            return None
        column = candidate.table.raw_column(candidate.index)
        return cls.learn(column) if holds_vectors(column) else None

    @classmethod
    def learn(cls, column: Column, length: int | None = None) -> Self:
        column = _with_lists(column)
        if length is None:  # take the commonest length, so that a refusal names the odd row
            lengths = [len(cell) for cell in column.cells or [] if is_list(cell)]
            length = 1 + int(np.bincount(lengths, minlength=2)[1:].argmax())
        what = f"The length of the vectors in column {column.name!r}"
        check_limit(what, length, MAX_VECTOR_LENGTH, "Reduce them, as with PCA.")
        found = VectorScale.from_values(_stack(column, length))
        return cls(column.name, found.center, found.scale)

    def features(self, index: int) -> list[Feature]:
        dimensions = VectorScale(self.center, self.scale).features(index)
        return [Feature(index, Role.PRESENCE), *dimensions]

    def cells(self, table: Table, index: int) -> Column:
        return table.raw_column(index)

    def encode_features(self, column: Column) -> Iterable[np.ndarray]:
        values = _stack(_with_lists(column), len(self.center))
        values = VectorScale(self.center, self.scale).standardize(values)
        return [np.where(np.isnan(values).all(axis=1), np.nan, 0), *values.T]

    def extended(self, chunk: Candidate) -> "Kind":
        """Learn the scale, if the earlier rows had too few vectors to give one."""
        if self.scale:
            return self
        return replace(
            self.learn(self.cells(chunk.table, chunk.index), len(self.center)), rules=self.rules
        )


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
