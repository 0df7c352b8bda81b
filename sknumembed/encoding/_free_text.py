"""The kind of column that holds phrases or sentences, which are read through their words."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import regex

from sknumembed.encoding._categories import Categories
from sknumembed.encoding._cells import MANY_LEVELS
from sknumembed.encoding._containers import Column
from sknumembed.encoding._features import Role
from sknumembed.encoding._kind import Candidate
from sknumembed.encoding._texts import Text

# A word has no digits, which codes and identifiers have. In some scripts it is one character.
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|\b[\p{L}\p{M}]{2,}\b")
_CODE = regex.compile(r"\S*\d\S*|\p{Lu}{1,4}")
# A date in a layout that is not read: a time, and no words but weekdays, months and zones.
_CALENDAR_WORD = "mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_TIMESTAMP = regex.compile(rf"(?=.*\d:\d\d)(?>\P{{L}}|(?i:{_CALENDAR_WORD})[a-z]*|[A-Z]{{1,3}}T)+")
_PHRASE_WORDS, _SENTENCE_WORDS = 3, 7
_SAMPLE_SIZE = 300


@dataclass
class TextColumn(Categories):
    """Gives a bag of n-grams. A whole cell that recurs is also a level."""

    stored_kinds, role = ("text",), Role.WHOLE_CELL

    kind: str = "text"

    @classmethod
    def choose(cls, candidate: Candidate) -> Categories | None:
        """Many short names are categories whose words are read as well."""
        column, strings = candidate.column, None
        if candidate.named_as_bag:
            strings = "text"
        elif candidate.may_be_detected_as_bag:
            strings = kind_of_strings(column)
        if strings is None:
            return None
        text = Text.empty(candidate.index, None, candidate.named_as_sequence)
        kind = cls if strings == "text" else Categories
        # Word pieces bring the spellings of a level together, so they need no warning.
        return kind.of_column(column, candidate.first_code, allows_respellings=True, text=text)


def kind_of_strings(column: Column) -> Literal["text", "names"] | None:
    """Tell free text, and short strings of many spellings, from codes and plain categories."""
    cells = sorted({cell for cell in column.cells or [] if isinstance(cell, str)})
    sample = [cell[:300] for cell in cells[:: 1 + len(cells) // _SAMPLE_SIZE]]
    found: list[list[str]] = [
        [] if _CODE.fullmatch(cell) or _TIMESTAMP.fullmatch(cell) else _WORD.findall(cell)
        for cell in sample
    ]
    words = list(map(len, found))
    # In "user 12", only the number tells the cells apart.
    is_numbered = len(found) > 1 and len(set(map(tuple, found))) == 1
    if np.count_nonzero(words) <= len(words) / 2 or is_numbered:
        return None
    is_many = len(cells) > MANY_LEVELS
    seldom_repeats = len(cells) > len(column.values) / 2
    # Cells that seldom repeat are of no use as levels, so a few words make them text.
    if np.mean(words) >= (_PHRASE_WORDS if seldom_repeats else _SENTENCE_WORDS) and (
        is_many or seldom_repeats
    ):
        return "text"
    return "names" if is_many else None
