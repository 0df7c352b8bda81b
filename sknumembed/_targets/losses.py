"""Losses for each row. Classification outputs have one column for two classes."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Loss = Callable[[Tensor, Tensor], Tensor]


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
    shortfall = torch.relu(1 - torch.where(targets.unsqueeze(1) == classes, outputs, -outputs))
    zeros = torch.zeros_like(shortfall)
    return functional.huber_loss(shortfall, zeros, reduction="none", delta=2).sum(1)


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().mean(1)
