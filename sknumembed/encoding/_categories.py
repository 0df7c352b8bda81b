"""Columns that hold categories, matched by value and numbered as rows of one shared table."""

import re
import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sknumembed._limits import MAX_LEVELS, check_limit
from sknumembed.encoding._cells import level_key, loose_key
from sknumembed.encoding._containers import Column
from sknumembed.encoding._parsing import MISSING_MARKS

# With more levels than this, one seen only once says nothing and joins the unknown slot.
_MANY_LEVELS = 30
_LOOKS_MEASURED = re.compile(r"\W{0,2}\d|.*\b(19|20)\d\d\b")


@dataclass
class Categories:
    """One column's levels and their codes. The level None is the missing value."""

    name: str | int
    unknown_code: int
    levels: list[str | None] = field(default_factory=list)
    codes: list[int] = field(default_factory=list)
    kind: str = "categorical"

    def learn(self, column: Column, counts: np.ndarray, next_code: int, declared: bool) -> int:
        """Add the column's new levels from `next_code` on, and return the next free code."""
        rows, cells = column.factorized()
        tally: dict[str | None, float] = defaultdict(float)
        for cell, count in zip(cells, np.bincount(rows, counts, len(cells)), strict=True):
            tally[level_key(cell)] += count
        # Sorted by folded spelling, so that the letter case of a file changes nothing.
        seen = sorted(tally, key=lambda key: (loose_key(key) or "", key or ""))
        crowded = len(seen) > _MANY_LEVELS
        kept = [key for key in seen if tally[key] > 1 or not crowded]
        if not self.levels:
            if crowded and len(seen) - len(kept) > 0.8 * counts.sum():
                self._warn(
                    f"has {len(seen):,} distinct values, such as {seen[-1]!r:.60}, and few repeat. "
                    "It looks like an identifier or free text: values seen once are not learnt. "
                    "Drop the column, or convert it if it holds numbers or dates."
                )
            elif not declared:
                self._warn_about_spelling([key for key in seen if key is not None])
        new = [key for key in kept if self._find(key, missing_as_mark=False) is None]
        check_limit(
            f"The number of levels in column {self.name!r}",
            len(self.levels) + len(new),
            MAX_LEVELS,
            "Group its rare levels or drop it.",
        )
        self.levels = [*self.levels, *new]
        self.codes = [*self.codes, *range(next_code, next_code + len(new))]
        vars(self).pop("_lookups", None)
        return next_code + len(new)

    def encode(self, column: Column) -> np.ndarray:
        rows, cells = column.factorized()
        found = (self._find(level_key(cell)) for cell in cells)
        return np.array([self.unknown_code if code is None else code for code in found])[rows]

    def _find(self, key: str | None, missing_as_mark: bool = True) -> int | None:
        exact, loose = self._lookups
        if key in exact:
            return exact[key]
        if key is None and missing_as_mark:
            # CSV readers turn levels such as "None" and "NA" into missing values.
            matches = [code for mark in MISSING_MARKS for code in loose.get(mark, [])]
        else:
            matches = loose.get(loose_key(key), [])
        return matches[0] if len(matches) == 1 else None

    @cached_property
    def _lookups(self) -> tuple[dict[str | None, int], dict[str | None, list[int]]]:
        exact = dict(zip(self.levels, self.codes, strict=True))
        loose: dict[str | None, list[int]] = {}
        for key, code in exact.items():
            loose.setdefault(loose_key(key), []).append(code)
        return exact, loose

    def _warn_about_spelling(self, keys: list[str]) -> None:
        measured = [key for key in keys if _LOOKS_MEASURED.match(key)]
        if len(measured) > max(_MANY_LEVELS, len(keys) / 2):
            self._warn(
                f"is read as {len(keys):,} categories, though values such as {measured[0]!r} look "
                "like numbers or dates. Convert the column, or give it a category dtype."
            )
            return
        spellings: dict[str | None, str] = {}
        for key in keys:
            other = spellings.setdefault(loose_key(key), key)
            if other != key:
                self._warn(
                    f"holds both {other!r} and {key!r}, which are learnt as two categories. If "
                    "they differ only in spelling or letter case, unify them; if not, give the "
                    "column a category dtype."
                )
                return

    def _warn(self, message: str) -> None:
        warnings.warn(f"Column {self.name!r} {message}", stacklevel=2)
