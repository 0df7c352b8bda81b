"""Learn a correction to a baseline: a first prediction for each row, on the scale of the link.

Under the identity link the ensemble learns the difference to the baseline. Under the log link it
learns the ratio, with the weights that give the same deviance; for counts those are the exposures.
Only the logit needs a loss of its own.
"""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from sknumembed._targets.base import Target
from sknumembed._targets.classes import Classes
from sknumembed._targets.numbers import NO_SPREAD, UNLIMITED, Numbers
from sknumembed._targets.positives import Positives


@dataclass
class ShiftedClasses(Classes):
    """Two classes whose targets have two columns: the class, and the baseline's log-odds."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return super().loss(outputs + targets[:, 1:], targets[:, 0])

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return super().derivatives(outputs + targets[:, 1:], targets[:, 0])


def learn_target(
    target: Target, y: np.ndarray, weights: np.ndarray, baseline: np.ndarray | None
) -> Target:
    """Let `target` learn its scale, and return the target that the ensemble trains on."""
    if baseline is None:
        target.learn(y, weights)
        return target
    if isinstance(target, Classes):
        target.learn(y, weights)
        return ShiftedClasses(**vars(target))
    assert isinstance(target, Numbers)
    target.learn(*_corrections(target, y, weights, baseline))
    target.spread = target.spread.clip(NO_SPREAD)  # the baseline is added in this unit
    target.limits = UNLIMITED  # a baseline may lead out of the range of training
    return target


def encode_targets(
    target: Target, y: np.ndarray, weights: np.ndarray, baseline: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the targets and weights for the loss of what `learn_target` returned."""
    if baseline is None:
        return target.encode(y, weights)
    if isinstance(target, Classes):
        classes, weights = target.encode(y, weights)
        return np.column_stack([classes, baseline]).astype(np.float32), weights
    return target.encode(*_corrections(target, y, weights, baseline))


def _corrections(
    target: Target, y: np.ndarray, weights: np.ndarray, baseline: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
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
    return targets * baseline.exp() if target.link == "log" else targets + baseline


def output_units(target: Target) -> np.ndarray:
    """Return what a step of 1 in a raw output is worth on the scale of the link."""
    return (
        target.spread if isinstance(target, Numbers) and target.link == "identity" else np.ones(1)
    )
