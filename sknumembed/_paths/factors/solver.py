"""Fit a factorisation to some of the rows, by sweeps over its columns."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.extmath import randomized_svd
from torch import Tensor
from torch.nn import functional

from sknumembed._paths.factors import recipe
from sknumembed._paths.factors.meetings import Meetings
from sknumembed._paths.factors.posterior import Errors, Posterior
from sknumembed._paths.factors.priors import Covariates, LevelPrior
from sknumembed._paths.linear.folds import CrossFit
from sknumembed._targets.calibration import dispersion


@dataclass(frozen=True)
class Problem:
    """What the copies of all folds share."""

    meetings: Meetings
    traits: Tensor  # of each level
    design: sparse.csr_array  # the rows' other columns
    owners: np.ndarray  # for each column of `design`, the feature that it comes from
    n_dimensions: int  # the most that the vectors may use
    rows: CrossFit


class Factorisation:
    """The model of one output."""

    def __init__(self, problem: Problem, weights: Tensor) -> None:
        self.problem, self.sides, self.weights = problem, problem.meetings.sides, weights
        self.counts = torch.cat([side.sum_of_rows(weights) for side in self.sides])
        self.posterior = Posterior(*weights.new_zeros(2, len(self.counts), 1))
        self.priors = [LevelPrior(problem.traits[s.span], self.counts[s.span]) for s in self.sides]
        self.covariates = Covariates(problem.design, problem.owners)
        self.outputs = torch.zeros_like(weights)  # above the best constant
        self.noise, self.precision, self.degrees_of_freedom = 1.0, 1.0, 0.0

    def sweep(self, number: int, gradient: Tensor, curvature: Tensor) -> None:
        """Improve each column once, given the loss's derivatives.

        Sweeps with a negative `number` fit only biases, and sweep 0 adds the vectors.
        """
        is_warm = number >= recipe.WARM_SWEEPS
        if number <= 0 or is_warm:
            self._learn_noise(gradient, curvature)
        is_squared = self.problem.rows.target.is_squared_error
        errors = Errors.of(gradient, curvature, self.weights / self.noise, is_squared)
        self.precision = float(errors.precisions.sum() / self.weights.sum().clamp(min=1e-30))
        responses = self.outputs + errors.residuals
        if number == 0:
            self._add_vectors(errors)
            errors.residuals = responses - self._outputs()

        posterior, doubt = self.posterior, min(1, max(0, number) / recipe.DOUBT_SWEEPS)
        self.covariates.step(errors)
        self.degrees_of_freedom = self.covariates.learn_variances() if is_warm else 0.0
        for side, prior in zip(self.sides, self.priors, strict=True):
            evidence = posterior.evidence(side, errors, doubt)
            prior.step(posterior.means[side.span], evidence)
            posterior.step(side, errors, evidence, prior.centres, prior.variances)
            if is_warm:
                self.degrees_of_freedom += prior.learn_variances(
                    posterior.means[side.span], evidence
                )
        self.outputs = responses - errors.residuals
        self._rotate(drops_idle=is_warm)

    def _outputs(self) -> Tensor:
        return self.posterior.parts(self.sides).sum(1) + self.covariates.outputs()

    def _learn_noise(self, gradient: Tensor, curvature: Tensor) -> None:
        rows, n_rows = self.problem.rows, max(1, int(self.weights.count_nonzero()))
        if not rows.target.is_discrete:
            found = float(dispersion(rows.target, gradient, curvature, self.weights))
            found /= max(1 - self.degrees_of_freedom / n_rows, 0.1)
            self.noise = max(found, rows.target.least_dispersion(rows.targets), recipe.MIN_NOISE)

    def _add_vectors(self, errors: Errors) -> None:
        """Start from the singular vectors of the errors. Random ones take many more sweeps."""
        table = self.problem.meetings.cross_table((errors.precisions * errors.residuals).numpy())
        scales = (self.counts + recipe.PRIOR_ROWS).rsqrt().numpy()
        left, right = map(sparse.diags_array, np.split(scales, table.shape[:1]))
        options = {"n_oversamples": 4, "n_iter": 4, "random_state": 0}
        rows, sizes, columns = randomized_svd(
            left @ table @ right, self.problem.n_dimensions, **options
        )
        vectors = np.vstack([rows * len(rows) ** 0.5, columns.T * columns.shape[1] ** 0.5])
        lengths = recipe.FIRST_LENGTH * (sizes / max(sizes[0], 1e-30)) ** 2
        first = torch.from_numpy(vectors.clip(-recipe.LONGEST, recipe.LONGEST) * lengths).float()
        self.posterior = Posterior(
            torch.cat([self.posterior.means, first], dim=1),
            functional.pad(self.posterior.variances, (0, len(sizes))),
        )
        for prior in self.priors:
            prior.add_dimensions(len(sizes))

    def _rotate(self, drops_idle: bool) -> None:
        """Turn to the vectors' principal axes, which changes no product.

        A pattern then lies along one axis, and the priors of the other axes can shrink to nothing.
        """
        means, variances = self.posterior.means, self.posterior.variances
        vectors = [means[side.span, 1:].double() for side in self.sides]
        moments = torch.stack([own.T @ own / len(own) for own in vectors])
        axes = torch.linalg.eigh(moments.sum(0)).eigenvectors
        sizes = (axes.T @ moments @ axes).diagonal(dim1=1, dim2=2)
        effects = (sizes.sum(0).square() - sizes.square().sum(0)) / 2
        is_kept = effects * self.precision >= recipe.MIN_EFFECT * drops_idle
        rotation = torch.block_diag(axes.new_ones(1, 1), axes[:, is_kept]).float()
        self.posterior = Posterior(means @ rotation, variances @ rotation.square())
        for prior in self.priors:
            prior.rotate(rotation)
        if not is_kept.all():
            self.outputs = self._outputs()


def factorise(problem: Problem, fold: int) -> list[Factorisation]:
    """Fit a model for each output, without the rows of one fold."""
    rows = problem.rows
    weights = rows.copy_weights[:, fold].contiguous()
    models = [Factorisation(problem, weights) for _ in range(rows.target.n_outputs)]
    for number in range(-recipe.BIAS_SWEEPS, recipe.N_SWEEPS):
        outputs = torch.stack([model.outputs for model in models], dim=1) + rows.constant.float()
        gradients, curvatures = rows.target.derivatives(outputs, rows.targets)
        for model, gradient, curvature in zip(models, gradients.T, curvatures.T, strict=True):
            model.sweep(number, gradient, curvature)
    return models
