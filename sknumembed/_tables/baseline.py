"""A first prediction for each row, which the ensemble is trained to correct."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sknumembed._tables.roles import Roles
from sknumembed._targets.base import Link
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._containers import Table

_RANGES = {
    "identity": (-np.inf, np.inf, "a value"),
    "log": (0, np.inf, "a number above 0"),
    "logit": (0, 1, "a probability above 0 and below 1"),
}
_LOG_OF_ZERO = -1e4  # finite, and its exponential is 0


@dataclass
class Baseline(ABC):
    """What a model of a table asks of its baseline. `inputs` are the rows' `baseline_inputs`."""

    link: Link  # of the offset; "identity" where there is none
    units: np.ndarray  # what a step of 1 in a raw output is worth on the scale of the link

    @property
    def has_scales(self) -> bool:
        """Whether rows have units of their own, in which the baseline and the ensemble answer."""
        return False

    def scales_of(self, inputs: Tensor) -> Tensor:
        return torch.ones_like(inputs[:, :1])

    @abstractmethod
    def first_prediction(self, inputs: Tensor) -> Tensor:
        """Return what the ensemble learns to correct: (rows, targets), on the scale of the link."""

    @abstractmethod
    def complete(self, outputs: Tensor, inputs: Tensor) -> Tensor:
        """Turn the ensemble's raw outputs into the model's, in operations that ONNX has."""

    @abstractmethod
    def complete_typical(
        self, outputs: Tensor, column: int, values: np.ndarray, roles: Roles
    ) -> Tensor:
        """Like `complete`, for rows that are typical except for these `values` in one column."""

    def complete_base(self, ensemble_base: np.ndarray) -> np.ndarray:
        """Turn the raw outputs from which the ensemble's explanations start into the model's."""
        return ensemble_base

    @abstractmethod
    def complete_contributions(
        self, contributions: np.ndarray, inputs: Tensor, ensemble_base: np.ndarray, roles: Roles
    ) -> None:
        """Turn the ensemble's raw (rows, columns, outputs) into the model's, in place."""

    @abstractmethod
    def importances(self, roles: Roles) -> list[tuple[int, float]]:
        """List columns, each with the mean size of what it adds to the raw outputs."""


@dataclass
class Offset(Baseline):
    """The column `offset_feature`, centred on the scale of the link."""

    mean: np.ndarray
    size: np.ndarray  # the mean distance from it

    @classmethod
    def of(cls, inputs: Tensor, weights: np.ndarray, link: Link) -> "Offset":
        offsets = linked_offsets(inputs, link).numpy()
        mean = np.average(offsets, 0, weights)
        return cls(link, np.ones(1), mean, np.average(np.abs(offsets - mean), 0, weights))

    def first_prediction(self, inputs: Tensor) -> Tensor:
        return linked_offsets(inputs, self.link) - torch.tensor(self.mean)

    def complete(self, outputs: Tensor, inputs: Tensor) -> Tensor:
        return outputs + self.first_prediction(inputs) / torch.tensor(self.units)

    def complete_typical(
        self, outputs: Tensor, column: int, values: np.ndarray, roles: Roles
    ) -> Tensor:
        is_offset = column == roles.offset
        return self.complete(outputs, torch.from_numpy(values[:, None])) if is_offset else outputs

    def complete_contributions(
        self, contributions: np.ndarray, inputs: Tensor, ensemble_base: np.ndarray, roles: Roles
    ) -> None:
        contributions[:, roles.offset] += self.first_prediction(inputs).numpy() / self.units

    def importances(self, roles: Roles) -> list[tuple[int, float]]:
        assert roles.offset is not None
        return [(roles.offset, float(np.mean(self.size / self.units)))]


def linked_offsets(inputs: Tensor, link: Link) -> Tensor:
    """Return the column of offsets among `baseline_inputs`, on the scale of the link."""
    offsets = inputs[:, :1]
    if link == "log":
        return offsets.log().clamp(min=_LOG_OF_ZERO)
    return offsets.log() - (1 - offsets).log() if link == "logit" else offsets


def required_ranges(
    roles: Roles, link: Link, to_predict: bool
) -> list[tuple[int, float, float, str]]:
    """List the offset's and the time's column, the open range of its values, and the message."""
    cases = ("offset_feature", roles.offset, link), ("time_feature", roles.time, "identity")
    ranges = []
    for parameter, index, scale in cases:
        low, high, needed = _RANGES[scale]
        if scale == "log" and to_predict:  # an exposure of 0 teaches nothing, but predicts 0
            low, needed = -1e-300, "a number of 0 or more"
        problem = f"{parameter} needs {needed} in every row. Fill it in or drop the row"
        ranges += [] if index is None else [(index, low, high, problem)]
    return ranges


def baseline_inputs(
    table: Table, encoder: TableEncoder, roles: Roles, link: Link, to_predict: bool = False
) -> Tensor:
    """Read each row's offset, time and series' codes, and refuse values that cannot be used."""
    table, columns = encoder.align(table), roles.baseline_columns
    inputs = np.zeros((table.n_rows, len(columns)))
    for place, index in enumerate(columns):
        if index is not None:
            inputs[:, place] = encoder.encode_column(table, index)
    for index, low, high, problem in required_ranges(roles, link, to_predict):
        values = inputs[:, columns.index(index)]
        if not (is_valid := (low < values) & (values < high)).all():
            row = int(is_valid.argmin())
            raise ValueError(table.column(index).error_message(row, float(values[row]), problem))
    return torch.from_numpy(inputs)
