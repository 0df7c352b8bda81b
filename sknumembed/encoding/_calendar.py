"""What a date says beside its instant: the time of day, the weekday and the place in the year."""

import datetime as dt
import re
from dataclasses import dataclass
from typing import Literal, get_args
from zoneinfo import ZoneInfo

import numpy as np

Part = Literal["hour", "weekday", "yearday"]
Zone = str | int | None  # a name such as "Europe/Berlin", seconds east of UTC, or none at all
_DAY = 86_400
_STEP = 900  # zones change their offset only at whole quarters of an hour
_FIRST, _LAST = -62e9, 253e9  # the seconds that `datetime` can hold


@dataclass
class Calendar:
    """The parts of one date column that varied at fit, and the zone in which they are read."""

    column: int
    zone: Zone
    parts: list[Part]

    @classmethod
    def learn(cls, column: int, seconds: np.ndarray, zone: Zone, keep_all: bool) -> "Calendar":
        calendar = cls(column, zone, list(get_args(Part)))
        values = calendar.encode(seconds[~np.isnan(seconds)])
        varying = [part for part, v in zip(calendar.parts, values, strict=True) if np.ptp(v) > 0]
        # A stream's first chunk may be a single day, but will show whether times are given.
        calendar.parts = [p for p in calendar.parts if p in varying or (keep_all and p != "hour")]
        return calendar

    def encode(self, seconds: np.ndarray) -> list[np.ndarray]:
        local = seconds + self._offsets(seconds)
        days = np.floor(local / _DAY)
        dates = np.nan_to_num(days).astype("datetime64[D]")
        values = {
            "hour": (local - days * _DAY) / 3600,
            "weekday": (days + 3) % 7,  # 1970 began on a Thursday
            "yearday": days - dates.astype("datetime64[Y]").astype(dates.dtype).astype(np.int64),
        }
        return [values[part] for part in self.parts]

    def _offsets(self, seconds: np.ndarray) -> np.ndarray | int:
        if not isinstance(self.zone, str):
            return self.zone or 0
        steps = np.nan_to_num(seconds).clip(_FIRST, _LAST) // _STEP
        distinct, rows = np.unique(steps, return_inverse=True)
        zone, start = ZoneInfo(self.zone), dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
        instants = (start + dt.timedelta(seconds=step * _STEP) for step in distinct.tolist())
        offsets = [instant.astimezone(zone).utcoffset() or dt.timedelta() for instant in instants]
        return np.array([offset.total_seconds() for offset in offsets])[rows]


def zone_of(cell: object) -> Zone:
    """Name the zone of a date, whether it comes from zoneinfo, pytz or dateutil."""
    if not isinstance(cell, dt.datetime) or (offset := cell.utcoffset()) is None:
        return None
    name = getattr(cell.tzinfo, "key", None) or getattr(cell.tzinfo, "zone", None)
    if not name and (match := re.match(r"tzfile\('(?:.*zoneinfo/)?(\w[^']*)'", repr(cell.tzinfo))):
        name = match[1]
    return str(name) if name and name != "UTC" else int(offset.total_seconds())
