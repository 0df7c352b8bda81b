"""How a column spells its numbers, dates or durations, and the value of one cell under that."""

import datetime as dt
import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from sknumembed.encoding import _parsing
from sknumembed.encoding._cells import TRUTHS
from sknumembed.encoding._parsing import parse_number
from sknumembed.encoding._rules import CURRENT, RULES, Version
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
class Notation:
    """The choices that fit has made among the possible meanings of a column's cells."""

    name: str | int
    kind: str  # "numeric", "boolean", "datetime", "timedelta", or "empty" if never filled
    decimal: str | None = None  # None admits only numbers that read the same with either mark
    unit: str = ""  # the text around numbers; for dates `SERIAL_DAYS`, or quarters such as "Q-MAR"
    day_first: bool | None = None  # None admits only dates that read the same both ways
    rules: Version = CURRENT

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
