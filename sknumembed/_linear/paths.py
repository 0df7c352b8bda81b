"""A linear model as a path that is solved before the networks train."""

import time
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit.ledger import Ledger
from sknumembed._fit.model import Model, PathInputs, SolvedPath
from sknumembed._fit.plan import Job
from sknumembed._linear import recipe
from sknumembed._linear.dense import fit_dense
from sknumembed._linear.folds import CrossFit
from sknumembed._linear.sparse import fit_sparse, update_sparse
from sknumembed._linear.terms import Bag, Linear, Vector


@dataclass
class LinearPath(SolvedPath):
    """Fits `linear` with its own solver. Either kind is updated by one pass of gradient steps."""

    linear: Linear

    def fit(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        if self._is_fixed():
            return self._sums(inputs)
        matrices, folds = self._matrices(inputs), inputs.folds
        if self.linear.solver == "dense":
            n_used = sum(np.count_nonzero(np.bincount(matrix.indices)) for matrix in matrices)
            if len(folds) * int(n_used) > _limits.DENSE_CELLS:  # a warm start may bring many rows
                return self.update(inputs, job)
        solve = fit_dense if self.linear.solver == "dense" else fit_sparse
        sums = solve(self.linear, matrices, cross_fit(job, folds))
        if (folds >= 0).all():
            return sums
        in_sample = self._sums(inputs)
        is_held = torch.from_numpy(folds >= 0)[:, None]
        pairs = zip(sums or in_sample, in_sample, strict=True)
        return [out_of_fold.where(is_held, own) for out_of_fold, own in pairs]

    def update(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        if self._is_fixed():
            return self._sums(inputs)
        matrices, intercept = self._matrices(inputs), self.linear.terms[0]
        if not intercept.evidence.any() and not intercept.table.weight.any():
            intercept.table.weight.copy_(job.constant)
        rows = cross_fit(job, np.full_like(inputs.folds, -1))
        return update_sparse(self.linear, matrices, rows, update_rate(job))

    def _sums(self, inputs: PathInputs) -> list[Tensor]:
        return self.linear.forward(inputs.features, list(map(Bag.of_rows, inputs.bags)))

    def _is_fixed(self) -> bool:
        """Topics are learnt without the target, and a callback may have frozen any path."""
        return self.linear.solver is None or not self.linear.terms[-1].table.weight.requires_grad

    def _matrices(self, inputs: PathInputs) -> list[sparse.csr_array]:
        for term in self.linear.terms:
            if isinstance(term, Vector):
                term.standardize(inputs.features)
        features, bags = inputs.features, list(map(Bag.of_rows, inputs.bags))
        return [t.lookup(features, bags).as_matrix(len(t.evidence)) for t in self.linear.terms]


@dataclass
class SparsePath(LinearPath):
    """A path over rare features. It learns each row once, and keeps its first sums in a ledger."""

    model: Model

    def fit(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        sums = super().fit(inputs, job)
        self.model.ledger = Ledger().with_rows(job.sample.keys[: _limits.LEDGER_FIT_ROWS], sums)
        return sums

    def update(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        ledger, keys = self.model.ledger, job.sample.keys
        sums = super().update(inputs, replace(job, weights=job.weights * ~ledger.knows(keys)))
        self.model.ledger = ledger.with_rows(keys, sums)
        return ledger.recalled(keys, sums)


def update_rate(job: Job) -> float:
    """Return a factor on an update, so that a tiny learning rate holds the solved paths still."""
    return float(min(1, job.plan.auto["learning_rate"] / 1e-3))


def cross_fit(job: Job, folds: np.ndarray) -> CrossFit:
    now = time.monotonic()
    return CrossFit(
        job.target,
        torch.from_numpy(job.targets),
        torch.from_numpy(job.weights),
        job.constant,
        folds,
        job.plan.seed,
        now + recipe.TIME_SHARE * (job.plan.deadline - now),
        job.sample.is_totals,
    )
