"""Learn a correction to a baseline: a first prediction for each row, on the scale of the link.

Under the identity link the ensemble learns the difference to the baseline. Under the log link it
learns the ratio, with the weights that give the same deviance; for counts those are the exposures.
Only the logit needs a loss of its own. Where series have `scales`, `y` is divided by them first.
"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from sknumembed._targets.base import Target
from sknumembed._targets.classes import Classes, Labels
from sknumembed._targets.numbers import NO_SPREAD, UNLIMITED, Numbers, Positives
from sknumembed._targets.quantiles import Quantiles


@dataclass
class ShiftedClasses(Classes):
    """Classes whose targets have further columns after the class: the baseline's logits."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return super().loss(outputs + targets[:, 1:], targets[:, 0].long())

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return super().derivatives(outputs + targets[:, 1:], targets[:, 0].long())

    def hessian_times(self, outputs: Tensor, targets: Tensor, directions: Tensor) -> Tensor:
        shift = targets[:, 1:] if self.n_outputs > 1 else 0  # one logit goes by `derivatives`
        return super().hessian_times(outputs + shift, targets, directions)


@dataclass
class ShiftedLabels(Labels):
    """Labels whose targets have as many columns again: the baseline's logits."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return super().loss(outputs + targets[:, self.n_outputs :], targets[:, : self.n_outputs])

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        labels, logits = targets.chunk(2, 1)
        return super().derivatives(outputs + logits, labels)


def learn_target(
    target: Target,
    y: np.ndarray,
    weights: np.ndarray,
    baseline: np.ndarray | None,
    scales: np.ndarray | None,
) -> Target:
    """Let `target` learn its scale, and return the target that the ensemble trains on."""
    if baseline is None:
        target.learn(y, weights)
        return target
    if not isinstance(target, Numbers):
        target.learn(y, weights)
        return (ShiftedClasses if isinstance(target, Classes) else ShiftedLabels)(**vars(target))
    target.learn(*_corrections(target, y, weights, baseline, scales))
    if scales is not None:  # a common centre is not scaled, so it would swamp small series
        target.center = np.zeros_like(target.center)
    target.spread = target.spread.clip(NO_SPREAD)  # the baseline is added in this unit
    target.limits = UNLIMITED  # a baseline may lead out of the range of training
    return target


def encode_targets(
    target: Target,
    y: np.ndarray,
    weights: np.ndarray,
    baseline: np.ndarray | None,
    scales: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the targets and weights for the loss of what `learn_target` returned."""
    if baseline is not None and target.is_discrete:
        classes, weights = target.encode(y, weights)
        return np.column_stack([classes, baseline]).astype(np.float32), weights
    if baseline is not None:
        y, weights = _corrections(target, y, weights, baseline, scales)
    return target.encode(target.clipped(y) if isinstance(target, Quantiles) else y, weights)


def _corrections(
    target: Target,
    y: np.ndarray,
    weights: np.ndarray,
    baseline: np.ndarray,
    scales: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    y = y if scales is None else y / scales.reshape(y.shape)
    if isinstance(target, Positives):
        factors = np.exp(baseline)
        return y / factors.reshape(y.shape), weights * factors.mean(1) ** (2 - target.power)
    return y - baseline.reshape(y.shape), weights  # in float64, as the difference may be tiny


def weights_for_totals(target: Target, weights: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Turn the loss's weights into those under which the corrections add up as `y` does."""
    if isinstance(target, Positives):
        return np.asarray(weights * np.exp(baseline).mean(1) ** (target.power - 1), np.float32)
    return weights


def with_baseline(target: Target, targets: Tensor, baseline: Tensor) -> Tensor:
    """Put a baseline, in the units of the raw outputs, back into encoded targets."""
    if isinstance(target, ShiftedClasses):
        return targets[:, 0].long()
    if isinstance(target, ShiftedLabels):
        return targets[:, : target.n_outputs]
    return targets * baseline.exp() if target.link == "log" else targets + baseline


def output_units(target: Target) -> np.ndarray:
    """Return what a step of 1 in a raw output is worth on the scale of the link."""
    return (
        target.spread if isinstance(target, Numbers) and target.link == "identity" else np.ones(1)
    )
