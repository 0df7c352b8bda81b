"""How a column spells its numbers, dates or durations, and the value of one cell under that."""

import datetime as dt
import re
from dataclasses import dataclass, field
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
MAGNITUDES = {"k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6}
MAGNITUDES |= {"b": 1e9, "bn": 1e9, "billion": 1e9}
_WITH_MAGNITUDE = re.compile(rf"({_CURRENCY})?({'|'.join(MAGNITUDES)})((?: |{SYMBOL.pattern}).*)?")
_BOUND = re.compile(r"^[<>≤≥]|(?<=\d)\+")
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


def split_magnitude(unit: str) -> tuple[str, str, str]:
    """Split a unit such as "$k" or "m view" around its magnitude, which is "" if it has none."""
    match = _WITH_MAGNITUDE.fullmatch(unit)
    return (match[1] or "", match[2], match[3] or "") if match else (unit, "", "")


def is_numbered_name(text: str) -> bool:
    """Tell "shop 12" and "rs12", which name things, from the amounts "USD 12" and "pH 7.2"."""
    return bool(_NUMBERED.match(text.lower()))


# Ambiguous spellings: "01/02/23" lacks a century, and "20:00" beside "1:05:00" may be minutes.
TimeLayout = Literal["short year", "h:m", "h:m:s"]
# These are stored as the `unit` of a column whose numbers are dates or seasons.
SERIAL_DAYS = "serial days"  # dates that fit was given as a spreadsheet's numbers
COMPACT_DAYS = "compact days"  # dates such as 20240320, which may as well be ids
SEASONS = "seasons"  # years written as "2011-12"
MULTIPLIERS = "%", "k", "m"  # among "5%" or "5k", a bare 12 has two meanings


@dataclass
class Notation:
    """The choices that fit has made among the possible meanings of a column's cells."""

    name: str | int
    kind: str  # "numeric", "boolean", "datetime", "timedelta", or "empty" if never filled
    decimal: str | None = None  # None admits only numbers that read the same with either mark
    unit: str = ""  # the text around numbers; for dates a kind of days, or quarters such as "Q-MAR"
    day_first: bool | None = None  # None admits only dates that read the same both ways
    rules: Version = CURRENT
    # The further units that are read, and what their numbers are multiplied by. One with a factor
    # of 1 is not converted, so only a level can tell it from `unit`.
    factors: dict[str, float] = field(default_factory=dict)

    def layout_of(self, cell: Any) -> TimeLayout | None:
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

    def beside_number(self, cell: Any) -> str:
        """Return the bound and the unit of a readable cell, as far as its value leaves them out."""
        if self.kind != "numeric" or self.unit == SEASONS:
            return ""
        text = ascii_digits(cell) if isinstance(cell, str) else ""
        number, unit = (self._read_amount(text) or (0, "")) if text else (cell, "")
        is_other = number and unit != self.unit and self.factors.get(unit) == 1
        return "".join(_BOUND.findall(text)) + (f" in {unit or 'no unit'}" if is_other else "")

    def _read_text(self, text: str) -> float | None:
        if self.kind == "timedelta":
            return _parsing.parse_duration(text)
        if self.kind == "boolean" and text.lower() in TRUTHS:
            return float(TRUTHS[text.lower()])
        if self.kind == "datetime":
            number = parse_number(text)
            return self._read_date(text) if number is None else self.read(number)
        if self.unit == SEASONS:
            return _parsing.parse_season(text) or parse_number(text)
        if (amount := self._read_amount(text)) is None:
            return None
        number, unit = amount
        if unit in self.factors:
            return float(f"{number * self.factors[unit]:.15g}")  # 1.1k is exactly 1100
        if not unit:
            return None if number and self.unit in MULTIPLIERS else number
        # If fit saw plain numbers, a currency's sign adds nothing to them.
        return (
            number if unit == self.unit or (not self.decimal and SYMBOL.fullmatch(unit)) else None
        )

    def _read_amount(self, text: str) -> tuple[float, str] | None:
        if self.decimal != "," and (number := parse_number(text)) is not None:
            return number, ""
        if not (self.decimal or (self.decimal is None and RULES[self.rules].reads_by_meaning)):
            return None
        amounts = {parse_amount(text, mark) for mark in self.decimal or ".,"} - {None}
        return amounts.pop() if len(amounts) == 1 else None

    def _read_date(self, text: str) -> float | None:
        if (value := _parsing.parse_compact_date(text)) is None:
            value = _parsing.parse_date(text, bool(self.day_first))
        if self.day_first is None and not text[:4].isdigit():
            other = _parsing.parse_date(text, day_first=True)
            if None not in (value, other) and value != other:
                return None
            value = other if value is None else value
        return _parsing.parse_period(text, self.unit) if value is None else value
