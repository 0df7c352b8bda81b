"""What is expected of a level before its rows are seen, and what the other columns add.

Both are ridge regressions whose penalties are learnt by MacKay's rule: a prior's variance is the
sum of the squared weights, over the number of weights that the data determine.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed._paths.factors import recipe
from sknumembed._paths.factors.company import COMPANY
from sknumembed._paths.factors.posterior import Errors, Evidence


class LevelPrior:
    """For one column: each entry of a level is a regression on its traits, plus Gaussian noise."""

    def __init__(self, traits: Tensor, counts: Tensor) -> None:
        reliability = counts / (counts + recipe.PRIOR_ROWS)
        self.typical = reliability @ traits / reliability.sum().clamp(min=1e-30)
        self.typical[0] = 0
        self.traits = traits - self.typical  # centred traits let the steps converge
        self.slopes = traits.new_zeros(traits.shape[1], 1)
        self.variances = traits.new_full([1], recipe.FIRST_VARIANCE)
        self.slope_variances = traits.new_full([1], recipe.FIRST_SLOPE_VARIANCE)

    @property
    def centres(self) -> Tensor:
        return self.traits @ self.slopes

    @property
    def uncentred_slopes(self) -> Tensor:
        return torch.cat([self.slopes[:1] - self.typical @ self.slopes, self.slopes[1:]])

    def add_dimensions(self, number: int) -> None:
        self.slopes = torch.nn.functional.pad(self.slopes, (0, number))
        self.variances = self.variances.repeat(1 + number)
        self.slope_variances = self.slope_variances.repeat(1 + number)

    def rotate(self, rotation: Tensor) -> None:
        self.slopes = self.slopes @ rotation
        self.variances = self.variances @ rotation.square()
        self.slope_variances = self.slope_variances @ rotation.square()

    def step(self, means: Tensor, evidence: Evidence) -> None:
        """Improve the slopes on the traits.

        They are fitted to what each level's rows say, since its mean already leans on the prior.
        """
        shrinkage = 1 / (1 + evidence.precision * self.variances)
        weights = evidence.precision * shrinkage
        pulls = evidence.gradient * shrinkage + weights * (means - self.centres)
        penalties = torch.where(self._is_learnt(), 1 / self.slope_variances, 1)
        gradient = self.traits.T @ pulls - penalties * self.slopes
        precisions = self.traits.square().T @ weights
        direction = gradient / (precisions + penalties)
        curvature = (weights * (self.traits @ direction).square()).sum(0)
        curvature += (penalties * direction.square()).sum(0)
        self.slopes += direction * (gradient * direction).sum(0) / curvature.clamp(min=1e-30)
        self.slopes_determined = precisions / (precisions + penalties)

    def learn_variances(self, means: Tensor, evidence: Evidence) -> float:
        """Return the degrees of freedom that the column uses."""
        odds, is_learnt = evidence.precision * self.variances, self._is_learnt()
        determined = (odds / (1 + odds)).sum(0)
        self.variances = _variance((means - self.centres).square().sum(0), determined)
        self.slope_variances = _variance(
            (self.slopes.square() * is_learnt).sum(0), (self.slopes_determined * is_learnt).sum(0)
        )
        return float(determined.sum() + self.slopes_determined.sum())

    def _is_learnt(self) -> Tensor:
        """Mark the slopes whose penalty is learnt.

        The bias's intercept, and its slope on the number of rows, keep a weak, fixed penalty.
        """
        is_learnt = torch.ones_like(self.slopes, dtype=torch.bool)
        is_learnt[: COMPANY.start, 0] = False
        return is_learnt


class Covariates:
    """A linear model of the other columns. The weights of each column share a penalty."""

    def __init__(self, design: sparse.csr_array, owners: np.ndarray) -> None:
        self.design, self.squares, self.owners = design, design.power(2), torch.from_numpy(owners)
        self.weights = torch.zeros(len(owners), dtype=torch.float32)
        self.variances = torch.full_like(self.weights, recipe.FIRST_VARIANCE)

    def outputs(self) -> Tensor:
        return _times(self.design, self.weights)

    def step(self, errors: Errors) -> None:
        gradient = _times(self.design.T, errors.precisions * errors.residuals)
        gradient -= self.weights / self.variances
        self.precisions = _times(self.squares.T, errors.precisions)
        direction = gradient / (self.precisions + 1 / self.variances)
        moves = _times(self.design, direction)
        curvature = errors.precisions @ moves.square() + direction.square() @ (1 / self.variances)
        length = gradient @ direction / curvature.clamp(min=1e-30)
        self.weights += length * direction
        errors.residuals -= length * moves

    def learn_variances(self) -> float:
        """Return the degrees of freedom that these columns use."""
        odds = self.precisions * self.variances
        determined = self.owners.bincount(odds / (1 + odds))
        variances = _variance(self.owners.bincount(self.weights.square()), determined)
        self.variances = variances[self.owners]
        return float(determined.sum())


def _variance(squares: Tensor, n_determined: Tensor) -> Tensor:
    return (squares / n_determined.clamp(min=1e-6)).clamp(*recipe.VARIANCES)


def _times(matrix: sparse.sparray, vector: Tensor) -> Tensor:
    return torch.from_numpy(matrix @ vector.numpy())
