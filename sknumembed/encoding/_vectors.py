"""Columns whose cells are vectors of one length, such as embeddings made elsewhere."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from sknumembed._limits import MAX_VECTOR_LENGTH, check_limit
from sknumembed.encoding._cells import is_list, is_missing
from sknumembed.encoding._containers import Column
from sknumembed.encoding._rules import CURRENT, Version
from sknumembed.encoding._spelling import check_whole, is_blank_text, printed_numbers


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
