"""Solve the linear model over a kernel's similarities, for all folds at once.

The method is conjugate gradients with the preconditioner of FALKON (Rudi et al. 2017), in which
the landmarks stand for the rows. No step then costs more than rows times landmarks.
"""

import time

import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

from sknumembed._paths.kernel import recipe
from sknumembed._paths.linear.folds import CrossFit
from sknumembed._paths.linear.recipe import MAX_MOVE


def solve_weights(
    design: Tensor, covariance: Tensor, penalty: float, rows: CrossFit
) -> tuple[Tensor, Tensor]:
    """Minimise the target's loss plus `penalty` times the squared norm under the kernel.

    `design` holds the rows' similarities to the landmarks, and `covariance` those of the landmarks
    to each other. Return the weights (landmarks, outputs) of the copy that has all the rows, and
    every copy's outputs (copies, rows, outputs). If a factorisation fails, those are a constant's.
    """
    target, targets, shares = rows.target, rows.targets, rows.copy_weights.T[..., None]
    (n_rows, n_landmarks), n_outputs = design.shape, target.n_outputs
    outputs = rows.constant.float().repeat(rows.n_copies, n_rows, 1)
    # The unknowns are `root.T @ weights`, on which the penalty is a plain sum of squares.
    unknowns = design.new_zeros(rows.n_copies, n_outputs, n_landmarks)
    identity = torch.eye(n_landmarks, dtype=design.dtype)
    root, failed = cholesky_ex(covariance + recipe.MIN_NOISE * identity)
    curvatures = target.derivatives(outputs[0], targets)[1].mean(1) * rows.weights
    weighted = root * design.argmax(1).bincount(curvatures, n_landmarks).sqrt()[:, None].float()
    preconditioner, also_failed = cholesky_ex(weighted.T @ weighted + penalty * identity)
    if failed or also_failed:
        return unknowns[-1].T, outputs

    def over(triangle: Tensor, values: Tensor, upper: bool) -> Tensor:
        solved: Tensor = solve_triangular(triangle, values.flatten(0, 1), upper=upper, left=False)
        return solved.unflatten(0, values.shape[:2])

    direction, earlier_gradient, earlier_size = unknowns, unknowns, unknowns.new_zeros(())
    for _ in range(recipe.N_ITERATIONS):
        errors = (target.derivatives(outputs, targets)[0] * shares).mT.contiguous()
        gradient = over(root.T, errors @ design, upper=True) + penalty * unknowns
        descent = -over(preconditioner, over(preconditioner.T, gradient, upper=True), upper=False)
        momentum = _dot(descent, gradient - earlier_gradient) / earlier_size  # Polak-Ribière
        direction = descent + direction * momentum.nan_to_num(0, 0, 0).clamp(min=0)
        earlier_gradient, earlier_size = gradient, _dot(descent, gradient)

        # Newton's step along the direction, cut short where the loss is too flat to trust it.
        moves = (over(root, direction, upper=False).contiguous() @ design.T).mT
        bend = _dot(target.hessian_times(outputs, targets, moves) * shares, moves)
        step = -_dot(gradient, direction) / (bend + penalty * _dot(direction, direction))
        longest = MAX_MOVE / moves.abs().amax((1, 2), keepdim=True)
        step = step.minimum(longest).nan_to_num(0, 0, 0).clamp(min=0)
        unknowns, outputs = unknowns + step * direction, outputs + step * moves
        if time.monotonic() > rows.deadline:
            break
    return over(root, unknowns[-1:], upper=False)[0].T, outputs


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((1, 2), keepdim=True)
