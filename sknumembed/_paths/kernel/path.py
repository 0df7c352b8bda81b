"""The kernel path: its inputs, their similarities to landmarks, and a linear layer over those."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit.plan import Job
from sknumembed._fit.recipe import MIN_SHARE
from sknumembed._paths.base import (
    DerivedFeature,
    PathInputs,
    Profile,
    SolvedFeaturePath,
    extended_edges,
)
from sknumembed._paths.kernel import recipe
from sknumembed._paths.kernel.landmarks import mean_landmarks
from sknumembed._paths.kernel.solvers import learn_scales, solve_weights
from sknumembed._paths.linear.folds import CrossFit
from sknumembed._paths.linear.paths import cross_fit
from sknumembed._targets.blend import ShareLimits
from sknumembed._targets.calibration import fit_shift
from sknumembed._training.network import DTYPE, check_size
from sknumembed.layers import KernelEmbedding
from sknumembed.layers._kernel import weighted_similarities
from sknumembed.layers._numeric import positions_among, stack_edges

_PREPARED_ROWS = 2048  # at a time, which bounds the memory


@dataclass(frozen=True)
class KernelConfig:
    """The size of a kernel, and the features that are its inputs."""

    n_landmarks: int
    values: list[int]  # enter as they are
    ranked: list[int]  # enter as their rank among their `bin_edges`
    bin_edges: list[list[float]]
    missing: list[int]  # enter as 1 where they are missing
    levels: list[list[int]]  # (feature, code), each of which enters as 1 where it holds
    is_optional: bool = False  # whether it is dropped if it gets little of the blend
    effort: str = "standard"  # names its budget


class KernelNetwork(SolvedFeaturePath):
    """The mean of a Gaussian process."""

    config: KernelConfig
    center: Tensor
    gain: Tensor
    weights: Tensor  # (landmarks, outputs)
    bias: Tensor

    def __init__(self, config: KernelConfig, n_outputs: int, generator: torch.Generator) -> None:
        super().__init__(config, n_outputs, generator)
        n_landmarks, levels = config.n_landmarks, config.levels
        parts = {"value": config.values, "rank": config.ranked, "missing": config.missing}
        parts["level"] = [feature for feature, _ in levels]
        self.inputs = [(feature, part) for part, own in parts.items() for feature in own]
        self.indices = {part: torch.tensor(own) for part, own in parts.items() if own}
        self.edges = stack_edges(config.bin_edges, DTYPE) if config.ranked else torch.empty(0)
        self.codes = torch.tensor([code for _, code in levels], dtype=DTYPE)[:, None]
        n_inputs = len(self.inputs)
        check_size(n_landmarks * (n_inputs + n_outputs), "Lower n_landmarks.")
        self.embedding = KernelEmbedding(n_inputs, n_landmarks, generator=generator, dtype=DTYPE)
        self.n_landmarks, self.values_per_row = n_landmarks, n_inputs + 4 * n_landmarks
        shapes = {"center": [n_inputs], "gain": [n_inputs], "bias": [n_outputs]}
        for name, shape in (shapes | {"weights": [n_landmarks, n_outputs]}).items():
            self.register_buffer(name, torch.zeros(shape, dtype=DTYPE))

    def prepare(self, features: Tensor) -> Tensor:
        """Map (rows, features) to (inputs, rows)."""
        inputs = []
        for part, index in self.indices.items():
            columns = features.index_select(1, index).T.contiguous()
            if part in ("missing", "level"):
                inputs.append(
                    (columns.isnan() if part == "missing" else columns == self.codes).to(DTYPE)
                )
            else:
                columns = columns.masked_fill(columns.isnan(), 0)
                inputs.append(positions_among(self.edges, columns) if part == "rank" else columns)
        return torch.cat(inputs)

    def standardize(self, prepared: Tensor) -> None:
        """Centre all inputs. Numbers get unit variance, and marks keep a step of 1."""
        is_mark = torch.tensor([part in ("missing", "level") for _, part in self.inputs])
        spread = prepared.double().std(1, correction=0)
        self.center.copy_(prepared.double().mean(1))
        self.gain.copy_(torch.where(is_mark, 2**0.5, 1 / spread).where(spread > 1e-6, 0))

    def points(self, prepared: Tensor) -> Tensor:
        """Map (inputs, rows) to the places among the landmarks, (rows, inputs)."""
        return (prepared.T - self.center) * self.gain

    def outputs(self, embedded: Tensor) -> Tensor:
        """Map (1, inputs, rows) to (1, outputs, rows)."""
        # The weights are large and nearly cancel, so in float32 a prediction would depend on its
        # batch.
        points, weights = self.points(embedded[0]).double(), self.weights.double()
        if torch.is_grad_enabled() or torch.compiler.is_compiling():
            sums = self.embedding(points) @ weights
        else:
            sums = weighted_similarities(self.embedding, points, weights, self.block_rows)
        return (sums.to(DTYPE) + self.bias).T[None]

    def forward(self, features: Tensor) -> Tensor:
        """Map (rows, features) to (rows, outputs)."""
        blocks = [features] if torch.compiler.is_compiling() else features.split(_PREPARED_ROWS)
        return torch.cat([self.outputs(self.prepare(block)[None])[0].T for block in blocks])

    @property
    def block_rows(self) -> int:
        return 1 + _limits.KERNEL_BLOCK // self.n_landmarks

    def blocks(self, rows: Tensor) -> tuple[Tensor, ...]:
        return rows.split(self.block_rows)


class KernelPath(KernelNetwork):
    """The kernel as a path. Its share is capped, as its scales were fitted on all folds."""

    config_type, first_share = KernelConfig, recipe.MAX_SHARE

    @classmethod
    def configure(
        cls, params: Any, profile: Profile, derived: list[DerivedFeature], job: Job
    ) -> KernelConfig | None:
        """Return None under a monotone constraint, for a wide table, or if no column varies."""
        edges = {f: own for f, own in profile.edges.items() if len(own) > 1 and f != profile.time}
        levels, counts = [], profile.level_counts
        for feature, column in profile.categories.items():
            common = [code for code in column.codes if counts[code] >= recipe.LANDMARK_SOURCES]
            common = sorted(common, key=lambda code: -counts[code])[: recipe.MAX_LEVELS]
            levels += [[feature, code] for code in common if counts[code] < len(job.y)]
        affordable = job.sample.n_inputs // recipe.LANDMARK_SOURCES
        n_landmarks = min(job.plan.auto["n_landmarks"], affordable)
        is_wide = -1 in profile.bag_features  # its features are only the fullest of its columns
        if profile.signs or is_wide or not (n_landmarks and (edges or levels)):
            return None
        ranked = [feature for feature, own in edges.items() if len(own) > 2]
        return KernelConfig(
            n_landmarks=int(n_landmarks),
            values=[*edges, *(feature.place for feature in derived if feature.is_score)],
            ranked=ranked,
            bin_edges=[edges[feature].tolist() for feature in ranked],
            missing=list(profile.with_missing),
            levels=levels,
            is_optional=params.n_landmarks == "auto",
            effort=params.effort,
        )

    @property
    def share_limits(self) -> ShareLimits:
        return ShareLimits(MIN_SHARE * self.config.is_optional, recipe.MAX_SHARE)

    def with_wider_ranges(self, edges: dict[int, np.ndarray]) -> KernelConfig:
        wider = extended_edges(self.config.bin_edges, self.config.ranked, edges)
        return self.config if self.is_frozen else replace(self.config, bin_edges=wider)

    def share_after_refit(self, share: float) -> float:
        """Updates may have worn its share down, and now it knows all the rows again."""
        return self.first_share

    def share_after(self, share: float, n_new_rows: float) -> float:
        """The kernel is not updated, so its share decays with new rows."""
        return share * math.exp(-n_new_rows / (recipe.LANDMARK_SOURCES * self.n_landmarks))

    def fit(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        features, sample, n_rows = inputs.features, job.sample, len(inputs.features)
        if self.is_frozen:
            return [self(features)]
        # The similarities must fit in memory. The rows are sorted by a hash, so any are a sample.
        n_chosen = min(n_rows, _limits.KERNEL_VALUES // self.n_landmarks)
        chosen = np.arange(n_chosen) * n_rows // n_chosen
        rows = cross_fit(job, job.plan.split.folds).take(chosen)
        groups = sample.units[chosen] if sample.is_grouped or sample.is_aggregated else None
        sources = sample.sources.of_rows[sample.order[chosen]]
        outputs = self._solve(features[chosen], rows, groups, sources)
        out_of_fold = self._calibrate(outputs, rows)
        if n_chosen == n_rows:
            return [out_of_fold]
        of_all_rows = self(features)  # out of sample for the rows that were not chosen
        of_all_rows[chosen] = out_of_fold
        return [of_all_rows]

    def update(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        return [self(inputs.features)]

    def _solve(
        self, features: Tensor, rows: CrossFit, groups: np.ndarray | None, sources: np.ndarray
    ) -> Tensor:
        """Fit the network to these rows, and return their outputs out of fold."""
        embedding, budget = self.embedding, recipe.BUDGETS[self.config.effort]
        prepared, generator = self.prepare(features), torch.Generator().manual_seed(rows.seed)
        self.standardize(prepared)
        points = self.points(prepared)
        # The levels of one column share a scale, and every other input has its own.
        owners = torch.from_numpy(np.unique(self.inputs, axis=0, return_inverse=True)[1].ravel())
        penalty = learn_scales(embedding, points, owners, rows, groups, generator, budget)

        scales = embedding.log_scales.exp().numpy()
        means = mean_landmarks(points.numpy(), scales, sources, self.n_landmarks)
        # These rows may afford fewer landmarks than there is room for. The rest have no weight.
        self.weights.zero_()
        embedding.landmarks.zero_()[: len(means)] = torch.from_numpy(means)
        if not (n_used := len(means)):
            return rows.constant.float().repeat(len(points), 1)
        design = points.new_empty(len(points), n_used)
        for block, part in zip(self.blocks(points), self.blocks(design), strict=True):
            part.copy_(embedding(block)[:, :n_used])
        covariance = embedding(embedding.landmarks[:n_used])[:, :n_used]
        self.weights[:n_used], copies = solve_weights(
            design, covariance, penalty, rows, budget.n_iterations
        )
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
