"""Check and encode class labels and regression targets."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from sknumembed._warnings import warn
from sknumembed.encoding._cells import clean_text, is_list, is_missing
from sknumembed.encoding._containers import Table, as_array
from sknumembed.encoding._inference import check_no_totals
from sknumembed.encoding._quantities import read_numbers


def _as_array(y: Any, name: str) -> np.ndarray:
    """Take a column whose cells are lists as the matrix that they are the rows of."""
    if not isinstance(y, list | tuple):
        y = as_array(y)
        if y.dtype == object and y.size and y.shape[1:] in ((), (1,)) and all(map(is_list, y.flat)):
            y = list(y.flat)
    if isinstance(y, list | tuple):
        lengths = {len(row) for row in y if is_list(row)}
        if len(lengths) > 1:
            raise ValueError(
                f"The rows of {name} differ in length. If they list each row's labels, make a 0/1 "
                "matrix of them with sklearn.preprocessing.MultiLabelBinarizer."
            )
    return as_array(y)


def _read(y: Any, n_rows: int, name: str) -> np.ndarray:
    if y is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None.")
    values = y.toarray() if sparse.issparse(y) else _as_array(y, name)
    if values.ndim not in (1, 2) or len(values) != n_rows or not values.size:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows, "
            f"but {name} has shape {values.shape}."
        )
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if values.dtype.kind == "O":
        missing = np.frompyfunc(is_missing, 1, 1)(values).astype(bool)
    else:
        missing = np.isnan(values) if values.dtype.kind in "fMm" else np.zeros(values.shape, bool)
    invalid = missing.copy() if values.ndim == 1 else missing & missing.all(1, keepdims=True)
    if values.dtype.kind == "f":
        invalid |= np.isinf(values)
    if invalid.any():
        place = tuple(np.argwhere(invalid)[0])
        raise ValueError(
            f"{name} has a missing (NaN) or infinite value, {values[place]}, in row {place[0]}. "
            "Drop such rows, or fill them in."
            + (" A last row may be one of totals." if 0 < place[0] == n_rows - 1 else "")
            + (" A row of several targets needs at least one." if values.size > n_rows else "")
        )
    return np.where(missing, np.nan, values) if missing.any() else values


def check_columns_are_filled(y: np.ndarray, name: str) -> None:
    if (is_empty := np.isnan(y.reshape(len(y), -1)).all(0)).any():
        raise ValueError(f"Column {is_empty.argmax()} of {name} holds only NaN. Drop that column.")
    for column in y.reshape(len(y), -1).T:
        check_no_totals(name, column)


def read_labels(y: ArrayLike, n_rows: int, name: str = "y") -> np.ndarray:
    """Return one class label for each row."""
    labels = _read(y, n_rows, name)
    if labels.ndim == 2:
        if labels.shape[1] != 1:
            raise ValueError(
                f"{name} should be a 1d array, as it was at fit, but has {labels.shape[1]} label "
                "columns."
            )
        warn(
            "A column-vector y was passed when a 1d array was expected. It is used as one column.",
            DataConversionWarning,
        )
        labels = labels[:, 0]
    if labels.dtype.kind == "O" and all(isinstance(label, bytes) for label in labels):
        return labels.astype(bytes)
    if labels.dtype.kind == "O" and not all(isinstance(label, str) for label in labels):
        examples = {type(label): label for label in labels}
        if not all(isinstance(label, int | float | np.number | np.bool_) for label in labels):
            raise ValueError(
                f"Unknown label type: {name} holds {list(examples.values())!r:.80}. Labels must "
                "be all strings, all whole numbers or all bools."
            )
        return read_labels(np.array(labels.tolist()), n_rows, name)
    if labels.dtype.kind == "f" and (fractional := labels != np.round(labels)).any():
        row = int(fractional.argmax())
        raise ValueError(
            f"Unknown label type: {name} is continuous ({labels[row]} in row {row}). Use a "
            "regressor such as NumericEmbedRegressor, or bin the values into classes."
        )
    return labels


def has_label_columns(y: Any) -> bool:
    shape = y.shape if sparse.issparse(y) else _as_array(y, "y").shape
    return len(shape) == 2 and shape[1] > 1


def read_indicators(y: Any, n_rows: int, name: str) -> tuple[np.ndarray, np.dtype]:
    """Return a 0/1 matrix as bytes, or as floats if some are NaN, and the type that it had."""
    dtype = None
    if sparse.issparse(y):
        dtype, y = y.dtype, sparse.csr_array(y)
        y = (y.astype(np.uint8) if np.isin(y.data, (0, 1)).all() else y).toarray()
    values = _read(y, n_rows, name)
    if values.ndim != 2:
        raise ValueError(f"{name} has one label for each row, but fit saw a 0/1 matrix.")
    is_known = values == values
    if (is_other := (values != 0) & (values != 1) & is_known).any():
        row, column = np.argwhere(is_other)[0]
        raise ValueError(
            f"Unknown label type: {name} has {values.shape[1]} label columns, and holds "
            f"{values[row].tolist()[column]!r} in row {row}. Several labels must each be 0 or 1; "
            "for several classes in each column, use sklearn.multioutput.MultiOutputClassifier."
        )
    dtype = values.dtype if dtype is None else dtype
    indicators = values.astype(np.uint8 if is_known.all() else np.float32)
    return indicators, np.dtype(np.int64) if dtype.kind == "O" else dtype


def find_classes(labels: np.ndarray) -> np.ndarray:
    """Return the sorted classes, of which there must be two or more."""
    classes = np.unique(labels)
    if len(classes) < 2:
        raise ValueError(
            f"The training rows hold only one class, {classes.tolist()[0]!r}. A classifier needs "
            "two or more, each with a positive weight."
        )
    spellings: dict[str, str] = {}
    for label in classes.tolist():
        if not isinstance(label, str):
            break
        folded = clean_text(label)
        if not folded:
            raise ValueError(f"y has a blank, missing label, {label!r}. Drop or fill in such rows.")
        if label == "nan":
            warn(
                "y holds the text 'nan', which is learnt as a class. If it stands for missing "
                "labels, drop those rows."
            )
        # Single letters are often codes in which case matters.
        other = spellings.setdefault(folded.casefold() if len(folded) > 1 else folded, label)
        if other != label:
            warn(
                f"y holds both {other!r} and {label!r}, which are learnt as two classes. Unify "
                "them if they differ only in spaces or letter case."
            )
            break
    return classes


def encode_labels(labels: np.ndarray, classes: np.ndarray, name: str = "y") -> np.ndarray:
    """Return each label's index in `classes`."""
    index = {label: code for code, label in enumerate(classes.tolist())}
    codes = np.array([index.get(label, -1) for label in labels.tolist()], dtype=np.int64)
    if (codes < 0).any():
        row = int(codes.argmin())
        raise ValueError(
            f"{name} holds the label {labels.tolist()[row]!r} in row {row}, which is not among the "
            f"classes being learnt, {classes.tolist()!r:.200}. Drop the row, or fit afresh with "
            "that class in the training data."
        )
    return codes


def _as_numbers(values: np.ndarray, name: str) -> np.ndarray:
    """Convert at once if that works, and else read each column as one of `X` is read."""
    with suppress(TypeError, ValueError):
        return values.astype(np.float64)
    columns = values.reshape(len(values), -1)
    table = Table(columns, keys=[name] if columns.shape[1] == 1 else None)
    numbers = [read_numbers(table.column(index)) for index in range(table.n_columns)]
    return np.column_stack(numbers).reshape(values.shape)


def read_targets(y: ArrayLike, n_rows: int, name: str = "y") -> np.ndarray:
    """Return float64 regression targets, in the shape they came in."""
    values = _read(y, n_rows, name)
    try:
        if values.dtype.kind in "Mm":
            raise TypeError("dates and durations have no fixed unit")
        return _read(_as_numbers(values, name), n_rows, name)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold finite numbers: {error}") from None
