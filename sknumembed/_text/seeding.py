"""Give the LSTM a head start: a token's first vector says which targets it goes with."""

import numpy as np
import torch
from scipy import sparse

from sknumembed._fit.plan import Job
from sknumembed._text import recipe
from sknumembed._text.network import SequenceEnsemble
from sknumembed._training.network import DTYPE
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._sequence import FIRST_TOKEN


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
