"""Fit the weights with which a network adds up its paths: with one path, a temperature."""

from collections.abc import Callable

import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._targets.losses import class_logits

# The prior on each log weight has this precision; it matters only with few validation rows.
_PRIOR_PRECISION = 2.0
_SHIFT_PRECISION = 4.0  # likewise; a path that ignored the weights needs a shift of 1

# Maps a mix to the gradient and the curvature of the negative log-likelihood.
Derivatives = Callable[[Tensor], tuple[Tensor, Tensor]]


def fit_mix(
    paths: Tensor, targets: Tensor, weights: Tensor, default: Tensor, start: Tensor
) -> Tensor:
    """Minimise the log loss of `paths` (rows, paths, outputs) over classes."""
    paths, targets, weights = thinned(paths, targets, weights)
    logits = class_logits(paths).permute(1, 2, 0).contiguous()
    observed = logits.gather(1, targets.expand(len(logits), 1, -1)).squeeze(1)

    def derivatives(mix: Tensor) -> tuple[Tensor, Tensor]:
        proba = (logits * mix[:, None, None]).sum(0).softmax(0)
        expected = (logits * proba).sum(1)
        spread = ((logits - expected.unsqueeze(1)) * (proba * weights).sqrt()).flatten(1)
        return (expected - observed) @ weights, spread @ spread.T

    return _descend(derivatives, default, start)


def fit_separate_mix(
    slopes: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    paths: Tensor,
    targets: Tensor,
    weights: Tensor,
    default: Tensor,
    start: Tensor,
    is_likelihood: bool = True,
) -> Tensor:
    """Minimise a sum over outputs, whose `slopes` give its first and second derivatives.

    A loss that is no log-likelihood is made one by the dispersion that the rows show.
    """
    paths, targets, weights = thinned(paths, targets, weights)
    columns = paths.transpose(0, 1).flatten(1)

    def derivatives(mix: Tensor) -> tuple[Tensor, Tensor]:
        parts = slopes((mix @ columns).view(len(paths), -1), targets)
        first, second = ((part * weights[:, None]).flatten() for part in parts)
        dispersion = 1 if is_likelihood else (first.square().sum() + 1e-9) / (second.sum() + 1e-9)
        return columns @ first / dispersion, (columns * second) @ columns.T / dispersion

    return _descend(derivatives, default, start)


def fit_class_offsets(outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Shift the logits towards the heavier classes, as far as the rows bear that out.

    A path that fits all its training rows takes little notice of their weights.
    """
    outputs, targets, weights = thinned(outputs, targets, weights)
    logits, filler = class_logits(outputs), 1e-3 * weights.mean() + 1e-300
    totals, counts = (targets.bincount(w, logits.shape[1]) for w in (weights, weights.sign()))
    heaviness, share = ((totals + filler) / (counts + 1e-3)).log(), outputs.new_zeros(())
    for _ in range(20):
        proba = (logits + share * heaviness).softmax(1)
        mean = proba @ heaviness
        slope = weights @ (mean - heaviness[targets]) + _SHIFT_PRECISION * share
        step = slope / (weights @ (proba @ heaviness**2 - mean**2) + _SHIFT_PRECISION)
        share -= step.clamp(-0.3, 0.3)
        if step.abs() < 0.02:
            break
    return share * (heaviness.diff() if outputs.shape[1] == 1 else heaviness - heaviness.mean())


def thinned(outputs: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Keep a bounded sample, whose weights add up to as many equal rows as it is worth."""
    stride = 1 + outputs.numel() // _limits.CALIBRATION_VALUES
    weights = weights[::stride].double()
    weights = weights * weights.sum() / weights.square().sum().clamp(min=1e-300)
    return outputs[::stride].double(), targets[::stride], weights


def _descend(derivatives: Derivatives, default: Tensor, mix: Tensor) -> Tensor:
    """Take Gauss-Newton steps on the logarithms of the weights."""
    prior = _PRIOR_PRECISION * torch.eye(len(mix), dtype=torch.float64)
    for _ in range(20):
        gradient, curvature = derivatives(mix)
        gradient = mix * gradient + prior @ (mix / default).log()
        curvature = curvature * torch.outer(mix, mix) + prior + gradient.abs().diag()
        step, failed = torch.linalg.solve_ex(curvature, gradient)
        if failed or not step.isfinite().all():
            break
        mix = mix * (-step.clamp(-1, 1)).exp()
        if step.abs().max() < 0.02:
            break
    return mix
