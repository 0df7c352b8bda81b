"""What the user says about single columns: monotone effects, an offset, time and series."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sknumembed._tables.parameters import TableParameters
from sknumembed._targets.base import Target
from sknumembed._targets.classes import Labels
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._features import ORDERED, Role

_AMOUNTS = frozenset({Role.NUMBER, Role.UNFILLED})


@dataclass
class Roles:
    """The columns that parameters have singled out, by their positions."""

    signs: list[int] = field(default_factory=list)  # one for each column, or none at all
    offset: int | None = None
    time: int | None = None
    series: list[int] = field(default_factory=list)

    @property
    def constrained(self) -> dict[int, int]:
        return {column: sign for column, sign in enumerate(self.signs) if sign}

    @property
    def columns(self) -> set[int]:
        return {*self.constrained, *(c for c in self.baseline_columns if c is not None)}

    @property
    def baseline_columns(self) -> list[int | None]:
        return [self.offset, self.time, *self.series]

    @classmethod
    def read(cls, params: TableParameters, encoder: TableEncoder) -> "Roles":
        """Read the roles from the parameters, except the series, which are found from the rows."""
        roles = cls(_signs(params.monotonic_cst, encoder))
        if params.offset_feature is not None:
            roles.offset = position_of("offset_feature", params.offset_feature, encoder)
            _check_role("offset_feature", encoder, roles.offset, _AMOUNTS)
            if roles.constrained.get(roles.offset) == -1:
                raise ValueError("The prediction rises with offset_feature, so -1 cannot hold.")
        if params.time_feature is not None:
            roles.time = position_of("time_feature", params.time_feature, encoder)
            _check_role("time_feature", encoder, roles.time, ORDERED, " or dates")
            if roles.time == roles.offset:
                raise ValueError("offset_feature and time_feature name the same column.")
        return roles

    def check_target(self, target: Target, y: np.ndarray) -> None:
        n_answers = target.n_outputs if target.is_discrete else y[0].size
        if self.signs and target.is_discrete and n_answers > 1 and not isinstance(target, Labels):
            raise ValueError(
                f"monotonic_cst needs two classes, but y has {n_answers}, which have no order. "
                "Fit one class against the rest, or use the regressor for ordered classes."
            )
        if self.offset is not None and n_answers > 1:
            raise ValueError(
                f"offset_feature holds one prediction, but y has {n_answers} classes, labels or "
                "targets. It needs two classes or a single target."
            )


def _signs(given: Any, encoder: TableEncoder) -> list[int]:
    signs = [0] * len(encoder.columns)
    if isinstance(given, Mapping):
        for column, sign in given.items():
            signs[position_of("monotonic_cst", column, encoder)] = int(sign)
    elif given is not None:
        if len(given) != len(signs):
            raise ValueError(
                f"monotonic_cst has {len(given)} entries, but X has {len(signs)} columns."
            )
        signs = [int(sign) for sign in given]
    for index in np.flatnonzero(signs).tolist():
        if not (encoder.features[index].role is Role.LEVEL and encoder.categories[index].order):
            _check_role("monotonic_cst", encoder, index, ORDERED, ", or give it an ordered dtype")
    return signs if any(signs) else []


def position_of(parameter: str, column: Any, encoder: TableEncoder) -> int:
    names = [known.name for known in encoder.columns]
    if not isinstance(column, str) and column in range(len(names)):
        return int(column)
    if column not in names:
        raise ValueError(
            f"{parameter} names {column!r}, which is neither a column of X, {names!r:.200}, nor a "
            f"position from 0 to {len(names) - 1}."
        )
    return names.index(column)


def _check_role(
    parameter: str, encoder: TableEncoder, index: int, allowed: frozenset[Role], remedy: str = ""
) -> None:
    if encoder.features[index].role not in allowed:
        column = encoder.columns[index]
        needed = "values that have an order" if allowed == ORDERED else "numbers"
        raise ValueError(
            f"{parameter} names column {column.name!r}, which is {column.kind}, but it needs "
            f"{needed}. Convert the column to numbers{remedy}."
        )
