"""Answer for inputs that kept recurring with the same target.

Such a table may list entities, whose rows will come again, or be a weighted sample, whose rows will
not. Validation cannot tell which, since it must keep copies on one side. So the network is trained
for new inputs, and an input that was seen before gets the answer that it had.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from sknumembed import _limits
from sknumembed._tables import recipe
from sknumembed._tables.linear import Bag, as_bag
from sknumembed._training.model import Job
from sknumembed.encoding._hashing import scramble
from sknumembed.layers._piecewise import find_bins

_N_PROJECTIONS = 3
_TOLERANCE = 1e-5  # above the rounding of scaled float32 features, in any runtime


class Recall(nn.Module):
    """Knows an input by three projections of its features and bags, sorted by the first."""

    projections: Tensor
    keys: Tensor
    answers: Tensor

    def __init__(self, n_features: int, bag_sizes: list[int], n_inputs: int, n_outputs: int):
        super().__init__()
        self.sizes = [n_features, *bag_sizes]
        noise = scramble(np.arange(1, 1 + sum(self.sizes) * _N_PROJECTIONS)) / 2**64
        projections = (1 + noise.reshape(-1, _N_PROJECTIONS)) / n_features**0.5
        self.register_buffer("projections", torch.from_numpy(projections))
        self.register_buffer("keys", torch.zeros(n_inputs, _N_PROJECTIONS, dtype=torch.float64))
        self.register_buffer("answers", torch.zeros(n_inputs, n_outputs, dtype=torch.float64))

    def project(self, features: Tensor, bags: Sequence[Bag]) -> Tensor:
        first, *tables = self.projections.split(self.sizes)
        keys = features.masked_fill(features.isnan(), -99).double() @ first
        for table, (ids, offsets, weights) in zip(tables, bags, strict=True):
            if offsets is None:  # padded rows, as in ONNX
                keys = keys + (table[ids] * weights.double().unsqueeze(2)).sum(1)
            else:
                keys = keys + functional.embedding_bag(
                    ids, table, offsets, mode="sum", per_sample_weights=weights.double()
                )
        return keys

    def learn(
        self, features: Tensor, bags: list[sparse.csr_array], job: Job, recurring: np.ndarray
    ) -> None:
        """Store the `recurring` inputs with their tempered mean target."""
        sample, vectors = job.sample, job.target.as_matrix(job.targets).astype(np.float64)
        totals, counts = (np.bincount(sample.inputs, s) for s in (job.weights, sample.counts))
        shares = job.weights * (counts / np.maximum(totals, 1e-30))[sample.inputs]
        by_input = sparse.csr_array((shares, (sample.inputs, np.arange(len(shares)))))[recurring]
        prior = recipe.RECALL_PRIOR * job.target.is_discrete
        sums = (by_input @ vectors).toarray() + prior * (vectors.mean(0) + 1e-9)
        seen = torch.from_numpy(counts[recurring, None] + prior)
        rows = np.searchsorted(sample.inputs, recurring)
        keys = self.project(features[rows], [as_bag(bag[rows]) for bag in bags])
        order = keys[:, 0].argsort(stable=True)
        self.keys.copy_(keys[order])
        self.answers.copy_(job.target.baseline(torch.from_numpy(sums), seen)[order])

    def forward(self, features: Tensor, bags: Sequence[Bag], outputs: Tensor) -> Tensor:
        keys, known = self.project(features, bags), self.keys[:, 0]
        borders = torch.cat([known[:1] - 1, (known[1:] + known[:-1]) / 2, known[-1:] + 1])
        nearest = find_bins(borders[None], keys[:, 0].contiguous()[None])[0]
        is_known = (self.keys[nearest] - keys).abs().amax(1, keepdim=True) < _TOLERANCE
        return torch.where(is_known, self.answers[nearest], outputs)


def recurring_inputs(job: Job) -> np.ndarray:
    """List the inputs to recall, the commonest if there are too many."""
    if not job.sample.is_lookup:
        return np.empty(0, np.int64)
    counts = np.bincount(job.sample.inputs, job.sample.counts)
    commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts > 1.5)]
    return commonest[: _limits.RECALLED_VALUES // (job.target.n_outputs + 3)]
