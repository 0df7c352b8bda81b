"""What a date says beside its instant: the time of day, the weekday and the place in the year."""

import datetime as dt
import re
from dataclasses import dataclass
from itertools import compress
from typing import Literal, get_args
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from sknumembed.encoding._parsing import parse_offset

Part = Literal["hour", "weekday", "yearday"]
Zone = str | int | None  # a name such as "Europe/Berlin", seconds east of UTC, or none at all
_DAY = 86_400
_STEP = 900  # zones change their offset only at whole quarters of an hour
_FIRST, _LAST = -62e9, 253e9  # the seconds that `datetime` can hold
_SAMPLE_SIZE = 300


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
        kept = [len(np.unique(part)) > 1 for part in values]
        if keep_all:  # a stream's first chunk may be one date, but shows whether times are given
            kept = [bool(values[0].any()) or not len(values[0]), True, True]
        calendar.parts = list(compress(calendar.parts, kept))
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


def common_zone(zones: list[Zone], seconds: np.ndarray) -> Zone:
    """Return the zone of dates that each have their own, or None if no one zone gives them all.

    Text and fixed offsets show daylight saving only as a change of offset. They get the first
    named zone that has those offsets at those instants.
    """
    if len(set(zones)) == 1:
        return zones[0]
    if not zones or not all(isinstance(zone, int) for zone in zones):
        return None
    order = np.argsort(seconds)
    sample = order[:: 1 + len(order) // _SAMPLE_SIZE]
    offsets = np.array(zones)
    for name in sorted(name for name in available_timezones() if "/" in name):
        calendar = Calendar(0, name, [])
        # Most zones fail at once, on the first dates.
        stages = sample[:2], sample, order
        if all(np.all(calendar._offsets(seconds[rows]) == offsets[rows]) for rows in stages):
            return name
    return None


def zone_of(cell: object) -> Zone:
    """Name the zone of a date, whether it comes from zoneinfo, pytz or dateutil, or from text."""
    if isinstance(cell, str):
        return parse_offset(cell)
    if not isinstance(cell, dt.datetime) or (offset := cell.utcoffset()) is None:
        return None
    name = getattr(cell.tzinfo, "key", None) or getattr(cell.tzinfo, "zone", None)
    if not name and (match := re.match(r"tzfile\('(?:.*zoneinfo/)?(\w[^']*)'", repr(cell.tzinfo))):
        name = match[1]
    return str(name) if name and name != "UTC" else int(offset.total_seconds())
