"""Find the notation in which most cells of a column can be read as quantities."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from sknumembed._warnings import warn
from sknumembed.encoding._cells import MANY_LEVELS
from sknumembed.encoding._containers import Column
from sknumembed.encoding._notation import (
    SERIAL_DAYS,
    SYMBOL,
    Notation,
    is_numbered_name,
    parse_amount,
)
from sknumembed.encoding._parsing import MISSING_MARKS, parse_compact_date, parse_date
from sknumembed.encoding._rules import CURRENT, RULES, Version
from sknumembed.encoding._spelling import sample_of
from sknumembed.encoding._tokenizer import ascii_digits

_NEARLY_ALL = 0.9  # of its filled rows must read as quantities, for a column to hold them
FEW_LEVELS = 10  # so few values lose nothing as categories
_FEW_UNITS = 5  # more are the streets of addresses, or the letters of seats
_SAMPLE_SIZE = 100
_ZERO_FIRST, _ZERO_IN_FRACTION = re.compile(r"0\d+"), re.compile(r"\.0\d")
_TRAILING_ZEROS = re.compile(r"(\d+\.\d*[1-9])0+")
_LOOKS_MEASURED = re.compile(
    r"\W{0,2}\d|[A-Z]{3} \d+[.,]\d|.*\b(19|20)\d\d\b"
    r"|(Jan|Feb|Ma[ry]|Apr|Ju[nl]|Aug|Sep|Oct|Nov|Dec)\W+\d"
)
AnyNotation = TypeVar("AnyNotation", bound=Notation)
Counts = dict[Any, float]  # the rows of each distinct, filled cell


def filled_cells(column: Column, counts: Any = None, rules: Version = CURRENT) -> Counts:
    """Count the rows of each cell that is neither missing nor a mark for that."""
    (codes, cells), marks = column.factorized(), RULES[rules].missing_marks or MISSING_MARKS
    filled: Counts = {}
    for cell, count in zip(cells, np.bincount(codes, counts, len(cells)).tolist(), strict=True):
        if cell is not None and not (isinstance(cell, str) and cell.casefold() in marks):
            filled[cell] = filled.get(cell, 0) + count
    return {cell: filled[cell] for cell in sorted(filled, key=str)}


def warn_of_lost_quantities(name: str | int, cells: list[str], has_words: bool) -> None:
    """Tell of many levels that look like numbers or dates, unless they are plain codes."""
    measured = [cell for cell in cells if _LOOKS_MEASURED.match(cell)]
    if len(measured) <= max(MANY_LEVELS, len(cells) / 2):
        return
    amounts = {cell: _any_amount(cell) for cell in sample_of(measured)}
    units = {amount[1]: cell for cell, amount in amounts.items() if amount}
    is_code = [amount is not None and not amount[1] for amount in amounts.values()]
    if 1 < len(units) <= _FEW_UNITS and np.mean(list(map(bool, amounts.values()))) >= _NEARLY_ALL:
        cause = "as its numbers differ in unit, like {!r} and {!r}".format(*units.values())
    elif has_words or all(is_code):
        return
    else:
        cause = f"though values such as {measured[0]!r} look like numbers or dates"
    warn(
        f"Column {name!r} is read as {len(cells):,} categories, {cause}. Convert the column, or "
        "give it a category dtype."
    )


def check_no_totals(name: str, values: np.ndarray) -> None:
    """Refuse a last row that is the sum of many others, which no single one comes near."""
    rest, last = values[:-1], float(values[-1])
    if len(rest) > FEW_LEVELS and 0 < 3 * float(np.fmax.reduce(rest)) < last:
        is_sum = np.isclose(np.nansum(rest / last), 1, rtol=1e-9, atol=0)
        if is_sum and len(np.unique(rest)) > FEW_LEVELS:
            raise ValueError(
                f"{name} ends in {last:.12g}, the sum of all its other rows, so the last row is a "
                "row of totals. Drop it from X and y."
            )


def sample_cells(filled: Counts) -> list[Any]:
    """Take the cells of evenly spaced rows, so that shares do not depend on the number of rows."""
    cells, ends = list(filled), np.cumsum(list(filled.values()))
    places = np.searchsorted(ends, (np.arange(_SAMPLE_SIZE) + 0.5) / _SAMPLE_SIZE * ends[-1])
    return [cells[place] for place in places.tolist()]


def possible_notations(
    plain: AnyNotation, sample: list[Any], quarters: str, has_dates: bool
) -> list[AnyNotation]:
    """List the ways in which a column may be read, strictest first."""
    days = [parse_compact_date(ascii_digits(str(c))) is not None for c in set(sample) - {0, "0"}]
    # Beside zeros, one number that could be a date is more likely an amount.
    is_compact = len(days) > (len(days) < len(set(sample))) and np.mean(days) >= _NEARLY_ALL
    if all("q" in str(cell).lower() for cell in sample):
        quarters = quarters or "Q-DEC"
    texts = (ascii_digits(cell) for cell in set(sample) if isinstance(cell, str))
    has_order = any(parse_date(text, False) != parse_date(text, True) for text in texts)
    orders = [False, True] if has_order else [None, False, True]
    dates = [replace(plain, kind="datetime", unit=quarters, day_first=order) for order in orders]
    if is_compact:
        return dates[:1]
    numbers = number_notations(replace(plain, kind="numeric"), sample)
    if has_dates and all(10_000 < (numbers[0].read(cell) or 0) < 80_000 for cell in sample):
        return [replace(dates[0], unit=SERIAL_DAYS)]
    others = [*dates, replace(plain, kind="timedelta")]
    # "1 Mar 2024" beside "2 Mar 2024" is a date, and no number with the unit "Mar 2024".
    return others + numbers if numbers[0].unit else numbers + others


def number_notations(plain: AnyNotation, sample: list[Any]) -> list[AnyNotation]:
    """The unit is the commonest currency sign, or else the text that most numbers have."""
    texts = [ascii_digits(cell) for cell in sample if isinstance(cell, str)]
    amounts = {text: _any_amount(text) for text in set(texts)}
    units = Counter(amount[1] for text in texts if (amount := amounts[text]) and amount[0])
    unit = next((unit for unit, _ in units.most_common() if unit), "")
    if unit and not SYMBOL.fullmatch(unit):
        own = [text for text, amount in amounts.items() if amount and amount[1] == unit]
        is_usual = units[unit] >= max(_NEARLY_ALL * (units.total() - units[""]), units[""])
        is_shared = len(own) > 1 or unit == "%"  # no text of a single row may be stored
        unit = unit if is_usual and is_shared and not all(map(is_numbered_name, own)) else ""
    marks = [".", ","] if unit else ["", ".", ","]  # "" admits only what programs write
    return [replace(plain, decimal=mark, unit=unit) for mark in marks]


def _any_amount(text: str) -> tuple[float, str] | None:
    return parse_amount(text, ".") or parse_amount(text, ",")


def best_notation(
    notations: list[AnyNotation], filled: Counts, sample: list[Any], share: float = _NEARLY_ALL
) -> tuple[AnyNotation | None, dict[Any, float]]:
    """Return the first notation that suits most rows, and its values, if they reach `share`."""
    best, values, most = None, {}, 0.0
    drawn = Counter(sample)
    for notation in notations:
        suited = {cell: value for cell in drawn if (value := notation.read(cell)) is not None}
        if sum(drawn[cell] for cell in suited) < 0.8 * share * len(sample):
            continue
        read = {cell: value for cell in filled if (value := notation.read(cell)) is not None}
        if (n_rows := sum(filled[cell] for cell in read)) > most:
            best, values, most = notation, read, n_rows
        elif n_rows == most and best and best.kind == notation.kind:
            for cell in [cell for cell in read if read[cell] != values.get(cell, read[cell])][:1]:
                choice = "month first" if best.kind == "datetime" else "with a decimal point"
                warn(
                    f"Column {best.name!r} holds {cell!r:.60}, which can be read in two ways. It "
                    f"is read {choice}; if that is wrong, convert the column before fitting."
                )
        if len(values) == len(filled) and best and not best.decimal and best.day_first is None:
            break  # no cell has a second meaning
    if best is None or most < share * sum(filled.values()):
        return None, {}
    return replace(best, decimal=best.decimal or None), values


def are_codes(filled: Counts, values: dict[Any, float], column: Column) -> bool:
    """Tell whether a float would lose what tells the cells apart."""
    texts = {cell for cell in values if isinstance(cell, str)}
    if lose_digits(filled, column) or any(map(_ZERO_FIRST.fullmatch, texts)):
        return True
    if any(match[1] in texts for match in map(_TRAILING_ZEROS.fullmatch, texts) if match):
        return not any(map(_ZERO_IN_FRACTION.search, texts))  # 3.05 is an amount, and no version
    if len(values) > MANY_LEVELS:
        return False
    # A few bands or grades: "<5" beside ">5" would merge, and "24-" is no negative number.
    has_bounds = any(text[0] in "<>≤≥" or "+" in text[1:] for text in texts)
    has_dash = any(text[-1] == "-" and text[:-1].isdigit() for text in texts)
    return has_dash or (has_bounds and len(set(values.values())) < len(values))


def lose_digits(filled: Counts, column: Column) -> bool:
    """Long integers that seldom repeat even as floats are measurements, such as nanoseconds."""
    digits = (str(cell).removeprefix("-") for cell in filled if not isinstance(cell, float))
    long = [int(text) for text in digits if 15 < len(text) < 300 and text.isdecimal()]
    n_floats = len(filled) - len(long) + len(set(map(float, long)))
    return any(float(n) != n for n in long) and n_floats <= _NEARLY_ALL * len(column.values)
