"""The kind of column that holds numbers, bools, dates or durations, also when typed as text."""

import re
import time
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from sknumembed import _schema
from sknumembed._warnings import warn
from sknumembed.encoding._cells import MANY_LEVELS, NUMBER_TYPES
from sknumembed.encoding._containers import Column, Table
from sknumembed.encoding._features import Feature, Role
from sknumembed.encoding._inference import (
    FEW_LEVELS,
    NEARLY_ALL,
    Counts,
    best_notation,
    check_no_totals,
    filled_cells,
    has_digit,
    lose_digits,
    number_notations,
    possible_notations,
)
from sknumembed.encoding._kind import Candidate, Kind
from sknumembed.encoding._notation import COMPACT_DAYS, Notation, TimeLayout
from sknumembed.encoding._parsing import MISSING_MARKS, parse_compact_date, parse_date
from sknumembed.encoding._rules import CURRENT, RULES, Version, refuse
from sknumembed.encoding._spelling import find_delimiter
from sknumembed.encoding._wording import Wording, choose_wordings, worded_columns

_THREE_DIGIT_IDS = re.compile(r"[1-9]\d\d(?:,[1-9]\d\d)*")
LIKELY_SERIALS = 32_874, 51_136  # a spreadsheet's numbers for the years 1990 to 2039
_CHANCE_ROWS = 4  # so few rows may all hold a new remark by chance
_ROLES = {
    "numeric": Role.NUMBER,
    "boolean": Role.TRUTH,
    "datetime": Role.DATE,
    "timedelta": Role.DURATION,
    "empty": Role.UNFILLED,
}


@dataclass
class Quantity(Notation, Kind):
    """How one column's cells become float64 values. Dates and durations become seconds."""

    stored_kinds, stored_fields = tuple(_ROLES), _schema.QUANTITY

    missing_marks: list[str] = field(default_factory=list)
    layouts: list[TimeLayout] = field(default_factory=list)  # those of the text at fit
    takes_remarks: bool = False  # whether a cell that holds no such quantity is to be expected
    wordings: list[Wording] = field(default_factory=list)

    @classmethod
    def choose(cls, candidate: Candidate) -> "Quantity | None":
        if candidate.named_as_levels or candidate.named_as_bag or candidate.holds_lists:
            return None
        if candidate.follows_dtype and candidate.column.is_category:
            return None
        if candidate.may_be_tags and are_ids_like_amounts(candidate.strings):
            return None
        column, may_have_levels = candidate.column, not candidate.named_as_quantity
        quantity, filled, values = infer_quantity(
            column, has_dates=candidate.named_as_dates, may_mix_units=may_have_levels
        )
        if quantity is None or not values:
            return quantity
        remarks = [cell for cell in filled if cell not in values and isinstance(cell, str)]
        has_many_remarks = len(values) < NEARLY_ALL * len(filled)
        # "12,45" beside "12,45,7" is a list.
        if has_many_remarks and candidate.may_be_tags and find_delimiter(remarks):
            return None
        if may_have_levels:
            wanted = choose_wordings(quantity, filled, values)
            quantity._add_wordings(wanted, column, candidate.first_code)
        if quantity.wordings:  # without them, `encode` reports the cells that have no value
            for cell in [cell for cell in remarks if filled[cell] == 1 and has_digit(cell)][:1]:
                quantity._warn_of_lost_number(column, (column.cells or []).index(cell), cell)
        return quantity

    def _add_wordings(self, are_whole: list[bool], column: Column, next_code: int) -> None:
        self.wordings = [Wording(self.name, 0, is_whole=is_whole) for is_whole in are_whole]
        for own, cells in zip(self.wordings, self.level_columns(column), strict=True):
            own.unknown_code, own.are_numbers = next_code, column.cells is None
            own.learn(cells, next_code + 1, allows_respellings=True)
            next_code = own.highest_code + 1

    @staticmethod
    def plain_columns(table: Table) -> np.ndarray:
        """Mark the columns of an array that are surely just numbers, without reading each one.

        The others may hold dates, long ids or a row of totals.
        """
        if table.is_sparse or not table.plain_kind():
            return np.full(table.n_columns, table.is_sparse)
        highest = np.fmax.reduce(table.data, axis=0).astype(np.float64)
        is_ordinary = (highest < LIKELY_SERIALS[0]) & (highest > -(2**53))
        return np.asarray(is_ordinary & (table.data[-1] < np.fmax(highest, 2)))

    def features(self, index: int) -> list[Feature]:
        return [Feature(index, _ROLES[self.kind]), *(own.feature(index) for own in self.wordings)]

    def categories(self) -> list[Wording]:
        return self.wordings

    def level_columns(self, column: Column) -> list[Column]:
        if not self.wordings:
            return []
        return worded_columns(self, self.wordings, column, *self._read(column.factorized()[1]))

    def copy(self) -> Self:
        return replace(self, wordings=list(map(copy, self.wordings)))

    @property
    def keeps_numbers(self) -> bool:
        return self.kind in ("numeric", "boolean") and self.unit != "%" and not self.wordings

    def extended(self, chunk: Candidate) -> "Quantity":
        """Learn new levels, or the notation of a column that is filled for the first time."""
        if self.wordings:
            next_code, columns = chunk.first_code, self.level_columns(chunk.column)
            for own, cells in zip(self.wordings, columns, strict=True):
                own.learn(cells, next_code, allows_respellings=True)
                next_code = max(next_code, own.highest_code + 1)
        if self.kind != "empty":
            return self
        if chunk.has_list_objects:
            raise ValueError(
                f"Column {self.name!r} was empty when training began and now holds lists. "
                "Start again with a chunk in which it has a list or a vector."
            )
        if not filled_cells(column := self.cells(chunk.table, chunk.index)):
            return self
        if quantity := infer_quantity(column, self.rules, chunk.named_as_dates)[0]:
            return quantity
        raise ValueError(
            f"Column {self.name!r} was empty when training began and now holds "
            f"categories, such as {next(filter(None, column.cells or []), '')!r:.60}. "
            "Start again with it named in categorical_features or text_features."
        )

    def encode_features(self, column: Column) -> Iterator[np.ndarray]:
        is_alike = column.kind == self.kind or (column.kind, self.kind) == ("boolean", "numeric")
        if self.kind == "empty":
            yield np.full(len(column.values), np.nan)
        elif is_alike and self.unit != "%" and not self.wordings:
            yield column.values
        else:
            yield from self._encode_cells(column)

    def _encode_cells(self, column: Column) -> list[np.ndarray]:
        if column.quarters and self.unit.startswith("Q-") and column.quarters != self.unit:
            raise ValueError(
                f"Column {self.name!r} holds the quarters {column.quarters}, but fit saw "
                f"{self.unit}, whose years end in another month. Write them as they were at fit."
            )
        codes, cells = column.factorized()
        values, odd = self._read(cells)
        worded = worded_columns(self, self.wordings, column, values, odd) if self.wordings else []
        levels = [own.encode(part) for own, part in zip(self.wordings, worded, strict=True)]
        if odd:
            self._check_odd(column, codes, cells, odd, levels)
        if self.kind == "boolean" or (self.unit == "%" and "" not in self.factors):
            self._check_scale(column, codes, cells, values)
        elif self.kind != "numeric":
            self._check_layouts(cells, values)
        return [values[codes], *levels]

    def _read(self, cells: list[Any]) -> tuple[np.ndarray, list[int]]:
        """Return each cell's value, and the places of the filled cells that have none."""
        values, odd = np.full(len(cells), np.nan), []
        marks = RULES[self.rules].missing_marks.union(self.missing_marks)
        for code, cell in enumerate(cells):
            if cell is not None and not (isinstance(cell, str) and cell.casefold() in marks):
                if (value := self.read(cell)) is None or abs(value) == np.inf:
                    odd.append(code)
                else:
                    values[code] = value
        return values, odd

    def look_up(self, cell: Any) -> float | None:
        """Return the value of a raw cell that needs no parsing and no warning, or else None."""
        if not self.keeps_numbers:
            return None
        if cell is None:
            return np.nan
        if type(cell) not in NUMBER_TYPES:
            return None
        is_usual = cell in (0, 1) if self.kind == "boolean" else -1e38 < cell < 1e38
        return float(cell) if is_usual or cell != cell else None

    def value_of(self, cell: Any) -> float | None:
        is_ambiguous = self.unit == "%" and cell and not isinstance(cell, str)  # 5% or 500%
        return None if is_ambiguous else self.read(cell)

    def as_cells(self, values: np.ndarray) -> list[Any]:
        if self.kind in ("datetime", "timedelta"):
            return list(np.round(values * 1e6).astype(np.int64).astype(f"{self.kind}64[us]"))
        if self.unit == "%":
            percentages = (f"{100 * value:.15g}%" for value in values)
            return [text.replace(".", self.decimal or ".") for text in percentages]
        return list(values)

    def _check_odd(
        self,
        column: Column,
        codes: np.ndarray,
        cells: list[Any],
        odd: list[int],
        levels: list[np.ndarray],
    ) -> None:
        """Refuse the cells without a value that cannot be remarks, and tell of what is lost."""
        is_odd = np.isin(codes, odd)
        if refused := self._refused(cells, odd, is_odd):
            row = int(np.isin(codes, refused).argmax())
            raise ValueError(self._odd_message(column, row, cells[codes[row]], ""))
        if self.takes_remarks and not RULES[self.rules].judges_cells_alone:
            return
        is_unseen = is_odd & (levels[0] == self.wordings[0].unknown_code) if levels else is_odd
        unseen = np.unique(codes[is_unseen]).tolist()
        are_names = self.wordings and self.wordings[0].is_whole
        if is_unseen.sum() > max(_CHANCE_ROWS, len(codes) / 2):
            row, outcome = (
                int(is_unseen.argmax()),
                " Most rows are like this, and lose their value.",
            )
            warn(self._odd_message(column, row, cells[codes[row]], outcome))
        elif not are_names:
            for code in [c for c in unseen if has_digit(cells[c]) or not self.takes_remarks][:1]:
                self._warn_of_lost_number(column, code, cells[code])

    def _refused(self, cells: list[Any], odd: list[int], is_odd: np.ndarray) -> list[int]:
        rules = RULES[self.rules]
        if infinite := [code for code in odd if self.read(cells[code]) is not None]:
            return infinite
        if not rules.judges_cells_alone:  # version 5 let a share of the rows pass
            allowed = len(is_odd) / 2 + 10 if self.takes_remarks else len(is_odd) / 10
            return odd if is_odd.sum() > allowed or not rules.reads_by_meaning else []
        if self.takes_remarks:
            return []
        may_be_id = self.unit == COMPACT_DAYS  # 20210145 after 20210115
        return [code for code in odd if not (may_be_id and isinstance(cells[code], int | float))]

    def _warn_of_lost_number(self, column: Column, code: int, cell: Any) -> None:
        row = int(np.argmax(column.factorized()[0] == code))
        warn(self._odd_message(column, row, cell, " It is read as missing."))

    def _odd_message(self, column: Column, row: int, cell: Any, outcome: str) -> str:
        unit = f" in {self.unit!r}" * bool(self.unit)
        problem = f"fit takes the column as {self.kind}{unit}, and this is not such a finite value"
        if self.kind == "datetime" and not isinstance(cell, str):
            problem += ". A number may count days or seconds, from more than one start"
        elif self.kind in ("numeric", "datetime") and has_digit(cell):
            problem += ", or can be read in two ways"
        remedy = "Correct it, make it missing, or fit with the column in categorical_features"
        return column.error_message(row, cell, f"{problem}.{outcome} {remedy}")

    def _check_scale(
        self, column: Column, codes: np.ndarray, cells: list[Any], values: np.ndarray
    ) -> None:
        """Name the first number that has two meanings among bools or percentages."""
        for code in np.flatnonzero(np.nan_to_num(values)).tolist():
            if self.kind == "boolean" and values[code] != 1:
                problem = "fit saw only true and false. Pass bools, or fit again on numbers"
            elif self.unit == "%" and not isinstance(cells[code], str):
                problem = f"among percentages, this may be {values[code]:g}% or {values[code]:.0%}"
                problem += ". Write the percent sign, or convert the column before fitting"
            else:
                continue
            message = column.error_message(int(np.argmax(codes == code)), cells[code], problem)
            return refuse(message, RULES[self.rules])

    def _check_layouts(self, cells: list[Any], values: np.ndarray) -> None:
        """Warn of a date or a duration that is ambiguous beside the layouts of fit."""
        for cell, value in zip(cells, values.tolist(), strict=True):
            layout = self.layout_of(cell) if value == value else None
            if layout == "short year" and (layout not in self.layouts or value > time.time()):
                year = np.datetime64(int(value), "s").astype("datetime64[Y]")
                problem = f"whose two-digit year is read as {year}. Write four digits"
            elif layout and {layout, *self.layouts} == {"h:m", "h:m:s"}:
                problem = (
                    "and has times with both two and three parts. Two parts are read as hours and "
                    "minutes, never as minutes and seconds. Write all three parts everywhere"
                )
            else:
                continue
            return warn(f"Column {self.name!r} holds {cell!r:.60}, {problem}.")


def infer_quantity(
    column: Column, rules: Version = CURRENT, has_dates: bool = False, may_mix_units: bool = False
) -> tuple[Quantity | None, Counts, dict[Any, float]]:
    """Decide how to read a column's values; None means that most of its cells have none.

    If cells had to be parsed for that, also return their rows and their values.
    """
    plain = Quantity(column.name, column.kind, rules=rules)
    if column.cells is None:
        if np.isnan(np.fmax.reduce(column.values)):
            return replace(plain, kind="empty"), {}, {}
        if column.kind != "numeric" or not (has_dates or _may_be_dates_or_ids(column.values)):
            return _checked(plain, column, column.values), {}, {}
    filled = filled_cells(column, rules)
    if any(isinstance(c, str) and c.casefold() in MISSING_MARKS for c in column.cells or ()):
        plain.missing_marks = sorted(MISSING_MARKS)
    if not filled:
        return None if any(column.cells or ()) else replace(plain, kind="empty"), {}, {}
    is_text = any(isinstance(cell, str) for cell in filled)
    plain.takes_remarks = is_text and RULES[rules].judges_cells_alone
    if all(str(cell).lower() in ("true", "false") for cell in filled):
        return replace(plain, kind="boolean"), {}, {}
    notations = possible_notations(plain, filled, column.quarters, has_dates, may_mix_units)
    if column.cells is None and notations[0].kind == "numeric":
        return (
            None if lose_digits(filled, column) else _checked(plain, column, column.values),
            {},
            {},
        )
    notation, values = best_notation(notations, filled)
    if notation is None or (notation.kind == "numeric" and lose_digits(filled, column)):
        return None, {}, {}
    short = [cell for cell in values if notation.layout_of(cell) == "short year"]
    if short and all(parse_date(f"20{cell}", day_first=False) is not None for cell in short):
        warn(
            f"Column {column.name!r} holds {short[0]!r:.60}, whose two-digit year could stand "
            "first or last. It is read as the last; to be sure, write four digits."
        )
    notation.layouts = sorted(filter(None, set(map(notation.layout_of, values))))
    notation.takes_remarks |= len(values) < len(filled)
    codes, cells = column.factorized()
    rows = np.array([values.get(cell, np.nan) for cell in cells])[codes]
    return _checked(notation, column, rows), filled, values


def read_numbers(column: Column) -> np.ndarray:
    """Read a column that must hold numbers, such as a regressor's target."""
    plain, filled = Quantity(column.name, "numeric"), filled_cells(column)
    notation, values = best_notation(number_notations(plain, filled), filled, share=0)
    for cell in (cell for cell in filled if cell not in values):
        row = column.first_row_of((column.cells or []).index(cell))
        problem = "every row needs a number, with one decimal mark and one unit. Correct or drop it"
        raise ValueError(column.error_message(row, cell, problem))
    return next((notation or plain).encode_features(column))


def _checked(quantity: Quantity, column: Column, values: np.ndarray) -> Quantity:
    """Look for what a spreadsheet leaves among numbers: a row of totals, and its own dates."""
    if quantity.kind == "numeric":
        check_no_totals(f"Column {column.name!r}", values)
        low, high = LIKELY_SERIALS
        least, most = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
        if not quantity.unit and low <= least <= most < high:
            days = np.unique(values[~np.isnan(values)])
            if len(days) > FEW_LEVELS and not (days % 1).any():
                warn(
                    f"Column {column.name!r} holds only numbers such as {days[0]:.0f}, which may "
                    "be a spreadsheet's serial dates. They are read as numbers. If they are dates, "
                    "name the column in calendar_features."
                )
    return quantity


def _may_be_dates_or_ids(values: np.ndarray) -> bool:
    """Rule out dates and ids quickly, so that most columns need no reading value by value."""
    large = values[np.abs(values.astype(np.float64)) > 1e7]
    if values.dtype.kind in "iu" and (np.abs(large.astype(np.float64)) >= 2**53).any():
        return True
    return any(parse_compact_date(str(n)) for n in large[:: 1 + len(large) // 50].tolist())


def are_ids_like_amounts(cells: list[str]) -> bool:
    """Tell lists such as "101,135,120" from amounts, in which some group would begin with 0."""
    if not all(map(_THREE_DIGIT_IDS.fullmatch, cells)):
        return False
    return sum(cell.count(",") for cell in cells) > 2 * MANY_LEVELS
