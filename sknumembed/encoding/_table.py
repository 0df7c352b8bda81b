"""Turn the user's table into one matrix of numbers and category codes."""

import warnings
from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sknumembed._schema import encoder_migrations, fields
from sknumembed.encoding._calendar import Calendar, Zone, common_zone, zone_of
from sknumembed.encoding._categories import Categories
from sknumembed.encoding._containers import Column, Table, check_not_empty
from sknumembed.encoding._ngrams import Weighting
from sknumembed.encoding._quantities import Quantity, infer_quantity, is_blank
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._scaling import Matrix
from sknumembed.encoding._sequence import SequenceEncoder
from sknumembed.encoding._texts import Text, kind_of_strings

_FEW_ROWS = 4  # up to here, taking a column from a frame costs more than reading its cells
Selection = ArrayLike | str | None  # names, positions, a mask, or a word that leaves the choice


@dataclass
class EncodedTable:
    """A value for each column and then each calendar part, and the n-grams of each text."""

    matrix: Matrix
    bags: list[sparse.csr_array]

    def take(self, rows: np.ndarray | slice) -> "EncodedTable":
        return EncodedTable(self.matrix[rows], [bag[rows] for bag in self.bags])


@dataclass
class TableEncoder:
    """What was decided at fit about each column of a table.

    Parameters
    ----------
    columns : list
        One record for each column, with its ``name``, its ``kind`` and how it is read.
    n_codes : int
        Number of category codes, over all columns.
    calendars : list
        For date columns: the ``column``'s position, its ``zone`` and the ``parts`` that are read.
    texts : list
        For columns that are read through their words: the ``column`` and its ``reader``.

    Examples
    --------
    >>> from sknumembed import NumericEmbedClassifier
    >>> clf = NumericEmbedClassifier(max_epochs=1).fit([[1.5, "a"], [2.5, "b"]], [0, 1])
    >>> clf.encoder_.transform([["3.5", "B"], [None, "never seen"]])
    array([[3.5, 2. ],
           [nan, 0. ]])
    """

    columns: list[Quantity | Categories]
    n_codes: int = 0
    calendars: list[Calendar] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)

    @classmethod
    def from_table(
        cls,
        table: Table,
        counts: np.ndarray,
        categorical_features: Selection,
        text_features: Selection = None,
        calendar_features: Selection = None,
        is_streaming: bool = False,
    ) -> "TableEncoder":
        """Decide how to read each column of a table whose rows count `counts` times."""
        check_not_empty(table.data.shape)  # dicts may all be empty
        declared = _selected("categorical_features", categorical_features, table)
        as_text = _selected("text_features", text_features, table)
        dated = _selected("calendar_features", calendar_features, table)
        if (declared & as_text).any():
            name = table.names[(declared & as_text).argmax()]
            raise ValueError(f"Column {name!r} is in both categorical_features and text_features.")
        if (kind := table.plain_kind()) and not (declared | as_text | dated).any():
            is_empty = np.zeros(table.n_columns, dtype=bool)
            if not table.is_sparse:
                is_empty = np.isnan(np.fmax.reduce(table.data, axis=0))
            return cls(
                [Quantity(i, "empty" if empty else kind) for i, empty in enumerate(is_empty)]
            )
        if table.is_sparse and (declared | as_text).any():
            raise ValueError(
                "categorical_features and text_features need dense input. Pass X.toarray()."
            )
        by_dtype = isinstance(categorical_features, str)
        encoder = cls([])
        for index in range(table.n_columns):
            column = table.column(index)
            is_declared = bool(declared[index]) or (by_dtype and column.is_category)
            quantity = None if is_declared or as_text[index] else infer_quantity(column, counts)
            date_kinds = ("datetime", "empty") if dated[index] else ("datetime",)
            is_date = quantity is not None and quantity.kind in date_kinds
            if dated[index] and not is_date:
                raise ValueError(
                    f"calendar_features names column {column.name!r}, which has no dates."
                )
            if quantity is None:
                is_open = isinstance(text_features, str) and not (is_declared or column.is_category)
                strings = "text" if as_text[index] else kind_of_strings(column) if is_open else None
                encoder._add_strings(column, strings, is_declared or column.is_category)
                continue
            encoder.columns.append(quantity)
            if is_date and (dated[index] or isinstance(calendar_features, str)):
                seconds = quantity.encode(column)
                calendar = Calendar.learn(index, seconds, _zone(column, seconds), is_streaming)
                encoder.calendars += [calendar] if calendar.parts else []
        return encoder

    def _add_strings(self, column: Column, strings: str | None, is_declared: bool) -> None:
        if strings:
            self.texts.append(Text.empty(len(self.columns)))
        kind: Literal["text", "categorical"] = "text" if strings == "text" else "categorical"
        categories = Categories(column.name, self.n_codes, kind=kind)
        # Other spellings are no fault where the pieces are read.
        self.n_codes = categories.learn(column, self.n_codes + 1, is_declared or bool(strings))
        self.columns.append(categories)

    def learn_texts(self, table: Table, max_rows: int, how: Weighting) -> EncodedTable:
        """Add the new words of the texts, and encode the table."""
        return self._encode(table, lambda text, column: text.learn(column, max_rows, how))

    def copy(self) -> "TableEncoder":
        """Return an encoder that can be extended while this one stays as it is."""
        texts = [
            replace(t, reader=replace(t.reader, ngrams=copy(t.reader.ngrams))) for t in self.texts
        ]
        return replace(self, columns=[copy(column) for column in self.columns], texts=texts)

    def extend(self, table: Table, counts: np.ndarray) -> None:
        """Learn the levels that are new in `table`, and columns filled for the first time."""
        table = self.align(table)
        for index, known in enumerate(self.columns):
            if isinstance(known, Categories):
                column = table.column(index, known.rules)
                known.check_chunk(column)
                self.n_codes = known.learn(column, self.n_codes, True)
            elif known.kind == "empty" and not is_blank(column := table.column(index, known.rules)):
                quantity = infer_quantity(column, counts, known.rules)
                if quantity is None:
                    raise ValueError(
                        f"Column {known.name!r} was empty when training began and now holds "
                        f"categories, such as {next(filter(None, column.cells or []), '')!r:.60}. "
                        "Start again with it named in categorical_features or text_features."
                    )
                self.columns[index] = quantity
                self.calendars = [
                    replace(c, zone=_zone(column, quantity.encode(column)))
                    if c.column == index
                    else c
                    for c in self.calendars
                ]

    def align(self, table: Table) -> Table:
        """Give rows that came as dicts the columns of fit. An absent key is a missing value."""
        if table.keys is None:
            return table
        places = {column.name: index for index, column in enumerate(self.columns)}
        if unknown := [name for name in table.names if name not in places]:
            raise ValueError(
                f"X has the key {unknown[0]!r:.60}, but fit saw {list(places)!r:.200}. Drop or "
                "rename it."
            )
        cells = np.full((table.n_rows, len(places)), None)
        cells[:, [places[name] for name in table.names]] = table.data
        return Table(cells, table.row_numbers, list(places))

    def check_order(self, table: Table) -> None:
        """Refuse reordered columns; scikit-learn does so only if their names are strings."""
        names = [column.name for column in self.columns] if table.is_frame else None
        if names and table.names != names and set(table.names) == set(names):
            raise ValueError(
                f"X has the columns {table.names!r:.200}, but fit saw {names!r:.200}. Put them in "
                "the same order."
            )

    def encode(self, table: Table) -> EncodedTable:
        """Encode a table. A plain array, dense or sparse, becomes the matrix without a copy."""
        return self._encode(table, Text.encode)

    def _encode(
        self, table: Table, read: Callable[[Text, Column], sparse.csr_array]
    ) -> EncodedTable:
        table = self.align(table)
        kinds = {"%" if getattr(c, "unit", "") == "%" else c.kind for c in self.columns}
        if kinds <= {"numeric", "boolean"} and (plain := table.plain_matrix()) is not None:
            if "boolean" in kinds and plain.dtype != bool:
                self._check_bools(table, plain)
            return EncodedTable(plain, [])
        # Only a dtype can tell of a missing zone, or of a level's place in an order.
        needs_dtypes = any(c.zone for c in self.calendars) or any(
            getattr(c, "order", 0) for c in self.columns
        )
        if table.is_frame and table.n_rows <= _FEW_ROWS and not needs_dtypes:
            table = table.as_cells()
        texts = {text.column: text for text in self.texts}
        calendars = {calendar.column: calendar for calendar in self.calendars}
        matrix = np.empty((table.n_rows, len(self.sources())), order="F")
        bags, n_filled = [], table.n_columns
        for index, known in enumerate(self.columns):
            column = table.column(index, known.rules)
            if index in texts:
                bags.append(read(texts[index], column))
            matrix[:, index] = known.encode(column)
            if calendar := calendars.get(index):
                _check_zone(calendar, column, matrix[:, index])
                for part in calendar.encode(matrix[:, index]):
                    matrix[:, n_filled], n_filled = part, n_filled + 1
        return EncodedTable(matrix, bags)

    def sources(self) -> list[tuple[int, str]]:
        """Tell for each column of the matrix which of the user's it comes from, and which part."""
        parts = [(c.column, str(part)) for c in self.calendars for part in c.parts]
        return [(index, "") for index in range(len(self.columns))] + parts

    def _check_bools(self, table: Table, plain: Any) -> None:
        """Let the first boolean column that holds other numbers give its warning."""
        values = plain.data if table.is_sparse else plain
        is_other = (values != 0) & (values != 1) & ~np.isnan(values)
        suspects = plain.indices[is_other] if table.is_sparse else is_other.any(0).nonzero()[0]
        for index in np.unique(suspects).tolist():
            if self.columns[index].kind == "boolean":
                self.columns[index].encode(table.column(index))
                return

    def transform(self, X: Any) -> np.ndarray:
        """Encode a table.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The columns seen at fit, in the same order.

        Returns
        -------
        ndarray of shape (n_samples, n_features or more), float64
            Numbers as they are, dates and durations in seconds, categories as codes, and NaN
            for a missing number. The calendar parts of dates follow, and then the n-grams of any
            text, as pairs of an id and a weight that are filled up with zeros.
        """
        encoded = self.encode(self.checked(Table.read(X)))
        matrix = encoded.matrix
        matrix = matrix.toarray() if isinstance(matrix, sparse.csr_array) else matrix
        if encoded.bags:  # row r of text t has the id r * texts + t
            ids = [np.arange(b.shape[1]) * len(self.texts) + t for t, b in enumerate(encoded.bags)]
            bags = sparse.hstack(encoded.bags, format="csr")
            pairs = np.concatenate(ids)[bags.indices], bags.data
            padded = np.stack([Ragged(part, bags.indptr).padded() for part in pairs], axis=2)
            matrix = np.hstack([matrix, padded.reshape(len(matrix), -1)])
        return np.ascontiguousarray(matrix, float)

    def checked(self, table: Table) -> Table:
        """Return the table, if it has the columns of fit."""
        table = self.align(table)
        names = [column.name for column in self.columns]
        named = all(isinstance(name, str) for name in [*names, *table.names])
        if table.n_columns != len(names) or (named and table.names != names):
            raise ValueError(f"X has the columns {table.names}, but fit saw {names}.")
        self.check_order(table)
        return table

    def to_dict(self) -> dict[str, Any]:
        """Return the encoder as data that JSON can hold."""
        columns = [fields.write(column, _record_of(column.kind)[1]) for column in self.columns]
        version = encoder_migrations.VERSION
        return {
            "version": version,
            "columns": deepcopy(columns),
            "n_codes": self.n_codes,
            "calendars": deepcopy([fields.write(c, fields.CALENDAR) for c in self.calendars]),
            "texts": [{"column": t.column, "reader": _as_json(t.reader)} for t in self.texts],
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "TableEncoder":
        """Rebuild the encoder that gave `state`."""
        state = encoder_migrations.migrate(state)
        columns = []
        for column in state["columns"]:
            record, names = _record_of(column["kind"])
            columns.append(record(**fields.read(column, names)))
        calendars = [Calendar(**fields.read(c, fields.CALENDAR)) for c in state["calendars"]]
        texts = [Text(t["column"], SequenceEncoder.from_dict(t["reader"])) for t in state["texts"]]
        return cls(columns, state["n_codes"], calendars, texts)


def _as_json(reader: SequenceEncoder) -> dict[str, Any]:
    state = reader.to_dict()
    state["ngrams"] |= {name: state["ngrams"][name].tolist() for name in ("keys", "weights")}
    return state


def _zone(column: Column, seconds: np.ndarray) -> Zone:
    """Return the zone of the column's dtype, or the one that suits all its dates."""
    if column.cells is None:
        return column.zone
    rows = np.flatnonzero(~np.isnan(seconds))
    codes, first = np.unique(column.values[rows], return_index=True)
    return common_zone([zone_of(column.cells[code]) for code in codes], seconds[rows[first]])


def _check_zone(calendar: Calendar, column: Column, seconds: np.ndarray) -> None:
    if not calendar.zone or np.isnan(seconds).all():
        return
    zones = [column.zone] if column.cells is None else map(zone_of, column.cells)
    if all(zone is None for zone in zones):
        warnings.warn(
            f"Column {column.name!r} had the time zone {calendar.zone!r} at fit and now has "
            "none, so its times are taken as UTC. If they are local, give them that zone.",
            stacklevel=2,
        )


def _record_of(kind: str) -> tuple[type, fields.Fields]:
    return (
        (Categories, fields.CATEGORIES)
        if kind in ("categorical", "text")
        else (Quantity, fields.QUANTITY)
    )


def _selected(parameter: str, features: Any, table: Table) -> np.ndarray:
    """Turn names, positions or a mask into a mask."""
    mask = np.zeros(table.n_columns, dtype=bool)
    if features is None or isinstance(features, str):
        return mask
    items = list(features)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != table.n_columns:
            raise ValueError(
                f"{parameter} as a mask needs {table.n_columns} entries, got {len(items)}."
            )
        return np.array(items)
    for item in items:
        if isinstance(item, str) and item in table.names:
            mask[table.names.index(item)] = True
        elif isinstance(item, int | np.integer) and 0 <= item < table.n_columns:
            mask[item] = True
        else:
            raise ValueError(
                f"{parameter} holds {item!r}, which is neither the name of a column of X "
                f"nor a position from 0 to {table.n_columns - 1}."
            )
    return mask
