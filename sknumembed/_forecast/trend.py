"""Learn a forecast from the training rows: the series' sizes, and the slopes in time."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice, product
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr
from scipy.special import expit, logsumexp
from torch import Tensor

from sknumembed import _limits
from sknumembed._forecast import recipe
from sknumembed._forecast.forecast import Forecast
from sknumembed._forecast.spikes import Runs, find_jumps
from sknumembed._tables.roles import Roles
from sknumembed._targets.base import Target
from sknumembed._targets.classes import Classes
from sknumembed._targets.numbers import known_mean
from sknumembed._targets.quantiles import Quantiles
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._features import CATEGORIES, Role
from sknumembed.encoding._scaling import Matrix, dense_columns

_UNPENALISED = 10.0  # a column of this size is hardly touched by the ridge penalty


def learn_forecast(
    inputs: Tensor,
    matrix: Matrix,
    encoder: TableEncoder,
    roles: Roles,
    y: np.ndarray,
    weights: np.ndarray,
    target: Target,
    choices: Mapping[str, Any],
) -> Forecast:
    """`inputs` are the rows' `baseline_inputs`, and `matrix` holds all their columns."""
    times, y = inputs[:, 1].numpy(), as_columns(target, y)
    flat, link = np.zeros((3, y.shape[1])), "identity" if roles.offset is None else target.link
    forecast = Forecast(link, np.ones(1), flat[0], float(times.max()), flat[:2], flat, **choices)
    for name in "own_slopes", "jumps", "levels", "residuals", "last_spikes":
        setattr(forecast, name, flat[:1])
    forecast.means = np.average(forecast.parts(inputs)[:, :2].numpy(), 0, weights)
    forecast = with_sizes(forecast, inputs, y, weights, target)
    scales = forecast.scales_of(inputs).numpy()
    if np.ptp(times):
        forecast = forecast.with_series(inputs)
        forecast.middle = float(np.average(times, weights=weights))
        line = (times - forecast.middle) / times.std()
        assert roles.time is not None
        sign = roles.constrained.get(roles.time, 0)
        series = forecast.find_series(inputs).numpy()
        own_lines = _one_hot(series, line * (series.max() > 1 and not sign))
        others = _other_columns(matrix, encoder, roles)
        offsets = forecast.parts(inputs).sum(1).numpy()
        if not (sign or target.is_discrete):  # a jump could go against a constraint on the time
            misses = y / np.exp(offsets) if target.link == "log" else y / scales - offsets
            rows = _jump_rows(misses, series, times, matrix, encoder, roles)
            forecast.jump_times[series[rows]] = times[rows]
        jumps = _one_hot(series, _UNPENALISED * (times >= forecast.jump_times[series]))
        design = sparse.hstack([_UNPENALISED * line[:, None], own_lines, jumps, *others], "csr")
        found, n = _coefficients(design, offsets, y / scales, weights, target), len(forecast.keys)
        forecast.slopes = _UNPENALISED * found[0] * (found[0] * sign >= 0) / times.std()
        forecast.own_slopes = found[1 : 1 + n] / times.std()
        forecast.jumps = _UNPENALISED * found[1 + n : 1 + 2 * n]
    forecast.means[1] = np.average(forecast.parts(inputs)[:, 1].numpy(), 0, weights)
    parts = forecast.parts(inputs).numpy() * scales[:, None]
    sizes = np.average(np.abs(parts - np.average(parts, 0, weights)), 0, weights)
    return replace(forecast, sizes=sizes / np.average(scales, 0, weights))


def as_columns(target: Target, y: np.ndarray) -> np.ndarray:
    """Return a column for each target, or with several classes for each of them."""
    is_one_hot = isinstance(target, Classes) and target.n_outputs > 1
    return np.eye(target.n_outputs)[y] if is_one_hot else y.reshape(len(y), -1)


def size_power(y: np.ndarray, series: np.ndarray, times: np.ndarray) -> float:
    """Return the power of a series' mean size by which its steps grow (Taylor's law).

    It is near 1 where effects multiply, and 0 where series differ only by a constant.
    """
    runs = Runs.of(y, series, times)
    counts, steps = np.bincount(runs.series), runs.usual_steps()
    sizes = np.bincount(runs.series, np.abs(runs.values)) / counts
    counts, sizes, steps = counts[steps > 0], sizes[steps > 0], steps[steps > 0]
    if len(sizes) < 2 or sizes.max() < recipe.SIZE_RATIO * sizes.min():
        return 0.0
    power = min(1.0, np.polyfit(np.log(sizes), np.log(steps), 1, w=np.sqrt(counts - 1))[0])
    return float(power) if (sizes.max() / sizes.min()) ** power >= recipe.SIZE_RATIO else 0.0


def with_sizes(
    forecast: Forecast, inputs: Tensor, y: np.ndarray, weights: np.ndarray, target: Target
) -> Forecast:
    """Give each new series its level and scale. Unknown series get the first ones' medians."""
    if not forecast.powers.any():
        return forecast
    known, y = forecast.keys, y.reshape(len(y), -1)
    forecast = forecast.with_series(inputs)
    series, is_new = forecast.find_series(inputs).numpy(), ~np.isin(forecast.keys, known)
    of_series = _one_hot(series, weights, len(is_new)).T

    def means(values: np.ndarray) -> np.ndarray:
        return np.asarray(of_series @ np.nan_to_num(values) / (of_series @ ~np.isnan(y) + 1e-300))

    def of_new(found: np.ndarray, old: np.ndarray) -> np.ndarray:
        if len(known) == 1:
            return np.vstack([np.median(found[1:], 0), found[1:]])
        return np.where(is_new[:, None], found, old)

    sizes = means(np.abs(y))
    sizes = np.maximum(sizes, np.min(sizes, 0, where=sizes > 0, initial=sizes.max() or 1))
    is_log = target.link == "log"  # under the log link a series' level already sets its scale
    forecast.scales = of_new(sizes ** (forecast.powers * (not is_log)), forecast.scales)
    firsts = (forecast.parts(inputs)[:, :2].sum(1) * forecast.scales_of(inputs)).numpy()
    if is_log:
        levels = np.log(sizes / means(np.exp(firsts) * ~np.isnan(y)).clip(1e-300))
    else:
        levels = means(y - firsts)
    return replace(forecast, levels=of_new(levels, forecast.levels))


def _jump_rows(
    y: np.ndarray,
    series: np.ndarray,
    times: np.ndarray,
    matrix: Matrix,
    encoder: TableEncoder,
    roles: Roles,
) -> np.ndarray:
    """Return the first row after each jump, unless a column's rare change explains it."""
    before, after = np.hstack([find_jumps(column, series, times) for column in y.T])
    is_own, order = times[before] < times[after], np.lexsort([times, series])
    columns = zip(encoder.features, dense_columns(matrix), strict=True)
    for feature, values in islice(columns, _limits.COMPARED_COLUMNS * is_own.any()):
        values = np.nan_to_num(values, nan=np.finfo(float).min)
        changes = (values[order[1:]] != values[order[:-1]]) & (np.diff(series[order]) == 0)
        if feature.column != roles.time and changes.mean() <= 1 / (recipe.ROWS_FOR_A_JUMP - 1):
            is_own &= values[before] == values[after]
    return np.asarray(after[is_own])


def _one_hot(codes: np.ndarray, values: np.ndarray, width: int = 0) -> sparse.csr_array:
    shape = len(codes), width or codes.max() + 1
    return sparse.csr_array((values, (np.arange(len(codes)), codes)), shape)


def _other_columns(matrix: Matrix, encoder: TableEncoder, roles: Roles) -> list[sparse.csr_array]:
    """Return the columns that may explain a trend, as a lag does: numbers, and levels one-hot.

    They are penalised and the line is not. So a column that only tells the time again, such as the
    year or a row number, takes nothing from the slope.
    """
    parts, n_rows = [], matrix.shape[0]
    for place, values in enumerate(dense_columns(matrix)):
        role = encoder.features[place].role
        if place in (roles.offset, roles.time) or role is Role.DATE:
            continue
        size = (recipe.COVARIATE_PENALTY * n_rows) ** -0.5
        if role in CATEGORIES:
            codes = np.unique(values, return_inverse=True)[1]
            # Levels are penalised too. Otherwise those that follow each other in time, such as
            # years, would absorb the trend.
            size = min(1, size * (codes.max() + 1) ** 0.5)
            size = _UNPENALISED if place in roles.series else size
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
    """Fit a generalised linear model to each column of `y`, with a ridge penalty of 1."""
    design = sparse.hstack([design, np.full((len(y), 1), _UNPENALISED)], "csr")
    link, centres = target.link, known_mean(y, weights)
    is_softmax = isinstance(target, Classes) and y.shape[1] > 1
    if link == "log":
        y, centres = y / centres.clip(1e-300), np.ones_like(centres)
    outputs = (y + centres) / 2
    if link != "identity":
        odds = outputs if link == "log" or is_softmax else outputs / (1 - outputs).clip(1e-9)
        outputs = np.log(odds.clip(1e-9))
    solutions = np.zeros((design.shape[1], y.shape[1]))
    varied = [j for j, column in enumerate(y.T) if np.fmax.reduce(column) > np.fmin.reduce(column)]
    # quantiles ignore a long tail, and so must their trend
    is_robust = isinstance(target, Quantiles)
    n_iterations = recipe.TREND_ITERATIONS if is_robust or link != "identity" else 1
    for iteration, j in product(range(n_iterations), varied):
        rows = np.flatnonzero(~np.isnan(y[:, j]))
        means = own = outputs[rows, j]
        slopes, shares, offset = np.ones(len(rows)), weights[rows], offsets[rows, j]
        if link == "log":
            means = slopes = np.exp(own)
        elif link == "logit":
            means = expit(own - (logsumexp(np.delete(outputs, j, 1), 1) if is_softmax else 0))
            slopes = (means * (1 - means)).clip(1e-7)
        elif is_robust and iteration and (usual := np.median(misses := np.abs(y[rows, j] - own))):
            shares = shares / (misses / (recipe.OUTLIER * usual)).clip(min=1)  # Huber's weights
        working, shares = own - offset + (y[rows, j] - means) / slopes, shares * slopes
        # Logits have a unit of their own. Without it the penalty would fade as classes separate.
        roots = np.sqrt(shares / (weights if link == "logit" else shares).mean())
        mean = np.average(working, weights=shares)
        scaled = design[rows].multiply(roots[:, None])
        solutions[:, j] = lsqr(scaled, (working - mean) * roots, damp=1)[0]
        own = offset + mean + design[rows] @ solutions[:, j]
        outputs[rows, j] = own if link == "identity" else own.clip(-15, 15)
    return solutions
