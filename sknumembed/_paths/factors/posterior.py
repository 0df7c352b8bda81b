"""A Gaussian posterior for each level's bias and vector, and the step that improves it.

A row's output is the sum of its levels' biases, plus the product of each pair of their vectors.
The posterior is variational (Lim and Teh 2007), with a variance of its own for each entry.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sknumembed._paths.factors import recipe
from sknumembed._paths.factors.meetings import Side


@dataclass
class Errors:
    """The weighted squared error that matches one output's loss around its present values."""

    residuals: Tensor  # of each row; a step changes them in place
    precisions: Tensor  # of each row; 0 if it is left out

    @classmethod
    def of(cls, gradient: Tensor, curvature: Tensor, weights: Tensor, is_squared: bool) -> "Errors":
        """Take the derivatives of each row's loss.

        For losses other than the squared error the match is only local, so residuals are limited.
        """
        least = 0 if is_squared else gradient.abs() / recipe.MAX_MOVE
        curvature = curvature.clamp(min=least)
        return cls(-gradient / curvature.clamp(min=1e-12), weights * curvature)


class Evidence(NamedTuple):
    """What the rows say of each entry of one column's levels, (levels, 1 + dimensions)."""

    gradient: Tensor  # of the log-likelihood
    precision: Tensor
    uncertainty: Tensor  # the part of the precision that comes from the partners' variances


@dataclass
class Posterior:
    """Both are (levels, 1 + dimensions), with the bias first."""

    means: Tensor
    variances: Tensor

    def evidence(self, side: Side, errors: Errors, doubt: float = 1.0) -> Evidence:
        """Add up what the rows say, with the partners' vectors held still.

        An uncertain partner pulls a vector towards 0, which keeps noise from being fitted.
        `doubt` is the share of that uncertainty that counts.
        """
        variances = self.variances * doubt
        variances[:, 0] = 0
        moments = torch.cat([as_partners(self.means.square(), side), variances], dim=1)
        squares, uncertainty = side.sum_of_partners(moments, errors.precisions).chunk(2, dim=1)
        pulls = errors.precisions * errors.residuals
        gradient = side.sum_of_partners(as_partners(self.means, side), pulls)
        gradient -= uncertainty * self.means[side.span]
        return Evidence(gradient, squares + uncertainty, uncertainty)

    def step(
        self, side: Side, errors: Errors, evidence: Evidence, centres: Tensor, variances: Tensor
    ) -> None:
        """Move one column's levels, under a prior with these `centres` and `variances`.

        Each level goes along its scaled gradient, as far as is best for it. That costs far less
        than solving for all its entries together, and needs hardly more sweeps.
        """
        means = self.means[side.span]
        gradient = evidence.gradient - (means - centres) / variances
        self.variances[side.span] = 1 / (evidence.precision + 1 / variances)
        direction = gradient * self.variances[side.span]
        moves = side.products(direction, as_partners(self.means, side))
        curvature = side.sum_of_rows(errors.precisions * moves.square())
        curvature += (direction.square() * (evidence.uncertainty + 1 / variances)).sum(1)
        lengths = (gradient * direction).sum(1) / curvature.clamp(min=1e-30)
        means += lengths[:, None] * direction
        errors.residuals -= lengths.index_select(0, side.own) * moves

    def parts(self, sides: list[Side]) -> Tensor:
        """Return each column's half of its products, and last all biases, (rows, columns + 1)."""
        return _parts(self.means, self.means / 2, sides)

    def leverages(self, sides: list[Side], precisions: Tensor) -> Tensor:
        """Tell what share of each row's error those `parts` have absorbed.

        `precisions` are (rows, columns): what each row has weighed for each of its levels.
        """
        leverages = _parts(self.variances, self.means.square(), sides, precisions)
        # What one level's vector absorbs shows in both halves of its products.
        own = leverages[:, :-1]
        own.copy_((own + (own.sum(1, keepdim=True) - own) / (len(sides) - 1)) / 2)
        return leverages


def _parts(
    own: Tensor, partners: Tensor, sides: list[Side], weights: Tensor | None = None
) -> Tensor:
    partners = partners.index_fill(1, torch.tensor(0), 0)
    products = torch.stack([side.products(own[side.span], partners) for side in sides], dim=1)
    biases = torch.stack([own[side.span, 0][side.own] for side in sides], dim=1)
    if weights is not None:
        products, biases = products * weights, biases * weights
    return torch.cat([products, biases.sum(1, keepdim=True)], dim=1)


def as_partners(table: Tensor, side: Side) -> Tensor:
    """Return what a level's entries are multiplied by: its partners' vectors, and 1 for its bias.

    That 1 is split evenly among a row's partners, since their entries are added up.
    """
    table = table.clone()
    table[:, 0] = 1 / side.partners.shape[1]
    return table
