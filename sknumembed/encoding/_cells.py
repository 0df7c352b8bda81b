"""What a single Python value means: missing, a category, or something we cannot use."""

import datetime as dt
import enum
import re
import unicodedata
from collections.abc import Callable, Collection, Set
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

import numpy as np

from sknumembed.encoding._parsing import parse_date, parse_number, to_seconds
from sknumembed.encoding._tokenizer import drop_invisible, fold_case

# "code" is text in capitals, such as FR or S001; "name" is any other text.
Form = Literal["bool", "number", "date", "code", "name"]

# Past this many levels a column has high cardinality: some are rare, and unseen ones are usual.
MANY_LEVELS = 30
# Exact types, because numpy's durations are a subclass of its integers.
INTEGER_TYPES = frozenset([int, np.int64, np.int32])
NUMBER_TYPES = INTEGER_TYPES | {float, np.float64, np.float32, bool, np.bool_}
YES_AND_NO = ("1", "0"), ("true", "false"), ("t", "f"), ("yes", "no"), ("y", "n")
TRUTHS = {word: word == pair[0] for pair in YES_AND_NO for word in pair}

_WHOLE_BOUND = re.compile(r"\.0(?=[,)\]])")
# Signs that can tell levels apart, as in "A-", "C#" and "1.2", are not among these.
_IDLE_MARKS = re.compile(r"""[.'"\u2018\u2019\u201c\u201d](?!\d)|[,;:!](?= |$)""")
_HYPHEN = re.compile(r"[-_](?<=[^\W\d_]{2}.)(?=[^\W\d_]{2})")


def is_missing(value: Any) -> bool:
    """Tell whether `value` is None, NaN, NaT or pandas' NA."""
    if value is None or value is np.ma.masked:
        return True
    if isinstance(value, str | Collection):
        return False
    try:
        return bool(value != value)
    except TypeError:  # pandas' NA has no truth value
        return True


def is_list(value: Any) -> bool:
    """Tell whether `value` is a list, a tuple, a set or an array."""
    return isinstance(value, list | tuple | Set) or getattr(value, "ndim", 0) > 0


def clean_text(text: str) -> str:
    """Remove what a reader cannot see: stray spaces, byte-order marks, Unicode variants."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.replace("\ufeff", "").replace("\u200b", ""))
    return " ".join(text.split())


def clean_cell(value: Any) -> Any:
    """Reduce a cell as `plain_cell` does, with a period as its start and no invisible text."""
    if isinstance(value, str) and not isinstance(value, enum.Enum):
        value = drop_invisible(value)
    elif type(value).__name__ == "Period":  # pandas'; `start_time` overflows for distant years
        return np.datetime64(value.asfreq("us", "start").ordinal, "us")
    return plain_cell(value)


def plain_cell(value: Any) -> Any:
    """Reduce a cell to None, text, a bool, a number, a date, a time or a duration."""
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        text = clean_text(value)
        # numpy spells a missing value "nan" when it turns a mixed table into strings.
        return None if text in ("", "nan") else str(text)
    if is_missing(value):
        return None
    if isinstance(value, dt.date | dt.time | dt.timedelta | np.datetime64 | np.timedelta64):
        return value
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, Real | Decimal):
        return float(value)
    if isinstance(value, complex | np.complexfloating):
        raise ValueError("Complex data not supported; split it into real and imaginary columns")
    if isinstance(value, Collection) or " at 0x" in str(value):
        raise TypeError("each argument must be a string, a number or a date; flatten or drop it")
    return str(value)  # intervals, UUIDs


def level_key(cell: Any) -> str | None:
    """Name a clean cell as a category, so that 3, 3.0 and "3" are one level."""
    if cell is None:
        return None
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, dt.date | np.datetime64):
        instant = np.datetime64(round(to_seconds(cell) * 1e6), "us")
        return str(np.datetime_as_string(instant, unit="auto"))
    if isinstance(cell, dt.timedelta | np.timedelta64):
        return str(dt.timedelta(seconds=to_seconds(cell)))
    return str(cell)


def fold_level(key: str) -> str:
    """Fold the spelling of a level that is neither a number nor a date."""
    if key.startswith(("(", "[")):  # beside a missing value, pandas spells (0, 5] as (0.0, 5.0]
        key = _WHOLE_BOUND.sub("", key)
    return fold_case(unicodedata.normalize("NFKC", key))


def fold_punctuation(key: str) -> str:
    """Bring together "York." and "York", or "New-York" and "New York"."""
    return _HYPHEN.sub(" ", _IDLE_MARKS.sub("", key)).strip(" ") or key


def loose_key(
    key: str | None, fold: Callable[[str], str], fold_fraction: Callable[[float], str]
) -> str | None:
    """Fold a level's spelling, for matches that count only where they are unique."""
    if key is None:
        return None
    number = parse_number(key)
    if number is not None and abs(number) < 2**53:
        return level_key(number) if number.is_integer() else fold_fraction(number)
    if key[:4].isdigit() and (seconds := parse_date(key, day_first=False)) is not None:
        return f"{key[:4]} {seconds}"
    folded = fold(key)
    return {"true": "1", "false": "0"}.get(folded, folded)


def form_of(key: str) -> Form:
    """Tell what a level looks like."""
    if key.lower() in ("true", "false"):
        return "bool"
    if parse_number(key) is not None:
        return "number"
    if key[:4].isdigit() and parse_date(key, day_first=False) is not None:
        return "date"
    return "code" if key == key.upper() != key.lower() else "name"
