"""Levels for what the cells of a column of quantities say beside their values.

`Quantity` gives the number or date in a cell. A remark, a bound or a unit becomes a level too, and
so does a whole cell that may be a code, such as 02134. Training finds out what each is worth.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sknumembed.encoding._categories import Categories
from sknumembed.encoding._cells import level_key
from sknumembed.encoding._containers import Column
from sknumembed.encoding._features import Feature, Role
from sknumembed.encoding._inference import FEW_LEVELS, NEARLY_ALL, Counts
from sknumembed.encoding._notation import COMPACT_DAYS, Notation
from sknumembed.encoding._sources import MIN_SOURCES

_PADDED, _DECIMALS = re.compile(r"0\d+(?:\.\d+)?"), re.compile(r"\d+\.(\d+)")
_NUMBER = "#"  # stands for the value in a level, as in "# in lb"


@dataclass
class Wording(Categories):
    """The levels of a column of quantities: whole cells, or its remarks, bounds and units."""

    is_whole: bool = False

    @property
    def needs_dtype(self) -> bool:
        return False

    def feature(self, column: int) -> Feature:
        label = "level" if self.is_whole else "wording"
        return Feature(column, Role.LEVEL, int(not self.is_whole), label)

    def encode(self, column: Column) -> np.ndarray:
        """An unseen level is no cause for a warning here, since the cell's value is still read."""
        rows, cells = column.factorized()
        return np.array([self._code_of(level_key(cell)) for cell in cells])[rows]


def choose_wordings(notation: Notation, filled: Counts, values: Mapping[Any, float]) -> list[bool]:
    """Choose a column's `Wording`s, of which there may be up to two, and return their `is_whole`.

    `filled` counts the rows of each distinct cell. `values` has those cells that give a value.
    """
    remarks = [cell for cell in filled if cell not in values]
    qualified = [cell for cell in values if notation.beside_number(cell)]
    is_few = len(filled) <= FEW_LEVELS
    may_be_names = (
        len(values) - len(qualified) < NEARLY_ALL * len(filled)  # 428 and V45, or 12A and 12B
        or (is_few and notation.kind == "numeric" and notation.unit.isalpha())  # 2G and 3G
        or (notation.unit == COMPACT_DAYS and 2 * len(filled) <= sum(filled.values()))
        or (notation.kind == "numeric" and _recur(_with_telling_zeros(values), filled))
    )
    if may_be_names:
        return [True, False] if _recur(qualified, filled) and not is_few else [True]
    return [False] if _recur(remarks + qualified, filled) else []


def worded_columns(
    notation: Notation, wordings: list[Wording], column: Column, values: np.ndarray, odd: list[int]
) -> list[Column]:
    """Return the column as each of the `wordings` sees it.

    `values` has the value of each distinct cell, or NaN. `odd` lists the positions of the remarks:
    the cells that are filled but have no value.
    """
    rows, cells = column.factorized()
    whole = [cell if value == value else None for cell, value in zip(cells, values, strict=True)]
    beside = []
    if not wordings[-1].is_whole:
        beside = [c if c is None else _NUMBER + notation.beside_number(c) for c in whole]
    for code in odd:  # a remark goes to the first wording alone
        (whole if wordings[0].is_whole else beside)[code] = cells[code]
    plain = Column(column.name, column.row_numbers, rows)
    return [replace(plain, cells=whole if own.is_whole else beside) for own in wordings]


def _recur(cells: list[Any], filled: Counts) -> bool:
    return sum(filled[cell] for cell in cells) >= MIN_SOURCES


def _with_telling_zeros(cells: Mapping[Any, float]) -> list[str]:
    """List cells such as 02134, and 3.10 where others have fewer decimals, as 3.9 does."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    decimals = {text: match[1] for text in texts if (match := _DECIMALS.fullmatch(text))}
    fewest = min(map(len, decimals.values()), default=0)
    trailing = [text for text, own in decimals.items() if len(own) > fewest and own[-1] == "0"]
    return [*{*filter(_PADDED.fullmatch, texts), *trailing}]
