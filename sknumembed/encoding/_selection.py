"""The parameters that name columns, such as `categorical_features`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sknumembed.encoding._containers import Table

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
