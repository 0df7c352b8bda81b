"""Before training, let the steps of a piecewise-linear embedding move where the target jumps."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sknumembed import _limits
from sknumembed._fit.plan import Job
from sknumembed._paths.network import recipe
from sknumembed._paths.network.blocks import Piecewise


def set_step_scales(block: Piecewise, positions: Tensor, job: Job) -> None:
    """Decide, from each member's own training rows, how freely each step may move.

    Steps start small, which keeps an embedding smooth. Where the target differs between two
    neighbouring edges by more than chance explains, the step between them gets a large scale.
    """
    n_members, n_columns, _, n_edges = block.step_scale.shape
    width = job.target.n_outputs
    n_sampled = min(
        _limits.SAMPLE_ROWS, _limits.SAMPLE_VALUES // max(n_members * (width + 1), n_columns)
    )
    sample = np.arange(0, len(job.targets), 1 + len(job.targets) // max(1, n_sampled))
    constant = job.constant.float().expand(len(sample), -1)
    targets = job.target.excess(constant, torch.from_numpy(job.targets[sample]))[0]
    in_training = torch.from_numpy(~job.plan.split.is_held[:, sample].T)
    # For each row and member: 1 and the targets, or zeros if the member holds that row out.
    tallies = in_training.unsqueeze(2) * functional.pad(targets, (1, 0), value=1).unsqueeze(1)
    nearest = positions[sample].round().int()
    variance = targets.var(0, correction=0).sum().clamp(min=1e-12)

    for column, edges in enumerate(block.layer.edges):
        sums = tallies.new_zeros(n_edges, n_members, width + 1)
        sums.index_add_(0, nearest[:, column].long(), tallies)
        counts = sums[..., 0] + 1e-9
        jumps = (sums[..., 1:] / counts.unsqueeze(2)).diff(dim=0).square().sum(2)
        chi_squared = jumps / variance / (1 / counts[1:] + 1 / counts[:-1])
        if job.sample.is_grouped:
            chi_squared /= _design_effect(targets, job.sample.units[sample], nearest[:, column])
        is_step = edges.diff() > 0
        evidence = (chi_squared / recipe.JUMP_CHI_SQUARED - 1).clamp(0, 1)
        scale = is_step.sum() ** -0.5 + recipe.JUMP_SCALE * evidence
        block.step_scale[:, column, 0, 1:] = scale.T * is_step
        block.edge_share[column, 0] = counts.sum(1) / counts.sum()


def _design_effect(targets: Tensor, groups: np.ndarray, edges: Tensor) -> Tensor:
    """Tell how many times noisier an edge's mean is because a group's rows there are alike."""
    cells = (torch.from_numpy(groups).long() << 32 | edges).unique(return_inverse=True)[1]
    centred = targets - targets.mean(0)
    sums = torch.zeros_like(centred).index_add_(0, cells, centred)
    return (sums.square().sum() / centred.square().sum().clamp(min=1e-12)).clamp(min=1)
