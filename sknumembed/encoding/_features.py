"""What the encoder tells the rest of the library about each column of its matrix."""

from dataclasses import dataclass
from enum import Enum, auto


class Role(Enum):
    """What a feature's values are, and so how a path may read them."""

    NUMBER = auto()
    TRUTH = auto()  # 0 or 1
    DATE = auto()  # in seconds since 1970
    DURATION = auto()  # in seconds
    UNFILLED = auto()  # always NaN so far; a stream may later bring any of the roles above
    PRESENCE = auto()  # 0 where a cell holds a vector, and NaN where it does not
    DIMENSION = auto()  # of a vector that is already scaled; the index is its position there
    CALENDAR = auto()  # a part of a date, such as its weekday
    GAP = auto()  # a date minus the date in another column; the index is that column
    LEVEL = auto()  # the code of a category; under index 0, the category is the whole cell
    WHOLE_CELL = auto()  # the code of a whole text or list, which is mainly read as a bag
    ID = auto()  # a negative code for a recurring number, which only the sparse path reads


NUMBERS = frozenset({Role.NUMBER, Role.TRUTH})
TIMES = frozenset({Role.DATE, Role.DURATION})
ORDERED = NUMBERS | TIMES | {Role.UNFILLED}
CATEGORIES = frozenset({Role.LEVEL, Role.WHOLE_CELL})  # their codes are the encoder's
CODES = CATEGORIES | {Role.ID}


@dataclass(frozen=True, slots=True)
class Feature:
    """One column of the encoded matrix.

    Each of the user's columns has one *main* feature, and feature `i` is the main one of column
    `i`. All further features follow those.
    """

    column: int  # the position of the user's column that it comes from
    role: Role
    index: int = 0  # tells apart the features that one column has in one role
    label: str = ""  # follows the column's name in `get_feature_names_out`; no code may parse it
