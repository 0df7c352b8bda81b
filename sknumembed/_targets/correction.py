"""Learn a correction to a baseline: a first prediction for each row, on the scale of the link."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from sknumembed._targets.base import Target
from sknumembed._targets.numbers import NO_SPREAD, Numbers
from sknumembed._targets.positives import Positives
from sknumembed._targets.quantiles import Quantiles


@dataclass
class Correction(Target):
    """The loss of `target` after adding a baseline, which is the last column of the targets."""

    target: Any

    def __post_init__(self) -> None:
        self.is_discrete, self.link = self.target.is_discrete, self.target.link

    @property
    def n_outputs(self) -> int:
        return int(self.target.n_outputs)

    @property
    def classes(self) -> np.ndarray:
        return np.asarray(self.target.classes)

    def read(self, y: ArrayLike, weights: np.ndarray, name: str) -> np.ndarray:
        return np.asarray(self.target.read(y, weights, name))

    def completed(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs + targets[:, self.n_outputs :].to(outputs.device)

    def for_scorers(self, targets: Tensor) -> Tensor:
        return targets[:, 0].long() if self.is_discrete else targets[:, : self.n_outputs]

    def _plain(self, outputs: Tensor, targets: Tensor) -> tuple[Target, Tensor, Tensor]:
        return self.target, self.completed(outputs, targets), self.for_scorers(targets)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        target, *data = self._plain(outputs, targets)
        return target.loss(*data)

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        target, *data = self._plain(outputs, targets)
        return target.derivatives(*data)

    def excess(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        target, *data = self._plain(outputs, targets)
        return target.excess(*data)

    def predictions(self, outputs: Tensor) -> Tensor:
        predictions: Tensor = self.target.predictions(outputs)
        return predictions

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        return np.asarray(self.target.decide(predictions))


def learn_target(
    target: Target, y: np.ndarray, weights: np.ndarray, baseline: np.ndarray | None
) -> Target:
    """Let `target` learn its scale, and return the target that the ensemble trains on."""
    if baseline is None or target.link != "identity":
        target.learn(y, weights)
        if baseline is not None and isinstance(target, Positives):
            target.ceiling = np.full(1, np.inf)  # a baseline may lead out of the range of training
        return target if baseline is None else Correction(target)
    assert isinstance(target, Numbers)
    limits = getattr(target, "limits", None)
    target.learn(y - baseline.reshape(y.shape), weights)
    target.spread = target.spread.clip(NO_SPREAD)  # the baseline is added in this unit
    if isinstance(target, Quantiles) and limits is not None:
        # A baseline may lead out of the range of training, but not below 0 if nothing ever was.
        lowest = np.fmin(limits[0], np.fmin.reduce(y.reshape(len(y), -1)))
        target.limits = np.array([np.where(lowest >= 0, 0, -np.inf), np.full_like(lowest, np.inf)])
    return target


def encode_targets(
    target: Target, y: np.ndarray, weights: np.ndarray, baseline: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the targets and weights for the loss of what `learn_target` returned."""
    if baseline is None:
        return target.encode(y, weights)
    if target.link == "identity":  # subtracted in float64, as the difference may be tiny
        return target.encode(y - baseline.reshape(y.shape), weights)
    targets, weights = target.encode(y, weights)
    return np.column_stack([targets, baseline]).astype(np.float32), weights


def output_units(target: Target) -> np.ndarray:
    """Return what a step of 1 in a raw output is worth on the scale of the link."""
    return (
        target.spread if isinstance(target, Numbers) and target.link == "identity" else np.ones(1)
    )
