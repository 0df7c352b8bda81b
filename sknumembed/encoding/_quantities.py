"""The kind of column that holds numbers, bools, dates or durations, also when typed as text."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sknumembed import _schema
from sknumembed._warnings import warn
from sknumembed.encoding._cells import MANY_LEVELS, NUMBER_TYPES
from sknumembed.encoding._containers import Column, Table
from sknumembed.encoding._features import Feature, Role
from sknumembed.encoding._inference import (
    FEW_LEVELS,
    are_codes,
    best_notation,
    check_no_totals,
    filled_cells,
    lose_digits,
    number_notations,
    possible_notations,
    sample_cells,
)
from sknumembed.encoding._kind import Candidate, Kind
from sknumembed.encoding._notation import Layout, Notation
from sknumembed.encoding._parsing import MISSING_MARKS, parse_compact_date, parse_date
from sknumembed.encoding._rules import CURRENT, RULES, Version, refuse

_THREE_DIGIT_IDS = re.compile(r"[1-9]\d\d(?:,[1-9]\d\d)*")
LIKELY_SERIALS = 32_874, 51_136  # a spreadsheet's numbers for the years 1990 to 2039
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
    layouts: list[Layout] = field(default_factory=list)  # those of the text at fit
    skips_text: bool = False  # whether fit met odd cells, so that more of them are no news

    @classmethod
    def choose(cls, candidate: Candidate) -> "Quantity | None":
        if candidate.named_as_levels or candidate.named_as_bag or candidate.holds_lists:
            return None
        if candidate.follows_dtype and candidate.column.is_category:
            return None
        if candidate.may_be_tags and are_ids_like_amounts(candidate.strings):
            return None
        column, has_dates = candidate.column, candidate.named_as_dates
        return infer_quantity(column, candidate.counts, has_dates=has_dates)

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
        return [Feature(index, _ROLES[self.kind])]

    def encode_features(self, column: Column) -> Iterable[np.ndarray]:
        return [self.encode(column)]

    @property
    def keeps_numbers(self) -> bool:
        return self.kind in ("numeric", "boolean") and self.unit != "%"

    def extended(self, chunk: Candidate) -> "Quantity":
        """Learn the notation of a column that is filled for the first time."""
        if self.kind != "empty":
            return self
        if chunk.has_list_objects:
            raise ValueError(
                f"Column {self.name!r} was empty when training began and now holds lists. "
                "Start again with a chunk in which it has a list or a vector."
            )
        if not filled_cells(column := self.cells(chunk.table, chunk.index)):
            return self
        if quantity := infer_quantity(column, chunk.counts, self.rules, chunk.named_as_dates):
            return quantity
        raise ValueError(
            f"Column {self.name!r} was empty when training began and now holds "
            f"categories, such as {next(filter(None, column.cells or []), '')!r:.60}. "
            "Start again with it named in categorical_features or text_features."
        )

    def encode(self, column: Column) -> np.ndarray:
        if self.kind == "empty":
            return np.full(len(column.values), np.nan)
        is_alike = column.kind == self.kind or (column.kind, self.kind) == ("boolean", "numeric")
        if is_alike and self.unit != "%":
            return column.values
        if column.quarters and self.unit.startswith("Q-") and column.quarters != self.unit:
            raise ValueError(
                f"Column {self.name!r} holds the quarters {column.quarters}, but fit saw "
                f"{self.unit}, whose years end in another month. Write them as they were at fit."
            )
        codes, cells = column.factorized()
        values, odd = np.full(len(cells), np.nan), []
        marks = RULES[self.rules].missing_marks.union(self.missing_marks)
        for code, cell in enumerate(cells):
            if cell is not None and not (isinstance(cell, str) and cell.casefold() in marks):
                if (value := self.read(cell)) is None or abs(value) == np.inf:
                    odd.append(code)
                else:
                    values[code] = value
        if odd:
            self._check_odd(column, codes, cells, odd)
        if self.kind == "boolean" or self.unit == "%":
            self._check_scale(column, codes, cells, values)
        elif self.kind != "numeric":
            self._check_layouts(cells, values)
        return values[codes]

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
        self, column: Column, codes: np.ndarray, cells: list[Any], odd: list[int]
    ) -> None:
        """A few odd cells are missing, as they are at fit. Many mean that the column changed."""
        rows = np.flatnonzero(np.isin(codes, odd))
        allowed = len(codes) / 2 + 10 if self.skips_text else len(codes) / 10
        cell, unit = cells[codes[rows[0]]], f" in {self.unit!r}" * bool(self.unit)
        problem = f"fit takes the column as {self.kind}{unit}, and this is not such a finite value"
        if self.kind == "datetime" and not isinstance(cell, str):
            problem += ". A number may count days or seconds, from more than one start"
        elif self.kind in ("numeric", "datetime"):
            problem += ", or can be read in two ways"
        remedy = "Correct it, make it missing, or fit with the column in categorical_features"
        is_infinite = any(self.read(cells[code]) is not None for code in odd)
        if len(rows) > allowed or is_infinite or not RULES[self.rules].reads_by_meaning:
            raise ValueError(column.error_message(rows[0], cell, f"{problem}. {remedy}"))
        if not self.skips_text:
            warn(column.error_message(rows[0], cell, f"{problem}. It is read as missing. {remedy}"))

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
    column: Column, counts: np.ndarray, rules: Version = CURRENT, has_dates: bool = False
) -> Quantity | None:
    """Decide how to read a column whose rows count `counts` times; None means categories."""
    plain = Quantity(column.name, column.kind, rules=rules)
    if column.cells is None:
        if np.isnan(np.fmax.reduce(column.values)):
            return replace(plain, kind="empty")
        if column.kind != "numeric" or not (has_dates or _may_be_dates_or_ids(column.values)):
            return _checked(plain, column, column.values)
    filled = filled_cells(column, counts, rules)
    if any(isinstance(c, str) and c.casefold() in MISSING_MARKS for c in column.cells or ()):
        plain.missing_marks = sorted(MISSING_MARKS)
    if not filled:
        return None if any(column.cells or ()) else replace(plain, kind="empty")
    if all(str(cell).lower() in ("true", "false") for cell in filled):
        return replace(plain, kind="boolean")
    sample = sample_cells(filled)
    notations = possible_notations(plain, sample, column.quarters, has_dates)
    if column.cells is None and notations[0].kind == "numeric":
        return None if lose_digits(filled, column) else _checked(plain, column, column.values)
    notation, values = best_notation(notations, filled, sample)
    if notation is None or (notation.kind == "numeric" and are_codes(filled, values, column)):
        return None
    if odd := [cell for cell in filled if cell not in values]:
        if len(filled) <= FEW_LEVELS:
            return None
        unit = f" in {notation.unit!r}" * bool(notation.unit)
        warn(
            f"Column {column.name!r} is nearly all {notation.kind}{unit} but holds {odd[0]!r:.60}, "
            "so such values are read as missing. Correct the values, or name the column in "
            "categorical_features."
        )
    short = [cell for cell in values if notation.layout_of(cell) == "short year"]
    if short and all(parse_date(f"20{cell}", day_first=False) is not None for cell in short):
        warn(
            f"Column {column.name!r} holds {short[0]!r:.60}, whose two-digit year could stand "
            "first or last. It is read as the last; to be sure, write four digits."
        )
    layouts = sorted(filter(None, set(map(notation.layout_of, values))))
    codes, cells = column.factorized()
    rows = np.array([values.get(cell, np.nan) for cell in cells])[codes]
    return _checked(replace(notation, skips_text=bool(odd), layouts=layouts), column, rows)


def read_numbers(column: Column) -> np.ndarray:
    """Read a column that must hold numbers, such as a regressor's target."""
    plain, filled = Quantity(column.name, "numeric"), filled_cells(column)
    sample = sample_cells(filled) if filled else []
    notations = number_notations(plain, sample)
    notation, values = best_notation(notations, filled, sample, share=0)
    for cell in (cell for cell in filled if cell not in values):
        row = column.first_row_of((column.cells or []).index(cell))
        problem = "every row needs a number, with one decimal mark and one unit. Correct or drop it"
        raise ValueError(column.error_message(row, cell, problem))
    return (notation or plain).encode(column)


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
    """Spare most columns of numbers the reading of each value."""
    large = values[np.abs(values.astype(np.float64)) > 1e7]
    if values.dtype.kind in "iu" and (np.abs(large.astype(np.float64)) >= 2**53).any():
        return True
    return any(parse_compact_date(str(n)) for n in large[:: 1 + len(large) // 50].tolist())


def are_ids_like_amounts(cells: list[str]) -> bool:
    """Tell lists such as "101,135,120" from amounts, in which some group would begin with 0."""
    if not all(map(_THREE_DIGIT_IDS.fullmatch, cells)):
        return False
    return sum(cell.count(",") for cell in cells) > 2 * MANY_LEVELS
