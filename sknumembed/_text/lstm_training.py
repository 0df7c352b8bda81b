"""Give the LSTM a head start, and train it only while that pays: it costs most of a fit."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse

from sknumembed._fit.blend import Blend
from sknumembed._fit.plan import Job
from sknumembed._fit.stages import Round
from sknumembed._text import recipe
from sknumembed._text.ensemble import SequenceEnsemble
from sknumembed._training.batches import Task
from sknumembed._training.network import DTYPE
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._sequence import FIRST_TOKEN


def adaptive_rounds(tasks: list[Task], n_rows: int, n_tokens: int, blend: Blend) -> Iterator[Round]:
    """Yield a short first round, and ever longer ones of the LSTM alone while they pay."""
    lstm, *others = tasks
    affordable = max(recipe.ROUND_EPOCHS, lstm.n_steps * recipe.FIRST_TOKENS / max(1, n_tokens))
    n_steps = min(
        max(recipe.MIN_FIRST_STEPS, lstm.n_steps), recipe.full_budget(n_rows) / 3, affordable
    )

    def lasting(n_steps: float) -> Task:
        return Task(0, lstm.batch_size, math.ceil(n_steps / recipe.ROUND_EPOCHS))

    yield [lasting(n_steps), *others], recipe.ROUND_EPOCHS
    budget, gain = recipe.longest_budget(n_rows) - n_steps, recipe.WORTHWHILE_GAIN
    before, constant = blend.loss_of(slice(1, None)), blend.loss_of(slice(0))
    while budget >= n_steps:
        loss = blend.loss_of(slice(None))
        if (1 - gain) * before < loss < recipe.UNEXPLAINED * constant:
            return
        n_steps, gain, before = min(2 * n_steps, budget), 2 * gain, loss
        budget -= n_steps
        yield [lasting(n_steps)], recipe.ROUND_EPOCHS


def seed_tokens(network: SequenceEnsemble, ids: Ragged, job: Job) -> None:
    """Add to each token's vector the tempered mean of its training documents' target vectors."""
    table, rows = network.embedding.weight.data, np.flatnonzero(~job.plan.split.is_held[0])
    directions = torch.randn(
        job.target.n_outputs, table.shape[1], generator=job.generator, dtype=DTYPE
    )
    constant = job.constant.float().expand(len(rows), -1)
    vectors = (
        job.target.excess(constant, torch.from_numpy(job.targets[rows]))[0] @ directions
    ).numpy()
    weights = job.weights[rows] + 1e-30
    vectors -= np.average(vectors, axis=0, weights=weights)
    vectors /= vectors.std() + 1e-12
    present = ids.take(rows).presence(len(table)).T @ sparse.diags_array(weights)
    means = present @ vectors / (present.sum(axis=1)[:, None] + recipe.SEED_PRIOR)
    table[FIRST_TOKEN:] += recipe.SEED_SCALE * torch.from_numpy(means[FIRST_TOKEN:])
