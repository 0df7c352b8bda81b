"""Quantiles of a number, and with them the absolute error."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.metrics import d2_pinball_score
from torch import Tensor

from sknumembed._targets.losses import pinball_loss
from sknumembed._targets.numbers import Numbers


@dataclass
class Quantiles(Numbers):
    """One level for each of several targets, or several levels for one target."""

    levels: float | list[float] = 0.5  # a list gives a column for each, even for one
    factor: float = 1.0  # the absolute error is twice the median's pinball loss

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

    def _levels(self, like: Tensor) -> Tensor:
        return like.new_tensor(self.levels).expand(self.n_outputs)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # In training each output keeps to its own level; a prediction is judged as it is given.
        outputs = outputs if outputs.requires_grad else self.for_callbacks(outputs)
        return self.factor * pinball_loss(outputs, targets, self._levels(outputs))

    def margin_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.n_outputs * pinball_loss(outputs, targets, self._levels(outputs))

    def margin_start(self, mean: Tensor) -> Tensor:
        return mean + mean.new_tensor(ndtri(self.levels))

    def baseline(self, sums: Tensor, counts: Tensor) -> Tensor:
        return (sums / counts).repeat_interleave(np.size(self.levels), dim=-1)

    def for_blanks(self, sums: Tensor, counts: Tensor) -> Tensor:
        return self.margin_start(sums / counts)

    def start(self, targets: np.ndarray, weights: np.ndarray) -> Tensor:
        columns = torch.from_numpy(targets)
        return self.offsets(torch.zeros(1, self.n_outputs), columns, torch.from_numpy(weights))

    def slopes(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        errors = targets - outputs
        density = 0.5 / (errors.abs().mean(0) + 1e-9)  # of a Laplace distribution, at its peak
        return (errors < 0).double() - self._levels(outputs), density.expand_as(outputs)

    def offsets(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Shift each output until its level is the share of the targets that lie below it."""
        if not weights.any():
            return outputs.new_zeros(self.n_outputs)
        errors, used = (targets - outputs).numpy(), weights.numpy() > 0
        shifts = []
        for column, level in zip(errors[used].T, self._levels(outputs).tolist(), strict=True):
            order = np.argsort(column)
            shares = weights.numpy()[used][order].astype(np.float64)
            # A new row is as likely to fall beyond the ends as between two neighbours.
            places = (shares.cumsum() - (shares - shares.mean()) / 2) / (
                shares.sum() + shares.mean()
            )
            shifts.append(np.interp(level, places, column[order]))
        return outputs.new_tensor(shifts)

    def for_callbacks(self, outputs: Tensor) -> Tensor:
        """Sort each row, so that quantiles never cross."""
        if not isinstance(self.levels, list):
            return outputs
        return outputs.sort(1).values[:, np.argsort(np.argsort(self.levels)).tolist()]

    def inverse_link(self, outputs: Tensor) -> Tensor:
        if not isinstance(self.levels, list):
            return super().inverse_link(outputs)
        return self.for_callbacks(outputs) * torch.tensor(self.spread) + torch.tensor(self.center)

    def score(self, y: np.ndarray, predictions: np.ndarray, weights: ArrayLike | None) -> float:
        columns = predictions.T if isinstance(self.levels, list) else [predictions]
        pairs = zip(columns, np.atleast_1d(self.levels), strict=True)
        return float(
            np.mean([d2_pinball_score(y, c, sample_weight=weights, alpha=a) for c, a in pairs])
        )
