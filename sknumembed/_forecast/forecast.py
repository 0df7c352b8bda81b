"""The baseline of a model in time: any offset, a trend, and each series' level and residual."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from sknumembed._forecast import recipe
from sknumembed._forecast.intervals import Intervals
from sknumembed._tables.baseline import Baseline, linked_offsets
from sknumembed._tables.model import Columns
from sknumembed._tables.roles import Roles
from sknumembed.layers._numeric import find_bins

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
class Forecast(Baseline):
    """Maps `baseline_inputs` to the parts of the answer that are no path's, on the link's scale.

    The ensemble is trained to correct the offset, the trend and each series' level. A series'
    *residual* is how far its latest rows lay above all that; a share of it is added to later rows.
    The parts and the ensemble's outputs are in units of the series' *scale*.
    """

    slopes: np.ndarray  # of the trend, for each target
    end: float  # the latest time when the slopes were fitted
    means: np.ndarray  # (2, targets): of the offset and the trend, which are centred
    sizes: np.ndarray  # the mean size of each of the three parts
    middle: float = 0.0  # the mean time then, at which a series' own slope adds nothing
    trend_share: float = 0.0  # the share of the slope that goes on after `end`
    residual_share: float = 0.0  # of a residual, carried over; one far past `reach` is in full
    memory: float = 0.0  # the time in which a row's weight in a residual falls to 1 / e
    # A series' scale is its mean size to this power. With 0 for all targets, it has no level.
    powers: np.ndarray = field(default_factory=lambda: np.zeros(1))
    # The largest distance of a row's residual from its neighbours' in training, spikes aside.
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

    @staticmethod
    def of(model: Columns) -> "Forecast":
        """Return the baseline of a model that was fitted in time."""
        assert isinstance(model.baseline, Forecast)
        return model.baseline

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

    def with_series(self, inputs: Tensor) -> "Forecast":
        """Give each new series an entry, which begins as that of the unknown ones."""
        keys = np.union1d(self.keys, series_keys(inputs).numpy())
        old = np.searchsorted(self.keys, keys) * np.isin(keys, self.keys)
        return replace(self, keys=keys, **{name: getattr(self, name)[old] for name in _BY_SERIES})

    @property
    def has_scales(self) -> bool:
        return bool(self.powers.any())

    def first_prediction(self, inputs: Tensor) -> Tensor:
        return self.without_residuals().parts(inputs).sum(1)

    def without_residuals(self) -> "Forecast":
        return replace(self, residuals=np.zeros_like(self.residuals))

    def scales_of(self, inputs: Tensor) -> Tensor:
        return torch.tensor(self.scales)[self.find_series(inputs)]

    def parts(self, inputs: Tensor) -> Tensor:
        """Return the offset, the trend, and the level with the residual: (rows, 3, targets)."""
        offsets = linked_offsets(inputs, self.link)
        times, series = inputs[:, 1:2], self.find_series(inputs)
        since = times - inputs.new_tensor(self.end)
        since = since.clamp(max=0) + since.clamp(min=0) * inputs.new_tensor(self.trend_share)
        own_slopes = torch.tensor(self.own_slopes)[series]
        own = (since + inputs.new_tensor(self.end - self.middle)) * own_slopes
        trend = since * torch.tensor(self.slopes) + own - torch.tensor(self.means[1])
        has_jumped = times >= torch.tensor(self.jump_times)[series][:, None]
        trend = trend + torch.tensor(self.jumps)[series] * has_jumped
        is_later = times > torch.tensor(self.last_times)[series][:, None]
        is_far = np.abs(self.residuals / self.units) > recipe.OUTLIER * self.reach
        shares = np.where(is_far & (self.reach > 0), 1, self.residual_share)
        residual = torch.tensor(shares * self.residuals)[series] * is_later
        scales = torch.tensor(self.scales)[series]
        level = torch.tensor(self.levels)[series] / scales
        parts = (offsets - torch.tensor(self.means[0])) / scales, trend, level + residual
        return torch.stack([part.expand_as(trend) for part in parts], 1)

    def outputs(self, inputs: Tensor) -> Tensor:
        """Return what is added to the ensemble's raw outputs."""
        return self.parts(inputs).sum(1) / torch.tensor(self.units)

    def complete(self, outputs: Tensor, inputs: Tensor) -> Tensor:
        outputs = outputs + self.outputs(inputs)
        if self.intervals:
            horizons, is_continued = self.horizons(inputs)
            outputs = self.intervals.narrowed(outputs, is_continued)
            outputs = outputs + self.intervals.margins_at(horizons)
        return outputs * self.scales_of(inputs)

    def complete_typical(
        self, outputs: Tensor, column: int, values: np.ndarray, roles: Roles
    ) -> Tensor:
        """The rows are of an unknown series."""
        no_series = -np.ones((len(values), len(roles.series)))
        inputs = torch.from_numpy(np.c_[values, values, no_series])
        scales = self.scales_of(inputs)
        added = torch.tensor(self.levels[:1]) / scales
        if column in (owners := (roles.offset, roles.time)):
            added = added + self.parts(inputs)[:, owners.index(column)]
        return (outputs + added / torch.tensor(self.units)) * scales

    def complete_base(self, ensemble_base: np.ndarray) -> np.ndarray:
        """Explanations start from an unknown series."""
        return np.asarray(ensemble_base * self.scales[0] + self.levels[0] / self.units)

    def complete_contributions(
        self, contributions: np.ndarray, inputs: Tensor, ensemble_base: np.ndarray, roles: Roles
    ) -> None:
        base, scales = self.complete_base(ensemble_base), self.scales_of(inputs).numpy()[:, None]
        parts = self.parts(inputs).numpy() / self.units * scales
        parts = parts + np.eye(3)[:, 2:] * (ensemble_base * scales - base)
        contributions *= scales
        for column, part in zip(_owners(roles), parts.swapaxes(0, 1), strict=True):
            if column is not None:
                contributions[:, column] += part
        if intervals := self.intervals:
            horizons, is_continued = (x[:, None] for x in self.horizons(inputs))
            origin = torch.from_numpy(base / scales)
            at_base = intervals.narrowed(origin, is_continued)
            moved = origin + torch.from_numpy(contributions / scales)
            contributions[:] = (intervals.narrowed(moved, is_continued) - at_base).numpy() * scales
            of_time = (at_base - origin + intervals.margins_at(horizons)).numpy() * scales
            contributions[:, roles.time] += of_time[:, 0]

    def importances(self, roles: Roles) -> list[tuple[int, float]]:
        pairs = zip(_owners(roles), self.sizes / self.units, strict=True)
        return [(column, size.mean()) for column, size in pairs if column is not None]


def _owners(roles: Roles) -> list[int | None]:
    """List the columns to which an explanation credits each of the three `parts`."""
    return [roles.offset, roles.time, roles.series[0] if roles.series else roles.time]


def series_keys(inputs: Tensor) -> Tensor:
    """Hash the codes that name each row's series, in operations that ONNX has."""
    keys = torch.zeros_like(inputs[:, 0], dtype=torch.int64)
    for column in range(2, inputs.shape[1]):
        keys = (keys * _KEY_BASE + inputs[:, column].long()) % _KEY_MODULUS
    return keys.double()
