"""Fit the weights with which a classifier adds up its paths: with one path, a temperature."""

import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._targets.losses import class_logits

# The prior on each log weight has this precision; it matters only with few validation rows.
_PRIOR_PRECISION = 2.0


def fit_mix(
    paths: Tensor, targets: Tensor, weights: Tensor, default: Tensor, start: Tensor
) -> Tensor:
    """Minimise the log loss of `paths` (rows, paths, outputs) by Gauss-Newton on log weights."""
    stride = 1 + paths.numel() // _limits.CALIBRATION_VALUES
    targets, weights = targets[::stride], weights[::stride].double()
    logits = class_logits(paths[::stride].double()).permute(1, 2, 0).contiguous()
    observed = logits.gather(1, targets.expand(len(logits), 1, -1)).squeeze(1)
    prior = _PRIOR_PRECISION * torch.eye(len(start), dtype=torch.float64, device=start.device)
    mix = start
    for _ in range(20):
        proba = (logits * mix[:, None, None]).sum(0).softmax(0)
        expected = (logits * proba).sum(1)
        spread = ((logits - expected.unsqueeze(1)) * (proba * weights).sqrt()).flatten(1)
        gradient = mix * ((expected - observed) @ weights) + prior @ (mix / default).log()
        curvature = (spread @ spread.T) * torch.outer(mix, mix) + prior + gradient.abs().diag()
        step, failed = torch.linalg.solve_ex(curvature, gradient)
        if failed or not step.isfinite().all():
            break
        mix = mix * (-step.clamp(-1, 1)).exp()
        if step.abs().max() < 0.02:
            break
    return mix
