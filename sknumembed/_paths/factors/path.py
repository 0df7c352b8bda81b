"""Cross-fit the factorisation, judge whether it pays, and store the copy that has all rows."""

import time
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
from sknumembed._paths.factors.storing import (
    stacked,
    store_covariates,
    store_levels,
    store_unknown_levels,
)
from sknumembed._paths.factors.updating import Update
from sknumembed._paths.factors.vectors import (
    aligned,
    describe,
    project,
    widened,
)
from sknumembed._paths.linear.folds import CrossFit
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
            copies.append(stacked(self, [model.posterior.means for model in models]))
            if is_optional and not _is_worth_going_on(inputs, parts.sum(0), rows, fold):
                return []
        models = factorise(problem, rows.n_folds)
        parts = parts.where(torch.from_numpy(folds >= 0)[:, None], _parts_of(models))
        store_levels(self, models, contexts)
        store_covariates(self, models, level_codes)
        sources = job.sample.sources.of_rows[job.sample.order]
        store_unknown_levels(self, self.codes(inputs.features), sources)
        if job.left_out is not None:
            job.left_out[LEFT_OUT_VECTORS] = self._left_out_vectors(problem, copies)
            job.left_out[LEFT_OUT_SCORES] = parts[:-1].transpose(0, 1)
        return list(parts)

    def update(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        update = Update(self, inputs.features, job)
        if job.left_out is not None:  # these rows have not been learnt yet
            job.left_out[LEFT_OUT_VECTORS] = self.vectors[self.codes(inputs.features)]
            job.left_out[LEFT_OUT_SCORES] = torch.stack(self.scores(inputs.features), dim=1)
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


def _is_worth_going_on(inputs: PathInputs, outputs: Tensor, rows: CrossFit, fold: int) -> bool:
    """Judge the path by its `outputs` for the folds so far, and by the clock.

    It must pay after the last fold. To save time, it must also gain something on the first.
    """
    if time.monotonic() > rows.deadline:
        return False
    if fold not in (0, rows.n_folds - 1):
        return True
    judged = np.flatnonzero((rows.folds >= 0) & (rows.folds <= fold))
    return rows.gain_over(inputs.rivals, outputs, judged) > (recipe.MIN_GAIN if fold else 0)


def _parts_of(models: list[Factorisation]) -> Tensor:
    """Return each column's scores and last all the rest, (columns + 1, rows, outputs)."""
    parts = torch.stack([model.posterior.parts(model.sides).T for model in models], dim=2)
    parts[-1] += torch.stack([model.covariates.outputs() for model in models], dim=1)
    parts[-1] += models[0].problem.rows.constant
    return parts
