"""Turn the outputs of several paths into one answer that has the right spread and total."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._targets.base import Target
from sknumembed._targets.blend import Blend
from sknumembed._targets.quantiles import Quantiles

# The precision of the priors on each log weight and each offset of a blend. They matter only with
# few validation rows.
_PRIOR_PRECISION = 4.0
_MAX_ITERATIONS = 30


def fit_blend(
    target: Target,
    paths: Tensor,
    targets: Tensor,
    weights: Tensor,
    constant: Tensor,
    prior: Blend,
    start: Blend | None = None,
    caps: Mapping[str, float] | None = None,
) -> Blend:
    """Minimise the loss of `paths` (rows, paths, outputs) on rows that they have not trained on.

    Each path's distance from the best `constant` gets a positive weight, which is drawn towards
    its weight in `prior`, and each output gets an offset.

    A path that would get a larger share than its entry in `caps` gets at most that as its weight.
    The other paths are then fitted without it, and share what is left.
    """
    data, caps = (targets, weights, constant), caps or {}
    blend = _newton_blend(target, paths, *data, prior, start or prior)
    free, capped, left = blend, {}, 1.0
    while name := _furthest_past_cap(free, caps, left):
        capped[name] = min(caps[name], left * float(free.weight_of(name)))
        left -= capped[name]
        rest = prior.without(capped)
        rest = replace(rest, weights=rest.weights / left)
        free = _newton_blend(target, paths[:, prior.marks(rest.names)], *data, rest, rest)
        shares = {own: left * float(free.weight_of(own)) for own in free.names}
        blend = replace(prior.with_weights(shares | capped), offsets=free.offsets * left)
    if isinstance(target, Quantiles):  # shift each quantile to its exact coverage
        return blend.shifted(fit_shift(target, blend(paths), targets, weights))
    return blend


def _furthest_past_cap(blend: Blend, caps: Mapping[str, float], left: float) -> str | None:
    """Name the path that most exceeds its cap, where `blend` makes up the share `left` of all."""
    excess = {
        name: left * float(blend.weight_of(name)) - caps[name] * blend.total_weight
        for name in blend.names
        if name in caps and len(blend.names) > 1
    }
    return max((name for name in excess if excess[name] > 0), key=excess.__getitem__, default=None)


def fit_temperature(
    target: Target, outputs: Tensor, targets: Tensor, weights: Tensor, constant: Tensor
) -> Blend:
    """Fit a blend of one path: a factor on its `outputs` (rows, outputs), and offsets."""
    prior = Blend.of({"outputs": 1.0}, len(constant))
    return fit_blend(target, outputs[:, None], targets, weights, constant, prior)


def rescaled(
    target: Target, paths: Tensor, targets: Tensor, weights: Tensor, constant: Tensor, blend: Blend
) -> Blend:
    """Keep the ratios of the weights of `blend`, and fit only their scale and the offsets."""
    fixed = replace(blend, offsets=(1 - blend.weights.sum()) * constant)
    found = fit_temperature(target, fixed(paths), targets, weights, constant)
    offsets = found.weights * fixed.offsets + found.offsets
    return Blend(blend.names, found.weights * blend.weights, offsets)


def _newton_blend(
    target: Target,
    paths: Tensor,
    targets: Tensor,
    weights: Tensor,
    constant: Tensor,
    prior: Blend,
    start: Blend,
) -> Blend:
    stride = 1 + paths.numel() // _limits.CALIBRATION_VALUES
    moves = (paths[::stride].double() - constant).transpose(0, 1).contiguous()
    sampled, shares = targets[::stride], _as_counts(weights[::stride]).unsqueeze(1)
    if not target.is_discrete:
        # The dispersion comes from the same rows, so a handful would be fitted exactly and then
        # seem certain. Each weight and the offset cost a degree of freedom, and its inverse two.
        shares = shares * max(1, len(shares) - len(prior.names) - 3) / len(shares)
    least = target.least_dispersion(sampled)
    blend, offsets = start.weights, torch.zeros_like(constant)
    for _ in range(_MAX_ITERATIONS):
        outputs = torch.tensordot(blend, moves, 1) + constant + offsets
        first, second = target.derivatives(outputs, sampled)
        counts = shares / max(float(dispersion(target, first, second, shares)), least)
        bent = target.hessian_times(outputs, sampled, moves) * counts

        # A Newton step in the log weights, with the offsets eliminated.
        gradient = blend * (moves.flatten(1) @ (first * counts).flatten())
        gradient += _PRIOR_PRECISION * (blend / prior.weights).log()
        hessian = (moves.flatten(1) @ bent.flatten(1).T) * torch.outer(blend, blend)
        offset_gradient = (first * counts).sum(0) + _PRIOR_PRECISION * offsets
        offset_hessian = (second * counts).sum(0) + _PRIOR_PRECISION
        coupling = bent.sum(1) * blend[:, None]
        gradient -= coupling @ (offset_gradient / offset_hessian)
        hessian -= coupling / offset_hessian @ coupling.T
        hessian += (gradient.abs() + _PRIOR_PRECISION).diag()
        step = torch.linalg.solve_ex(hessian, gradient).result.nan_to_num(0, 0, 0).clamp(-1, 1)
        shift = ((offset_gradient - step @ coupling) / offset_hessian).nan_to_num(0, 0, 0)
        blend, offsets = blend * (-step).exp(), offsets - shift.clamp(-1, 1)
        if max(step.abs().max(), shift.abs().max()) < 0.02:
            break
    return Blend(prior.names, blend, offsets + (1 - blend.sum()) * constant)


def fit_shift(
    target: Target, outputs: Tensor, targets: Tensor, weights: Tensor, prior_rows: float = 0
) -> Tensor:
    """Return the shift of each output under which the predictions add up to what was observed.

    For a quantile, what adds up is the number of rows below it. The shift is held back as if
    `prior_rows` other rows had shown that none is needed.
    """
    shares, shift = weights.double(), torch.zeros(target.n_outputs, dtype=torch.float64)
    if not shares.any():
        return shift
    if isinstance(target, Quantiles):
        share = shares.sum() / (shares.sum() + prior_rows)
        return share * target.shifts_for_coverage(outputs, targets, shares)
    size = 1 + _limits.VALIDATION_VALUES // target.n_outputs
    blocks = list(zip(outputs.split(size), targets.split(size), shares.split(size), strict=True))
    stiffness = None
    for _ in range(_MAX_ITERATIONS):
        sums = (w @ torch.stack(target.excess(x.double() + shift, y)) for x, y, w in blocks)
        excess, slope = sum(sums, torch.zeros(2, 1, dtype=torch.float64))
        if stiffness is None:  # the 0.01 keeps the shift of a class without rows finite
            stiffness = slope * prior_rows / shares.sum() + 0.01
        step = (excess + stiffness * shift) / (slope + stiffness)
        shift -= step.clamp(-2, 2)
        if step.abs().max() < 1e-4:
            break
    return shift


def best_constant(target: Target, targets: np.ndarray, weights: np.ndarray) -> Tensor:
    """Return the outputs that suit the rows best if nothing else is known of them."""
    zeros = torch.zeros(1, dtype=torch.float64).expand(len(targets), target.n_outputs)
    if targets.ndim == 1:  # one row for each class will do
        weights = np.bincount(targets, weights)
        targets, zeros = np.arange(len(weights)), zeros[:1].expand(len(weights), -1)
    return fit_shift(target, zeros, torch.from_numpy(targets), torch.from_numpy(weights))


def dispersion(target: Target, first: Tensor, second: Tensor, weights: Tensor) -> Tensor | float:
    """Estimate the variance by which a regression loss differs from a log-likelihood."""
    if target.is_discrete:
        return 1.0
    return ((first.square() * weights).sum() + 1e-12) / ((second * weights).sum() + 1e-12)


def mean_loss(target: Target, outputs: Tensor, targets: Tensor, weights: Tensor) -> float:
    losses = target.loss(outputs, targets).double()
    return float(losses @ weights.double() / weights.sum().clamp(min=1e-30))


def _as_counts(weights: Tensor) -> Tensor:
    """Scale weights so that they add up to the effective sample size."""
    weights = weights.double()
    return weights * weights.sum() / weights.square().sum().clamp(min=1e-300)
