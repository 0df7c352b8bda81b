"""Predict with an exported ONNX file, from raw input. Nothing here imports torch."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from sknumembed import _files, _limits
from sknumembed.encoding import SequenceEncoder, TableEncoder
from sknumembed.encoding._containers import Table
from sknumembed.encoding._documents import Corpus
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._scaling import Matrix, dense_columns

_UNSEALED_VERSIONS = 1, 2, 3, 4  # files of these formats have no checksum


def load_onnx(path: str | os.PathLike[str]) -> "OnnxRegressor | OnnxClassifier":
    """Open a file written by `export_onnx`, to predict from the input that the estimator took.

    Needs ``onnxruntime``. It does not need torch, unless the model has a `pretrained` encoder.

    Parameters
    ----------
    path : path
        The file.

    Returns
    -------
    model
        An object with ``predict``, and for a classifier also ``predict_proba`` and ``classes_``.
        A call uses one core, and several threads may call at once.

    Raises
    ------
    ValueError
        If the file is truncated, altered, or was not written by `export_onnx`.

    Examples
    --------
    >>> import tempfile
    >>> from sknumembed import NumericEmbedClassifier, export_onnx
    >>> clf = NumericEmbedClassifier(random_state=0).fit([["red"], ["blue"]], ["stop", "go"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     export_onnx(clf, f"{folder}/model.onnx")
    ...     model = load_onnx(f"{folder}/model.onnx")
    >>> model.predict([["red"]]).tolist()
    ['stop']
    """
    try:
        import onnxruntime
    except ImportError as error:
        raise ImportError("load_onnx needs onnxruntime: pip install onnxruntime") from error
    content, options = Path(path).read_bytes(), onnxruntime.SessionOptions()
    if is_sealed := _files.IN_ONNX in content:
        _files.verify_checksum(content, _files.IN_ONNX, path)
    options.intra_op_num_threads = 1  # waking more threads takes longer than predicting a row
    options.log_severity_level = 3  # errors only: the runtime warns of any optional input
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:  # the runtime's errors have no common base
        raise ValueError(
            f"{path} is not a whole ONNX file. A file from save_model is opened by load_model. "
            f"The cause: {error}"
        ) from None
    stored = session.get_modelmeta().custom_metadata_map
    if "encoder" not in stored:
        raise ValueError(f"{path} was not written by sknumembed.export_onnx.")
    keys = {"encoder", "classes", "labels", "ranges"} & stored.keys()
    metadata = {key: json.loads(stored[key]) for key in keys}
    if not is_sealed and metadata["encoder"].get("version", 1) not in _UNSEALED_VERSIONS:
        raise ValueError(f"{path} is altered or corrupt: its checksum is gone.")
    return (OnnxClassifier if "classes" in metadata else OnnxRegressor)(session, metadata)


class _OnnxModel:
    def __init__(self, session: Any, metadata: dict[str, Any]) -> None:
        kind = TableEncoder if "columns" in metadata["encoder"] else SequenceEncoder
        self.session_, self.encoder_ = session, kind.from_dict(metadata["encoder"])
        self._ranges = metadata.get("ranges", [])
        # Only the graph of a wide table has an optional input, whose default lists every column.
        self._n_wide_columns = 0
        if isinstance(self.encoder_, TableEncoder) and session.get_overridable_initializers():
            self._n_wide_columns = len(self.encoder_.features)

    def _run(self, X: Any) -> np.ndarray:
        return np.concatenate([self.session_.run(None, inputs)[0] for inputs in self._inputs(X)])

    def _inputs(self, X: Any) -> Iterator[dict[str, np.ndarray]]:
        """Encode a few rows at a time, since each is padded to the longest."""
        if isinstance(self.encoder_, SequenceEncoder):
            for chunk in Corpus.read(X).chunks(_limits.CHUNK_DOCUMENTS):
                sequences, size = self.encoder_.encode(chunk), _limits.SERVED_DOCUMENTS
                for start in range(0, chunk.n_rows, size):
                    yield sequences.padded(np.arange(start, min(start + size, chunk.n_rows)))
            return
        size = _limits.SERVED_DOCUMENTS if self.encoder_.texts else _limits.SERVED_ROWS
        is_numeric = not self.encoder_.n_codes  # and so has no text either
        for table in self.encoder_.checked(Table.read(X)).chunks(size):
            matrix: Matrix
            if self._n_wide_columns and table.is_sparse and is_numeric:
                matrix = self.encoder_.encode(table).matrix
            else:
                matrix = self.encoder_.as_matrix(table)
            self._check_ranges(table, matrix)
            if self._n_wide_columns:
                yield from _without_zeros(matrix, self._n_wide_columns)
            else:
                yield {"X": np.asarray(matrix)}

    def _check_ranges(self, table: Table, matrix: Matrix) -> None:
        for index, low, high, problem in self._ranges:
            (values,) = dense_columns(matrix[:, [index]])
            if not (is_valid := (low < values) & (values < high)).all():
                row, column = int(is_valid.argmin()), table.column(index)
                raise ValueError(column.error_message(row, float(values[row]), problem))


def _without_zeros(matrix: Matrix, n_columns: int) -> Iterator[dict[str, np.ndarray]]:
    """Give a wide table's graph the filled cells and their columns. Any bags follow in `X`."""
    cells, bags = sparse.csr_array(matrix[:, :n_columns]), sparse.csr_array(matrix[:, n_columns:])
    size = max(1, _limits.SERVED_CELLS // np.diff(cells.indptr).max(initial=1))
    for start in range(0, cells.shape[0], size):
        block = cells[start : start + size]
        values, columns = (Ragged(a, block.indptr).padded() for a in (block.data, block.indices))
        X = np.hstack([values, bags[start : start + size].toarray()], dtype=np.float64)
        yield {"X": X, "columns": columns.astype(np.int64)}


class OnnxRegressor(_OnnxModel):
    """What `load_onnx` returns for a regressor."""

    def predict(self, X: Any) -> np.ndarray:
        """Return predictions in the units and shape of `y`, or a column for each quantile."""
        return self._run(X)


class OnnxClassifier(_OnnxModel):
    """What `load_onnx` returns for a classifier."""

    def __init__(self, session: Any, metadata: dict[str, Any]) -> None:
        super().__init__(session, metadata)
        self._labels = metadata.get("labels", {})
        self.classes_ = np.array(metadata["classes"], self._labels.get("classes_dtype"))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        return self._run(X)

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's most probable class as it was spelt in `y`, or its 0/1 labels."""
        proba = self._run(X)
        # Files of earlier releases do not say whether they have classes or labels, but only the
        # probabilities of classes add up to 1.
        if self._labels.get("is_multilabel", not np.allclose(proba.sum(1), 1, 0, 1e-12)):
            return (proba > 0.5).astype(self._labels.get("dtype", np.int64))
        return np.asarray(self.classes_[proba.argmax(1)])
