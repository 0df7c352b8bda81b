"""One-file storage for fitted estimators. `SPECIFICATION.md` describes the format."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from sknumembed import __version__, _files
from sknumembed._estimators.base import EmbedEstimator
from sknumembed._files import write_atomically
from sknumembed._storage.legacy.migrations import FORMAT_VERSION, upgrade
from sknumembed._storage.state import from_state, to_state
from sknumembed._training.device import on_cpu

_FORMAT = "sknumembed"
_OPENING = b'{"__metadata__":'


def save_model(estimator: EmbedEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to one safetensors file that holds no code.

    If saving fails or is killed, a file already at `path` stays whole.

    Parameters
    ----------
    estimator : estimator of this package
        A fitted estimator.
    path : path
        Where to write it.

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
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: Any) -> dict[str, str]:
        if not isinstance(value, np.ndarray):
            raise TypeError(f"Cannot store {value!r}.")
        name = f"array{len(arrays)}"
        arrays[name] = np.asarray(value, order="C")
        return {"$array": name}

    state = to_state(estimator)
    weights = {f"module.{n}": np.ascontiguousarray(a) for n, a in state.pop("weights").items()}
    metadata = {
        "format": _FORMAT,
        "format_version": str(FORMAT_VERSION),
        "written_by": __version__,
        "sha256": _files.BLANK_CHECKSUM,
    }
    # As a tensor, since safetensors refuses a header of 100 MB.
    text = json.dumps(state, default=set_aside, separators=(",", ":"))
    arrays["estimator"] = np.frombuffer(text.encode(), np.uint8)
    content = safetensors.numpy.save(arrays | weights, metadata)
    write_atomically(path, _files.sealed(content, _files.IN_SAFETENSORS))


def load_model(path: str | os.PathLike[str]) -> Any:
    """Read a file written by `save_model`. No code from the file is run.

    Parameters
    ----------
    path : path
        The file.

    Returns
    -------
    estimator
        The fitted estimator, on the CPU. It predicts exactly as the saved one did, and can be
        trained further.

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
    metadata, arrays = _read_checked(Path(path))
    try:
        state = json.loads(
            metadata.get("estimator") or arrays["estimator"].tobytes(),
            object_hook=lambda item: arrays[item["$array"]] if "$array" in item else item,
        )
        prefix = "module."
        state["weights"] = {n.removeprefix(prefix): a for n, a in arrays.items() if prefix in n}
        with on_cpu():
            return from_state(upgrade(state, int(metadata["format_version"])))
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} is altered or corrupt: its parts disagree ({error}).") from error


def _read_checked(path: Path) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    content = path.read_bytes()  # only once, as another process may replace the file
    foreign = f"{path} is not a sknumembed model: it was not written by save_model."
    if not _OPENING.startswith(content[8 : 8 + len(_OPENING)]):
        raise ValueError(foreign)
    try:
        arrays = safetensors.numpy.load(content)
        header = content[8 : 8 + int.from_bytes(content[:8], "little")]
        metadata = json.loads(header)["__metadata__"] or {}
    except (safetensors.SafetensorError, LookupError) as error:
        raise ValueError(f"{path} is truncated or altered: {error}.") from None
    if metadata.get("format") != _FORMAT:
        raise ValueError(foreign)
    version = metadata.get("format_version", "")
    if version.isdecimal() and int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} is in the newer format version {version}, and sknumembed {__version__} reads "
            f"up to version {FORMAT_VERSION}. Upgrade sknumembed."
        )
    _files.verify_checksum(content, _files.IN_SAFETENSORS, path)
    return metadata, arrays
