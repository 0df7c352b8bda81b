"""The bytes of a saved model. `SPECIFICATION.md` describes the format."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.numpy

from sknumembed import __version__, _files
from sknumembed._storage.legacy.migrations import FORMAT_VERSION, State, upgrade
from sknumembed._training.device import on_cpu

_FORMAT = "sknumembed"
_OPENING = b'{"__metadata__":'
_HEADER = 8  # where the header starts, behind its length


def to_bytes(state: State) -> bytes:
    """Equal states give equal bytes, so that joblib and Dask can recognise a model by its hash."""
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: Any) -> dict[str, str]:
        if not isinstance(value, np.ndarray):
            raise TypeError(f"Cannot store {value!r}.")
        name = f"array{len(arrays)}"
        arrays[name] = np.asarray(value, order="C")
        return {"$array": name}

    weights = {f"module.{n}": np.ascontiguousarray(a) for n, a in state.pop("weights").items()}
    metadata = {
        "format": _FORMAT,
        "format_version": str(FORMAT_VERSION),
        "written_by": __version__,
        "sha256": _files.BLANK_CHECKSUM,
    }
    # The JSON is stored as a tensor, since safetensors refuses a header of 100 MB.
    text = json.dumps(state, default=set_aside, separators=(",", ":"))
    arrays["estimator"] = np.frombuffer(text.encode(), np.uint8)
    content = bytearray(safetensors.numpy.save(arrays | weights, metadata))
    # safetensors writes the metadata in a random order.
    in_order = _OPENING + json.dumps(metadata, separators=(",", ":")).encode()
    content[_HEADER : _HEADER + len(in_order)] = in_order
    return bytes(_files.sealed(content, _files.IN_SAFETENSORS))


@contextmanager
def opened(content: bytes, path: object) -> Iterator[State]:
    """Yield a file's state in the present format. Errors in its use are blamed on the file."""
    metadata, arrays = _read_checked(content, path)
    try:
        state = json.loads(
            metadata.get("estimator") or arrays["estimator"].tobytes(),
            object_hook=lambda item: arrays[item["$array"]] if "$array" in item else item,
        )
        prefix = "module."
        state["weights"] = {n.removeprefix(prefix): a for n, a in arrays.items() if prefix in n}
        with on_cpu():
            yield upgrade(state, int(metadata["format_version"]))
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} is altered or corrupt: its parts disagree ({error}).") from error


def _read_checked(content: bytes, path: object) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    foreign = f"{path} is not a sknumembed model: it was not written by save_model."
    if not _OPENING.startswith(content[_HEADER : _HEADER + len(_OPENING)]):
        raise ValueError(foreign)
    try:
        arrays = safetensors.numpy.load(content)
        header = content[_HEADER : _HEADER + int.from_bytes(content[:_HEADER], "little")]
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
