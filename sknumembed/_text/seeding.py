"""Start each token's vector from the targets of the documents that contain it.

The LSTM often trains too briefly to move a vector far, so this start is most of what it says.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed._fit.plan import Job
from sknumembed._text import recipe
from sknumembed._text.ensemble import SequenceEnsemble
from sknumembed._training.network import DTYPE
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._sequence import FIRST_TOKEN


def seed_tokens(network: SequenceEnsemble, ids: Ragged, job: Job) -> None:
    """Add to each token's new vector a random projection of its documents' mean target."""
    table, rows = network.embedding.weight.data, _trained_rows(job)
    shape = job.target.n_outputs, table.shape[1]
    directions = torch.randn(shape, generator=job.generator, dtype=DTYPE)
    vectors = (_excess(job.constant, rows, job) @ directions).numpy()
    vectors -= np.average(vectors, axis=0, weights=job.weights[rows] + 1e-30)
    vectors /= vectors.std() + 1e-12
    tokens, means, _ = _token_means(vectors, ids, rows, job)
    table[tokens] += means


def seed_new_tokens(network: SequenceEnsemble, first_new: int, ids: Ragged, job: Job) -> None:
    """Start each token with an id of `first_new` or more near known ones with similar targets."""
    rows = _trained_rows(job)
    tokens, means, _ = _token_means(
        _excess(network.empty_outputs, rows, job).numpy(), ids, rows, job
    )
    is_new = tokens >= first_new
    network.embedding.weight.data[tokens[is_new]] += means[is_new] @ network.target_directions


def learn_directions(network: SequenceEnsemble, ids: Ragged, job: Job) -> None:
    """Regress the trained vectors on their tokens' targets, for a later `seed_new_tokens`."""
    rows = _trained_rows(job)
    rows = rows[:: 1 + len(rows) // recipe.DIRECTION_ROWS]
    excess = _excess(network.empty_outputs, rows, job).numpy()
    tokens, means, trust = _token_means(excess, ids, rows, job)
    weighted = (means * trust).T.double()
    gram = weighted @ means.double()
    gram.diagonal().add_(recipe.DIRECTION_RIDGE * gram.diagonal().mean() + 1e-9)
    found = torch.linalg.solve(gram, weighted @ network.embedding.weight.data[tokens].double())
    network.target_directions.lerp_(found.to(DTYPE), job.share_of_rows)


def _trained_rows(job: Job) -> np.ndarray:
    return np.flatnonzero(~job.plan.split.is_held[0])


def _excess(constant: Tensor, rows: np.ndarray, job: Job) -> Tensor:
    """Return (rows, outputs): what `constant` predicts less each row's target."""
    outputs = constant.float().expand(len(rows), -1)
    return job.target.excess(outputs, torch.from_numpy(job.targets[rows]))[0]


def _token_means(
    values: np.ndarray, ids: Ragged, rows: np.ndarray, job: Job
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the tokens of `rows`, the mean `values` of their rows, and a factor for each.

    Each mean has been multiplied by its factor, which shrinks that of a rare token towards zero.
    """
    ids = ids.take(rows)
    tokens = np.flatnonzero(np.bincount(ids.values)[FIRST_TOKEN:]) + FIRST_TOKEN
    present = ids.presence(1 + int(ids.values.max(initial=0))).T
    present = sparse.csr_array(present @ sparse.diags_array(job.weights[rows] + 1e-30))[tokens]
    counts = present.sum(axis=1)[:, None]
    means, trust = (x / (counts + recipe.SEED_PRIOR) for x in (present @ values, counts))
    return (
        torch.from_numpy(tokens),
        torch.tensor(means, dtype=DTYPE),
        torch.tensor(trust, dtype=DTYPE),
    )
