"""Vectors whose keys are read as the cells of a table's column are."""

from dataclasses import replace
from typing import Any

import numpy as np

from sknumembed._embeddings.embeddings import Embeddings
from sknumembed._embeddings.tokens import TokenEmbeddings
from sknumembed.encoding._categories import Categories
from sknumembed.encoding._cells import level_key
from sknumembed.encoding._quantities import Quantity
from sknumembed.encoding._rules import RULES, Version

_SAME_POINT = 1e-3  # of the gap between two points; a key's spelling rounds it by less than this


class LevelEmbeddings(Embeddings):
    """Finds a level under any spelling that a cell may have, such as "YORK" for "York"."""

    def __init__(self, levels: list[str | None], vectors: np.ndarray, column: Categories) -> None:
        super().__init__(levels, vectors)
        self._spellings = replace(column, levels=levels, codes=list(range(len(levels))), order=[])

    def _read_key(self, key: Any) -> int | None:
        try:
            return self._spellings._find(level_key(_clean(key, self._spellings.rules)))
        except (TypeError, ValueError):  # no cell can hold such a value
            return None


class CellTokenEmbeddings(TokenEmbeddings):
    """The words or tags of a column. Its cells are cleaned before their tokens are read."""

    def _read_key(self, key: Any) -> int | None:
        try:
            return super()._read_key(level_key(_clean(key, self._settings.rules)))
        except (TypeError, ValueError):
            return None


class NumberEmbeddings(Embeddings):
    """Has a vector for any number, date or duration: that of its place among the points."""

    def __init__(self, points: np.ndarray, vectors: np.ndarray, column: Quantity) -> None:
        super().__init__(_as_cells(points, column), vectors)
        self._points, self._column = points, column

    def _read_key(self, key: Any) -> float | None:
        try:
            cell = _clean(key, self._column.rules)
        except (TypeError, ValueError):
            return None
        # Among percentages, a bare 5 could be 5% or 500%.
        if cell is None or (self._column.unit == "%" and cell and not isinstance(cell, str)):
            return None
        if (value := self._column.read(cell)) is None or not np.isfinite(value):
            return None
        place = float(np.interp(value, self._points, np.arange(len(self))))
        return round(place) if abs(place - round(place)) < _SAME_POINT else place


def _as_cells(points: np.ndarray, column: Quantity) -> list[Any]:
    """Spell encoded values as the column takes them."""
    if column.kind in ("datetime", "timedelta"):
        return list(np.round(points * 1e6).astype(np.int64).astype(f"{column.kind}64[us]"))
    if column.unit == "%":
        percentages = (f"{100 * point:.15g}%" for point in points)
        return [text.replace(".", column.decimal or ".") for text in percentages]
    return list(points)


def _clean(key: Any, rules: Version) -> Any:
    return RULES[rules].clean_cell(key)
