"""Columns that hold quantities: numbers, bools, dates and durations, also when typed as text."""

import datetime as dt
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sknumembed._warnings import warn
from sknumembed.encoding import _ambiguity
from sknumembed.encoding._cells import NUMBER_TYPES
from sknumembed.encoding._containers import Column
from sknumembed.encoding._parsing import (
    MISSING_MARKS,
    parse_amount,
    parse_date,
    parse_duration,
    parse_number,
    parse_period,
    to_seconds,
)
from sknumembed.encoding._rules import CURRENT, RULES, Version

# A text column holds quantities when this share of its filled rows reads as such.
_NEARLY_ALL = 0.9
# Numbers mixed with other text become categories if they have at most this many distinct values.
# That loses nothing, whereas a numeric column would read the text as missing.
_FEW_LEVELS = 10
_SAMPLE_SIZE = 200


@dataclass
class Quantity:
    """How one column's cells become float64 values. Dates and durations become seconds."""

    name: str | int
    kind: str  # "numeric", "boolean", "datetime", "timedelta", or "empty" if never filled
    decimal: str | None = None  # None admits only numbers as programs write them
    unit: str = ""
    day_first: bool | None = None  # None admits only dates that read the same both ways
    missing_marks: list[str] = field(default_factory=list)
    layouts: list[_ambiguity.Layout] = field(default_factory=list)  # those of the text at fit
    rules: Version = CURRENT
    skips_text: bool = False  # whether fit met other text too, so that any such is missing

    def encode(self, column: Column) -> np.ndarray:
        if self.kind == "empty":
            return np.full(len(column.values), np.nan)
        if column.kind == self.kind or {column.kind, self.kind} == {"boolean", "numeric"}:
            if self.unit == "%" or (self.kind, column.kind) == ("boolean", "numeric"):
                numbers = np.unique(column.values[~np.isnan(column.values)]).tolist()
                self._check([(number, number) for number in numbers])
            return column.values
        codes, cells = column.factorized()
        values = np.full(len(cells), np.nan)
        marks = RULES[self.rules].missing_marks.union(self.missing_marks)
        readings = []
        for code, cell in enumerate(cells):
            if cell is None or (isinstance(cell, str) and cell.casefold() in marks):
                continue
            value = self.read(cell)
            if value is None and self.skips_text and isinstance(cell, str):
                continue
            if value is None or np.isinf(value):
                problem = (
                    f"fit takes the column as {self.kind}, and this is not such a finite value. "
                    "Correct it, make it missing, or fit with the column in categorical_features"
                )
                raise ValueError(column.error_message(int(np.argmax(codes == code)), cell, problem))
            values[code] = value
            readings.append((cell, value))
        self._check(readings)
        return values[codes]

    def look_up(self, cell: Any) -> float | None:
        """Return the value of a raw cell that needs no parsing and no warning, or else None."""
        if self.kind not in ("numeric", "boolean") or self.unit == "%":
            return None
        if cell is None:
            return np.nan
        if type(cell) not in NUMBER_TYPES:
            return None
        is_usual = cell in (0, 1) if self.kind == "boolean" else -1e38 < cell < 1e38
        return float(cell) if is_usual or cell != cell else None

    def _check(self, readings: _ambiguity.Readings) -> None:
        """Warn of the first cell that can be read, but is unlike those at fit."""
        if not RULES[self.rules].warns_of_ambiguity:
            return
        if self.kind == "boolean":
            _ambiguity.check_bools(self.name, readings)
        elif self.unit == "%":
            _ambiguity.check_percentages(self.name, readings)
        elif self.kind != "numeric":
            _ambiguity.check_layouts(self.name, self.kind, readings, self.layouts)

    def read(self, cell: Any) -> float | None:
        """Return the value of a clean cell, or None if it is not of this column's kind."""
        if isinstance(cell, str):
            return self._read_text(cell)
        if isinstance(cell, dt.date | np.datetime64):
            return to_seconds(cell) if self.kind == "datetime" else None
        if isinstance(cell, dt.time | dt.timedelta | np.timedelta64):
            return to_seconds(cell) if self.kind == "timedelta" else None
        if self.kind not in ("numeric", "boolean"):
            return None
        return float(cell) if abs(cell) <= 1e308 or isinstance(cell, float) else np.inf

    def _read_text(self, text: str) -> float | None:
        if self.kind == "datetime":
            value = parse_date(text, bool(self.day_first))
            if self.day_first is None and value != parse_date(text, True):
                return None
            return parse_period(text) if value is None else value
        if self.kind == "timedelta":
            return parse_duration(text)
        if self.kind == "boolean" and text.lower() in ("true", "false"):
            return float(text.lower() == "true")
        if self.decimal is None:
            return parse_number(text)
        amount = parse_amount(text, self.decimal)
        if amount is None:
            return None
        # Among percentages, a bare 12 could mean 12% or 1200%.
        is_bare = not amount[1] and (self.unit != "%" or amount[0] == 0)
        return amount[0] if is_bare or amount[1] == self.unit else None


def infer_quantity(column: Column, counts: np.ndarray, rules: Version = CURRENT) -> Quantity | None:
    """Decide how to read a column whose rows count `counts` times; None means categories."""
    if column.cells is None:
        is_empty = column.values.dtype.kind == "f" and np.isnan(column.values).all()
        return Quantity(column.name, "empty" if is_empty else column.kind, rules=rules)
    filled, marked = _tally(column.cells, np.bincount(column.values, counts, len(column.cells)))
    if not filled:
        return None if marked else Quantity(column.name, "empty", rules=rules)
    cells = sorted(filled, key=str)
    marks = sorted(MISSING_MARKS) if marked else []
    if all(str(cell).lower() in ("true", "false") for cell in cells):
        return Quantity(column.name, "boolean", missing_marks=marks, rules=rules)

    readings = _plausible_readings(column.name, cells, filled)
    if not readings:
        return None
    values = [[reading.read(cell) for cell in cells] for reading in readings]
    shares = [_share(cells, read, filled) for read in values]
    best = int(np.argmax(shares))  # a tie goes to the first, which is the strictest reading
    if shares[best] < _NEARLY_ALL:
        return None
    reading = readings[best]
    odd = [cell for cell, value in zip(cells, values[best], strict=True) if value is None]
    if odd:
        if not all(isinstance(cell, str) for cell in odd):
            return None
        few = len(cells) <= _FEW_LEVELS
        outcome = "it is read as categories" if few else "such values are read as missing"
        warn(
            f"Column {column.name!r} is nearly all {reading.kind} but holds {odd[0]!r:.60}, so "
            f"{outcome}. Correct the values, or name the column in categorical_features."
        )
        if few:
            return None
    read = [(c, v) for c, v in zip(cells, values[best], strict=True) if v is not None]
    rivals = [rival for rival, share in zip(values, shares, strict=True) if share == shares[best]]
    if reading.kind == "numeric":
        _ambiguity.check_numbers(column.name, read)
    elif reading.kind == "datetime":
        _ambiguity.check_year_first(column.name, read)
    if reading.decimal is not None or reading.day_first is not None:
        _warn_if_ambiguous(reading, cells, rivals)
    return replace(
        reading,
        missing_marks=marks,
        skips_text=bool(odd),
        layouts=sorted(
            filter(None, {_ambiguity.layout_of(cell, reading.kind) for cell, _ in read})
        ),
        rules=rules,
    )


def is_blank(column: Column) -> bool:
    """Tell whether a column of cells holds only missing values and marks for them."""
    return column.cells is not None and not _tally(column.cells, np.ones(len(column.cells)))[0]


def _tally(cells: list[Any], counts: np.ndarray) -> tuple[dict[Any, float], bool]:
    """Count the filled cells, and tell whether any text only marks a missing value."""
    filled: dict[Any, float] = {}
    marked = False
    for cell, count in zip(cells, counts.tolist(), strict=True):
        if isinstance(cell, str) and cell.casefold() in MISSING_MARKS:
            marked = True
        elif cell is not None:
            filled[cell] = filled.get(cell, 0) + count
    return filled, marked


def _share(cells: list[Any], values: list[float | None], filled: dict[Any, float]) -> float:
    weights = np.array([filled[cell] for cell in cells])
    return float(weights[[value is not None for value in values]].sum() / weights.sum())


def _plausible_readings(name: Any, cells: list[Any], filled: dict[Any, float]) -> list[Quantity]:
    """List the readings that suit a sample of the cells, strictest first."""
    sample = cells[:: max(1, len(cells) // _SAMPLE_SIZE)]
    amounts = (parse_amount(c, mark) for c in sample if isinstance(c, str) for mark in ".,")
    units = Counter(amount[1] for amount in amounts if amount and amount[1])
    unit = units.most_common(1)[0][0] if units else ""
    readings = [
        Quantity(name, "numeric"),
        Quantity(name, "numeric", decimal=".", unit=unit),
        Quantity(name, "numeric", decimal=",", unit=unit),
        Quantity(name, "datetime"),
        Quantity(name, "datetime", day_first=False),
        Quantity(name, "datetime", day_first=True),
        Quantity(name, "timedelta"),
    ]
    return [r for r in readings if _share(sample, [r.read(c) for c in sample], filled) >= 0.5]


def _warn_if_ambiguous(reading: Quantity, cells: list[Any], rivals: list[list[Any]]) -> None:
    for cell, *values in zip(cells, *rivals, strict=True):
        if len(set(values)) > 1:
            choice = "month first" if reading.kind == "datetime" else "with a decimal point"
            warn(
                f"Column {reading.name!r} holds {cell!r:.60}, which can be read in two ways. It is "
                f"read {choice}; if that is wrong, convert the column before fitting."
            )
            return
