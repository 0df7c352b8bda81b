"""Losses for each row. Classification outputs have one column for two classes."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Loss = Callable[[Tensor, Tensor], Tensor]
MAX_LOG_MEAN = 20.0


def class_logits(outputs: Tensor) -> Tensor:
    """Return one logit for each class along the last axis."""
    return functional.pad(outputs, (1, 0)) if outputs.shape[-1] == 1 else outputs


def log_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    if outputs.shape[1] == 1:
        return functional.binary_cross_entropy_with_logits(
            outputs.squeeze(1), targets.to(outputs.dtype), reduction="none"
        )
    return functional.cross_entropy(outputs, targets, reduction="none")


def hinge_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """One-against-the-rest squared hinge, linear for large errors so that SGD stays bounded."""
    n_outputs = outputs.shape[1]
    classes = torch.arange(n_outputs, device=targets.device) + (n_outputs == 1)
    return huber_hinge(outputs, targets.unsqueeze(1) == classes)


def huber_hinge(outputs: Tensor, is_positive: Tensor) -> Tensor:
    shortfall = torch.relu(1 - torch.where(is_positive, outputs, -outputs))
    zeros = torch.zeros_like(shortfall)
    return functional.huber_loss(shortfall, zeros, reduction="none", delta=2).sum(1)


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().mean(1)


def pinball_loss(outputs: Tensor, targets: Tensor, levels: Tensor) -> Tensor:
    errors = targets - outputs
    return (errors * (levels - (errors < 0).to(errors.dtype))).mean(1)


def tweedie_deviance(log_means: Tensor, targets: Tensor, power: float) -> Tensor:
    """Return the deviance of each output. Power 1 is Poisson's, and power 2 the gamma's."""
    # Past this the loss goes on in a straight line, so that a wild output cannot overflow.
    bounded = log_means.clamp(-MAX_LOG_MEAN, MAX_LOG_MEAN)
    if power == 1:
        half = targets.xlogy(targets) - targets * bounded - targets + bounded.exp()
    elif power == 2:
        half = bounded - targets.log() + targets * (-bounded).exp() - 1
    else:
        half = targets ** (2 - power) / (1 - power) / (2 - power)
        half = half - targets * (bounded * (1 - power)).exp() / (1 - power)
        half = half + (bounded * (2 - power)).exp() / (2 - power)
    return 2 * half + (log_means - bounded).abs()
