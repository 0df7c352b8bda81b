"""Turn the user's table into one matrix of numbers and category codes."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from sknumembed._schema import encoder_migrations, fields
from sknumembed.encoding._categories import Categories
from sknumembed.encoding._containers import Table, check_not_empty
from sknumembed.encoding._quantities import Quantity, infer_quantity, is_blank


@dataclass
class TableEncoder:
    """What was decided at fit about each column of a table.

    Parameters
    ----------
    columns : list
        One record for each column, with its ``name``, its ``kind`` and how it is read.
    n_codes : int
        Number of category codes, over all columns.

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

    @classmethod
    def from_table(
        cls, table: Table, counts: np.ndarray, categorical_features: Any
    ) -> "TableEncoder":
        """Decide how to read each column of a table whose rows count `counts` times."""
        check_not_empty(table.data.shape)  # dicts may all be empty
        declared = _declared_categories(categorical_features, table)
        if (kind := table.plain_kind()) and not declared.any():
            is_empty = np.zeros(table.n_columns, dtype=bool)
            if not table.is_sparse:
                is_empty = np.isnan(np.fmax.reduce(table.data, axis=0))
            return cls(
                [Quantity(i, "empty" if empty else kind) for i, empty in enumerate(is_empty)]
            )
        if table.is_sparse and declared.any():
            raise ValueError("categorical_features needs dense input. Pass X.toarray().")
        by_dtype = isinstance(categorical_features, str)
        encoder = cls([])
        for index in range(table.n_columns):
            column = table.column(index)
            is_declared = bool(declared[index]) or (by_dtype and column.is_category)
            if not is_declared and (quantity := infer_quantity(column, counts)):
                encoder.columns.append(quantity)
                continue
            categories = Categories(column.name, unknown_code=encoder.n_codes)
            encoder.n_codes = categories.learn(
                column, encoder.n_codes + 1, is_declared or column.is_category
            )
            encoder.columns.append(categories)
        return encoder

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
                        "Start again with it named in categorical_features."
                    )
                self.columns[index] = quantity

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

    def encode(self, table: Table) -> Any:
        """Return the matrix. A plain array, dense or sparse, is returned without a copy."""
        table = self.align(table)
        kinds = {"%" if getattr(c, "unit", "") == "%" else c.kind for c in self.columns}
        if kinds <= {"numeric", "boolean"} and (plain := table.plain_matrix()) is not None:
            if "boolean" in kinds and plain.dtype != bool:
                self._check_bools(table, plain)
            return plain
        matrix = np.empty((table.n_rows, table.n_columns), order="F")
        for index, known in enumerate(self.columns):
            matrix[:, index] = known.encode(table.column(index, known.rules))
        return matrix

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
        ndarray of shape (n_samples, n_features), float64
            Numbers as they are, dates and durations in seconds, categories as codes, and NaN
            for a missing number.
        """
        matrix = self.encode(self.checked(Table.read(X)))
        return np.ascontiguousarray(matrix if hasattr(matrix, "flags") else matrix.toarray(), float)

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
        return {"version": version, "columns": deepcopy(columns), "n_codes": self.n_codes}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "TableEncoder":
        """Rebuild the encoder that gave `state`."""
        state = encoder_migrations.migrate(state)
        columns = []
        for column in state["columns"]:
            record, names = _record_of(column["kind"])
            columns.append(record(**fields.read(column, names)))
        return cls(columns, state["n_codes"])


def _record_of(kind: str) -> tuple[type, fields.Fields]:
    return (Categories, fields.CATEGORIES) if kind == "categorical" else (Quantity, fields.QUANTITY)


def _declared_categories(features: Any, table: Table) -> np.ndarray:
    """Turn names, positions or a mask into a mask."""
    mask = np.zeros(table.n_columns, dtype=bool)
    if features is None or isinstance(features, str):
        return mask
    items = list(features)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != table.n_columns:
            raise ValueError(
                f"categorical_features as a mask needs {table.n_columns} entries, got {len(items)}."
            )
        return np.array(items)
    for item in items:
        if isinstance(item, str) and item in table.names:
            mask[table.names.index(item)] = True
        elif isinstance(item, int | np.integer) and 0 <= item < table.n_columns:
            mask[item] = True
        else:
            raise ValueError(
                f"categorical_features holds {item!r}, which is neither the name of a column of X "
                f"nor a position from 0 to {table.n_columns - 1}."
            )
    return mask
