"""Time zones: which one a date has, and how far its clock is from UTC."""

import datetime as dt
import re
from zoneinfo import ZoneInfo

import numpy as np

from sknumembed.encoding._parsing import parse_datetime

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
