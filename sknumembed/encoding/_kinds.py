"""The kinds of column, and the choice among them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from sknumembed.encoding._categories import Categories
from sknumembed.encoding._containers import Choice, Table
from sknumembed.encoding._free_text import TextColumn
from sknumembed.encoding._kind import Candidate, Kind
from sknumembed.encoding._quantities import Quantity
from sknumembed.encoding._token_lists import TokenColumn
from sknumembed.encoding._vectors import VectorColumn

# A column gets the first kind that takes it. `Categories` takes any column.
KINDS: list[type[Kind]] = [Quantity, VectorColumn, TokenColumn, TextColumn, Categories]


def stored_kind(name: str) -> type[Kind]:
    """Return the class that a file names by a column's `kind`."""
    return {stored: kind for kind in KINDS for stored in kind.stored_kinds}[name]


@dataclass
class Choices:
    """What the estimator's parameters say about the columns of one table."""

    levels: Choice
    text: Choice
    sequences: Choice
    dates: Choice
    quantities: Collection[int]  # the columns of which only the value may be read

    def check(self, table: Table) -> None:
        """Refuse choices that contradict each other, or that the container cannot hold."""
        if not (self.levels.named | self.text.named | self.sequences.named).any():
            table.check_is_split()
        for parameter, bags in ("text_features", self.text), ("sequence_features", self.sequences):
            if (in_both := self.levels.named & bags.named).any():
                raise ValueError(
                    f"Column {table.names[in_both.argmax()]!r} is in both categorical_features "
                    f"and {parameter}."
                )
        if table.is_sparse and (self.levels.named | self.text.named | self.sequences.named).any():
            raise ValueError(
                "sequence_features, categorical_features and text_features need dense input. "
                "Pass X.toarray()."
            )


def choose_kinds(table: Table, choices: Choices) -> Iterator[Kind]:
    """Yield a fitted record for each column of a table."""
    levels, text, sequences, dates = choices.levels, choices.text, choices.sequences, choices.dates
    is_named = levels.named | text.named | sequences.named | dates.named
    is_plain, n_codes = Quantity.plain_columns(table) & ~is_named, 0
    for index in range(table.n_columns):
        if is_plain[index]:
            yield Quantity(index, table.plain_kind() or "numeric")
            continue
        candidate = Candidate(
            table,
            index,
            first_code=n_codes,
            named_as_levels=bool(levels.named[index]),
            named_as_text=bool(text.named[index]),
            named_as_sequence=bool(sequences.named[index]),
            named_as_dates=bool(dates.named[index]),
            named_as_quantity=index in choices.quantities,
            follows_dtype=levels.is_auto,
            detects_text=text.is_auto,
        )
        chosen = next(filter(None, (kind.choose(candidate) for kind in KINDS)))
        n_codes = next_free_code(chosen, n_codes)
        yield chosen


def next_free_code(known: Kind, n_codes: int) -> int:
    """Return the number of codes in use, once a column has added its new ones to `n_codes`."""
    return max([n_codes, *(categories.highest_code + 1 for categories in known.categories())])
