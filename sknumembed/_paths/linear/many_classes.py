"""Fit a dense linear model of many classes under ever weaker penalties, by conjugate gradients.

A class of few rows has all its curvature along those rows. Steps of a fixed length, which assume
one curvature for all rows, then diverge. Here each step is as long as its own curvature allows.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from sknumembed._paths.linear import recipe
from sknumembed._paths.linear.folds import CrossFit


def many_classes_path(design: Tensor, rows: CrossFit) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield coefficients (copies, features, classes) and intercepts as the penalty weakens."""
    shares = rows.weights.double()[:, None]
    mean = (design * shares).sum(0) / shares.sum()
    _, values, axes = torch.linalg.svd((design - mean) * shares.sqrt(), full_matrices=False)
    is_used = values > 1e-4 * values[0]
    sizes, axes = values[is_used].square(), axes[is_used].T
    # Along the principal axes the curvature is nearly diagonal. The intercept is one more axis.
    rotated = torch.cat([(design - mean) @ axes, torch.ones_like(shares)], dim=1).float()
    solver = _Solver(rotated, torch.cat([sizes, shares.sum(0)]).float(), rows)
    penalty = 3 * float(sizes[0]) / len(rows.constant)
    for _ in range(recipe.N_PENALTIES):
        weights = solver.minimize(penalty).double().mT
        coefficients = axes @ weights[:, :-1]
        yield coefficients, weights[:, -1:] - mean[None] @ coefficients
        penalty /= 3


class _Solver:
    """Solves for all folds' copies at once, as (copies, classes, rows), for a quick softmax."""

    def __init__(self, design: Tensor, sizes: Tensor, rows: CrossFit) -> None:
        self.design, self.sizes, self.targets = design, sizes, rows.targets
        self.shares = rows.copy_weights.T[:, None].float()  # (copies, 1, rows)
        self.weights = design.new_zeros(rows.n_copies, len(rows.constant), design.shape[1])
        self.weights[..., -1] = rows.constant

    def minimize(self, penalty: float) -> Tensor:
        """Go on from the last solution, and return (copies, classes, axes)."""
        penalties = torch.full_like(self.sizes, penalty)
        penalties[-1] = 0
        outputs, direction = self.weights @ self.design.T, torch.zeros_like(self.weights)
        gradient_before, size_before = direction, torch.tensor(torch.inf)
        for _ in range(recipe.CONJUGATE_ITERATIONS):
            proba = outputs.softmax(1)
            weighted = proba * self.shares
            curvature = (weighted * (1 - proba)).sum(2, True) / self.shares.sum(2, True) + 1e-6
            errors = weighted.clone()
            errors[:, self.targets, torch.arange(len(self.targets))] -= self.shares[:, 0]
            gradient = errors @ self.design + penalties * self.weights
            scaled = gradient / (curvature * self.sizes + penalties)
            kept = _dot(scaled, gradient - gradient_before) / size_before  # Polak-Ribiere
            direction = scaled + kept.clamp(min=0) * direction
            gradient_before, size_before = gradient, _dot(scaled, gradient) + 1e-30

            change = direction @ self.design.T
            centred = change - (proba * change).sum(1, keepdim=True)
            bend = _dot(weighted, centred.square_()) + _dot(direction, penalties * direction)
            limit = recipe.MAX_MOVE / 2 / (change.abs().amax((1, 2), keepdim=True) + 1e-30)
            length = (_dot(gradient, direction) / (bend + 1e-30)).clamp(-limit, limit)
            self.weights = self.weights - length * direction
            outputs -= length * change
            if (length * direction).norm() < recipe.CONJUGATE_TOLERANCE * self.weights.norm():
                break
        return self.weights


def _dot(first: Tensor, second: Tensor) -> Tensor:
    """Return one product for each copy, (copies, 1, 1)."""
    return (first * second).sum((1, 2), keepdim=True)
