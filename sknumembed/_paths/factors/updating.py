"""Add further rows to a factorisation, with its priors and its axes held still.

A row with a new level teaches only that level, so a newcomer moves nobody else. Any other row
moves its levels as far as their variances allow.
"""

import torch
from torch import Tensor

from sknumembed._fit.plan import Job
from sknumembed._paths.factors import recipe
from sknumembed._paths.factors.company import describe_levels
from sknumembed._paths.factors.meetings import Meetings
from sknumembed._paths.factors.network import FactorNetwork
from sknumembed._paths.factors.posterior import Errors, Posterior
from sknumembed._paths.factors.vectors import describe, project


class Update:
    """The rows of one call, and a posterior over the levels that they have."""

    def __init__(self, network: FactorNetwork, features: Tensor, job: Job) -> None:
        self.network, self.job = network, job
        self.meetings = meetings = Meetings.of(network.codes(features))
        self.rest = sum(network.effects(features)[len(meetings.sides) :], network.constant)
        self.traits = describe_levels(meetings, network.contexts[meetings.codes])
        self.is_new = network.column_numbers[meetings.codes] == 0
        self.centres, self.variances = self._priors()
        self.posteriors = [
            Posterior(means.clone(), variances.clone())
            for means, variances in zip(self.centres, self.variances, strict=True)
        ]
        are_new = self.is_new[meetings.levels]
        self.are_taught = are_new | ~are_new.any(1, keepdim=True)  # (rows, columns)

    def learn(self) -> None:
        """Improve the posterior, and store it with the vectors that follow from it."""
        network, meetings = self.network, self.meetings
        for _ in range(recipe.UPDATE_SWEEPS):
            for output, errors in enumerate(self._errors()):
                posterior = self.posteriors[output]
                for side, is_taught in zip(meetings.sides, self.are_taught.T, strict=True):
                    own = Errors(errors.residuals, errors.precisions * is_taught)
                    prior = self.centres[output, side.span], self.variances[output, side.span]
                    posterior.step(side, own, posterior.evidence(side, own), *prior)

        codes, is_new = meetings.codes, self.is_new[:, None]
        means = torch.stack([own.means for own in self.posteriors], dim=1)
        change = describe(means - network.means[codes], self.traits * is_new)
        network.vectors[codes] += project(meetings, change, network.projections)
        network.means[codes] = means
        for column, side in enumerate(meetings.sides):
            network.column_numbers[codes[side.span]] = column + 1
        network.variances[codes] = torch.stack([own.variances for own in self.posteriors], dim=1)

    def left_out_parts(self) -> list[Tensor]:
        """Return each column's scores and last all the rest, as if each row had been left out.

        This is the leave-one-out formula of a linear model, from each row's leverage.
        """
        sides, parts = self.meetings.sides, []
        for posterior, errors in zip(self.posteriors, self._errors(), strict=True):
            leverages = posterior.leverages(sides, errors.precisions[:, None] * self.are_taught)
            total = leverages.sum(1, keepdim=True)
            limited = total.clamp(max=recipe.MAX_LEVERAGE)
            absorbed = errors.residuals[:, None] * limited / (1 - limited)
            parts.append(posterior.parts(sides) - absorbed * leverages / total.clamp(min=1e-30))
        *scores, biases = torch.stack(parts, dim=2).unbind(1)
        return [*scores, biases + self.rest]

    def _priors(self) -> tuple[Tensor, Tensor]:
        """Return centres and variances, (outputs, levels, entries). A known level keeps its own."""
        network, meetings = self.network, self.meetings
        centres = network.means[meetings.codes].transpose(0, 1).contiguous()
        variances = network.variances[meetings.codes].transpose(0, 1).contiguous()
        for column, side in enumerate(meetings.sides):
            new = side.span.start + self.is_new[side.span].nonzero().squeeze(1)
            centres[:, new] = self.traits[new] @ network.prior_slopes[column]
            variances[:, new] = network.prior_variances[column, :, None]
        return centres, variances

    def _errors(self) -> list[Errors]:
        job, sides = self.job, self.meetings.sides
        outputs = self.rest + torch.stack([own.parts(sides).sum(1) for own in self.posteriors], 1)
        gradients, curvatures = job.target.derivatives(outputs, torch.from_numpy(job.targets))
        weights = torch.from_numpy(job.weights) / self.network.noise[:, None]
        return [
            Errors.of(*parts, job.target.is_squared_error)
            for parts in zip(gradients.T, curvatures.T, weights, strict=True)
        ]
