"""Match the columns of a later table to those of fit, and tell of columns that were lost."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from sknumembed._warnings import warn
from sknumembed.encoding._cells import is_list
from sknumembed.encoding._containers import Table
from sknumembed.encoding._inference import filled_cells
from sknumembed.encoding._kind import Kind


def aligned(table: Table, columns: Sequence[Kind], had_missing: list[int] | None) -> Table:
    """Give rows that came as dicts the `columns` of fit. An absent key is a missing value."""
    places = {column.name: index for index, column in enumerate(columns)}
    if unknown := [name for name in table.names if name not in places]:
        raise ValueError(
            f"X has the key {unknown[0]!r:.60}, but fit saw {list(places)!r:.200}. Drop or "
            "rename it."
        )
    if table.n_rows == 1 and all(is_list(c) or isinstance(c, Mapping) for c in table.data[0]):
        _check_is_row(columns[places[name]] for name in table.names)
    if len(table.common_keys) < len(places):
        pairs = zip(table.labels, table.names, strict=True)
        present = {name for key, name in pairs if key in table.common_keys}
        absent = [index for name, index in places.items() if name not in present]
        remedy = "Give every row the key, with None if the value really is unknown"
        _warn_of_missing(columns, absent, had_missing, "A row of X has no key for", remedy)
    cells = np.full((table.n_rows, len(places)), None)
    cells[:, [places[name] for name in table.names]] = table.data
    return Table(cells, table.row_numbers, list(places))


def _check_is_row(columns: Iterable[Kind]) -> None:
    """Refuse a dict of whole columns, which looks like one row with a list in every cell."""
    for column in columns:
        if not column.takes_lists:
            raise TypeError(
                f"X has several values under the key {column.name!r}, but a dict is read as one "
                "row. Pass a dataframe, or a list with a dict for each row."
            )


def check_names(table: Table, columns: Sequence[Kind]) -> None:
    """Refuse a table that has not the `columns` of fit."""
    names = [column.name for column in columns]
    if table.names == names:
        return
    are_strings = all(isinstance(name, str) for name in [*names, *table.names])
    if table.n_columns != len(names) or are_strings:
        raise ValueError(f"X has the columns {table.names}, but fit saw {names}.")
    check_order(table, columns)


def check_order(table: Table, columns: Sequence[Kind]) -> None:
    """Refuse reordered columns; scikit-learn does so only if their names are strings."""
    names = [column.name for column in columns] if table.is_frame else None
    if names and table.names != names and set(table.names) == set(names):
        raise ValueError(
            f"X has the columns {table.names!r:.200}, but fit saw {names!r:.200}. Put them in "
            "the same order."
        )


def warn_of_empty_columns(
    table: Table, columns: Sequence[Kind], suspects: list[int], had_missing: list[int] | None
) -> None:
    """Name those `suspects` that no row fills, if training never saw them missing."""
    empty = [
        index
        for index in suspects
        if (columns[index].takes_lists and not columns[index].categories())
        or not filled_cells(columns[index].cells(table, index))
    ]
    symptom, remedy = "No row of X has a value for", "Check where it was lost"
    _warn_of_missing(columns, empty, had_missing, symptom, remedy)


def _warn_of_missing(
    columns: Sequence[Kind],
    indices: list[int],
    had_missing: list[int] | None,
    symptom: str,
    remedy: str,
) -> None:
    if had_missing is not None and (new := sorted({*indices} - {*had_missing})):
        warn(
            f"{symptom} {[columns[index].name for index in new]!r:.200}. Training saw no "
            f"missing value there, so the prediction is a guess. {remedy}."
        )
