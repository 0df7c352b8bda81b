"""Quantiles of a number, and with them the absolute error."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.metrics import d2_pinball_score
from torch import Tensor

from sknumembed._targets.numbers import Numbers


@dataclass
class Quantiles(Numbers):
    """One level for each of several targets, or several levels for one target."""

    levels: float | list[float] = 0.5  # a list gives a column for each, even for one
    factor: float = 1.0  # the absolute error is twice the median's pinball loss
    # The lowest and the highest value of each target so far. Predictions stay between them.
    limits: np.ndarray = field(
        default_factory=lambda: np.array([[np.inf], [-np.inf]]), compare=False
    )

    @property
    def n_outputs(self) -> int:
        return self.width * np.size(self.levels)

    def learn(self, y: np.ndarray, weights: np.ndarray) -> None:
        if isinstance(self.levels, list) and y.size > len(y):
            raise ValueError(
                f"y has {y.shape[1]} targets, but several quantiles need a single one. Fit one "
                "model for each target, or pass a single quantile."
            )
        super().learn(y, weights)
        targets, (low, high) = y.reshape(len(y), -1), self.limits
        self.limits = np.array([np.fmin(low, targets.min(0)), np.fmax(high, targets.max(0))])

    def _levels(self, like: Tensor) -> Tensor:
        return like.new_tensor(self.levels).expand(self.n_outputs)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # In training each output keeps to its own level; a prediction is judged as it is given.
        errors = targets - (outputs if outputs.requires_grad else self.predictions(outputs))
        slopes = self._levels(outputs) - (errors < 0).to(errors.dtype)
        return self.factor * (errors * slopes).mean(1)

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The curvature is the errors' density, taken to be that of a Laplace distribution."""
        errors = targets - outputs
        density = 0.5 / (errors.abs().mean(-2, keepdim=True) + 1e-9)
        return (errors < 0).to(errors.dtype) - self._levels(outputs), density.expand_as(outputs)

    def shifts_for_coverage(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Return the shift under which each output has its level's share of the rows below it."""
        errors, used = (targets - outputs).numpy(), weights.numpy() > 0
        shifts = []
        for column, level in zip(errors[used].T, self._levels(outputs).tolist(), strict=True):
            order = np.argsort(column)
            shares = weights.numpy()[used][order]
            # A new row is as likely to fall beyond the ends as between two neighbours.
            below = shares.cumsum() - (shares - shares.mean()) / 2
            shifts.append(np.interp(level, below / (shares.sum() + shares.mean()), column[order]))
        return torch.tensor(shifts, dtype=torch.float64)

    def predictions(self, outputs: Tensor) -> Tensor:
        """Sort each row, so that quantiles never cross."""
        if not isinstance(self.levels, list):
            return outputs
        return outputs.sort(1).values[:, np.argsort(np.argsort(self.levels)).tolist()]

    def inverse_link(self, outputs: Tensor) -> Tensor:
        values = self.predictions(outputs) * torch.tensor(self.spread) + torch.tensor(self.center)
        values = values.maximum(torch.tensor(self.limits[0])).minimum(torch.tensor(self.limits[1]))
        return values[:, 0] if self.is_vector and not isinstance(self.levels, list) else values

    def score(self, y: np.ndarray, predictions: np.ndarray, weights: ArrayLike | None) -> float:
        columns = predictions.T if isinstance(self.levels, list) else [predictions]
        pairs = zip(columns, np.atleast_1d(self.levels), strict=True)
        return float(
            np.mean([d2_pinball_score(y, c, sample_weight=weights, alpha=a) for c, a in pairs])
        )
