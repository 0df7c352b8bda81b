"""Fit the kernel path: its scales, then its landmarks, and then the linear layer."""

import math
import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit.model import PathInputs, SolvedPath
from sknumembed._fit.plan import Job
from sknumembed._kernel.network import KernelNetwork
from sknumembed._kernel.scales import learn_scales
from sknumembed._kernel.weights import solve_weights
from sknumembed._linear.paths import cross_fit, update_rate
from sknumembed._targets.calibration import fit_shift
from sknumembed._training.network import Ensemble


@dataclass
class KernelPath(SolvedPath):
    """`features` are the training rows with the scores that the linear paths give out of fold."""

    network: KernelNetwork
    ensemble: Ensemble  # whose last path it is
    features: Tensor

    def fit(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        network, n_rows = self.network, len(self.features)
        if network.is_frozen:
            return [network(self.features)]
        # The similarities must fit in memory. The rows are sorted by a hash, so any are a sample.
        chosen = slice(None, None, 1 + n_rows * network.n_landmarks // _limits.KERNEL_VALUES)
        rows, sample = cross_fit(job, inputs.folds).take(chosen), job.sample
        groups = sample.units[chosen].copy() if sample.is_grouped or sample.is_totals else None
        prepared = network.prepare(self.features[chosen])
        network.standardize(prepared)
        points = network.points(prepared)
        distinct = torch.from_numpy(np.unique(points.numpy(), axis=0))
        generator = torch.Generator().manual_seed(rows.seed)
        # The levels of one column share a scale, and every other input has its own.
        owners = torch.from_numpy(np.unique(network.inputs, axis=0, return_inverse=True)[1].ravel())

        outputs: list[Tensor] = []
        network.weights.zero_()
        for embedding, weights in zip(network.embeddings, network.weights, strict=True):
            if outputs and time.monotonic() > rows.deadline:
                break
            penalty = learn_scales(embedding, points, owners, rows, groups, generator)
            order = torch.randperm(len(distinct), generator=generator).numpy()
            embedding.landmarks.copy_(distinct[np.resize(order, network.n_landmarks)])
            design = points.new_empty(len(points), embedding.n_landmarks)
            for block, target in zip(*(network.blocks(x) for x in (points, design)), strict=True):
                target.copy_(embedding(block))
            found, copies = solve_weights(design, embedding(embedding.landmarks), penalty, rows)
            weights.copy_(found)
            outputs.append(rows.out_of_fold(copies.transpose(0, 1)))

        out_of_fold, judged = torch.stack(outputs).mean(0), np.flatnonzero(rows.folds >= 0)
        weight, offsets = 1.0, torch.zeros_like(job.constant)
        if len(judged):
            mix = rows.calibrate(out_of_fold[judged], judged)[1]
            # The folds' copies converge last. Their timid outputs must not inflate the final one.
            weight = min(float(mix.weights), 1.0)
            offsets = (1 - weight) * job.constant
            offsets += fit_shift(
                rows.target, weight * out_of_fold + offsets, rows.targets, rows.weights
            )
        network.weights.mul_(weight / len(outputs))
        network.bias.copy_(weight * job.constant + offsets)
        out_of_fold = weight * out_of_fold + offsets.float()
        if len(points) == n_rows:
            return [out_of_fold]
        of_all_rows = network(self.features)  # honest for the rows that were not sampled
        of_all_rows[chosen] = out_of_fold
        return [of_all_rows]

    def update(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        """The kernel cannot learn further rows, so with each it gives way to the other paths."""
        if not self.network.is_frozen:
            n_missed = update_rate(job) * len(job.y)
            self.ensemble.reweigh_last_path(math.exp(-n_missed / self.network.n_landmarks))
        return [self.network(self.features)]
