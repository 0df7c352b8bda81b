"""Learn a baseline from the training rows: centre the offset, and fit the slopes in time."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr
from scipy.special import expit, logit
from torch import Tensor

from sknumembed import _limits
from sknumembed._tables import recipe
from sknumembed._tables.baseline import Baseline, series_keys
from sknumembed._tables.roles import Roles
from sknumembed._targets.base import Target
from sknumembed._targets.numbers import Numbers, known_mean
from sknumembed._targets.quantiles import Quantiles
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._categories import Categories
from sknumembed.encoding._scaling import Matrix, dense_columns

_UNPENALISED = 10.0  # a column of this size is hardly touched by the ridge penalty


def learn_baseline(
    inputs: Tensor,
    matrix: Matrix,
    encoder: TableEncoder,
    roles: Roles,
    y: np.ndarray,
    weights: np.ndarray,
    target: Target,
) -> Baseline:
    """`inputs` are the rows' `baseline_inputs`, and `matrix` holds all their columns."""
    times, y = inputs[:, 1].numpy(), y.reshape(len(y), -1)
    flat, offset_link = (
        np.zeros((2, y.shape[1])),
        "identity" if roles.offset is None else target.link,
    )
    baseline = Baseline(offset_link, flat[0], float(times.max()), flat, flat, np.ones(1))
    if roles.time is not None and np.ptp(times):
        baseline.middle = float(np.average(times, weights=weights))
        line = (times - baseline.middle) / times.std()
        sign = roles.constrained.get(roles.time, 0)
        keys, series = np.unique(series_keys(inputs).numpy(), return_inverse=True)
        own_lines = _one_hot(series, line * (len(keys) > 1 and not sign))
        others = _other_columns(matrix, encoder, roles)
        design = sparse.hstack([_UNPENALISED * line[:, None], own_lines, *others], "csr")
        offsets = baseline.parts(inputs)[:, 0, 0].numpy()
        solutions = [_coefficients(design, offsets, column, weights, target) for column in y.T]
        slopes = np.transpose(solutions)[: 1 + len(keys)] / times.std()
        baseline.slopes = _UNPENALISED * slopes[0] * (slopes[0] * sign >= 0)
        baseline.keys, baseline.own_slopes = np.append(-1, keys), np.vstack([flat[0], slopes[1:]])
        baseline.leads = np.zeros_like(baseline.own_slopes)
        baseline.last_times = np.full(len(baseline.keys), -np.inf)
    parts = baseline.parts(inputs)[:, :2].numpy()
    baseline.means = np.average(parts, 0, weights)
    baseline.sizes = np.average(np.abs(parts - baseline.means), 0, weights)
    return baseline


def _one_hot(codes: np.ndarray, values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((values, (np.arange(len(codes)), codes)))


def _other_columns(matrix: Matrix, encoder: TableEncoder, roles: Roles) -> list[sparse.csr_array]:
    """Return the columns that may explain a trend, as a lag does: numbers, and levels one-hot.

    They are penalised and the line is not. So a column that only tells the time again, such as the
    year or a row number, takes nothing from the slope.
    """
    parts, n_rows = [], matrix.shape[0]
    for (index, part), values in zip(encoder.sources(), dense_columns(matrix), strict=True):
        column = encoder.columns[index]
        if not part and (index in (roles.offset, roles.time) or column.kind == "datetime"):
            continue
        size = (recipe.COVARIATE_PENALTY * n_rows) ** -0.5
        if not part and isinstance(column, Categories):
            codes = np.unique(values, return_inverse=True)[1]
            size = _UNPENALISED if index in roles.series else size * (codes.max() + 1) ** 0.5
            parts.append(_one_hot(codes, np.full(n_rows, size)))
        else:
            centred = np.nan_to_num(values - known_mean(values[:, None], np.ones(n_rows)))
            parts.append(sparse.csr_array(size * centred[:, None] / (centred.std() or 1)))
        if len(parts) >= _limits.COMPARED_COLUMNS:
            break
    return parts


def _coefficients(
    design: sparse.csr_array,
    offsets: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    target: Target,
) -> np.ndarray:
    """Fit a generalised linear model by reweighted least squares, with a ridge penalty of 1."""
    rows, link = np.flatnonzero(~np.isnan(y)), target.link
    if len(np.unique(y[rows])) < 2:
        return np.zeros(design.shape[1])
    design = sparse.hstack([design, np.full((len(y), 1), _UNPENALISED)], "csr")[rows]
    offsets, y, weights = offsets[rows], y[rows], weights[rows]
    y = y / y.mean() if link == "log" else y
    means = (y + np.average(y, weights=weights)) / 2
    outputs = {"identity": np.array, "log": np.log, "logit": logit}[link](means)
    for iteration in range(1 if type(target) is Numbers else recipe.TREND_ITERATIONS):
        slopes = {"identity": np.ones_like(y), "log": means, "logit": means * (1 - means)}[link]
        working, shares = outputs - offsets + (y - means) / slopes, weights * slopes
        if (
            isinstance(target, Quantiles)
            and iteration
            and (usual := np.median(misses := np.abs(y - outputs)))
        ):
            # Quantiles do not follow outliers, so with Huber's weights neither does their line.
            shares = shares / (misses / (recipe.OUTLIER * usual)).clip(min=1)
        mean, roots = np.average(working, weights=shares), np.sqrt(shares / shares.mean())
        solution = lsqr(design.multiply(roots[:, None]), (working - mean) * roots, damp=1)[0]
        means = outputs = offsets + mean + design @ solution
        if link != "identity":
            outputs = outputs.clip(-15, 15)
            means = np.exp(outputs) if link == "log" else expit(outputs)
    return np.asarray(solution[:-1])
