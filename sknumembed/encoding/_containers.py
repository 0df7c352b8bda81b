"""Read any 2-D container (array, list, sparse matrix, dataframe) column by column."""

import datetime as dt
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sknumembed._limits import MAX_COLUMNS, check_limit
from sknumembed.encoding._cells import is_list, is_missing, plain_cell
from sknumembed.encoding._parsing import Zone, array_to_seconds, offset_of, zone_of
from sknumembed.encoding._rules import CURRENT, RULES, Version
from sknumembed.encoding._spelling import printed_list

Cleaner = Callable[[Any], Any]

_ARRAY_KINDS = {"b": "boolean", "i": "numeric", "u": "numeric", "f": "numeric"}
_TIME_KINDS = {"M": "datetime", "m": "timedelta"}
_PLAIN_DTYPES = nw.Float64, nw.Int64, nw.Float32
_PANDAS_STRINGS = "str", "string"
_CSV_DELIMITER = re.compile(r"[;\t|]|,(?! )")
_INFINITE = "infinite values cannot be learnt; replace them with NaN or a finite number"


@dataclass
class Column:
    """One column, either as an array of quantities or as codes into its distinct cells."""

    name: str | int
    row_numbers: Any
    values: np.ndarray
    kind: str = "cells"
    cells: list[Any] | None = None
    is_category: bool = False
    # Lists the cells of an ordered dtype. It is a function because it is seldom needed.
    declared_order: Callable[[], list[Any]] = list
    zone: Zone = None
    quarters: str = ""  # as pandas names those of its periods, such as "Q-MAR"
    float32_cells: Sequence[np.float32] = ()  # as they came, before cleaning made floats of them

    def error_message(self, row: int, value: Any, problem: str) -> str:
        """Word an error so that it names the column, the row and the value."""
        return (
            f"Column {self.name!r} holds {value!r:.60} in row {self.row_numbers[row]}: {problem}."
        )

    def first_row_of(self, code: int) -> int:
        return int(np.argmax(self.values == code))

    def large_float32(self) -> float | None:
        """Return a value that came as a float32 too large to hold every whole number, if any."""
        values = self.values if self.values.dtype == np.float32 else np.array(self.float32_cells)
        large = values[np.abs(values) >= 2**24]
        return float(large[0]) if len(large) else None

    def factorized(self) -> tuple[np.ndarray, list[Any]]:
        """Return each row's index into the distinct cells, and those cells."""
        if self.cells is not None:
            return self.values, self.cells
        distinct, codes = np.unique(self.values, return_inverse=True)
        cells = [plain_cell(value) for value in distinct.tolist()]
        if self.kind in _TIME_KINDS.values():
            make: Any = np.datetime64 if self.kind == "datetime" else np.timedelta64
            cells = [cell if cell is None else make(round(cell * 1e6), "us") for cell in cells]
        return codes, cells


class Table:
    """A uniform view of the user's `X` that copies nothing until asked."""

    def __init__(self, data: Any, row_numbers: Any = None, keys: list[Any] | None = None) -> None:
        self._source = data
        self.keys = keys  # the columns' names, if the rows came as dicts
        self.common_keys = set(keys or ())  # those that every row is known to have
        self.n_rows, self.n_columns = data.shape
        self.row_numbers = range(self.n_rows) if row_numbers is None else row_numbers
        self._is_pandas = _is_pandas(data)
        self.is_frame = self._is_pandas or isinstance(data, nw.DataFrame)
        self.is_sparse = sparse.issparse(data)
        self._cleaned: dict[tuple[int, Version], Column] = {}  # cleaning cells is slow

    @cached_property
    def data(self) -> Any:
        """A narwhals frame, an array or a sparse matrix.

        A pandas frame is wrapped only on demand, as that takes longer than encoding one row.
        """
        return nw.from_native(self._source, eager_only=True) if self._is_pandas else self._source

    @classmethod
    def read(cls, X: Any) -> "Table":
        """Wrap `X`, refusing anything that is not a table with rows and columns."""
        X = [X] if isinstance(X, Mapping) and not sparse.issparse(X) else X
        if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
            return cls._from_dicts(X)
        data = X if _is_pandas(X) and X.columns.is_unique else as_frame_or_array(X)
        check_not_empty(data.shape)
        if len(data.shape) != 2:
            raise ValueError(
                f"Expected a 2D table, got an input of shape {data.shape}. Reshape your data: "
                "X.reshape(-1, 1) for a single column, X.reshape(1, -1) for a single row."
            )
        check_limit("The number of columns", data.shape[1], MAX_COLUMNS, "Select fewer columns.")
        if sparse.issparse(data):
            data = sparse.csr_array(data)
            if not data.has_canonical_format:
                data = data.copy()
                data.sum_duplicates()
        return cls(data)

    @classmethod
    def _from_dicts(cls, rows: Sequence[Any]) -> "Table":
        for number, row in enumerate(rows):
            if not isinstance(row, Mapping):
                raise TypeError(
                    f"Row {number} of X holds {row!r:.40} among dicts. Make every row a dict."
                )
        keys = list(dict.fromkeys(key for row in rows for key in row))
        check_limit("The number of columns", len(keys), MAX_COLUMNS, "Select fewer columns.")
        cells = np.fromiter((row.get(key) for row in rows for key in keys), dtype=object)
        table = cls(cells.reshape(len(rows), len(keys)), keys=keys)
        table.common_keys.intersection_update(*(row for row in rows if len(row) < len(keys)))
        return table

    @cached_property
    def names(self) -> list[Any]:
        """The columns' names, or their positions, as plain strings and integers."""
        return [name if type(name) is int else str(name) for name in self.labels]

    @cached_property
    def labels(self) -> Any:
        if self._is_pandas:
            return self._source.columns.tolist()
        return self.data.columns if self.is_frame else self.keys or range(self.n_columns)

    @cached_property
    def _dtypes(self) -> list[Any]:
        return self.data.schema.dtypes()

    @cached_property
    def _pandas_columns(self) -> list[Any]:
        return [series for _, series in self._source.items()]

    def native(self) -> Any:
        """Return the rows in the kind of container that they came in."""
        if self.keys:
            return [dict(zip(self.keys, row, strict=True)) for row in self.data]
        return nw.to_native(self._source, pass_through=True)

    def as_cells(self) -> "Table":
        """Return a frame as an array of Python values, which is quicker to read if it is short."""
        frame, cells = self._source if self._is_pandas else self.native(), None
        # Arrow raises these for its long integers and its views of strings.
        with suppress(ValueError, NotImplementedError):
            # Converting the frame by rows is quicker, but right only if that changes no cell's
            # type.
            if _is_pandas(frame) and (
                self.n_rows > 1 or (cells := frame.iloc[0].to_numpy()).dtype != object
            ):
                cells = frame.to_numpy(dtype=object)
        if cells is None or cells.dtype != object:
            cells = np.fromiter(chain.from_iterable(self.data.rows()), object)
        return Table(cells.reshape(self.n_rows, -1), self.row_numbers, self.names)

    def take(self, rows: np.ndarray) -> "Table":
        try:
            return Table(self.data[rows], rows, self.keys)
        except NotImplementedError:  # Arrow cannot take rows of its views of strings
            copies = (
                nw.new_series(name, self.data[name].to_list(), backend=self.data.implementation)
                for name, dtype in self.data.schema.items()
                if dtype in (nw.String, nw.Binary, nw.List, nw.Unknown)
            )
            return Table(self.data.with_columns(*copies)[rows], rows, self.keys)

    def chunks(self, size: int) -> Iterator["Table"]:
        if self.n_rows <= size:
            yield self
            return
        for start in range(0, self.n_rows, size):
            yield Table(self.data[start : start + size], range(start, start + size), self.keys)

    def check_is_split(self) -> None:
        """Refuse a CSV file that was read with the wrong delimiter, and so has one column."""
        header = self.names[0] if self.n_columns == 1 else None
        for mark in _CSV_DELIMITER.findall(header) if isinstance(header, str) else ():
            cells = self.raw_column(0).cells or []
            n_joined = sum(isinstance(cell, str) and mark in cell for cell in cells)
            # With decimal commas, pandas leaves only each line's last digits in the column.
            if n_joined > len(cells) / 2 or str(header).count(";") > 1:
                raise ValueError(
                    f"X has the single column {header!r:.80}, as if a CSV file had been read with "
                    f"the wrong delimiter. Read it with sep={mark!r}, or else rename the column."
                )

    def plain_kind(self) -> str | None:
        """Return "numeric" or "boolean" if `X` is one array of that kind, dense or sparse."""
        return None if self.is_frame else _ARRAY_KINDS.get(self.data.dtype.kind)

    def _has_plain_dtypes(self) -> bool:
        if self._is_pandas:
            return all(isinstance(d, np.dtype) and d.kind in "if" for d in self._source.dtypes)
        return all(dtype in _PLAIN_DTYPES for dtype in self._dtypes)

    def plain_matrix(self) -> Any:
        """Return all columns at once if they are plain numbers, or else None. Refuse infinity."""
        if self.is_frame and self._has_plain_dtypes():
            matrix = self._source.to_numpy() if self._is_pandas else self.data.to_numpy()
            if matrix.dtype.kind not in "if":
                return None
            matrix = np.asarray(matrix, np.float64, order="F")
        elif self.plain_kind():
            matrix = self.data
        else:
            return None
        values = matrix.data if self.is_sparse else matrix
        if values.dtype.kind == "f" and values.size:
            extremes = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
            if np.isinf(extremes).any():
                for index in range(self.n_columns):
                    self.column(index)  # raises at the column concerned
        return matrix

    def column(self, index: int, rules: Version = CURRENT) -> Column:
        column = self._cleaned.get((index, rules)) or self._read_column(index, rules)
        if column.cells is not None:
            self._cleaned[index, rules] = column
        return column

    def _read_column(self, index: int, rules: Version) -> Column:
        name, clean = self.names[index], RULES[rules].clean_cell
        if self._is_pandas:  # the usual dtypes need no wrapper, which takes longer than they do
            native = self._pandas_columns[index]
            if isinstance(native.dtype, np.dtype) and native.dtype.kind in _ARRAY_KINDS:
                return _read_array(native.to_numpy(), name, self.row_numbers, clean)
            if native.dtype.name in _PANDAS_STRINGS:
                return _read_cells(*_factorize_pandas(native), name, self.row_numbers, clean)
        if self.is_frame:
            series = self.data.get_column(self.labels[index])
            return _read_series(series, self._dtypes[index], name, self.row_numbers, clean)
        values = self.data[:, [index]].toarray()[:, 0] if self.is_sparse else self.data[:, index]
        return _read_array(values, name, self.row_numbers, clean)

    def holds_lists(self, index: int) -> bool:
        """Tell whether a column has lists. Half of its filled cells must be, or spell, one."""
        if self.is_frame and self._dtypes[index] in (nw.List, nw.Array):
            return True
        # narwhals guesses the dtype of a pandas column of objects from its first cells.
        if self.is_frame and self._dtypes[index] not in (nw.Object, nw.Unknown):
            native = self.data.get_column(self.labels[index]).to_native()
            if str(getattr(native, "dtype", "")) != "object":
                return False
        elif not self.is_frame and self.data.dtype != object:
            return False
        cells = self.raw_column(index).cells or []
        if not any(map(is_list, {type(cell): cell for cell in cells}.values())):
            return False
        filled = [cell for cell in cells if not is_missing(cell)]
        lists = (printed_list(c) is not None if isinstance(c, str) else is_list(c) for c in filled)
        return sum(lists) >= len(filled) / 2

    def raw_column(self, index: int) -> Column:
        """Return a column with one cell for each row, just as the user gave it."""
        if self.is_frame:
            cells = self.data.get_column(self.labels[index]).to_list()
        else:
            values = self.data[:, [index]]
            cells = (values.toarray() if self.is_sparse else values)[:, 0].tolist()
        return Column(self.names[index], self.row_numbers, np.arange(self.n_rows), cells=cells)


def _is_pandas(X: Any) -> bool:
    pandas = nw.dependencies.get_pandas()
    return pandas is not None and isinstance(X, pandas.DataFrame)


def as_frame_or_array(X: Any) -> Any:
    """Return a narwhals frame, a sparse matrix or a numpy array of any shape."""
    if type(X) is np.ndarray or sparse.issparse(X):
        return X
    if type(X).__name__ == "RecordBatch":  # pyarrow's; narwhals reads only its Table
        X = nw.dependencies.get_pyarrow().table(X)
    if nw.dependencies.is_into_dataframe(X):
        return nw.from_native(X, eager_only=True)
    if hasattr(X, "collect"):
        raise TypeError("X is a lazy frame. Pass X.collect().")
    try:
        return _from_rows(X) if isinstance(X, list | tuple) else as_array(X)
    except ValueError as error:
        raise ValueError(
            "The rows of X differ in length. Give every row one value for each column, with None "
            "where one is missing."
        ) from error


def _from_rows(rows: Sequence[Any]) -> np.ndarray:
    """Convert nested lists so that no cell changes the type, or the size, of the others."""
    types: set[type] = set()
    for row in rows:
        if isinstance(row, list | tuple):
            types.update(map(type, row))
        else:
            types.add(row.dtype.type if isinstance(row, np.ndarray) else type(row))
    if any(issubclass(kind, list | tuple | set | frozenset | np.ndarray) for kind in types):
        # numpy would take cells that are lists for a third dimension.
        if not all(is_list(row) and len(row) == len(rows[0]) for row in rows):
            raise ValueError("The rows differ in length.")
        return np.fromiter(chain.from_iterable(rows), object).reshape(len(rows), -1)
    # In an array of text, every cell takes the room of the longest.
    if not any(issubclass(kind, str | bytes) for kind in types):
        array = np.asarray(rows)
        may_round = array.dtype.kind == "f" and not types <= {float, np.float64}
        if not (may_round and (np.abs(array) >= np.float64(2**53)).any()):
            return array
    array = np.array(rows, dtype=object)
    if array.ndim == 1 and any(np.ndim(row) for row in rows):
        raise ValueError("The rows differ in length.")
    return array


def as_array(values: Any) -> np.ndarray:
    """Convert as `np.asarray` does, but lose no mask and turn nothing into text."""
    if hasattr(values, "detach"):  # a torch tensor
        values = values.detach().cpu()
        return np.asarray(values.double() if values.is_floating_point() else values)
    array = np.asarray(values)
    if np.ma.is_masked(values) and isinstance(values, np.ma.MaskedArray):
        array = array.astype(object)
        array[values.mask] = None
    elif array.dtype.kind in "US" and isinstance(values, list | tuple):
        objects = np.asarray(values, dtype=object)
        return array if all(isinstance(v, str | bytes) for v in objects.flat) else objects
    return array


def check_not_empty(shape: tuple[int, ...]) -> None:
    """Refuse an input without rows or columns, in scikit-learn's words."""
    for size, unit in zip(shape, ("sample", "feature"), strict=False):
        if size == 0:
            raise ValueError(
                f"Found input with 0 {unit}(s) (shape={shape}) while a minimum of 1 is required."
                + " If it comes from a CSV file, check the delimiter: semicolons need sep=';'."
                * (unit == "feature")
            )


def _read_array(values: np.ndarray, name: Any, row_numbers: Any, clean: Cleaner) -> Column:
    kind = values.dtype.kind
    if kind in _TIME_KINDS:
        return Column(name, row_numbers, array_to_seconds(values), _TIME_KINDS[kind])
    if kind not in _ARRAY_KINDS:
        return _read_cells(*_factorize(values.tolist()), name, row_numbers, clean)
    column = Column(name, row_numbers, values, _ARRAY_KINDS[kind])
    if kind == "f" and (infinite := np.isinf(values)).any():
        row = int(infinite.argmax())
        raise ValueError(column.error_message(row, float(values[row]), _INFINITE))
    return column


def _read_series(
    series: nw.Series, dtype: Any, name: Any, row_numbers: Any, clean: Cleaner
) -> Column:
    native = series.to_native()
    if dtype == nw.Datetime and dtype.time_zone:
        filled, in_utc = series.drop_nulls(), series.dt.convert_time_zone("UTC")
        column = _read_array(in_utc.dt.replace_time_zone(None).to_numpy(), name, row_numbers, clean)
        column.zone = zone_of(filled.head(1).to_list()[0]) if len(filled) else 0
        return column
    is_integer = dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)
    if dtype.is_float() or is_integer or dtype in (nw.Boolean, nw.Datetime, nw.Duration):
        values = series.to_numpy()
        # Nulls turn integers into floats, which would merge large identifiers.
        if not (is_integer and values.dtype.kind == "f" and (abs(values) >= 2**53).any()):
            return _read_array(values, name, row_numbers, clean)
    is_category = dtype in (nw.Categorical, nw.Enum)
    if hasattr(native, "factorize") and (is_category or native.dtype.name in _PANDAS_STRINGS):
        column = _read_cells(*_factorize_pandas(native), name, row_numbers, clean)
    else:
        column = _read_cells(*_factorize(series.to_list()), name, row_numbers, clean)
    if is_category:
        column.is_category = True
        column.declared_order = partial(_declared_order, series, clean)
    return column


def _declared_order(series: nw.Series, clean: Cleaner) -> list[Any]:
    if isinstance(series.dtype, nw.Enum):
        return [clean(level) for level in series.dtype.categories]
    if hasattr(getattr(native := series.to_native(), "dtype", None), "pyarrow_dtype"):
        series = nw.from_native(native.array.__arrow_array__(), series_only=True)
    # Some releases of polars call a Categorical ordered, by first appearance.
    if series.implementation.is_polars() or not nw.is_ordered_categorical(series):
        return []
    return [clean(level) for level in series.cat.get_categories().to_list()]


def _factorize_pandas(series: Any) -> tuple[np.ndarray, list[Any]]:
    """Let pandas number the cells, which is much quicker than a Python loop."""
    codes, distinct = series.array.factorize()
    cells = distinct.tolist()
    if codes.min() < 0:
        return codes % (len(cells) + 1), [*cells, None]
    return codes, cells


def _factorize(values: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """Number the distinct values. True stays apart from 1, which equals it in a dict."""
    kinds: list[Any] = list(map(type, values))
    if any(issubclass(kind, dt.datetime) for kind in set(kinds)):
        # To Python, two times are equal if they are the same instant in different zones, or the
        # same clock time in the hour that repeats in autumn. Their offsets tell them apart.
        kinds = [
            (type(v), None if is_missing(v) or type(v) is str else offset_of(v)) for v in values
        ]
    try:
        keys = list(zip(kinds, values, strict=True))
        index = {key: code for code, key in enumerate(dict.fromkeys(keys))}
    except TypeError:  # an unhashable cell, which `_read_cells` goes on to name
        return np.arange(len(values)), values
    codes = np.fromiter(map(index.__getitem__, keys), np.int64, len(keys))
    return codes, [value for _, value in index]


def _read_cells(
    codes: np.ndarray, distinct: list[Any], name: Any, row_numbers: Any, clean: Cleaner
) -> Column:
    cells: list[Any] = []
    column = Column(name, row_numbers, codes, cells=cells)
    column.float32_cells = [value for value in distinct if type(value) is np.float32]
    for period in (value for value in distinct[:2] if type(value).__name__ == "Period"):
        column.quarters = period.freqstr if period.freqstr.startswith("Q-") else ""
    for code, value in enumerate(distinct):
        try:
            cells.append(clean(value))
            if cells[-1] in (np.inf, -np.inf):
                raise ValueError(_INFINITE)
        except (TypeError, ValueError) as error:
            message = column.error_message(column.first_row_of(code), value, str(error))
            raise type(error)(message) from None
    return column


Selection = ArrayLike | str | None  # names, positions, a mask, or a word that leaves the choice


@dataclass
class Choice:
    """Which columns a parameter names, and whether it leaves the others to be detected."""

    named: np.ndarray
    is_auto: bool

    @classmethod
    def of(cls, parameter: str, features: "Selection | Choice", table: Table) -> "Choice":
        if isinstance(features, Choice):
            return features
        return cls(column_mask(parameter, features, table), isinstance(features, str))


def column_mask(parameter: str, features: Any, table: Table) -> np.ndarray:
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
