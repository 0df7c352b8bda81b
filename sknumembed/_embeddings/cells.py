"""Vectors whose keys are read as the cells of a table's column are."""

from dataclasses import replace
from typing import Any

import numpy as np

from sknumembed._embeddings.embeddings import Embeddings
from sknumembed._embeddings.tokens import TokenEmbeddings
from sknumembed.encoding._categories import Categories
from sknumembed.encoding._cells import level_key
from sknumembed.encoding._kind import Kind
from sknumembed.encoding._rules import RULES, Version

_SAME_POINT = 1e-3  # of the gap between two points; a key's spelling rounds it by less than this


class LevelEmbeddings(Embeddings):
    """Finds a level under any spelling that a cell may have, such as "YORK" for "York"."""

    def __init__(self, levels: list[str | None], vectors: np.ndarray, column: Categories) -> None:
        super().__init__(column.as_keys(levels), vectors)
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

    def __init__(self, points: np.ndarray, vectors: np.ndarray, column: Kind) -> None:
        super().__init__(column.as_cells(points), vectors)
        self._points, self._column = points, column

    def _read_key(self, key: Any) -> float | None:
        try:
            cell = _clean(key, self._column.rules)
        except (TypeError, ValueError):
            return None
        if cell is None or (value := self._column.value_of(cell)) is None or not np.isfinite(value):
            return None
        place = float(np.interp(value, self._points, np.arange(len(self))))
        return round(place) if abs(place - round(place)) < _SAME_POINT else place


def _clean(key: Any, rules: Version) -> Any:
    return RULES[rules].clean_cell(key)
