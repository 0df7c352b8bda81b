"""Write a solved factorisation into the tables of its network."""

import numpy as np
import torch
from torch import Tensor

from sknumembed._paths.factors import recipe
from sknumembed._paths.factors.network import FactorNetwork
from sknumembed._paths.factors.solver import Factorisation
from sknumembed._paths.factors.vectors import describe, find_projections, project, widened

_LEAST_VARIANCE = recipe.VARIANCES[0]


def stacked(network: FactorNetwork, of_outputs: list[Tensor]) -> Tensor:
    """Join (..., entries in use) for each output into (..., outputs, entries)."""
    return torch.stack([widened(own, network.means.shape[2]) for own in of_outputs], dim=-2)


def store_levels(network: FactorNetwork, models: list[Factorisation], contexts: Tensor) -> None:
    """Store the posteriors, the priors and the vectors of the factored columns."""
    problem = models[0].problem
    meetings, codes = problem.meetings, problem.meetings.codes
    traits = widened(problem.traits, network.prior_slopes.shape[2])
    means = stacked(network, [model.posterior.means for model in models])
    variances = stacked(network, [model.posterior.variances for model in models])
    precisions = torch.tensor([model.precision for model in models])
    network.projections.copy_(find_projections(meetings, means, traits, precisions))
    vectors = project(meetings, describe(means, traits), network.projections)

    for column, side in enumerate(meetings.sides):
        _carry_over(network, column, codes[side.span], means[side.span], vectors[side.span])
        network.column_numbers[codes[side.span]] = column + 1
        priors = [model.priors[column] for model in models]
        slopes = stacked(network, [prior.uncentred_slopes for prior in priors])
        network.prior_slopes[column] = widened(slopes.permute(1, 2, 0), traits.shape[1]).mT
        network.prior_variances[column] = stacked(network, [prior.variances for prior in priors])
    network.prior_variances.clamp_(min=_LEAST_VARIANCE)
    network.means[codes], network.vectors[codes] = means, vectors
    network.variances[codes] = variances.clamp(min=_LEAST_VARIANCE)
    network.contexts.zero_()[codes] = widened(contexts, recipe.N_CONTEXTS)
    network.noise.copy_(torch.tensor([model.noise for model in models]))


def store_unknown_levels(network: FactorNetwork, codes: Tensor, sources: np.ndarray) -> None:
    """Settle what an unseen level gets, given the training rows' `codes` and sources.

    The unknown code has learnt from the levels that were too rare to store. If those are few, it
    would tell their rows, so it gets its column's mean instead. No update moves it.
    """
    for column, unknown in enumerate(network.config.unknown_codes):
        is_unknown = codes[:, column] == unknown
        if len(np.unique(sources[is_unknown.numpy()])) < recipe.UNKNOWN_SOURCES:
            known = codes[~is_unknown, column].unique()
            network.means[unknown] = network.means[known].sum(0) / max(1, len(known))
            network.contexts[unknown], network.vectors[unknown] = 0, 0
        network.variances[unknown], network.column_numbers[unknown] = _LEAST_VARIANCE, column + 1


def store_covariates(
    network: FactorNetwork, models: list[Factorisation], level_codes: np.ndarray
) -> None:
    weights = torch.stack([model.covariates.weights for model in models], dim=1)
    constant, slopes, biases = weights.split([1, len(network.slopes), len(level_codes)])
    network.constant.copy_(models[0].problem.rows.constant + constant[0])
    network.slopes.copy_(slopes)
    network.means[level_codes, :, 0] = biases


def _carry_over(
    network: FactorNetwork, column: int, codes: Tensor, means: Tensor, vectors: Tensor
) -> None:
    """Move the levels of a column that only an earlier fit has seen onto the axes of this one."""
    is_known = network.column_numbers == column + 1
    is_shared, is_absent = is_known[codes], is_known.index_fill(0, codes, False)
    for table, new in (network.means, means), (network.vectors[:, None], vectors[:, None]):
        for old, wanted in zip(table.unbind(1), new.unbind(1), strict=True):
            inverse = torch.linalg.pinv(old[codes[is_shared]], rtol=1e-3)
            old[is_absent] = old[is_absent] @ (inverse @ wanted[is_shared])
