"""Write Python and numpy values as JSON, so that their types survive."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch


def pack(value: Any) -> Any:
    """Spell a value in JSON so that tuples, arrays and the types of dict keys survive."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, torch.device | os.PathLike):
        return str(value)
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, list):
        return [pack(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": pack(list(value))}
    if isinstance(value, Mapping):
        return {"dict": [[pack(key), pack(item)] for key, item in value.items()]}
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.kind == "T":  # variable-width strings have no name that numpy reads back
            array = array.astype(object)
        items = array.astype(np.int64) if array.dtype.kind in "Mm" else array
        return {"items": pack(items.tolist()), "dtype": array.dtype.str}
    raise TypeError(f"Cannot store {value!r}.")


def unpack(value: Any) -> Any:
    if isinstance(value, list):
        return [unpack(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "bytes" in value:
        return bytes.fromhex(value["bytes"])
    if "tuple" in value:
        return tuple(unpack(value["tuple"]))
    if "dict" in value:
        return dict(unpack(value["dict"]))
    return np.array(unpack(value["items"]), dtype=value["dtype"])
