"""The kind of column whose cells are lists of tags, ids or events."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from sknumembed.encoding._categories import Categories
from sknumembed.encoding._containers import Column
from sknumembed.encoding._features import Role
from sknumembed.encoding._kind import Candidate
from sknumembed.encoding._rules import RULES
from sknumembed.encoding._spelling import find_delimiter, stray_delimiter
from sknumembed.encoding._texts import Text


@dataclass
class TokenColumn(Categories):
    """Gives a bag of tokens. A whole list that recurs is also a level."""

    stored_kinds, role, takes_lists = ("tokens",), Role.WHOLE_CELL, True

    kind: str = "tokens"

    @classmethod
    def choose(cls, candidate: Candidate) -> Self | None:
        delimiter = _delimiter_of(candidate)
        if delimiter is None:
            return None
        text = Text.empty(candidate.index, delimiter, candidate.named_as_sequence)
        cells = text.cells(candidate.table)
        return cls.of_column(cells, candidate.first_code, allows_respellings=True, text=text)

    def _update_profile(self, column: Column, seen: list[str | None]) -> None:
        """Lists have no one form, and unseen ones are always to be expected."""
        self.is_open = True

    @cached_property
    def _fallback_codes(self) -> dict[str | None, int]:
        """With a delimiter an empty list is a blank cell, so either stands for the other."""
        if not RULES[self.rules].reads_spelt_lists:
            return super()._fallback_codes
        exact = self._lookups[0]
        return {key: exact[other] for key, other in (("", None), (None, "")) if other in exact}


def _delimiter_of(candidate: Candidate) -> str | None:
    """Return the mark between the tokens of a string, "" if none has one, or None for no tokens."""
    if candidate.has_list_objects:
        return ""
    if candidate.holds_lists:
        return stray_delimiter(candidate.strings)
    if candidate.may_be_tags:
        return find_delimiter(candidate.strings, candidate.named_as_sequence)
    return None
