"""Spell the cells of a column of lists as strings of tokens."""

from collections.abc import Container, Sequence, Set
from typing import Any

import numpy as np

from sknumembed._limits import TEXT_TOKENS
from sknumembed.encoding import _spelling
from sknumembed.encoding._cells import (
    clean_cell,
    is_list,
    is_missing,
    level_key,
)
from sknumembed.encoding._containers import Column
from sknumembed.encoding._rules import Rules

SEPARATOR = "\x1f"  # joins a cell's tokens; cleaning takes it for a space, so no token holds it


def items_of(cell: Any) -> Sequence[Any]:
    """Return the items of a list, an array or a set, in an order that every process shares."""
    if isinstance(cell, Set):
        return sorted(cell, key=str)
    return cell if isinstance(cell, list | tuple) else np.asarray(cell).tolist()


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
