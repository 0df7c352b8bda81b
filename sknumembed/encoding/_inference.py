"""Find the notation in which most cells of a column can be read as quantities."""

import re
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from sknumembed._warnings import warn
from sknumembed.encoding._cells import MANY_LEVELS
from sknumembed.encoding._containers import Column
from sknumembed.encoding._notation import COMPACT_DAYS, SEASONS, SERIAL_DAYS, Notation
from sknumembed.encoding._parsing import (
    MISSING_MARKS,
    parse_compact_date,
    parse_date,
    parse_season,
)
from sknumembed.encoding._rules import CURRENT, RULES, Version
from sknumembed.encoding._spelling import sample_of
from sknumembed.encoding._tokenizer import ascii_digits
from sknumembed.encoding._units import any_amount, find_units

NEARLY_ALL = 0.9
FEW_LEVELS = 10
_DIGIT = re.compile(r"\d")
_LOOKS_MEASURED = re.compile(
    r"\W{0,2}\d|[A-Z]{3} \d+[.,]\d|.*\b(19|20)\d\d\b"
    r"|(Jan|Feb|Ma[ry]|Apr|Ju[nl]|Aug|Sep|Oct|Nov|Dec)\W+\d"
)
AnyNotation = TypeVar("AnyNotation", bound=Notation)
Counts = dict[Any, int]  # the rows of each distinct, filled cell


def has_digit(cell: Any) -> bool:
    return bool(_DIGIT.search(str(cell)))


def filled_cells(column: Column, rules: Version = CURRENT) -> Counts:
    """Count the rows of each cell that is neither missing nor a mark for that."""
    (codes, cells), marks = column.factorized(), RULES[rules].missing_marks or MISSING_MARKS
    filled: Counts = {}
    for cell, count in zip(cells, np.bincount(codes, minlength=len(cells)).tolist(), strict=True):
        if cell is not None and not (isinstance(cell, str) and cell.casefold() in marks):
            filled[cell] = filled.get(cell, 0) + count
    return {cell: filled[cell] for cell in sorted(filled, key=str)}


def warn_of_lost_quantities(name: str | int, cells: list[str]) -> None:
    """Tell of many levels that look like numbers or dates, unless they are plain codes."""
    measured = [cell for cell in cells if _LOOKS_MEASURED.match(cell) and not cell.isdecimal()]
    if len(measured) > max(MANY_LEVELS, len(cells) / 2):
        warn(
            f"Column {name!r} is read as {len(cells):,} categories, though values such as "
            f"{measured[0]!r} look like numbers or dates. Convert the column, or give it a "
            "category dtype."
        )


def check_no_totals(name: str, values: np.ndarray) -> None:
    """Refuse a spreadsheet's row of totals: a last value that sums many far smaller ones."""
    rest, last = values[:-1], float(values[-1])
    if len(rest) > FEW_LEVELS and 0 < 3 * float(np.fmax.reduce(rest)) < last:
        is_sum = np.isclose(np.nansum(rest / last), 1, rtol=1e-9, atol=0)
        if is_sum and len(np.unique(rest)) > FEW_LEVELS:
            raise ValueError(
                f"{name} ends in {last:.12g}, the sum of all its other rows, so the last row is a "
                "row of totals. Drop it from X and y."
            )


def possible_notations(
    plain: AnyNotation, filled: Counts, quarters: str, has_dates: bool, may_mix_units: bool
) -> list[AnyNotation]:
    """List the ways in which a column may be read, strictest first."""
    if not (sample := list(filter(has_digit, sample_of(list(filled))))):
        return []
    texts = [ascii_digits(str(cell)) for cell in sample]
    if len(texts) > 1 and all(map(parse_season, texts)):
        return [replace(plain, kind="numeric", unit=SEASONS)]
    if all("q" in text.lower() for text in texts):
        quarters = quarters or "Q-DEC"
    has_order = any(parse_date(text, False) != parse_date(text, True) for text in texts)
    orders = [False, True] if has_order else [None, False, True]
    dates = [replace(plain, kind="datetime", unit=quarters, day_first=order) for order in orders]
    days = [parse_compact_date(text) is not None for text in texts if text != "0"]
    # Beside zeros, one number that could be a date is more likely an amount.
    if len(days) > (len(days) < len(texts)) and np.mean(days) >= NEARLY_ALL:
        return [replace(dates[0], unit=COMPACT_DAYS)]
    numbers = number_notations(replace(plain, kind="numeric"), filled, may_mix_units)
    if has_dates and all(10_000 < (numbers[0].read(cell) or 0) < 80_000 for cell in sample):
        return [replace(dates[0], unit=SERIAL_DAYS)]
    others = [*dates, replace(plain, kind="timedelta")]
    # "1 Mar 2024" beside "2 Mar 2024" is a date, and no number with the unit "Mar 2024".
    return others + numbers if numbers[0].unit else numbers + others


def number_notations(
    plain: AnyNotation, filled: Counts, may_mix_units: bool = False
) -> list[AnyNotation]:
    sample = sample_of(list(filled))
    # Finding a rare unit means reading all cells, so that is skipped unless most cells are amounts.
    has_amounts = sum(any_amount(cell) is not None for cell in sample) > len(sample) / 3
    unit, factors = find_units(filled, may_mix_units) if has_amounts else ("", {})
    marks = [".", ","] if unit or factors else ["", ".", ","]  # "" admits what programs write
    return [replace(plain, decimal=mark, unit=unit, factors=factors) for mark in marks]


def best_notation(
    notations: list[AnyNotation], filled: Counts, share: float = 0.5
) -> tuple[AnyNotation | None, dict[Any, float]]:
    """Return the first notation that reads the most cells, and its values, if they pass `share`.

    Distinct cells count, and not rows, so that a remark may fill any number of rows.
    """
    best: AnyNotation | None = None
    values: dict[Any, float] = {}
    sample = sample_of(list(filled))
    for notation in notations:
        if sum(notation.read(cell) is not None for cell in sample) < 0.8 * share * len(sample):
            continue
        read = {cell: value for cell in filled if (value := notation.read(cell)) is not None}
        if len(read) > max(len(values), share * len(filled)):
            best, values = notation, read
        elif len(read) == len(values) and best and best.kind == notation.kind:
            for cell in [cell for cell in read if read[cell] != values.get(cell, read[cell])][:1]:
                choice = "month first" if best.kind == "datetime" else "with a decimal point"
                warn(
                    f"Column {best.name!r} holds {cell!r:.60}, which can be read in two ways. It "
                    f"is read {choice}; if that is wrong, convert the column before fitting."
                )
        if len(values) == len(filled) and best and not best.decimal and best.day_first is None:
            break  # no cell has a second meaning
    return best and replace(best, decimal=best.decimal or None), values


def lose_digits(filled: Counts, column: Column) -> bool:
    """Tell whether a column holds ids so long that a float would lose digits.

    Long integers that seldom repeat even as floats are measurements, such as nanoseconds.
    """
    digits = (str(cell).removeprefix("-") for cell in filled if not isinstance(cell, float))
    long = [int(text) for text in digits if 15 < len(text) < 300 and text.isdecimal()]
    n_floats = len(filled) - len(long) + len(set(map(float, long)))
    return any(float(n) != n for n in long) and n_floats <= NEARLY_ALL * len(column.values)
