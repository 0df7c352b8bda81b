"""The kind of column that holds categories. The levels of all columns share one range of codes."""

from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from sknumembed import _schema
from sknumembed._limits import MAX_LEVELS, check_limit
from sknumembed._warnings import warn
from sknumembed.encoding._cells import (
    INTEGER_TYPES,
    MANY_LEVELS,
    TRUTHS,
    YES_AND_NO,
    Form,
    form_of,
    level_key,
    loose_key,
)
from sknumembed.encoding._containers import Column
from sknumembed.encoding._features import Feature, Role
from sknumembed.encoding._hashing import hash_texts
from sknumembed.encoding._inference import warn_of_lost_quantities
from sknumembed.encoding._kind import Candidate, Kind
from sknumembed.encoding._parsing import MISSING_MARKS, parse_number
from sknumembed.encoding._rules import CURRENT, RULES, Version, refuse
from sknumembed.encoding._sources import SLOTS, Sources, slot_of
from sknumembed.encoding._spelling import printed_list
from sknumembed.encoding._texts import Text

# The fewest rows from which a column of only new values gets a warning. In fewer, as in a small
# fold, all may be new by chance.
_MANY_ROWS = 20
_NEARLY_ALL = 0.9
_YES_NO_LEVELS = 4  # the most in a yes/no column: also a missing value and a "maybe"
_CACHES = (
    "_lookups",
    "_fallback_codes",
    "_slot_codes",
    "numbers",
    "sorted_numbers",
    "loses_digits_in_float32",
)
_TEXT: set[Form] = {"code", "name"}


@dataclass
class Categories(Kind):
    """One column's levels and their codes. The level None is the missing value."""

    stored_kinds, stored_fields = ("categorical",), _schema.CATEGORIES
    role: ClassVar[Role] = Role.LEVEL

    name: str | int
    unknown_code: int
    levels: list[str | None] = field(default_factory=list)
    codes: list[int] = field(default_factory=list)
    kind: str = "categorical"
    forms: list[Form] = field(default_factory=list)  # of all values at fit, also the rare ones
    is_open: bool = False  # whether there were so many values that new ones are to be expected
    order: list[str | None] = field(default_factory=list)  # all the levels of an ordered dtype
    rules: Version = CURRENT
    is_numbered: bool = False  # whether an ONNX graph takes the levels as the numbers that they are
    are_numbers: bool = False  # whether the cells at fit were numbers, and no text
    text: Text | None = None

    @classmethod
    def choose(cls, candidate: Candidate) -> "Categories | None":
        column, is_declared = candidate.column, candidate.is_declared_categorical
        if not is_declared:
            warn_of_lost_quantities(column.name, candidate.strings)
        return cls.of_column(column, candidate.first_code, allows_respellings=is_declared)

    @classmethod
    def of_column(
        cls, column: Column, first_code: int, allows_respellings: bool, text: Text | None = None
    ) -> Self:
        """Number the column's levels. `first_code` becomes the code of all unknown ones."""
        types = {type(cell) for cell in column.factorized()[1] if cell is not None}
        are_numbers = bool(types) and types <= {int, float}
        categories = cls(column.name, first_code, are_numbers=are_numbers, text=text)
        categories.learn(column, first_code + 1, allows_respellings)
        warn_of_rounded_ids(column)
        return categories

    def features(self, index: int) -> list[Feature]:
        return [Feature(index, self.role)]

    def encode_features(self, column: Column) -> Iterable[np.ndarray]:
        return [self.encode(column)]

    def categories(self) -> list["Categories"]:
        return [self]

    def extended(self, chunk: Candidate) -> "Kind":
        column = self.cells(chunk.table, chunk.index)
        self.check_chunk(column)
        self.learn(column, chunk.first_code, allows_respellings=True)
        return self

    @property
    def needs_dtype(self) -> bool:
        """An ordered dtype places an unseen level among the known ones, and float32 rounds ids."""
        return bool(self.order) or self.loses_digits_in_float32

    @cached_property
    def loses_digits_in_float32(self) -> bool:
        return RULES[self.rules].judges_cells_alone and self._has_ids_rounded_by(np.float32)

    def _has_ids_rounded_by(self, dtype: type[np.floating]) -> bool:
        digits = (key.removeprefix("-") for key in self.levels if key and 7 < len(key) < 39)
        return any(float(dtype(int(key))) != int(key) for key in digits if key.isdecimal())

    @property
    def highest_code(self) -> int:
        return max([self.unknown_code, *self.codes])

    def learn(self, column: Column, next_code: int, allows_respellings: bool) -> None:
        """Add the column's new levels, with the codes from `next_code` on."""
        keys = {level_key(cell) for cell in column.factorized()[1]}
        # Sorted by folded spelling, so that the letter case of a file changes nothing.
        folded = {key: self._fold(key) for key in keys}
        seen = sorted(keys, key=lambda key: (folded[key] or "", key or ""))
        self._update_profile(column, seen)
        if not self.levels and not allows_respellings:
            self._warn_about_spelling([key for key in seen if key is not None])
        new = [key for key in seen if self._find(key) is None] if self.levels else seen
        self._folded = [*self._folded, *(folded[key] for key in new)]
        self._set([*self.levels, *new], [*self.codes, *range(next_code, next_code + len(new))])

    def keep_shared(self, codes: np.ndarray, sources: Sources, first_new: int) -> dict[int, int]:
        """Forget the new levels that too few sources have among the rows' `codes`.

        Return for each forgotten code the one that takes its place: a slot's, or the unknown one.
        """
        pairs = zip(self.codes, self._folded, strict=True)
        new_levels = {code: folded for code, folded in pairs if code >= first_new}
        shared = replace(sources, column=self.name).shared_codes(codes, new_levels)
        slots = self._slot_codes.copy()
        kept, rare = [], {}
        # In a column of text or lists, the tokens get the slots instead.
        uses_slots = sources.uses_slots and self.kind == "categorical"
        for level, folded, code in zip(self.levels, self._folded, self.codes, strict=True):
            if code < first_new or code in shared:
                kept.append((level, folded, code))
            elif (slot := slot_of(folded)) in slots or not uses_slots:
                rare[code] = level
            else:
                slots[slot] = code
                kept.append((slot, slot, code))
        self._folded = [folded for _, folded, _ in kept]
        self._set([level for level, _, _ in kept], [code for _, _, code in kept])
        # The order of an ordered dtype lists rare levels too. They keep their places in it, but
        # under their slots' names.
        self.order = [self._stored_name(key) for key in self.order]
        found = {code: self._stand_in(key, self._fallback_codes) for code, key in rare.items()}
        return {code: self.unknown_code if new is None else new for code, new in found.items()}

    def renumber(self, new_codes: np.ndarray) -> None:
        """Replace each code `c` by `new_codes[c]`."""
        self.unknown_code = int(new_codes[self.unknown_code])
        self._set(self.levels, new_codes[self.codes].tolist())

    def ranks(self) -> list[float]:
        """Return each level's place in the declared order, or NaN."""
        places = {name: place for place, name in enumerate(self.order)}
        pairs = zip(self.levels, self._folded, strict=True)
        return [places.get(level, places.get(slot_of(folded), np.nan)) for level, folded in pairs]

    def hash_cells(self, column: Column) -> np.ndarray:
        rows, cells = column.factorized()
        return hash_texts(self._fold(level_key(cell)) for cell in cells)[rows]

    @cached_property
    def numbers(self) -> dict[float, int]:
        """Each level's code by its number, if `is_numbered` and all levels are whole numbers."""
        if not self.is_numbered:
            return {}
        pairs = zip(self.levels, self._folded, self.codes, strict=True)
        found = {_as_number(key): code for level, key, code in pairs if level is not None}
        are_whole = all(abs(number) < 2**53 and number.is_integer() for number in found)
        is_exact = are_whole and len(found) == len(self.levels) - (None in self.levels)
        return dict(sorted(found.items())) if is_exact else {}

    @cached_property
    def sorted_numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys and the codes of `numbers`, after a first entry that matches no number."""
        codes = [self.unknown_code, *self.numbers.values()]
        return np.array([-np.inf, *self.numbers]), np.array(codes)

    @property
    def missing_code(self) -> int:
        return self._lookups[0].get(None, self.unknown_code)

    def as_keys(self, levels: list[str | None]) -> list[Any]:
        """Give `levels` the type in which they came. One that a stream added as text stays so."""
        return [_as_key(level) if level and self.are_numbers else level for level in levels]

    def as_numbers(self, column: Column) -> np.ndarray:
        rows, cells = column.factorized()
        return np.array([_as_number(self._fold(level_key(cell))) for cell in cells])[rows]

    def _stored_name(self, key: str | None) -> str | None:
        return key if key in SLOTS or self._find(key) is not None else slot_of(self._fold(key))

    @cached_property
    def _slot_codes(self) -> dict[str, int]:
        return {slot: self._lookups[0][slot] for slot in SLOTS if slot in self._lookups[0]}

    @cached_property
    def _folded(self) -> list[str | None]:
        return [self._fold(key) for key in self.levels]

    def _set(self, levels: list[str | None], codes: list[int]) -> None:
        self.levels, self.codes = levels, codes
        for cache in _CACHES:
            vars(self).pop(cache, None)

    def _update_profile(self, column: Column, seen: list[str | None]) -> None:
        """Record the column profile, by which a later change of spelling or type is noticed."""
        forms = {form_of(key) for key in seen if key and not _is_mark(key)}
        # A column with only missing marks, such as "?", is expected to hold strings later too.
        self.forms = sorted({*self.forms, *forms} or (_TEXT if any(seen) else ()))
        self.is_open |= len(seen) > MANY_LEVELS or self.role is not Role.LEVEL
        if RULES[self.rules].follows_declared_order:
            self.order = [level_key(cell) for cell in column.declared_order()] or self.order

    def encode(self, column: Column) -> np.ndarray:
        rows, cells = column.factorized()
        keys = [level_key(cell) for cell in cells]
        found = [self._find(key) for key in keys]
        self._check_digits(cells)
        self.check_float32(column)
        if None in found:
            fallback_codes = self._fallback_codes
            if self.order:  # the column's own dtype may declare levels that fit's did not
                order = [level_key(cell) for cell in column.declared_order()]
                fallback_codes = self._nearest_known(order) | fallback_codes
            for place in (place for place, code in enumerate(found) if code is None):
                found[place] = self._stand_in(keys[place], fallback_codes)
            self._check_kind(rows, keys, found, is_training=False)
            self._check_lists([k for k, c in zip(keys, found, strict=True) if k and c is None])
        return np.array([self.unknown_code if code is None else code for code in found])[rows]

    def _check_digits(self, cells: list[Any]) -> None:
        """One missing value turns long ids into floats, which would be taken for other ids."""
        rounded = (cell for cell in cells if type(cell) is float and abs(cell) >= 2**53)
        cell = next(rounded, None)
        if cell and RULES[self.rules].reads_by_meaning and self._has_ids_rounded_by(np.float64):
            self._refuse_rounded(f"float {cell!r}")

    def check_float32(self, column: Column) -> None:
        if self.loses_digits_in_float32 and (cell := column.large_float32()):
            self._refuse_rounded(f"float32 {cell!r}")

    def _refuse_rounded(self, cell: str) -> None:
        raise ValueError(
            f"Column {self.name!r} holds the {cell}, but fit saw ids that lose digits as such "
            "floats. Keep them integers or text, as the dtype Int64 does."
        )

    def _code_of(self, key: str | None) -> int:
        if (code := self._find(key)) is None:
            code = self._stand_in(key, self._fallback_codes)
        return self.unknown_code if code is None else code

    def _stand_in(self, key: str | None, fallback_codes: dict[str | None, int]) -> int | None:
        """Return the code for a value that is no level: its slot's, or else a fallback."""
        slot = slot_of(self._fold(key)) if self._slot_codes or self.order else ""
        return self._slot_codes.get(slot, fallback_codes.get(key, fallback_codes.get(slot)))

    def look_up(self, cell: Any) -> int | None:
        """Return the code of a raw cell that is spelt exactly like a level, or else None."""
        if type(cell) is str or type(cell) in INTEGER_TYPES:
            return self._lookups[0].get(str(cell))
        return None

    def check_chunk(self, column: Column) -> None:
        """Warn if a further chunk of training rows holds another kind of value."""
        rows, cells = column.factorized()
        keys = [level_key(cell) for cell in cells]
        self._check_kind(rows, keys, [self._find(key) for key in keys], is_training=True)

    def _check_kind(
        self, rows: np.ndarray, keys: list[str | None], found: list[int | None], is_training: bool
    ) -> None:
        """Tell if nearly all filled rows are unseen levels of a form that is not expected."""
        if not (self.forms and any(self.levels)):
            return
        counts = np.bincount(rows, minlength=len(keys)).tolist()
        filled = [
            (key, n, code)
            for key, n, code in zip(keys, counts, found, strict=True)
            if key and not _is_mark(key)
        ]
        n_filled = sum(n for _, n, _ in filled)
        expected = set(self.forms)
        if n_filled < _MANY_ROWS:
            expected |= _TEXT if expected & _TEXT else set()
        elif not (self.is_open or is_training):
            expected = set()
        strange = [
            (key, n) for key, n, code in filled if code is None and form_of(key) not in expected
        ]
        if sum(n for _, n in strange) > _NEARLY_ALL * n_filled:
            problem = (
                f"holds values such as {strange[0][0]!r:.60}, but its categories so far are like "
                f"{next(filter(None, self.levels))!r:.60}, and hardly any row matches one. Write "
                "the values as they were at fit, or fit afresh on rows like these."
            )
            # Unseen names may simply be new levels, but many cells of another type mean that the
            # column has changed.
            forms, known = {form_of(key) for key, _ in strange}, set(self.forms)
            is_other_type = not (forms & known or (forms & _TEXT and known & _TEXT))
            may_refuse = is_training or not RULES[self.rules].judges_cells_alone
            if may_refuse and is_other_type and len(strange) > 1 and n_filled >= _MANY_ROWS:
                return refuse(f"Column {self.name!r} {problem}", RULES[self.rules])
            self._warn(problem)

    def _check_lists(self, unseen: list[str]) -> None:
        """Warn of a printed list in a column whose cells fit did not take for lists."""
        if self.role is not Role.LEVEL or not RULES[self.rules].reads_spelt_lists:
            return
        key = next(filter(printed_list, unseen), None)
        if key and not any(level and printed_list(level) for level in self.levels):
            self._warn(
                f"holds the list {key!r:.60}, but fit read its cells as categories, so this is an "
                "unseen one. Write the values as they were at fit, or fit afresh on lists."
            )

    def _fold(self, key: str | None) -> str | None:
        return loose_key(key, RULES[self.rules].fold_level, RULES[self.rules].fold_fraction)

    def _find(self, key: str | None) -> int | None:
        exact, loose = self._lookups
        if key in exact:
            return exact[key]
        matches = loose.get(self._fold(key), [])
        return matches[0] if len(matches) == 1 else None

    @cached_property
    def _lookups(self) -> tuple[dict[str | None, int], dict[str | None, list[int]]]:
        exact = dict(zip(self.levels, self.codes, strict=True))
        loose: dict[str | None, list[int]] = {}
        for key, code in zip(self._folded, self.codes, strict=True):
            loose.setdefault(key, []).append(code)
        # In a column of yes and no, every spelling of true and false has one meaning.
        pairs = [pair for pair in YES_AND_NO if all(word in loose for word in pair)]
        if len(pairs) == 1 and self.role is Role.LEVEL and RULES[self.rules].reads_by_meaning:
            codes = [loose[word] for word in pairs[0]]
            others = {word: codes[not truth] for word, truth in TRUTHS.items()}
            loose = others | loose if len(loose) <= _YES_NO_LEVELS else loose
        return exact, loose

    @cached_property
    def _fallback_codes(self) -> dict[str | None, int]:
        """Codes for unseen values: the nearest level in an order, and "NA" for a missing cell."""
        fallback_codes = self._nearest_known(self.order)
        # CSV readers turn levels such as "None" and "NA" into missing values.
        is_lost = RULES[self.rules].stands_for_missing
        lost = [code for key, code in self._lookups[0].items() if key and is_lost(key)]
        return fallback_codes | ({None: lost[0]} if len(lost) == 1 else {})

    def _nearest_known(self, order: list[str | None]) -> dict[str | None, int]:
        """Give each level in `order` the code of the nearest one that has a code."""
        codes = {i: code for i, key in enumerate(order) if (code := self._find(key)) is not None}
        known = list(codes)
        nearest: dict[str | None, int] = {}
        for place, key in enumerate(order if known else []):
            above = bisect(known, place)
            neighbours = known[max(above - 1, 0) : above + 1]
            nearest[key] = codes[min((abs(i - place), i) for i in neighbours)[1]]
        return nearest

    def _warn_about_spelling(self, keys: list[str]) -> None:
        spellings: dict[str | None, str] = {}
        # Codes such as 3.1 and 3.10 are levels for the sake of their spelling.
        for key in (key for key in keys if parse_number(key) is None and not _is_mark(key)):
            other = spellings.setdefault(self._fold(key), key)
            if other != key:
                self._warn(
                    f"holds both {other!r} and {key!r}, which are learnt as two categories. If "
                    "they differ only in spelling or letter case, unify them; if not, give the "
                    "column a category dtype."
                )
                return

    def _warn(self, message: str) -> None:
        warn(f"Column {self.name!r} {message}")


def warn_of_rounded_ids(column: Column) -> None:
    if cell := column.large_float32():
        warn(
            f"Column {column.name!r} holds ids such as {cell:.0f} as float32, which cannot tell "
            "so large a number from its neighbours. Keep them integers or text."
        )


def keep_shared_levels(
    columns: dict[int, Categories],
    matrix: np.ndarray,
    sources: Sources,
    first_new: int,
    kept: list[int],
) -> int:
    """Forget rare levels in the `columns` and the `matrix`, and return the number of codes left."""
    n_codes = 1 + max(c.highest_code for c in columns.values())
    stand_ins = np.arange(n_codes)
    for index, column in columns.items():
        if index not in kept:
            replaced = column.keep_shared(matrix[:, index].astype(np.int64), sources, first_new)
            stand_ins[list(replaced)] = list(replaced.values())
        what = f"The number of levels in column {column.name!r}"
        check_limit(what, len(column.levels), MAX_LEVELS, "Raise min_frequency or drop it.")
    used, new_codes = np.unique(stand_ins, return_inverse=True)
    for index, column in columns.items():
        matrix[:, index] = new_codes[matrix[:, index].astype(np.int64)]
        column.renumber(new_codes)
    return len(used)


def _as_key(level: str) -> int | float | str:
    if level.removeprefix("-").isdecimal():
        return int(level)
    number = parse_number(level)
    return level if number is None else number


def _as_number(key: str | None) -> float:
    """Missing is NaN, and a name that is no number is infinity, which no series has."""
    number = np.nan if key is None else parse_number(key)
    return np.inf if number is None else number


def _is_mark(key: str) -> bool:
    return key.casefold() in MISSING_MARKS
