"""The first prediction that the ensemble corrects: an offset column, and a line in time."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import lsqr
from scipy.special import expit, logit
from torch import Tensor

from sknumembed import _limits
from sknumembed._tables import recipe
from sknumembed._tables.roles import Roles
from sknumembed._targets.base import Link, Target
from sknumembed._targets.numbers import known_mean
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._categories import Categories
from sknumembed.encoding._containers import Table
from sknumembed.encoding._scaling import Matrix, dense_columns

_RANGES = {
    "identity": (-np.inf, np.inf, "a value"),
    "log": (0, np.inf, "a number above 0"),
    "logit": (0, 1, "a probability above 0 and below 1"),
}


@dataclass
class Baseline:
    """Maps each row's offset and time, (rows, 2), to their parts of the answer.

    The parts are on the scale of the link, and are 0 on average over the first training rows.
    """

    link: Link  # of the offset; "identity" where there is none
    slopes: np.ndarray  # of the line, for each target
    end: float  # the latest time in the first fit
    continuation: float  # the share of the slope that goes on after `end`
    means: np.ndarray  # (2, targets)
    sizes: np.ndarray  # the mean size of each part
    units: np.ndarray  # what a step of 1 in a raw output is worth

    def parts(self, inputs: Tensor) -> Tensor:
        """Return (rows, 2, targets)."""
        offsets, since = inputs[:, :1], inputs[:, 1:] - inputs.new_tensor(self.end)
        if self.link != "identity":
            offsets = offsets.log() if self.link == "log" else offsets.log() - (1 - offsets).log()
        since = since.clamp(max=0) + since.clamp(min=0) * inputs.new_tensor(self.continuation)
        line = since * torch.tensor(self.slopes)
        return torch.stack([offsets.expand_as(line), line], 1) - torch.tensor(self.means)

    def outputs(self, inputs: Tensor) -> Tensor:
        """Return what is added to the ensemble's raw outputs."""
        return self.parts(inputs).sum(1) / torch.tensor(self.units)


def required_ranges(roles: Roles, link: Link) -> list[tuple[int, float, float, str]]:
    """List the offset's and the time's column, the open range of its values, and what to say."""
    cases = ("offset_feature", roles.offset, link), ("time_feature", roles.time, "identity")
    ranges = []
    for parameter, index, scale in cases:
        low, high, needed = _RANGES[scale]
        problem = f"{parameter} needs {needed} in every row. Fill it in or drop the row"
        ranges += [] if index is None else [(index, low, high, problem)]
    return ranges


def baseline_inputs(table: Table, encoder: TableEncoder, roles: Roles, link: Link) -> Tensor:
    """Read the offsets and the times, and refuse those that cannot be used."""
    inputs, table = np.zeros((table.n_rows, 2)), encoder.align(table)
    for index, low, high, problem in required_ranges(roles, link):
        column = table.column(index, encoder.columns[index].rules)
        values = inputs[:, int(index == roles.time)] = encoder.columns[index].encode(column)
        if not (is_valid := (low < values) & (values < high)).all():
            row = int(is_valid.argmin())
            raise ValueError(column.error_message(row, float(values[row]), problem))
    return torch.from_numpy(inputs)


def learn_baseline(
    table: Table,
    matrix: Matrix,
    encoder: TableEncoder,
    roles: Roles,
    y: np.ndarray,
    weights: np.ndarray,
    target: Target,
) -> Baseline | None:
    """Return None without an offset or a line. Several classes or labels get no line."""
    if (roles.offset, roles.time) == (None, None) or (target.is_discrete and target.n_outputs > 1):
        return None
    link = "identity" if roles.offset is None else target.link
    inputs, y = baseline_inputs(table, encoder, roles, link), y.reshape(len(y), -1)
    times, flat = inputs[:, 1].numpy(), np.zeros(y.shape[1])
    baseline = Baseline(link, flat, float(times.max()), 0.0, np.zeros(1), flat, flat + 1)
    if roles.time is not None and np.ptp(times):
        line = (times[:, None] - times.mean()) / times.std()
        design = sparse.hstack([line, _other_columns(matrix, encoder, roles)], "csr")
        offsets, sign = (
            baseline.parts(inputs)[:, 0, 0].numpy(),
            roles.constrained.get(roles.time, 0),
        )
        slopes = np.array(
            [_first_coefficient(design, offsets, c, weights, target.link) for c in y.T]
        )
        baseline.slopes = slopes / times.std() * (slopes * sign >= 0)
    parts = baseline.parts(inputs).numpy()
    baseline.means = np.average(parts, 0, weights)
    baseline.sizes = np.average(np.abs(parts - baseline.means), 0, weights)
    return baseline


def _other_columns(matrix: Matrix, encoder: TableEncoder, roles: Roles) -> sparse.csr_array:
    """Return the columns that may explain a trend, as a lag does: numbers, and levels one-hot."""
    parts = [sparse.csr_array((matrix.shape[0], 0))]
    for (index, part), values in zip(encoder.sources(), dense_columns(matrix), strict=True):
        column = encoder.columns[index]
        if not part and (index in (roles.offset, roles.time) or column.kind == "datetime"):
            continue
        if not part and isinstance(column, Categories):
            codes = np.unique(values, return_inverse=True)[1]
            parts.append(sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes))))
        else:
            centred = np.nan_to_num(values - known_mean(values[:, None], np.ones(len(values))))
            parts.append(sparse.csr_array(centred[:, None] / (centred.std() or 1)))
        if len(parts) > _limits.COMPARED_COLUMNS:
            break
    return sparse.hstack(parts, "csr")


def _first_coefficient(
    design: sparse.csr_array, offsets: np.ndarray, y: np.ndarray, weights: np.ndarray, link: Link
) -> float:
    """Fit a generalised linear model by reweighted least squares, with a slight ridge penalty."""
    rows = np.flatnonzero(~np.isnan(y))
    if len(np.unique(y[rows])) < 2:
        return 0.0
    intercept = np.full((len(y), 1), 10.0)  # large, so that the penalty hardly touches it
    design = sparse.hstack([design, intercept], "csr")[rows]
    offsets, y, weights = offsets[rows], y[rows], weights[rows]
    y = y / y.mean() if link == "log" else y
    means = (y + np.average(y, weights=weights)) / 2
    outputs = {"identity": np.array, "log": np.log, "logit": logit}[link](means)
    for _ in range(1 if link == "identity" else recipe.TREND_ITERATIONS):
        slopes = {"identity": np.ones_like(y), "log": means, "logit": means * (1 - means)}[link]
        working, shares = outputs - offsets + (y - means) / slopes, weights * slopes
        level, roots = np.average(working, weights=shares), np.sqrt(shares / shares.mean())
        solution = lsqr(design.multiply(roots[:, None]), (working - level) * roots, damp=1)[0]
        outputs = (offsets + level + design @ solution).clip(-15, 15)
        means = np.exp(outputs) if link == "log" else expit(outputs)
    return float(solution[0])
