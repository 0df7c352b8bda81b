"""Fit a Gaussian process: the kernel's scales, and then the weights of the landmarks."""

import math
import time
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.linalg import cholesky_ex, solve_triangular

from sknumembed._paths.kernel import recipe
from sknumembed._paths.linear.folds import CrossFit
from sknumembed._paths.linear.recipe import MAX_MOVE
from sknumembed._targets.calibration import best_constant
from sknumembed._training.network import DTYPE
from sknumembed._training.recipe import BETAS
from sknumembed.layers import KernelEmbedding
from sknumembed.layers._kernel import similarities


@torch.enable_grad()
def learn_scales(
    embedding: KernelEmbedding,
    points: Tensor,
    owners: Tensor,
    rows: CrossFit,
    groups: np.ndarray | None,
    generator: torch.Generator,
    budget: recipe.Budget,
) -> float:
    """Set the embedding's scales and smoothness, and return the L2 penalty that goes with them.

    They maximise the marginal likelihood of random batches.
    Inputs with the same number in `owners` share a scale. The rows of a group share a noise, so
    that no scale is spent on telling the groups apart.
    """
    rows, design_effect = _without_class_weights(rows)
    responses, precisions, curvature = _working_responses(rows)
    n_scales = int(owners.max()) + 1
    own = torch.zeros(n_scales, dtype=DTYPE, requires_grad=True)
    # The logarithms of the common scale and of three variances, and the logit of the smoothness.
    starts = -(math.log(n_scales) + 1) / 2, -0.3, -1.0, -2.0, 0.8
    shared = [torch.tensor(start, dtype=DTYPE, requires_grad=True) for start in starts]
    scale, signal, noise, group_noise, smoothness = shared
    optimizer = torch.optim.Adam([own, *shared], betas=(0.8, BETAS[1]), fused=True)
    for step in range(budget.n_steps):
        scales = (own + scale).exp()[owners]
        batch = torch.randperm(len(points), generator=generator)[: budget.batch_size]
        scaled = points[batch] * scales
        covariance = signal.exp() * similarities(scaled, scaled, smoothness.sigmoid())
        covariance.diagonal().add_((noise.exp() + recipe.MIN_NOISE) / precisions[batch])
        if groups is not None:
            units = torch.from_numpy(groups)[batch]
            covariance = covariance + group_noise.exp() * (units == units[:, None])
        gradient = _likelihood_gradient(covariance.detach(), responses[batch])
        if gradient is None or time.monotonic() > rows.deadline:
            break
        # A prior draws the scales together. The batch stands for all the rows.
        loss = (covariance * gradient).sum() * len(points) / len(batch) + own.square().sum()
        optimizer.zero_grad()
        loss.backward()
        rate = recipe.LEARNING_RATE * min(1, 2 * (1 - step / budget.n_steps))
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()

    with torch.no_grad():
        embedding.log_scales.copy_((own + scale)[owners])
        embedding.smoothness.copy_(smoothness)
        group_size = 0 if groups is None else len(groups) / len(np.unique(groups))
        variance = noise.exp() + recipe.MIN_NOISE + group_size * group_noise.exp()
        return float(variance / signal.exp()) * curvature * design_effect


def _without_class_weights(rows: CrossFit) -> tuple[CrossFit, float]:
    """Give each class a mean weight of 1. Also return Kish's design effect of the classes' weights.

    A Gaussian process takes a heavy row to be exact, and would bend to fit it. A class's weight
    makes its labels no surer: it only makes the sample count for fewer rows.
    """
    if rows.targets.ndim > 1 or rows.are_aggregated:
        return rows, 1.0
    classes = rows.targets
    of_class = (classes.bincount(rows.weights) / classes.bincount())[classes].clamp(min=1e-30)
    weights = (rows.weights / of_class).float()
    constant = best_constant(rows.target, classes.numpy(), weights.numpy())
    design_effect = of_class.square().mean() / of_class.mean().square()
    return replace(rows, weights=weights, constant=constant), float(design_effect)


def _working_responses(rows: CrossFit) -> tuple[Tensor, Tensor, float]:
    """Replace the loss by the squared error that matches it at the best constant.

    Return its targets at unit variance, each row's precision with a mean of 1, and its curvature.
    """
    outputs = rows.constant.float().expand(len(rows.targets), -1)
    first, second = rows.target.derivatives(outputs, rows.targets)
    curvatures = second.mean(1).clamp(min=1e-6)
    responses, precisions = -first / curvatures[:, None], rows.weights * curvatures
    curvature = float(precisions.mean())
    precisions = (precisions / curvature).clamp(min=1e-6)
    variance = (precisions @ responses.square()).mean() / len(responses)
    return responses / variance.sqrt().clamp(min=1e-12), precisions, curvature


def _likelihood_gradient(covariance: Tensor, responses: Tensor) -> Tensor | None:
    """Differentiate the negative log-likelihood by the covariance. None if that is singular."""
    root, failed = torch.linalg.cholesky_ex(covariance)
    if failed:
        return None
    inverse = torch.cholesky_inverse(root)
    solved = inverse @ responses
    gradient = inverse.addmm_(solved, solved.T, beta=0.5, alpha=-0.5 / responses.shape[1])
    return gradient if gradient.sum().isfinite() else None


def solve_weights(
    design: Tensor, covariance: Tensor, penalty: float, rows: CrossFit, n_iterations: int
) -> tuple[Tensor, Tensor]:
    """Minimise the target's loss plus `penalty` times the squared norm under the kernel.

    The method is conjugate gradients, for all folds at once, with the preconditioner of FALKON
    (Rudi et al. 2017), in which the landmarks stand for the rows.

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
    for _ in range(n_iterations):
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
