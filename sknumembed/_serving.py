"""Predict with an exported ONNX file, from raw input. Nothing here imports torch."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sknumembed import _limits
from sknumembed.encoding import SequenceEncoder, TableEncoder
from sknumembed.encoding._containers import Table
from sknumembed.encoding._documents import Corpus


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
    options.intra_op_num_threads = 1  # waking others takes longer than a row does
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
    return (OnnxClassifier if "classes" in metadata else OnnxRegressor)(session, metadata)


class _OnnxModel:
    def __init__(self, session: Any, metadata: dict[str, Any]) -> None:
        kind = TableEncoder if "columns" in metadata["encoder"] else SequenceEncoder
        self.session_, self.encoder_ = session, kind.from_dict(metadata["encoder"])
        self._ranges = metadata.get("ranges", [])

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
        for table in self.encoder_.checked(Table.read(X)).chunks(size):
            matrix = self.encoder_.as_matrix(table)
            for index, low, high, problem in self._ranges:
                if not (is_valid := (low < matrix[:, index]) & (matrix[:, index] < high)).all():
                    row, column = int(is_valid.argmin()), table.column(index)
                    raise ValueError(column.error_message(row, float(matrix[row, index]), problem))
            yield {"X": matrix}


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
        # Files of earlier releases do not say which they are, but only classes add up to 1.
        if self._labels.get("is_multilabel", not np.allclose(proba.sum(1), 1, 0, 1e-12)):
            return (proba > 0.5).astype(self._labels.get("dtype", np.int64))
        return np.asarray(self.classes_[proba.argmax(1)])
