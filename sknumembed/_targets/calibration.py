"""Fit the weights with which a network adds up its paths: with one path, a temperature."""

from collections.abc import Callable

import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._targets.losses import class_logits

# The prior on each log weight has this precision; it matters only with few validation rows.
_PRIOR_PRECISION = 2.0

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
) -> Tensor:
    """Minimise a sum over outputs, whose `slopes` give its first and second derivatives."""
    paths, targets, weights = thinned(paths, targets, weights)
    columns = paths.transpose(0, 1).flatten(1)

    def derivatives(mix: Tensor) -> tuple[Tensor, Tensor]:
        parts = slopes((mix @ columns).view(len(paths), -1), targets)
        first, second = ((part * weights[:, None]).flatten() for part in parts)
        return columns @ first, (columns * second) @ columns.T

    return _descend(derivatives, default, start)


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
