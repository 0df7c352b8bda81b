"""Columns whose cells hold several values: lists, and strings of delimited codes."""

from collections.abc import Iterable, Set
from itertools import islice
from typing import Any

import numpy as np

from sknumembed._limits import TEXT_TOKENS
from sknumembed.encoding._categories import MANY_LEVELS
from sknumembed.encoding._cells import clean_cell, is_list, is_missing, level_key
from sknumembed.encoding._containers import Column

SEPARATOR = "\x1f"  # joins a cell's tokens; cleaning takes it for a space, so no token holds it
_DELIMITERS = "|;,"
_MAX_DISTINCT_SHARE = 0.8  # codes recur from cell to cell, and the clauses of prose do not


def items_of(cell: Any) -> Iterable[Any]:
    """Return the items of a list, an array or a set, in an order that every process shares."""
    if isinstance(cell, Set):
        return sorted(cell, key=str)
    return cell if isinstance(cell, list | tuple) else np.asarray(cell).tolist()


def holds_floats(column: Column) -> bool:
    """Tell lists of measurements from lists of strings or ids. NaN may stand among either."""
    for cell in filter(is_list, column.cells or []):
        for item in items_of(cell):
            if isinstance(item, str | bytes):
                return False
            if isinstance(item, float | bool | np.floating | np.bool_) and item == item:
                return True
    return False


def find_delimiter(column: Column, is_declared: bool) -> str | None:
    """Return the mark that joins codes in the column's strings, as in "t9|t51|t3"."""
    cells = {cell for cell in column.cells or [] if isinstance(cell, str)}
    if len(cells) <= MANY_LEVELS and not is_declared:
        return None
    for delimiter in _DELIMITERS:
        # Two parts around a comma or a semicolon are more often a name, a place or a number.
        if any(cell.count(delimiter) > (0 if delimiter == "|" else 1) for cell in cells):
            codes = [code for cell in cells for code in _split_codes(cell, delimiter)]
            distinct = set(codes)
            do_recur = is_declared or len(distinct) <= _MAX_DISTINCT_SHARE * len(codes)
            if do_recur and not any(" " in code for code in distinct):
                return delimiter
    return None


def _split_codes(text: str, delimiter: str) -> list[str]:
    """Split "a|b", or a list that a CSV file has turned into "['a', 'b']" or "{a,b}"."""
    if text[:1] + text[-1:] in ("[]", "{}"):
        return [code.strip(" '\"") for code in text[1:-1].split(delimiter)]
    return [code.strip() for code in text.split(delimiter)]


def join_tokens(column: Column, delimiter: str, in_order: bool) -> Column:
    """Spell each cell as its tokens joined by `SEPARATOR`, sorted unless their order counts.

    Equal cells are then equal strings, which can be levels like those of any other column.
    """
    spellings: dict[tuple[type, Any], str | None] = {}

    def spell(item: Any) -> str | None:
        if not isinstance(item, str | int):
            return level_key(clean_cell(item))
        if (key := (type(item), item)) not in spellings:
            spellings[key] = level_key(clean_cell(item))
        return spellings[key]

    def join(cell: Any) -> str | None:
        if is_list(cell):
            items = items_of(cell)
        elif is_missing(cell) or (text := spell(cell)) is None:
            return None
        elif delimiter:
            items = _split_codes(text, delimiter)
        else:
            raise TypeError("the column holds lists. Make this cell a list too, or None")
        tokens = islice(filter(None, map(spell, items)), TEXT_TOKENS)
        return SEPARATOR.join(tokens if in_order else sorted(tokens))

    codes: dict[str | None, int] = {}
    rows = []
    for row, cell in enumerate(column.cells or []):
        try:
            rows.append(codes.setdefault(join(cell), len(codes)))
        except (TypeError, ValueError) as error:
            raise type(error)(column.error_message(row, cell, str(error))) from None
    return Column(column.name, column.row_numbers, np.array(rows), cells=list(codes))
