"""Ambiguity warnings: numbers, dates and durations that can be read in more than one way."""

import time
from collections.abc import Collection
from typing import Any, Literal

import numpy as np

from sknumembed._warnings import warn
from sknumembed.encoding._parsing import has_short_year, parse_date, parse_number

# Ambiguous spellings: "01/02/23" lacks a century, and "20:00" beside "1:05:00" may be minutes.
Layout = Literal["short year", "h:m", "h:m:s"]
Readings = list[tuple[Any, float]]  # distinct cells, each with the value that it was given


def warn_of_cell(name: str | int, cell: Any, problem: str) -> None:
    warn(f"Column {name!r} holds {cell!r:.60}, {problem}.")


def layout_of(cell: Any, kind: str) -> Layout | None:
    if not isinstance(cell, str):
        return None
    if kind == "datetime" and has_short_year(cell):
        return "short year"
    if kind == "timedelta" and ":" in cell and "day" not in cell:
        return "h:m" if cell.count(":") == 1 else "h:m:s"
    return None


def check_numbers(name: str | int, readings: Readings) -> None:
    """Warn of text that loses something as a number: zeros in front or behind, or digits."""
    remedy = "If these are codes, name the column in categorical_features; if not, convert it"
    spellings: dict[float, str] = {}
    for cell, value in readings:
        if not isinstance(cell, str):
            continue
        if cell.isdigit() and np.isfinite(value) and cell != f"{value:.0f}":
            return warn_of_cell(name, cell, f"which is read as the number {value:.17g}. {remedy}")
        if value % 1 > 0 and parse_number(cell) and spellings.setdefault(value, cell) != cell:
            return warn_of_cell(
                name, cell, f"which is read like {spellings[value]!r:.60}. {remedy}"
            )


def check_year_first(name: str | int, readings: Readings) -> None:
    """Warn if all the dates with a two-digit year could also begin with it."""
    short = [cell for cell, _ in readings if layout_of(cell, "datetime")]
    if short and all(parse_date(f"20{cell}", day_first=False) is not None for cell in short):
        problem = "whose two-digit year could stand first or last. It is read as the last"
        warn_of_cell(
            name, short[0], f"{problem}; to be sure, write four digits or convert the column"
        )


def check_bools(name: str | int, readings: Readings) -> None:
    for cell, value in readings:
        if value not in (0, 1):
            remedy = "Pass bools, or fit again with the column as numbers"
            return warn_of_cell(name, cell, f"but fit saw only true and false. {remedy}")


def check_percentages(name: str | int, readings: Readings) -> None:
    for cell, value in readings:
        if value and not isinstance(cell, str):
            remedy = "Write the percent sign, or convert the column to numbers before fitting"
            return warn_of_cell(
                name, cell, f"which among percentages is read as {value:.0%}. {remedy}"
            )


def check_layouts(name: str | int, kind: str, readings: Readings, seen: Collection[Layout]) -> None:
    """Warn of a date or a duration that is ambiguous beside the layouts `seen` at fit."""
    for cell, value in readings:
        layout = layout_of(cell, kind)
        if layout == "short year":
            if layout not in seen or value > time.time():
                year = np.datetime64(int(value), "s").astype("datetime64[Y]")
                problem = f"whose two-digit year is read as {year}"
                return warn_of_cell(
                    name, cell, f"{problem}. Write four digits or convert the column"
                )
        elif layout and seen and {layout, *seen} == {"h:m", "h:m:s"}:
            problem = (
                "and has times with both two and three parts. Two parts are read as hours and "
                "minutes, never as minutes and seconds. Write all three parts everywhere"
            )
            return warn_of_cell(name, cell, problem)
