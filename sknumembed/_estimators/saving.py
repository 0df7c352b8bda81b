"""The public functions that write an estimator to a file, and read it back."""

import os
from importlib.util import find_spec
from typing import Any, BinaryIO

from sklearn.utils.validation import check_is_fitted

from sknumembed._estimators.base import EmbedEstimator
from sknumembed._estimators.embedder import TokenEmbedder
from sknumembed._estimators.estimator import Estimator
from sknumembed._estimators.explain import advice_on
from sknumembed._estimators.sequences import TokenSequenceClassifier, TokenSequenceRegressor
from sknumembed._estimators.tables import NumericEmbedClassifier, NumericEmbedRegressor
from sknumembed._files import read_content, write_content
from sknumembed._storage.file import opened, to_bytes
from sknumembed._storage.onnx import write_onnx
from sknumembed._storage.state import restore, to_state
from sknumembed._training.device import on_cpu

_ESTIMATORS = {
    kind.__name__: kind
    for kind in (
        NumericEmbedClassifier,
        NumericEmbedRegressor,
        TokenSequenceClassifier,
        TokenSequenceRegressor,
        TokenEmbedder,
    )
}


def save_model(estimator: Estimator, path: str | os.PathLike[str] | BinaryIO) -> None:
    """Write a fitted estimator to one safetensors file that holds no code.

    If saving fails or is killed, a file already at `path` stays whole.

    Parameters
    ----------
    estimator : estimator of this package
        A fitted estimator.
    path : path or binary file object
        Where to write it. A file object is written at its position, and left open.

    Raises
    ------
    ValueError
        If the estimator holds code, such as callbacks or a callable analyzer.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sknumembed import NumericEmbedClassifier, load_model
    >>> clf = NumericEmbedClassifier(random_state=0).fit([[0.0], [1.0]], ["no", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_model(clf, pathlib.Path(folder, "model.safetensors"))
    ...     load_model(pathlib.Path(folder, "model.safetensors")).predict([[1.0]]).tolist()
    ['yes']
    """
    _check_own_estimator(estimator)
    if type(estimator) not in _ESTIMATORS.values():
        raise TypeError(f"The subclass {type(estimator).__name__} is code. Use pickle or skops.")
    write_content(path, to_bytes(to_state(estimator, estimator.get_params(deep=False))))


def load_model(path: str | os.PathLike[str] | BinaryIO) -> Any:
    """Read a file written by `save_model`. No code from the file is run.

    Parameters
    ----------
    path : path or binary file object
        The file. A file object is read from its position to its end.

    Returns
    -------
    estimator
        The fitted estimator, on the CPU. It predicts exactly as the saved one did. A classifier or
        a regressor can be trained further.

    Raises
    ------
    ValueError
        If the file is truncated, altered, not a saved model, or in a newer format.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from sknumembed import NumericEmbedRegressor, save_model
    >>> reg = NumericEmbedRegressor(random_state=0).fit([[0.0], [1.0], [2.0]], [0.0, 10.0, 20.0])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_model(reg, pathlib.Path(folder, "model.safetensors"))
    ...     loaded = load_model(pathlib.Path(folder, "model.safetensors"))
    >>> loaded.predict([[1.0]]).round().tolist()
    [10.0]
    """
    name = path if isinstance(path, str | os.PathLike) else "The file"
    with opened(read_content(path), name) as state:
        estimator = _ESTIMATORS[state["class"]]()
        restore(estimator, state)
    return estimator


def export_onnx(estimator: EmbedEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator as one ONNX file, with its scaling and its whole ensemble.

    `load_onnx` opens the file and predicts from raw input, without torch. For other runtimes, the
    file's metadata holds any ``classes`` and the ``encoder`` as JSON, and the manual's page on
    serving describes the graph's inputs.

    Needs the ``onnx`` extra.

    Parameters
    ----------
    estimator : estimator of this package
        A fitted classifier or regressor.
    path : path
        Where to write the file.

    Examples
    --------
    >>> import tempfile
    >>> from sknumembed import NumericEmbedClassifier, load_onnx
    >>> clf = NumericEmbedClassifier(random_state=0).fit([[0.0], [1.0]], ["no", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     export_onnx(clf, f"{folder}/model.onnx")
    ...     load_onnx(f"{folder}/model.onnx").predict([[1.0]]).tolist()
    ['yes']
    """
    _check_own_estimator(estimator)
    if isinstance(estimator, TokenEmbedder):
        raise TypeError(
            "A TokenEmbedder makes no predictions, so it has no ONNX graph. Use save_model, or "
            "hand the keys and vectors of get_embeddings() to your server."
        )
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise ImportError("export_onnx needs the onnx extra: pip install onnx onnxscript")
    with on_cpu():
        write_onnx(estimator, path)


def _check_own_estimator(estimator: object) -> None:
    if not isinstance(estimator, Estimator):
        raise TypeError(
            f"Expected a fitted {', '.join(_ESTIMATORS)}; got {type(estimator).__name__}. "
            f"{advice_on(estimator)} To keep a wrapper whole, use skops or pickle."
        )
    check_is_fitted(estimator)
