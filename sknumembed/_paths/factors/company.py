"""Describe each level by its *company*: the levels with which it occurs. No target is used.

Who rates a film tells more about its kind than the noisy ratings do.
"""

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.extmath import randomized_svd
from torch import Tensor
from torch.nn import functional

from sknumembed._paths.factors import recipe
from sknumembed._paths.factors.meetings import Meetings

COMPANY = slice(2, None)  # among the traits


def find_contexts(meetings: Meetings) -> Tensor:
    """Give each level a *context*, from which its partners' company follows, (levels, directions).

    These are the singular vectors of the 0/1 table of who meets whom. Only those are kept that are
    stronger than those of a shuffled table, so where levels meet at random there are none.
    """
    n_rows = len(meetings.levels)
    ones, shuffled = np.ones(n_rows), np.random.default_rng(0).permutation(n_rows)
    table = meetings.cross_table(ones)
    contexts, strengths = _directions(table, recipe.N_CONTEXTS)
    by_chance = _directions(meetings.cross_table(ones, shuffled), recipe.N_CONTEXTS)[1]
    margin = recipe.CHANCE_MARGIN * min(table.shape) ** (-2 / 3)
    is_kept = np.logical_and.accumulate(strengths > (1 + margin) * by_chance)
    return torch.from_numpy(contexts[:, is_kept]).float().contiguous()


def _directions(table: sparse.csr_array, number: int) -> tuple[np.ndarray, np.ndarray]:
    """Run a correspondence analysis, and return its coordinates and its singular values.

    The coordinates are those of the table's rows, followed by those of its columns.
    """
    table.data[:] = 1
    left, right = (table.sum(axis) ** -0.5 for axis in (1, 0))
    scaled = sparse.diags_array(left) @ table @ sparse.diags_array(right)
    rows, strengths, columns = randomized_svd(scaled, number + 1, n_iter=5, random_state=0)
    # The first direction only tells how many partners a level has.
    return np.vstack([rows * left[:, None], columns.T * right[:, None]])[:, 1:], strengths[1:]


def describe_levels(meetings: Meetings, contexts: Tensor) -> Tensor:
    """Return each level's *traits*: a 1, the logarithm of its rows, and then its *company*.

    The company is the sum of its partners' `contexts`, scaled to length 1, or less on few rows.
    """
    counts, ones = meetings.counts[:, None], torch.ones(len(meetings.levels), dtype=contexts.dtype)
    company = contexts
    if contexts.shape[1]:
        sums = torch.cat([side.sum_of_partners(contexts, ones) for side in meetings.sides])
        company = functional.normalize(sums) * (counts / (counts + recipe.COMPANY_ROWS)).sqrt()
    return torch.cat([torch.ones_like(counts), recipe.COUNT_SIZE * counts.log(), company], dim=1)
