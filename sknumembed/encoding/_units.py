"""Find the units in which a column's numbers are written."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from sknumembed.encoding._notation import (
    MAGNITUDES,
    MULTIPLIERS,
    SYMBOL,
    is_numbered_name,
    parse_amount,
    split_magnitude,
)
from sknumembed.encoding._parsing import parse_number
from sknumembed.encoding._sources import MIN_SOURCES
from sknumembed.encoding._tokenizer import ascii_digits

_FEW_UNITS = 5  # more are the streets of addresses, or the letters of seats


def any_amount(cell: Any) -> tuple[float, str] | None:
    """Read a cell's number and unit, with whichever decimal mark suits it."""
    if not isinstance(cell, str):
        return (cell, "") if isinstance(cell, int | float) else None
    if (number := parse_number(text := ascii_digits(cell))) is not None:
        return number, ""
    return parse_amount(text, ".") or parse_amount(text, ",")


def find_units(filled: Mapping[Any, int], may_mix: bool) -> tuple[str, dict[str, float]]:
    """Return a notation's `unit` and `factors`, given the rows of each cell.

    Unless units `may_mix`, only those are read that can be converted to the commonest.
    """
    rows = _count_units(filled)
    named = [unit for unit in rows if unit]
    if not named:
        return "", {}
    if converted := _in_one_magnitude(list(rows)):
        return converted
    is_usual = SYMBOL.fullmatch(named[0]) or rows[named[0]] >= rows.get("", 0)
    main = named[0] if is_usual else ""
    # A bare number has the column's unit, unless that would change its size.
    others = [unit for unit in rows if unit != main and (unit or main in MULTIPLIERS)]
    is_mixed = may_mix and len(named) <= _FEW_UNITS
    return main, {unit: 1.0 for unit in others if is_mixed and rows[unit] >= MIN_SOURCES}


def _count_units(filled: Mapping[Any, int]) -> dict[str, int]:
    """Count the rows of each unit that may be stored, the commonest first. Zero needs no unit."""
    rows: Counter[str] = Counter()
    measured = {""}  # "shop" in "shop 12" is no unit
    for cell, n_rows in filled.items():
        if (amount := any_amount(cell)) and amount[0]:
            rows[amount[1]] += n_rows
            if amount[1] not in measured and not is_numbered_name(cell):
                measured.add(amount[1])
    return {
        unit: n_rows
        for unit, n_rows in rows.most_common()
        if unit in measured and (n_rows >= MIN_SOURCES or not _has_words(unit))
    }


def _has_words(unit: str) -> bool:
    before, _, after = split_magnitude(unit)
    return any(map(str.isalpha, before + after))


def _in_one_magnitude(units: list[str]) -> tuple[str, dict[str, float]] | None:
    """Convert between units that differ only in a magnitude, as "950K" and "1.2M" do."""
    parts = [split_magnitude(unit) for unit in units if unit]
    bases = {before + after.strip() for before, _, after in parts}
    magnitudes = {magnitude for _, magnitude, _ in parts} - {""}
    # Alone and without a currency, these letters may be metres or bytes.
    is_doubtful = magnitudes in ({"m"}, {"b"}) and len(units) > 1 and not SYMBOL.search(min(bases))
    if len(bases) > 1 or not magnitudes or is_doubtful:
        return None
    unit, size = (units[0], MAGNITUDES[parts[0][1]]) if len(units) == 1 else (bases.pop(), 1)
    return unit, {
        before + magnitude + after: MAGNITUDES[magnitude] / size
        for before, own, after in parts
        for magnitude in MAGNITUDES
        if own and MAGNITUDES[magnitude] != size
    }
