"""Columns that hold quantities: numbers, bools, dates and durations, also when typed as text."""

import datetime as dt
import re
import time
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from sknumembed._warnings import warn
from sknumembed.encoding import _parsing
from sknumembed.encoding._cells import NUMBER_TYPES, TRUTHS
from sknumembed.encoding._containers import Column
from sknumembed.encoding._parsing import parse_number
from sknumembed.encoding._rules import CURRENT, RULES, Version, refuse
from sknumembed.encoding._tokenizer import ascii_digits

SYMBOL = re.compile("[$¢£¥\u0e3f\u20a0-\u20c0]")
_CURRENCY = (
    rf"[a-z]{{0,3}}{SYMBOL.pattern}|usd|eur|gbp|jpy|cny|rmb|chf|cad|aud|nzd|inr|brl|mxn|zar|rub|"
    "sek|nok|dkk|pln|czk|huf|try|krw|sgd|hkd|idr|php|thb|myr|vnd|pkr|aed|sar|ngn|kes|rs|rp|kr"
)
_PRINTED = re.compile(r"(?:decimal|np\.\w+)\('?([^']*)'?\)")
_BRACKETS = re.compile(r"([^\d(]*+)\(([^()]*+)\)(\D*)")  # an accountant's minus sign
_NOTHING = re.compile(rf"({SYMBOL.pattern}) ?-|- ?({SYMBOL.pattern})")  # and an accountant's zero
# A bound, a sign, a currency or a word, the digits, a minus sign behind them, and a unit.
# In "12,-" the dash stands for no cents, and "12.jpg" and "12@example.org" have no unit.
_AMOUNT = re.compile(
    rf"(?:[<>]=?|[≤≥~≈])? ?([+-]?)(?:({_CURRENCY})\.? ?|([a-z]{{2,12}})[.:]? )?"
    r"([+-]?[.,]?\d(?:[\d.,']|\ (?=\d))*+(?:e[+-]?\d+)?)(?:(?<=[.,])--?|(-)(?!\S))?\+? ?"
    rf"((?<!\.)(?:[^\W\d_]|[%‰°\"]|{SYMBOL.pattern}|/(?=\D|5$|100?$))[^@]{{0,24}})?"
)
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(?:(?:,\d\d)*[, ']\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(?:[. ']\d{3})+(?:,\d*)?"),
}
_PLURAL = re.compile(r"(?<=[a-z]{2})s?\.?$")
_NUMBERED = re.compile(rf"(?!(?:{_CURRENCY})[ .]|[a-z]*{SYMBOL.pattern})[a-z]\D*\d+(?![\d.,])")


def parse_amount(text: str, decimal: str) -> tuple[float, str] | None:
    """Read a number, and the text around it as its unit. "<5" and "5+" are their bound, 5."""
    text, is_negative = text.lower(), False
    if match := _NOTHING.fullmatch(text):
        return 0.0, match[1] or match[2]
    if ")" in text:
        if match := _PRINTED.fullmatch(text):
            text = match[1]
        elif match := _BRACKETS.fullmatch(text):
            text, is_negative = "".join(match.groups()), True
    if (match := _AMOUNT.fullmatch(text)) is None:
        return None
    sign, currency, word, digits, minus, after = match.groups(default="")
    if _GROUPED[decimal].fullmatch(digits):
        digits = re.sub(rf"[^-+\d{decimal}]", "", digits)
    elif decimal == "," and "." in digits:
        return None
    if (number := parse_number(sign + digits.replace(decimal, "."))) is None:
        return None
    number = -abs(number) if is_negative or minus else number
    after = "th" if after in ("st", "nd", "rd") else _PLURAL.sub("", after, 1)
    return (number / 100 if after == "%" else number), currency + word + after


def is_numbered_name(text: str) -> bool:
    """Tell "shop 12" and "rs12", which name things, from the amounts "USD 12" and "pH 7.2"."""
    return bool(_NUMBERED.match(text.lower()))


# Ambiguous spellings: "01/02/23" lacks a century, and "20:00" beside "1:05:00" may be minutes.
Layout = Literal["short year", "h:m", "h:m:s"]
SERIAL_DAYS = "serial days"  # the unit of dates that fit was given as a spreadsheet's numbers
_MULTIPLIERS = "%", "k", "m"  # among "5%" or "5k", a bare 12 has two meanings


@dataclass
class Quantity:
    """How one column's cells become float64 values. Dates and durations become seconds."""

    name: str | int
    kind: str  # "numeric", "boolean", "datetime", "timedelta", or "empty" if never filled
    decimal: str | None = None  # None admits only numbers that read the same with either mark
    unit: str = ""  # the text around numbers; for dates `SERIAL_DAYS`, or quarters such as "Q-MAR"
    day_first: bool | None = None  # None admits only dates that read the same both ways
    missing_marks: list[str] = field(default_factory=list)
    layouts: list[Layout] = field(default_factory=list)  # those of the text at fit
    rules: Version = CURRENT
    skips_text: bool = False  # whether fit met odd cells, so that more of them are no news

    def encode(self, column: Column) -> np.ndarray:
        if self.kind == "empty":
            return np.full(len(column.values), np.nan)
        is_alike = column.kind == self.kind or (column.kind, self.kind) == ("boolean", "numeric")
        if is_alike and self.unit != "%":
            return column.values
        if column.quarters and self.unit.startswith("Q-") and column.quarters != self.unit:
            raise ValueError(
                f"Column {self.name!r} holds the quarters {column.quarters}, but fit saw "
                f"{self.unit}, whose years end in another month. Write them as they were at fit."
            )
        codes, cells = column.factorized()
        values, odd = np.full(len(cells), np.nan), []
        marks = RULES[self.rules].missing_marks.union(self.missing_marks)
        for code, cell in enumerate(cells):
            if cell is not None and not (isinstance(cell, str) and cell.casefold() in marks):
                if (value := self.read(cell)) is None or abs(value) == np.inf:
                    odd.append(code)
                else:
                    values[code] = value
        if odd:
            self._check_odd(column, codes, cells, odd)
        if self.kind == "boolean" or self.unit == "%":
            self._check_scale(column, codes, cells, values)
        elif self.kind != "numeric":
            self._check_layouts(cells, values)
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

    def _check_odd(
        self, column: Column, codes: np.ndarray, cells: list[Any], odd: list[int]
    ) -> None:
        """A few odd cells are missing, as they are at fit. Many mean that the column changed."""
        rows = np.flatnonzero(np.isin(codes, odd))
        allowed = len(codes) / 2 + 10 if self.skips_text else len(codes) / 10
        cell, unit = cells[codes[rows[0]]], f" in {self.unit!r}" * bool(self.unit)
        problem = f"fit takes the column as {self.kind}{unit}, and this is not such a finite value"
        if self.kind == "datetime" and not isinstance(cell, str):
            problem += ". A number may count days or seconds, from more than one start"
        elif self.kind in ("numeric", "datetime"):
            problem += ", or can be read in two ways"
        remedy = "Correct it, make it missing, or fit with the column in categorical_features"
        is_infinite = any(self.read(cells[code]) is not None for code in odd)
        if len(rows) > allowed or is_infinite or not RULES[self.rules].reads_by_meaning:
            raise ValueError(column.error_message(rows[0], cell, f"{problem}. {remedy}"))
        if not self.skips_text:
            warn(column.error_message(rows[0], cell, f"{problem}. It is read as missing. {remedy}"))

    def _check_scale(
        self, column: Column, codes: np.ndarray, cells: list[Any], values: np.ndarray
    ) -> None:
        """Name the first number that has two meanings among bools or percentages."""
        for code in np.flatnonzero(np.nan_to_num(values)).tolist():
            if self.kind == "boolean" and values[code] != 1:
                problem = "fit saw only true and false. Pass bools, or fit again on numbers"
            elif self.unit == "%" and not isinstance(cells[code], str):
                problem = f"among percentages, this may be {values[code]:g}% or {values[code]:.0%}"
                problem += ". Write the percent sign, or convert the column before fitting"
            else:
                continue
            message = column.error_message(int(np.argmax(codes == code)), cells[code], problem)
            return refuse(message, RULES[self.rules])

    def _check_layouts(self, cells: list[Any], values: np.ndarray) -> None:
        """Warn of a date or a duration that is ambiguous beside the layouts of fit."""
        for cell, value in zip(cells, values.tolist(), strict=True):
            layout = self.layout_of(cell) if value == value else None
            if layout == "short year" and (layout not in self.layouts or value > time.time()):
                year = np.datetime64(int(value), "s").astype("datetime64[Y]")
                problem = f"whose two-digit year is read as {year}. Write four digits"
            elif layout and {layout, *self.layouts} == {"h:m", "h:m:s"}:
                problem = (
                    "and has times with both two and three parts. Two parts are read as hours and "
                    "minutes, never as minutes and seconds. Write all three parts everywhere"
                )
            else:
                continue
            return warn(f"Column {self.name!r} holds {cell!r:.60}, {problem}.")

    def layout_of(self, cell: Any) -> Layout | None:
        if not isinstance(cell, str):
            return None
        if self.kind == "datetime" and _parsing.has_short_year(cell):
            return "short year"
        if self.kind == "timedelta" and ":" in cell and "day" not in cell:
            return "h:m" if cell.count(":") == 1 else "h:m:s"
        return None

    def read(self, cell: Any) -> float | None:
        """Return the value of a clean cell, or None if it is not of this column's kind."""
        if isinstance(cell, str):
            return self._read_text(ascii_digits(cell))
        if isinstance(cell, dt.date | np.datetime64):
            return _parsing.to_seconds(cell) if self.kind == "datetime" else None
        if isinstance(cell, dt.time | dt.timedelta | np.timedelta64):
            return _parsing.to_seconds(cell) if self.kind == "timedelta" else None
        number = float(cell) if abs(cell) <= 1e308 or isinstance(cell, float) else np.inf
        if self.kind == "datetime" and RULES[self.rules].reads_by_meaning:
            return _parsing.parse_day_number(number, self.unit == SERIAL_DAYS)
        return number if self.kind in ("numeric", "boolean") else None

    def _read_text(self, text: str) -> float | None:
        if self.kind == "timedelta":
            return _parsing.parse_duration(text)
        if self.kind == "boolean" and text.lower() in TRUTHS:
            return float(TRUTHS[text.lower()])
        number = None if self.decimal == "," else _parsing.parse_number(text)
        if self.kind == "datetime":
            return self._read_date(text) if number is None else self.read(number)
        is_open = self.decimal is None and RULES[self.rules].reads_by_meaning
        if number is None and (self.decimal or is_open):
            amounts = {parse_amount(text, mark) for mark in self.decimal or ".,"}
            number, unit = found[0] if len(found := list(filter(None, amounts))) == 1 else (0, None)
            if unit != "":
                # If fit saw plain numbers, a currency's sign adds nothing to them.
                is_sign = is_open and SYMBOL.fullmatch(unit or "")
                return number if unit == self.unit or is_sign else None
        return None if number and self.unit in _MULTIPLIERS else number

    def _read_date(self, text: str) -> float | None:
        if (value := _parsing.parse_compact_date(text)) is None:
            value = _parsing.parse_date(text, bool(self.day_first))
        if self.day_first is None and not text[:4].isdigit():
            other = _parsing.parse_date(text, day_first=True)
            if None not in (value, other) and value != other:
                return None
            value = other if value is None else value
        return _parsing.parse_period(text, self.unit) if value is None else value
