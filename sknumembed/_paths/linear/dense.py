"""Solve a small linear model with an L2 or an L1 penalty, whichever cross-validates better.

A network needs many rows to find an exact law, a faint direction among collinear columns, or the
few columns that matter among thousands. A linear solve finds them at once.
"""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed._paths.linear import recipe
from sknumembed._paths.linear.folds import CrossFit, recalibrate
from sknumembed._paths.linear.many_classes import many_classes_path
from sknumembed._paths.linear.terms import Linear, Vector, total, with_signs
from sknumembed._targets.calibration import mean_loss

# Maps the coefficients, their gradient and the loss's curvature to better coefficients.
Step = Callable[[Tensor, Tensor, Tensor], Tensor]
Solution = tuple[Tensor, Tensor]  # coefficients (copies, features, outputs) and intercepts


class Descent:
    """Accelerated proximal gradient descent, for all copies at once."""

    def __init__(self, design: Tensor, rows: CrossFit) -> None:
        self.design, self.rows = design, rows
        self.weights = rows.copy_weights.T.double()[..., None]  # (copies, rows, 1)
        self.weight_sums = self.weights.sum(1, keepdim=True).clamp(min=1e-30)
        self.means = self.weights.mT @ design / self.weight_sums
        self.coefficients = design.new_zeros(rows.n_copies, design.shape[1], len(rows.constant))
        self.at_means = rows.constant.expand(rows.n_copies, 1, -1)

    def gradients(self, coefficients: Tensor, at_means: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the gradients of both, and a curvature that stands for all the rows'."""
        outputs = _times(self.design, coefficients) + (at_means - self.means @ coefficients)
        first, second = self.rows.target.derivatives(outputs, self.rows.targets)
        first = first * self.weights
        curvature = (self.weights.mT @ second.square() / self.weight_sums).sqrt() + 1e-9
        summed = first.sum(1, keepdim=True)
        return _times(self.design.T, first) - self.means.mT @ summed, summed, curvature

    def run(self, step: Step, n_iterations: int) -> Solution:
        """Go on from the present solution."""
        ahead, ahead_at_means = self.coefficients, self.at_means
        for number in range(n_iterations):
            gradient, summed, curvature = self.gradients(ahead, ahead_at_means)
            coefficients = step(ahead, gradient, curvature)
            at_means = ahead_at_means - (summed / curvature / self.weight_sums).clamp(-1, 1)
            has_settled = (coefficients - ahead).norm() <= 1e-3 * (
                coefficients - self.coefficients
            ).norm() + 1e-5 * coefficients.norm()
            ahead = coefficients.lerp(self.coefficients, -number / (number + 3))
            ahead_at_means = at_means.lerp(self.at_means, -number / (number + 3))
            self.coefficients, self.at_means = coefficients, at_means
            if has_settled:
                break
        return self.coefficients, self.at_means - self.means @ self.coefficients


def ridge_path(design: Tensor, rows: CrossFit) -> Iterator[Solution]:
    """Yield solutions under an ever weaker L2 penalty, by Newton steps in an eigenbasis."""
    basis = None
    if design.shape[1] > len(design):  # the solution lies in the span of the rows
        basis, triangle = torch.linalg.qr(design.T)
        design = triangle.T
    descent = Descent(design, rows)
    centred = (design - mean for mean in descent.means)
    grams = [(x * w).T @ x for x, w in zip(centred, descent.weights, strict=True)]
    sizes, directions = torch.linalg.eigh(torch.stack(grams))
    sizes, top = sizes.clamp(min=0)[..., None], float(sizes.max())
    bottom = float(sizes[sizes >= 1e-10 * top].min())
    unit = float(descent.gradients(descent.coefficients, descent.at_means)[2].mean())
    penalty = 3 * top * unit

    def step(coefficients: Tensor, gradient: Tensor, curvature: Tensor) -> Tensor:
        rotated = directions.mT @ (gradient + penalty * coefficients)
        return coefficients - directions @ (rotated / (curvature * sizes + penalty))

    while penalty > bottom * unit / 3000:
        coefficients, intercepts = descent.run(step, recipe.RIDGE_ITERATIONS)
        yield coefficients if basis is None else _times(basis, coefficients), intercepts
        penalty /= 3


def lasso_path(design: Tensor, rows: CrossFit) -> Iterator[Solution]:
    """Yield solutions under an ever weaker L1 penalty."""
    descent, centred = Descent(design, rows), design - design.mean(0)
    direction = centred.square().sum(0)
    for _ in range(10):  # power iteration, for the largest curvature in any direction
        direction = centred.T @ (centred @ (direction / direction.norm()) * rows.weights)
    top = 1.1 * direction.norm()
    penalty = float(descent.gradients(descent.coefficients, descent.at_means)[0].abs().max())

    def step(coefficients: Tensor, gradient: Tensor, curvature: Tensor) -> Tensor:
        moved = coefficients - gradient / (curvature * top)
        return moved.sign() * (moved.abs() - penalty / (curvature * top)).relu()

    for _ in range(20):
        penalty *= 0.6
        yield descent.run(step, recipe.LASSO_ITERATIONS)


def fit_dense(linear: Linear, matrices: list[sparse.csr_array], rows: CrossFit) -> list[Tensor]:
    """Fit the features that `matrices` hold afresh, and return each term's out-of-fold sums."""
    whole = sparse.hstack(matrices, "csr")
    evidence = torch.from_numpy(rows.weights.numpy() @ whole.power(2))
    used = np.flatnonzero(evidence[1:].numpy()) + 1  # the first column is the intercept's
    design = torch.from_numpy(whole[:, used].toarray()).double()
    signs = torch.cat([term.signs() for term in linear.terms])[used]
    zeros = design.new_zeros(rows.n_copies, len(used), len(rows.constant))
    best, lowest = (zeros, rows.constant.expand(rows.n_copies, 1, -1)), math.inf

    # The lasso gains nothing where there are many rows for each feature, or among the dimensions of
    # a vector.
    n_apart = len(used) - sum(len(term.features) for term in linear.terms if type(term) is Vector)
    are_classes = rows.target.is_discrete and rows.targets.ndim == 1
    has_many = are_classes and len(rows.constant) > recipe.MANY_CLASSES
    ridge = many_classes_path if has_many else ridge_path
    slack = 1.005 if has_many else 1.1  # by which the loss may rise before a path is given up
    paths = [ridge, lasso_path][: 1 + (len(design) < recipe.LASSO_ROWS * n_apart)]
    for path in paths if (design != design[0]).any() else []:
        own_lowest = math.inf
        for coefficients, intercepts in path(design, rows):
            solution = with_signs(coefficients, signs), intercepts
            outputs = rows.out_of_fold((_times(design, solution[0]) + solution[1]).transpose(0, 1))
            loss = mean_loss(rows.target, outputs, rows.targets, rows.weights)
            if loss < lowest:
                best, lowest = solution, loss
            own_lowest = min(own_lowest, loss)
            if not loss < slack * own_lowest or time.monotonic() > rows.deadline:
                break

    tables = design.new_zeros(whole.shape[1], rows.n_copies, len(rows.constant))
    tables[used], tables[0] = best[0].transpose(0, 1), best[1][:, 0]
    sizes, sums = [matrix.shape[1] for matrix in matrices], []
    parts = linear.terms, matrices, tables.split(sizes), evidence.split(sizes)
    for term, matrix, table, squares in zip(*parts, strict=True):
        term.table.weight.copy_(table[:, -1])
        term.evidence.copy_(squares)
        by_copy = torch.from_numpy(matrix @ table.flatten(1).numpy()).unflatten(1, table.shape[1:])
        sums.append(rows.out_of_fold(by_copy).float())
    recalibrate(linear, sums, rows.calibrate(total(sums), np.arange(len(design)))[1])
    return sums


def _times(matrix: Tensor, stack: Tensor) -> Tensor:
    """Multiply each of (copies, n, outputs) by `matrix`, which is thus read only once."""
    product = stack.mT.flatten(0, 1) @ matrix.T
    return product.unflatten(0, (len(stack), -1)).mT
