"""What a date says beside its instant: its place in the day, the week, the month and the year."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

import numpy as np

from sknumembed.encoding._containers import Choice, Column, Table
from sknumembed.encoding._features import Feature, Role
from sknumembed.encoding._kind import Kind
from sknumembed.encoding._parsing import Zone, offset_of, offsets_in, zone_of
from sknumembed.encoding._rules import Rules, refuse

# Only encoders of version 2 have "yearday". It jumps at New Year, and so did their predictions.
DatePart = Literal["hour", "weekday", "monthday", "monthend", "yearsin", "yearcos", "yearday"]
AS_WRITTEN = "as written"  # in the place of a zone: each date is read by its own clock
_DAY = 86_400
_MAX_PAIRED_DATES = 5  # the gaps between date columns grow with the square of their number
# The days that a column must span for a part to be read. Within one month or year, the place in it
# rises with the date itself, and a model would take a trend for a cycle.
_MIN_SPANS: dict[DatePart, int] = {
    "hour": 0,
    "weekday": 0,
    "monthday": 31,
    "monthend": 31,
    "yearsin": 366,
    "yearcos": 366,
}


@dataclass
class Calendar:
    """The parts of one date column that are read, and the zone in which they are."""

    column: int
    zone: Zone
    parts: list[DatePart]

    @classmethod
    def learn(cls, index: int, column: Column, seconds: np.ndarray, keep_all: bool) -> "Calendar":
        calendar = cls(index, column_zone(column), list(_MIN_SPANS))
        is_filled = ~np.isnan(seconds)
        values = [part[is_filled] for part in calendar.encode(column, seconds)]
        # A stream's first chunk may span a single day, so all parts are kept. It does show whether
        # the dates have times.
        if keep_all:
            has_times = values[0].any() or not is_filled.any()
            calendar.parts = [part for part in calendar.parts if has_times or part != "hour"]
        else:
            span = np.ptp(seconds[is_filled]) / _DAY if is_filled.any() else 0
            calendar.parts = [
                part
                for part, own in zip(calendar.parts, values, strict=True)
                if span > _MIN_SPANS[part] and np.ptp(own)
            ]
        return calendar

    def features(self) -> list[Feature]:
        return [Feature(self.column, Role.CALENDAR, i, part) for i, part in enumerate(self.parts)]

    @property
    def has_zone(self) -> bool:
        """Whether dates are moved to a zone other than UTC before their parts are read."""
        return bool(self.zone) and self.zone != AS_WRITTEN

    def encode(self, column: Column, seconds: np.ndarray) -> list[np.ndarray]:
        """Return the parts of the column's dates, whose instants are `seconds`."""
        local = seconds + self._offsets(column, seconds)
        days = np.floor(local / _DAY)
        (month, next_month), (year, next_year) = _bounds(days, "M"), _bounds(days, "Y")
        angle = 2 * np.pi * (days - year) / (next_year - year)
        values = {
            "hour": (local - days * _DAY) / 3600,
            "weekday": (days + 3) % 7,  # 1970 began on a Thursday
            "monthday": days - month + 1,
            "monthend": next_month - days - 1,
            "yearsin": np.sin(angle),
            "yearcos": np.cos(angle),
            "yearday": days - year,
        }
        return [values[part] for part in self.parts]

    def _offsets(self, column: Column, seconds: np.ndarray) -> np.ndarray | int:
        if self.zone != AS_WRITTEN:
            return offsets_in(self.zone, seconds)
        if column.cells is None:
            return offsets_in(column.zone, seconds)
        return np.array([offset_of(cell) or 0 for cell in column.cells])[column.values]

    def check_zone(self, column: Column, seconds: np.ndarray, rules: Rules) -> None:
        """Check that dates have a zone if those at fit did: else they may be local or UTC."""
        if not self.has_zone:
            return
        is_naive: Any = column.zone is None
        if column.cells is not None:
            is_naive = np.array([zone_of(cell) is None for cell in column.cells])[column.values]
        if (is_naive & ~np.isnan(seconds)).any():
            message = (
                f"Column {column.name!r} had the time zone {self.zone!r} at fit and now has times "
                "without one, which may be local or UTC. Give them their zone, as tz_localize does."
            )
            refuse(message, rules)


def learn_calendars(
    table: Table, columns: Sequence[Kind], dates: Choice, keeps_all_parts: bool
) -> tuple[list[Calendar], list[list[int]]]:
    """Return the calendars of the date columns, and the pairs of columns whose gap is a feature."""
    calendars, paired = [], []
    for index, known in enumerate(columns):
        role = known.features(index)[0].role
        if dates.named[index] and role not in (Role.DATE, Role.UNFILLED):
            raise ValueError(f"calendar_features names column {known.name!r}, which has no dates.")
        if dates.named[index] or (dates.is_auto and role is Role.DATE):
            column = known.cells(table, index)
            seconds, *_ = known.encode_features(column)
            calendar = Calendar.learn(index, column, seconds, keeps_all_parts)
            calendars += [calendar] if calendar.parts else []
            paired += [index] if role is Role.DATE or keeps_all_parts else []
    pairs = combinations(paired, 2) if len(paired) <= _MAX_PAIRED_DATES else ()
    return calendars, [list(pair) for pair in pairs]


def column_zone(column: Column) -> Zone:
    """Return the zone of the column's dtype, or the named zone that all its dates have.

    An offset does not tell which zone it is from, so dates that have only that keep their clocks.
    """
    if column.cells is None:
        return AS_WRITTEN if column.zone is None else column.zone
    zones = {zone_of(cell) for cell in column.cells if not isinstance(cell, str | None)}
    zone = zones.pop() if len(zones) == 1 else None
    return zone if isinstance(zone, str) else AS_WRITTEN


def _bounds(days: np.ndarray, unit: str) -> np.ndarray:
    """Return the first day of the month or year that holds each day, and that of the next."""
    periods = np.nan_to_num(days).astype("datetime64[D]").astype(f"datetime64[{unit}]")
    following = periods + np.array(1, f"timedelta64[{unit}]")
    return np.stack([periods, following]).astype("datetime64[D]").astype(np.int64)
