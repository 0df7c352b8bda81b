"""What is added to the ensemble's outputs: an offset, a trend, and each series' residual."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from sknumembed._tables import recipe
from sknumembed._tables.intervals import Intervals
from sknumembed._tables.roles import Roles
from sknumembed._targets.base import Link
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._containers import Table
from sknumembed.layers._numeric import find_bins

_RANGES = {
    "identity": (-np.inf, np.inf, "a value"),
    "log": (0, np.inf, "a number above 0"),
    "logit": (0, 1, "a probability above 0 and below 1"),
}
_LOG_OF_ZERO = -1e4  # finite, and its exponential is 0
_BY_SERIES = (
    "own_slopes",
    "jumps",
    "jump_times",
    "levels",
    "scales",
    "residuals",
    "last_spikes",
    "last_times",
)
_KEY_BASE, _KEY_MODULUS = 1_000_003, 2**42 - 11  # primes, whose product fits in 63 bits


@dataclass
class Baseline:
    """Maps `baseline_inputs` to the parts of the answer that are no path's, on the link's scale.

    The ensemble is trained to correct the offset, the trend and each series' level. A series'
    *residual* is how far its latest rows lay above all that; a share of it is added to later rows.
    The parts and the ensemble's outputs are in units of the series' *scale*.
    """

    link: Link  # of the offset; "identity" where there is none
    slopes: np.ndarray  # of the trend, for each target
    end: float  # the latest time when the slopes were fitted
    means: np.ndarray  # (2, targets): of the offset and the trend, which are centred
    sizes: np.ndarray  # the mean size of each of the three parts
    units: np.ndarray  # what a step of 1 in a raw output is worth
    middle: float = 0.0  # the mean time then, at which a series' own slope adds nothing
    trend_share: float = 0.0  # the share of the slope that goes on after `end`
    residual_share: float = 0.0  # that is carried over; all of one far past `reach`
    memory: float = 0.0  # the time in which a row's weight in a residual falls to 1 / e
    # A series' scale is its mean size to this power. With 0 for all targets, it has no level.
    powers: np.ndarray = field(default_factory=lambda: np.zeros(1))
    # The furthest that a row's residual has been from its neighbours', spikes aside.
    reach: np.ndarray = field(default_factory=lambda: np.zeros(1))
    # One entry for each series, sorted by key. The first stands for all that are unknown.
    keys: np.ndarray = field(default_factory=lambda: -np.ones(1))
    own_slopes: np.ndarray = field(default_factory=lambda: np.zeros((1, 1)))  # added to `slopes`
    jumps: np.ndarray = field(default_factory=lambda: np.zeros((1, 1)))  # of the trend
    jump_times: np.ndarray = field(default_factory=lambda: np.full(1, np.inf))
    levels: np.ndarray = field(default_factory=lambda: np.zeros((1, 1)))  # not divided by `scales`
    scales: np.ndarray = field(default_factory=lambda: np.ones((1, 1)))
    residuals: np.ndarray = field(default_factory=lambda: np.zeros((1, 1)))
    # 1 or -1 where an update ended on a spike, which the next row may show to be a new level.
    last_spikes: np.ndarray = field(default_factory=lambda: np.zeros((1, 1)))
    last_times: np.ndarray = field(default_factory=lambda: np.full(1, -np.inf))

    intervals: Intervals | None = None  # of a forecast of quantiles

    @property
    def latest_time(self) -> float:
        return max(self.end, float(self.last_times.max()))

    def horizons(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return how far each row lies past its series' last, and whether it gets a residual.

        Both are columns. A series without a last row counts from the latest of all.
        """
        series, is_known = self.find_series(inputs), np.isfinite(self.last_times)
        origins = torch.tensor(np.where(is_known, self.last_times, self.latest_time))[series]
        horizons = inputs[:, 1:2] - origins[:, None]
        return horizons, (horizons > 0) & torch.tensor(is_known)[series][:, None]

    def find_series(self, inputs: Tensor) -> Tensor:
        """Return each row's place among the `keys`."""
        keys, edges = series_keys(inputs), torch.tensor(np.append(self.keys, _KEY_MODULUS))
        places = find_bins(edges[None], keys[None] + 0.5)[0]
        return places * (edges[places] == keys)

    def with_series(self, inputs: Tensor) -> "Baseline":
        """Give each new series an entry, which begins as that of the unknown ones."""
        keys = np.union1d(self.keys, series_keys(inputs).numpy())
        old = np.searchsorted(self.keys, keys) * np.isin(keys, self.keys)
        return replace(self, keys=keys, **{name: getattr(self, name)[old] for name in _BY_SERIES})

    @property
    def has_scales(self) -> bool:
        return bool(self.powers.any())

    def first_prediction(self, inputs: Tensor) -> Tensor:
        return self.without_residuals().parts(inputs).sum(1)

    def without_residuals(self) -> "Baseline":
        return replace(self, residuals=np.zeros_like(self.residuals))

    def scales_of(self, inputs: Tensor) -> Tensor:
        return torch.tensor(self.scales)[self.find_series(inputs)]

    def parts(self, inputs: Tensor) -> Tensor:
        """Return the offset, the trend, and the level with the residual: (rows, 3, targets)."""
        offsets, times, series = inputs[:, :1], inputs[:, 1:2], self.find_series(inputs)
        if self.link == "log":
            offsets = offsets.log().clamp(min=_LOG_OF_ZERO)
        elif self.link == "logit":
            offsets = offsets.log() - (1 - offsets).log()
        since = times - inputs.new_tensor(self.end)
        since = since.clamp(max=0) + since.clamp(min=0) * inputs.new_tensor(self.trend_share)
        own = (since + inputs.new_tensor(self.end - self.middle)) * torch.tensor(self.own_slopes)[
            series
        ]
        trend = since * torch.tensor(self.slopes) + own - torch.tensor(self.means[1])
        has_jumped = times >= torch.tensor(self.jump_times)[series][:, None]
        trend = trend + torch.tensor(self.jumps)[series] * has_jumped
        is_later = times > torch.tensor(self.last_times)[series][:, None]
        is_sure = (np.abs(self.residuals / self.units) > recipe.OUTLIER * self.reach) & (
            self.reach > 0
        )
        residual = (
            torch.tensor(np.where(is_sure, 1, self.residual_share) * self.residuals)[series]
            * is_later
        )
        scales = torch.tensor(self.scales)[series]
        level = torch.tensor(self.levels)[series] / scales
        parts = (offsets - torch.tensor(self.means[0])) / scales, trend, level + residual
        return torch.stack([part.expand_as(trend) for part in parts], 1)

    def outputs(self, inputs: Tensor) -> Tensor:
        """Return what is added to the ensemble's raw outputs."""
        return self.parts(inputs).sum(1) / torch.tensor(self.units)

    def complete(self, outputs: Tensor, inputs: Tensor) -> Tensor:
        """Turn the ensemble's raw outputs into the model's."""
        outputs = outputs + self.outputs(inputs)
        if self.intervals:
            horizons, is_continued = self.horizons(inputs)
            outputs = self.intervals.narrowed(outputs, is_continued)
            outputs = outputs + self.intervals.margins_at(horizons)
        return outputs * self.scales_of(inputs)


def series_keys(inputs: Tensor) -> Tensor:
    """Hash the codes that name each row's series, in operations that ONNX has."""
    keys = torch.zeros_like(inputs[:, 0], dtype=torch.int64)
    for column in range(2, inputs.shape[1]):
        keys = (keys * _KEY_BASE + inputs[:, column].long()) % _KEY_MODULUS
    return keys.double()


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
