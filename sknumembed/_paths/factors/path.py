"""Cross-fit the factorisation, judge whether it pays, and store the copy that has all rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit.plan import Job
from sknumembed._paths.base import DerivedFeature, PathInputs, Profile
from sknumembed._paths.factors import recipe
from sknumembed._paths.factors.company import describe_levels, find_contexts
from sknumembed._paths.factors.meetings import Meetings
from sknumembed._paths.factors.network import FactorConfig, FactorNetwork
from sknumembed._paths.factors.solver import Factorisation, Problem, factorise
from sknumembed._paths.factors.updating import Update
from sknumembed._paths.factors.vectors import (
    aligned,
    describe,
    find_projections,
    project,
    widened,
)
from sknumembed._paths.linear.paths import cross_fit
from sknumembed.encoding._categories import MANY_LEVELS

# The keys in a `LeftOut`. Both values are (rows, factored columns, ...).
LEFT_OUT_VECTORS, LEFT_OUT_SCORES = "factor vectors", "factor scores"


class FactorPath(FactorNetwork):
    """For tables with two or more columns of many levels, such as users and items."""

    config_type, first_share = FactorConfig, recipe.FIRST_SHARE

    @classmethod
    def configure(
        cls, params: Any, profile: Profile, derived: list[DerivedFeature], job: Job
    ) -> FactorConfig | None:
        """Return the config, or None. A stream gets None, as the priors need all rows at once."""
        sizes = {f: size for f, size in profile.level_sizes.items() if f in profile.categories}
        many = [f for f in sorted(sizes, key=lambda f: -sizes[f]) if sizes[f] > MANY_LEVELS]
        if len(many) < 2 or job.target.n_outputs > recipe.MAX_OUTPUTS:
            return None
        if job.plan.mode.is_stream or (job.plan.split.folds < 0).all():
            return None
        factored = many[: recipe.MAX_COLUMNS]
        numbers = [f for f in profile.scaled if f not in profile.signs and f != profile.time]
        texts = [profile.n_features + b for b, own in enumerate(profile.bag_features) if own >= 0]
        of_texts = [own.place for own in derived if own.is_score and own.origin in texts]
        return FactorConfig(
            factored=factored,
            unknown_codes=[profile.categories[feature].unknown_code for feature in factored],
            first_score=profile.n_features + len(derived),
            embed_dim=recipe.EMBED_DIM if params.embed_dim == "auto" else int(params.embed_dim),
            n_codes=len(profile.level_counts),
            levels=[f for f in profile.categories if f not in factored][: _limits.COMPARED_COLUMNS],
            numbers=numbers[: _limits.COMPARED_COLUMNS] + of_texts,
        )

    @classmethod
    def grown_config(cls, config: FactorConfig, profile: Profile) -> FactorConfig:
        return replace(config, n_codes=len(profile.level_counts))

    @property
    def has_vectors(self) -> bool:
        """Whether the levels have vectors, from their interactions or their company."""
        return bool(self.projections.any())

    def fit(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        if self.is_frozen:
            rest = sum(self.effects(inputs.features), self.constant)
            return [*self.scores(inputs.features), rest]
        meetings, folds = Meetings.of(self.codes(inputs.features)), job.plan.split.folds
        contexts, rows = find_contexts(meetings), cross_fit(job, folds)
        design, owners, level_codes = self._design(inputs.features)
        traits = describe_levels(meetings, contexts)
        problem = Problem(meetings, traits, design, owners, self.config.embed_dim, rows)

        parts = inputs.features.new_zeros(len(meetings.sides) + 1, len(folds), self.n_outputs)
        # A path that was fitted before must stay, since the networks have learnt from its scores.
        copies, is_optional = [], not self.noise.any()
        for fold in range(rows.n_folds):
            models = factorise(problem, fold)
            is_held = torch.from_numpy(folds == fold)
            parts[:, is_held] = _parts_of(models)[:, is_held]
            copies.append(self._stacked([model.posterior.means for model in models]))
            # The path is judged after the last fold. To save time it is also judged after the
            # first, and withdraws there if it gains nothing at all.
            if is_optional and fold in (0, rows.n_folds - 1):
                judged = np.flatnonzero((folds >= 0) & (folds <= fold))
                if rows.gain_over(inputs.rivals, parts.sum(0), judged) <= recipe.MIN_GAIN * (
                    fold > 0
                ):
                    return []
        models = factorise(problem, rows.n_folds)
        parts = parts.where(torch.from_numpy(folds >= 0)[:, None], _parts_of(models))
        self._store(models, contexts, level_codes)
        if job.left_out is not None:
            job.left_out[LEFT_OUT_VECTORS] = self._left_out_vectors(problem, copies)
            job.left_out[LEFT_OUT_SCORES] = parts[:-1].transpose(0, 1)
        return list(parts)

    def update(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        update = Update(self, inputs.features, job)
        if not (self.is_frozen or job.sample.is_further_pass):
            update.learn()
        return update.left_out_parts()

    def _design(self, features: Tensor) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        """Build the design matrix of the other features: a 1, the numbers, and one-hot levels.

        Also return which feature each column of that belongs to, and the codes of those levels.
        """
        numbers = features[:, self.config.numbers].nan_to_num().numpy()
        cells = features[:, self.config.levels].long().numpy()
        codes, first, places = np.unique(cells.ravel(), return_index=True, return_inverse=True)
        starts = np.arange(len(cells) + 1) * cells.shape[1]
        marks = sparse.csr_array((np.ones(cells.size), places, starts), (len(cells), len(codes)))
        dense = sparse.csr_array(np.column_stack([np.ones(len(cells)), numbers]))
        owners = np.r_[: dense.shape[1], dense.shape[1] + first % max(1, cells.shape[1])]
        return sparse.hstack([dense, marks], "csr", np.float32), owners, codes

    def _stacked(self, of_outputs: list[Tensor]) -> Tensor:
        """Join (..., entries in use) for each output into (..., outputs, entries)."""
        return torch.stack([widened(own, self.means.shape[2]) for own in of_outputs], dim=-2)

    def _store(
        self, models: list[Factorisation], contexts: Tensor, level_codes: np.ndarray
    ) -> None:
        problem, least = models[0].problem, recipe.VARIANCES[0]
        meetings, codes = problem.meetings, problem.meetings.codes
        traits = widened(problem.traits, self.prior_slopes.shape[2])
        means = self._stacked([model.posterior.means for model in models])
        variances = self._stacked([model.posterior.variances for model in models]).clamp(min=least)
        precisions = torch.tensor([model.precision for model in models])
        self.projections.copy_(find_projections(meetings, means, traits, precisions))
        vectors = project(meetings, describe(means, traits), self.projections)
        self._carry_over(codes, means, vectors)
        self.means[codes], self.variances[codes], self.vectors[codes] = means, variances, vectors
        self.contexts.zero_()[codes] = widened(contexts, recipe.N_CONTEXTS)

        for column, side in enumerate(meetings.sides):
            priors = [model.priors[column] for model in models]
            slopes = self._stacked([prior.uncentred_slopes for prior in priors])
            self.prior_slopes[column] = widened(slopes.permute(1, 2, 0), traits.shape[1]).mT
            self.prior_variances[column] = self._stacked([p.variances for p in priors]).clamp(least)
            if (unknown := self.config.unknown_codes[column]) not in codes:
                self.means[unknown] = means[side.span].mean(0)
                self.variances[unknown] = variances[side.span].mean(0)

        weights = torch.stack([model.covariates.weights for model in models], dim=1)
        constant, slopes, biases = weights.split([1, len(self.slopes), len(level_codes)])
        self.constant.copy_(problem.rows.constant + constant[0])
        self.slopes.copy_(slopes)
        self.means[level_codes, :, 0] = biases
        self.noise.copy_(torch.tensor([model.noise for model in models]))

    def _carry_over(self, codes: Tensor, means: Tensor, vectors: Tensor) -> None:
        """Move the levels that only an earlier fit has seen onto the axes of this one."""
        is_known = self.variances[:, 0, 0] > 0
        is_shared, is_absent = is_known[codes], is_known.index_fill(0, codes, False)
        for table, new in (self.means, means), (self.vectors[:, None], vectors[:, None]):
            for old, wanted in zip(table.unbind(1), new.unbind(1), strict=True):
                inverse = torch.linalg.pinv(old[codes[is_shared]], rtol=1e-3)
                old[is_absent] = old[is_absent] @ (inverse @ wanted[is_shared])

    def _left_out_vectors(self, problem: Problem, copies: list[Tensor]) -> Tensor:
        """Give each row its levels' vectors from the copy that has not learnt it."""
        meetings, means = problem.meetings, self.means[problem.meetings.codes]
        traits = widened(problem.traits, self.prior_slopes.shape[2])
        vectors = self.vectors[meetings.codes[meetings.levels]]
        for fold, copy in enumerate(copies):
            described = describe(aligned(copy, means, meetings.counts), traits)
            is_held = problem.rows.folds == fold
            vectors[is_held] = project(meetings, described, self.projections)[
                meetings.levels[is_held]
            ]
        return vectors


def _parts_of(models: list[Factorisation]) -> Tensor:
    """Return each column's scores and last all the rest, (columns + 1, rows, outputs)."""
    parts = torch.stack([model.posterior.parts(model.sides).T for model in models], dim=2)
    parts[-1] += torch.stack([model.covariates.outputs() for model in models], dim=1)
    parts[-1] += models[0].problem.rows.constant
    return parts
