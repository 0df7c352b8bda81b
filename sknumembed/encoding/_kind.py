"""What every kind of column must provide, and what it is told when a column is chosen for it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from sknumembed._schema import Fields
from sknumembed.encoding._containers import Column, Table
from sknumembed.encoding._features import Feature
from sknumembed.encoding._rules import Version
from sknumembed.encoding._spelling import are_printed, filled_strings
from sknumembed.encoding._texts import Text


@dataclass
class Candidate:
    """A column of training rows that is offered to a kind, with what the user has said of it."""

    table: Table
    index: int
    first_code: int  # the lowest code that no other column uses
    named_as_levels: bool = False  # by `categorical_features`
    named_as_text: bool = False  # by `text_features`
    named_as_sequence: bool = False  # by `sequence_features`
    named_as_dates: bool = False  # by `calendar_features`
    named_as_quantity: bool = False  # by a constraint, or as the time or the offset
    follows_dtype: bool = False  # whether `categorical_features` is "from_dtype"
    detects_text: bool = False  # whether `text_features` is "auto"

    @cached_property
    def column(self) -> Column:
        """The cleaned cells. A column that `has_list_objects` cannot be read this way."""
        return self.table.column(self.index)

    @property
    def named_as_bag(self) -> bool:
        return self.named_as_text or self.named_as_sequence

    @property
    def is_declared_categorical(self) -> bool:
        return self.named_as_levels or self.column.is_category

    @property
    def may_be_detected_as_bag(self) -> bool:
        return self.detects_text and not self.is_declared_categorical

    @property
    def may_be_tags(self) -> bool:
        """Whether strings with a delimiter may be split into tokens."""
        return (self.may_be_detected_as_bag or self.named_as_sequence) and not self.named_as_text

    @cached_property
    def strings(self) -> list[str]:
        """The distinct strings, sorted. A declared category's are not searched for a meaning."""
        is_searched = self.named_as_bag or not self.is_declared_categorical
        return filled_strings(self.column.cells or []) if is_searched else []

    @cached_property
    def has_list_objects(self) -> bool:
        return self.table.holds_lists(self.index) and not self.named_as_levels

    @cached_property
    def holds_lists(self) -> bool:
        """Whether the cells are lists, or strings that print lists in brackets."""
        return self.has_list_objects or are_printed(self.strings)


class Kind(ABC):
    """How one column is read. A subclass is a dataclass of plain values, listed in `KINDS`."""

    stored_kinds: ClassVar[tuple[str, ...]]  # the values of `kind` by which a file names the class
    stored_fields: ClassVar[Fields]
    takes_lists: ClassVar[bool] = False

    name: str | int
    kind: str  # as `column_kinds_` reports it
    rules: Version
    text: Text | None = None  # reads the cells as a bag of words or tokens too

    @classmethod
    @abstractmethod
    def choose(cls, candidate: Candidate) -> "Kind | None":
        """Fit a record to the column, or return None to leave it to the next kind."""

    @abstractmethod
    def features(self, index: int) -> list[Feature]:
        """List the features of the column at `index`, its main one first."""

    @abstractmethod
    def encode_features(self, column: Column) -> Iterable[np.ndarray]:
        """Give the values of each of the `features`, with one entry for each row."""

    def cells(self, table: Table, index: int) -> Column:
        """Take the column from the table, in the form that `encode_features` needs."""
        return self.text.cells(table) if self.text else table.column(index, self.rules)

    def look_up(self, cell: Any) -> float | None:
        """Return the only feature of a raw cell if that takes no parsing. It speeds up one row."""
        return None

    def value_of(self, cell: Any) -> float | None:
        """Return the main feature of one clean cell if that is a quantity, and never warn."""
        return self.look_up(cell)

    def as_cells(self, values: np.ndarray) -> list[Any]:
        """Undo `value_of`: spell values of the main feature as cells of this column."""
        return list(values)

    def categories(self) -> Sequence[Any]:
        """List the `Categories` behind each of the `features` that holds codes, in their order."""
        return []

    def level_columns(self, column: Column) -> list[Column]:
        """Return the cells from which each of the `categories` takes its levels."""
        return [column] * len(self.categories())

    def extended(self, chunk: Candidate) -> "Kind":
        """Learn from a stream's further rows, and return a record that has as many features."""
        return self

    def copy(self) -> Self:
        """Return a record that can be extended while this one stays as it is."""
        record = copy(self)
        record.text = self.text and self.text.copy()
        return record

    @property
    def keeps_numbers(self) -> bool:
        """Whether a cell that is a number is its own feature, so that an array needs no reading."""
        return False

    @property
    def needs_dtype(self) -> bool:
        """Whether the column's dtype can tell something that its cells alone do not."""
        return False
