"""Fit the kernel path: its scales, then its landmarks, and then the linear layer."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit.model import PathInputs, SolvedPath
from sknumembed._fit.plan import Job
from sknumembed._paths.kernel import recipe
from sknumembed._paths.kernel.landmarks import mean_landmarks
from sknumembed._paths.kernel.network import KernelNetwork
from sknumembed._paths.kernel.scales import learn_scales
from sknumembed._paths.kernel.weights import solve_weights
from sknumembed._paths.linear.folds import CrossFit
from sknumembed._paths.linear.paths import cross_fit, update_rate
from sknumembed._targets.calibration import fit_shift
from sknumembed._training.network import Ensemble


@dataclass
class KernelPath(SolvedPath):
    """`features` are the training rows with the scores that the linear paths give out of fold."""

    network: KernelNetwork
    ensemble: Ensemble  # whose last path it is
    features: Tensor

    def fit(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        network, sample, n_rows = self.network, job.sample, len(self.features)
        if network.is_frozen:
            return [network(self.features)]
        if not job.plan.is_first:  # updates may have faded it
            self.ensemble.set_kernel_share(self.ensemble.kernel_cap)
        # The similarities must fit in memory. The rows are sorted by a hash, so any are a sample.
        n_chosen = min(n_rows, _limits.KERNEL_VALUES // network.n_landmarks)
        chosen = np.arange(n_chosen) * n_rows // n_chosen
        rows = cross_fit(job, inputs.folds).take(chosen)
        groups = sample.units[chosen] if sample.is_grouped or sample.is_totals else None
        batch_size = max(
            recipe.MIN_BATCH, job.plan.auto["n_landmarks"] // recipe.LANDMARKS_PER_BATCH
        )
        sources = sample.sources.of_rows[sample.order[chosen]]
        outputs = self._solve(self.features[chosen], rows, groups, sources, batch_size)
        out_of_fold = self._calibrate(outputs, rows)
        if n_chosen == n_rows:
            return [out_of_fold]
        of_all_rows = network(self.features)  # honest for the rows that were not chosen
        of_all_rows[chosen] = out_of_fold
        return [of_all_rows]

    def update(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        """The kernel cannot learn further rows, so with each it gives way to the other paths."""
        if not self.network.is_frozen:
            n_known = recipe.LANDMARK_SOURCES * self.network.n_landmarks
            fading = math.exp(-update_rate(job) * len(job.y) / n_known)
            self.ensemble.set_kernel_share(fading * self.ensemble.kernel_share)
        return [self.network(self.features)]

    def _solve(
        self,
        features: Tensor,
        rows: CrossFit,
        groups: np.ndarray | None,
        sources: np.ndarray,
        batch_size: int,
    ) -> Tensor:
        """Fit the network to these rows, and return their outputs out of fold."""
        network, embedding = self.network, self.network.embedding
        prepared, generator = network.prepare(features), torch.Generator().manual_seed(rows.seed)
        network.standardize(prepared)
        points = network.points(prepared)
        # The levels of one column share a scale, and every other input has its own.
        owners = torch.from_numpy(np.unique(network.inputs, axis=0, return_inverse=True)[1].ravel())
        penalty = learn_scales(embedding, points, owners, rows, groups, batch_size, generator)

        scales = embedding.log_scales.exp().numpy()
        means = mean_landmarks(points.numpy(), scales, sources, network.n_landmarks)
        # These rows may afford fewer landmarks than there is room for. The rest have no weight.
        network.weights.zero_()
        embedding.landmarks.zero_()[: len(means)] = torch.from_numpy(means)
        if not (n_used := len(means)):
            return rows.constant.float().repeat(len(points), 1)
        design = points.new_empty(len(points), n_used)
        for block, part in zip(network.blocks(points), network.blocks(design), strict=True):
            part.copy_(embedding(block)[:, :n_used])
        covariance = embedding(embedding.landmarks[:n_used])[:, :n_used]
        network.weights[:n_used], copies = solve_weights(design, covariance, penalty, rows)
        return rows.out_of_fold(copies.transpose(0, 1))

    def _calibrate(self, outputs: Tensor, rows: CrossFit) -> Tensor:
        """Shrink the network's answers as far as these `outputs` ask, and return them so shrunk."""
        weight, offsets = 1.0, torch.zeros_like(rows.constant)
        if len(judged := np.flatnonzero(rows.folds >= 0)):
            # The folds' copies converge last. Their timid outputs must not inflate the final one.
            weight = min(float(rows.calibrate(outputs[judged], judged)[1].weights), 1.0)
            offsets = (1 - weight) * rows.constant
            offsets += fit_shift(
                rows.target, weight * outputs + offsets, rows.targets, rows.weights
            )
        self.network.weights.mul_(weight)
        self.network.bias.copy_(weight * rows.constant + offsets)
        return weight * outputs + offsets.float()
