"""Plain numbers, and dates, time zones and durations as people type them."""

import datetime as dt
import re
from contextlib import suppress
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

MISSING_MARKS = frozenset(
    ["?", "-", "--", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none"]
)

_PLAIN = re.compile(r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|inf|infinity)", re.I | re.A)

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), start=1)
    for spelling in (name, name[:3], name[:4])
}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)(?:\2(\d\d?))?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)")
_DAY_MONTH = re.compile(r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?[ -]?(?P<m>[a-z]+)[., -]*(?P<y>\d{2,4})")
_MONTH_DAY = re.compile(r"(?P<m>[a-z]+)\.? (?P<d>\d\d?)(?:st|nd|rd|th)?,? (?P<y>\d{4})")
_CLOCK = r"([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?"
_ZONE = r"(?:(z|utc?|gmt|[ecmp][sd]t)|([+-]\d\d):?(\d\d))(?: \([^()]*\))?"
_TIME_OF_DAY = re.compile(rf",?[ t]{_CLOCK} ?([ap]m)? ?(?:{_ZONE})?$")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ")
_ASCTIME = re.compile(r"^([a-z]{3} \d\d?) (\d\d:\d\d.{0,9}?) (\d{4})\b")  # the year comes last
# The hours behind UTC that RFC 5322 gives these names.
_MAIL_ZONES = {"edt": 4, "est": 5, "cdt": 5, "cst": 6, "mdt": 6, "mst": 7, "pdt": 7, "pst": 8}
_DURATION = re.compile(rf"(?=.)(?:(-?\d+) days?(?:,? \+?|$))?(?:{_CLOCK})?")
# Months and years are left out, as they have no fixed length. pandas gives the days a sign.
_ISO_CLOCK = r"T(?=.)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?"
_ISO_DURATION = re.compile(rf"(-?)P(?=.)(?:(\d+)W)?(?:(-?\d+)D)?(?:{_ISO_CLOCK})?", re.A)
_YEAR, _PART = r"(?P<y>[12]\d{3})", r"(?P<part>[a-z]{3,9}|q[1-4]|[mw]\d\d?)"
# "FY24", "FY2024" and "2023/24" all name the fiscal year that ends in 2024.
_FISCAL_YEAR = r"(?:fy ?(?:(?:\d\d){1,2}[/-])?|\d{4}[/-])(?P<y>(?:19|20)?\d\d)"
_PERIODS = [
    re.compile(pattern, re.A)
    for pattern in (
        rf"{_YEAR}[ /-]?{_PART}",
        rf"{_PART}[., /-]{{0,3}}{_YEAR}",
        rf"(?P<part>\d\d?)/{_YEAR}",
        rf"{_FISCAL_YEAR}[ /-]?(?P<part>q[1-4])",
        rf"(?P<part>q[1-4])[ /-]?{_FISCAL_YEAR}",
    )
]
_SEASON = re.compile(r"([12]\d{3}) ?[-/\u2013] ?(\d\d|\d{4})", re.A)
_DATE_RANGE = re.compile(rf"({_ISO_DATE.pattern})/{_ISO_DATE.pattern}")  # a week, in pandas
_COMPACT = re.compile(r"((?:19|20)\d{6})(?:[T ]?(\d{4}(?:\d\d)?Z?))?(?:\.0)?", re.A)
_SERIAL_1970, _SERIAL_2100 = 25_569, 73_051  # days, as a spreadsheet counts them
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def parse_number(text: str) -> float | None:
    """Read a number written as a program would write it."""
    return float(text) if _PLAIN.fullmatch(text) else None


def parse_date(text: str, day_first: bool) -> float | None:
    """Read a date as seconds since 1970 UTC."""
    date = parse_datetime(text, day_first)
    return None if date is None else to_seconds(date)


def parse_compact_date(text: str) -> float | None:
    """Read 20240320, or 20240320143000 with its time."""
    if match := _COMPACT.fullmatch(text):
        with suppress(ValueError):
            return to_seconds(dt.datetime.fromisoformat(f"{match[1]}T{match[2] or '00'}"))
    return None


def parse_day_number(number: float, is_serial: bool) -> float | None:
    """Read a number among dates. Other programs' counts of days are lower than a spreadsheet's."""
    if (0 if is_serial else _SERIAL_1970) < number < _SERIAL_2100:
        return float(round((number - _SERIAL_1970) * 86400))
    return parse_compact_date(str(number)) if number else np.nan  # databases write 0 for no date


def parse_period(text: str, quarters: str) -> float | None:
    """Read a month, a quarter or a week, such as "Jan 2015" or "2015Q1", as its first instant.

    `quarters` may name the last month of a fiscal year as pandas does, such as "Q-MAR".
    """
    if match := _DATE_RANGE.fullmatch(text):
        return parse_date(match[1], day_first=False)
    if not (match := next(filter(None, (p.fullmatch(text.lower()) for p in _PERIODS)), None)):
        return None
    year, part = _with_century(int(match["y"])), match["part"]
    with suppress(ValueError):
        number = _MONTH_NUMBERS.get(part) or int(part.lstrip("qmw"))
        if part[0] == "w":
            return to_seconds(dt.date.fromisocalendar(year, number, 1))
        if part[0] == "q":
            last_month = _MONTH_NUMBERS.get(quarters[2:].lower(), 12)
            year, month = divmod(12 * (year - 1) + last_month + 3 * (number - 1), 12)
            number = month + 1
        return to_seconds(dt.date(year, number, 1))
    return None


def parse_season(text: str) -> float | None:
    """Read two years that follow each other, such as "2011-12" or "2011/2012", as the first."""
    match = _SEASON.fullmatch(text)
    return float(match[1]) if match and str(int(match[1]) + 1).endswith(match[2]) else None


def parse_datetime(text: str, day_first: bool) -> dt.datetime | None:
    """Read a date, with or without a weekday, a time and an offset."""
    if _ISO_DATE.match(text):
        with suppress(ValueError):
            return dt.datetime.fromisoformat(text)
    clock: list[Any] = []
    date = _WEEKDAY.sub("", text.lower())
    if ":" in date:
        date, *clock = _TIME_OF_DAY.split(_ASCTIME.sub(r"\1 \3 \2", date))
    if (fields := _calendar_fields(date, day_first)) is None:
        return None
    year, month, day = fields
    hour, minute, second, half, name, zone_hour, zone_minute, _ = clock or [""] * 8
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    offset = _MAIL_ZONES.get(name, 0) * -60
    if zone_hour:
        offset = int(zone_hour) * 60 + int(zone_hour[0] + zone_minute)
    with suppress(ValueError, OverflowError):
        zone = dt.timezone(dt.timedelta(minutes=offset)) if name or zone_hour else None
        time = dt.timedelta(hours=hours, minutes=int(minute or 0), seconds=float(second or 0))
        return dt.datetime(_with_century(year), month, day, tzinfo=zone) + time
    return None


def _with_century(year: int) -> int:
    return year if year >= 100 else year + (1900 if year >= 69 else 2000)  # the POSIX pivot


def has_short_year(date: str) -> bool:
    """Tell whether text that `parse_date` reads leaves out the century."""
    if date[:4].isdigit() or (date[-4:].isdigit() and ":" not in date):
        return False
    return not re.search(r"\d{3}|fy", _TIME_OF_DAY.sub("", date.lower()))


def _calendar_fields(text: str, day_first: bool) -> tuple[int, int, int] | None:
    if match := _YEAR_FIRST.fullmatch(text):
        if match[2] == "." and not match[4]:
            return None  # a decimal number
        return int(match[1]), int(match[3]), int(match[4] or 1)
    if match := _YEAR_LAST.fullmatch(text):
        if match[2] != "/" and len(match[4]) == 2 and len(text) < 8:
            return None  # more likely a version or a code, such as 1.2.10
        day, month = (match[1], match[3]) if day_first else (match[3], match[1])
        return int(match[4]), int(month), int(day)
    match = _DAY_MONTH.fullmatch(text) or _MONTH_DAY.fullmatch(text)
    if match and match["m"] in _MONTH_NUMBERS:
        return int(match["y"]), _MONTH_NUMBERS[match["m"]], int(match["d"])
    return None


def parse_duration(text: str) -> float | None:
    """Read "13:05", "13:05:30", "2 days 13:05:30" or ISO's "P2DT13H5M30S" as seconds."""
    if match := _ISO_DURATION.fullmatch(text):
        weeks, days, hours, minutes, seconds = map(float, match.groups(default="0")[1:])
        total = (weeks * 7 + days) * 86400 + hours * 3600 + minutes * 60 + seconds
        return -total if match[1] else total
    match = _DURATION.fullmatch(text)
    if match is None:
        return None
    days, hours, minutes, seconds = (float(field) for field in match.groups(default="0"))
    return days * 86400 + hours * 3600 + minutes * 60 + seconds


def to_seconds(value: Any) -> float:
    """Convert one date, time or duration. A date without a zone counts as UTC."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return float(array_to_seconds(np.array([value]))[0])
    if isinstance(value, dt.time):
        return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    if isinstance(value, dt.date):
        if not isinstance(value, dt.datetime):
            value = dt.datetime(value.year, value.month, value.day)
        value = (value if value.tzinfo else value.replace(tzinfo=dt.UTC)) - _EPOCH
    return float(value.days * 86400 + value.seconds + value.microseconds / 1e6)


def array_to_seconds(values: np.ndarray) -> np.ndarray:
    """Convert datetime64 or timedelta64 values, with the same rounding for every unit."""
    whole = values.astype(f"{values.dtype.kind}8[s]")
    fraction = (values - whole) / np.timedelta64(1, "s")  # NaN where the value is NaT
    return np.asarray(whole.astype(np.int64) + fraction)


Zone = str | int | None  # a name such as "Europe/Berlin", seconds east of UTC, or none at all
_STEP = 900  # zones change their offset only at whole quarters of an hour
_FIRST, _LAST = -62e9, 253e9  # the seconds that `datetime` can hold


def offset_of(cell: object) -> int | None:
    """Return the seconds east of UTC that a date, or its text, states."""
    if isinstance(cell, str):
        cell = parse_datetime(cell, day_first=False) or parse_datetime(cell, day_first=True)
    offset = cell.utcoffset() if isinstance(cell, dt.datetime) else None
    return None if offset is None else int(offset.total_seconds())


def zone_of(cell: object) -> Zone:
    """Return a date's named zone, from zoneinfo, pytz or dateutil, or else its offset."""
    tzinfo = getattr(cell, "tzinfo", None)
    name = getattr(tzinfo, "key", None) or getattr(tzinfo, "zone", None)
    if not name and (match := re.match(r"tzfile\('(?:.*zoneinfo/)?(\w[^']*)'", repr(tzinfo))):
        name = match[1]
    return str(name) if name and name != "UTC" else offset_of(cell)


def offsets_in(zone: Zone, seconds: np.ndarray) -> np.ndarray | int:
    """Return how many seconds the zone's clocks are ahead of UTC at each instant."""
    if not isinstance(zone, str):
        return zone or 0
    steps = np.nan_to_num(seconds).clip(_FIRST, _LAST) // _STEP
    distinct, rows = np.unique(steps, return_inverse=True)
    tzinfo, start = ZoneInfo(zone), dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
    instants = (start + dt.timedelta(seconds=step * _STEP) for step in distinct.tolist())
    return np.array([offset_of(instant.astimezone(tzinfo)) for instant in instants])[rows]
