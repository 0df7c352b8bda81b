"""Fit the kernel path: its scales, then its landmarks, and then the linear layer."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit.plan import Job
from sknumembed._paths.base import PathInputs, Profile, extended_edges
from sknumembed._paths.kernel import recipe
from sknumembed._paths.kernel.landmarks import mean_landmarks
from sknumembed._paths.kernel.network import KernelConfig, KernelNetwork
from sknumembed._paths.kernel.scales import learn_scales
from sknumembed._paths.kernel.weights import solve_weights
from sknumembed._paths.linear.folds import CrossFit
from sknumembed._paths.linear.paths import cross_fit, update_rate
from sknumembed._targets.calibration import fit_shift


class KernelPath(KernelNetwork):
    """Its scales have seen every fold, so its outputs are too good, and its share is capped."""

    config_type, first_share, max_share = KernelConfig, recipe.MAX_SHARE, recipe.MAX_SHARE

    @classmethod
    def configure(
        cls, params: Any, profile: Profile, scores: list[int], job: Job
    ) -> KernelConfig | None:
        """A kernel cannot be monotone or learn chunk by chunk, and it needs columns that vary."""
        edges = {f: own for f, own in profile.edges.items() if len(own) > 1 and f != profile.time}
        levels, counts = [], profile.level_counts
        for feature, column in profile.categories.items():
            common = [code for code in column.codes if counts[code] >= recipe.MIN_LEVEL_ROWS]
            common = sorted(common, key=lambda code: -counts[code])[: recipe.MAX_LEVELS]
            levels += [[feature, code] for code in common if counts[code] < len(job.y)]
        affordable = job.sample.n_inputs // recipe.LANDMARK_SOURCES
        n_landmarks = min(job.plan.auto["n_landmarks"], affordable)
        is_wide = -1 in profile.bag_features  # its features are only the fullest of its columns
        if (
            profile.signs
            or job.plan.is_update
            or is_wide
            or not (n_landmarks and (edges or levels))
        ):
            return None
        # Only a user who asks for fewer landmarks than the rows afford gets smaller batches too.
        budget = recipe.LANDMARKS[params.effort] if n_landmarks == affordable else n_landmarks
        ranked = [feature for feature, own in edges.items() if len(own) > 2]
        return KernelConfig(
            n_landmarks=int(n_landmarks),
            batch_size=max(recipe.MIN_BATCH, int(budget) // recipe.LANDMARKS_PER_BATCH),
            values=[*edges, *scores],
            ranked=ranked,
            bin_edges=[edges[feature].tolist() for feature in ranked],
            missing=list(profile.with_missing),
            levels=levels,
        )

    def with_wider_ranges(self, edges: dict[int, np.ndarray]) -> KernelConfig:
        wider = extended_edges(self.config.bin_edges, self.config.ranked, edges)
        return self.config if self.is_frozen else replace(self.config, bin_edges=wider)

    def next_share(self, share: float, job: Job) -> float | None:
        """It cannot learn further rows, so with each it gives way. A whole fit restores it."""
        if self.is_frozen:
            return None
        if not job.plan.is_update:
            return self.max_share
        n_known = recipe.LANDMARK_SOURCES * self.n_landmarks
        return math.exp(-update_rate(job) * len(job.y) / n_known) * share

    def fit(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        features, sample, n_rows = inputs.features, job.sample, len(inputs.features)
        if self.is_frozen:
            return [self(features)]
        # The similarities must fit in memory. The rows are sorted by a hash, so any are a sample.
        n_chosen = min(n_rows, _limits.KERNEL_VALUES // self.n_landmarks)
        chosen = np.arange(n_chosen) * n_rows // n_chosen
        rows = cross_fit(job, job.plan.split.folds).take(chosen)
        groups = sample.units[chosen] if sample.is_grouped or sample.is_totals else None
        sources = sample.sources.of_rows[sample.order[chosen]]
        outputs = self._solve(features[chosen], rows, groups, sources)
        out_of_fold = self._calibrate(outputs, rows)
        if n_chosen == n_rows:
            return [out_of_fold]
        of_all_rows = self(features)  # honest for the rows that were not chosen
        of_all_rows[chosen] = out_of_fold
        return [of_all_rows]

    def update(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        return [self(inputs.features)]

    def _solve(
        self, features: Tensor, rows: CrossFit, groups: np.ndarray | None, sources: np.ndarray
    ) -> Tensor:
        """Fit the network to these rows, and return their outputs out of fold."""
        embedding, batch_size = self.embedding, self.config.batch_size
        prepared, generator = self.prepare(features), torch.Generator().manual_seed(rows.seed)
        self.standardize(prepared)
        points = self.points(prepared)
        # The levels of one column share a scale, and every other input has its own.
        owners = torch.from_numpy(np.unique(self.inputs, axis=0, return_inverse=True)[1].ravel())
        penalty = learn_scales(embedding, points, owners, rows, groups, batch_size, generator)

        places = _with_targets(points * embedding.log_scales.exp(), rows)
        means = mean_landmarks(points.numpy(), places.numpy(), sources, self.n_landmarks)
        # These rows may afford fewer landmarks than there is room for. The rest have no weight.
        self.weights.zero_()
        embedding.landmarks.zero_()[: len(means)] = torch.from_numpy(means)
        if not (n_used := len(means)):
            return rows.constant.float().repeat(len(points), 1)
        design = points.new_empty(len(points), n_used)
        for block, part in zip(self.blocks(points), self.blocks(design), strict=True):
            part.copy_(embedding(block)[:, :n_used])
        covariance = embedding(embedding.landmarks[:n_used])[:, :n_used]
        self.weights[:n_used], copies = solve_weights(design, covariance, penalty, rows)
        return rows.out_of_fold(copies.transpose(0, 1))

    def _calibrate(self, outputs: Tensor, rows: CrossFit) -> Tensor:
        """Shrink the network's answers as far as these `outputs` ask, and return them so shrunk."""
        weight, offsets = 1.0, torch.zeros_like(rows.constant)
        if len(judged := np.flatnonzero(rows.folds >= 0)):
            # The copies of the folds underfit, so the scale is capped at 1.
            weight = min(float(rows.calibrate(outputs[judged], judged)[1].weights), 1.0)
            offsets = (1 - weight) * rows.constant
            offsets += fit_shift(
                rows.target, weight * outputs + offsets, rows.targets, rows.weights
            )
        self.weights.mul_(weight)
        self.bias.copy_(weight * rows.constant + offsets)
        return weight * outputs + offsets.float()


def _with_targets(places: Tensor, rows: CrossFit) -> Tensor:
    """Move rows of unlike targets apart, so that a mean does not blur the border between them."""
    errors = rows.target.derivatives(rows.constant.float().expand(len(places), -1), rows.targets)[0]
    spreads = [part.var(0, correction=0).sum().sqrt() for part in (places, errors)]
    scale = recipe.TARGET_WEIGHT * spreads[0] / spreads[1].clamp(min=1e-12)
    return torch.cat([places, scale * errors], dim=1)
