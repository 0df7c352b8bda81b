"""Fit a linear model: as a path to the target, or as topics without it."""

import time
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit.left_out import FOLDS
from sknumembed._fit.plan import Job
from sknumembed._paths.base import PathInputs, SolvedPath
from sknumembed._paths.linear import recipe
from sknumembed._paths.linear.dense import fit_dense
from sknumembed._paths.linear.folds import CrossFit, recalibrate
from sknumembed._paths.linear.sparse import fit_sparse, update_sparse
from sknumembed._paths.linear.terms import Bag, Cells, Linear, Ngrams, Vector, total
from sknumembed.encoding._hashing import scramble


@dataclass
class LinearPath(SolvedPath):
    """Fits `linear` with its own solver. Either kind is updated by one pass of gradient steps."""

    linear: Linear

    def fit(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        if self._is_fixed():
            return self._sums(inputs)
        linear, matrices, folds = self.linear, self._matrices(inputs), job.plan.split.folds
        if linear.solver == "dense":
            n_used = sum(np.count_nonzero(np.bincount(matrix.indices)) for matrix in matrices)
            if len(folds) * int(n_used) > _limits.DENSE_CELLS:  # a warm start may bring many rows
                return self.update(inputs, job)
            sums = fit_dense(linear, matrices, cross_fit(job, folds))
        else:
            sums = self._fit_sparse(matrices, folds, job)
        if (folds >= 0).all():
            return sums
        in_sample = self._sums(inputs)
        is_held = torch.from_numpy(folds >= 0)[:, None]
        pairs = zip(sums or in_sample, in_sample, strict=True)
        return [out_of_fold.where(is_held, own) for out_of_fold, own in pairs]

    def update(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        # The dense path was solved under a penalty. Updates have none, so further passes over the
        # same rows would only overfit.
        if self._is_fixed() or (self.linear.solver == "dense" and job.sample.is_further_pass):
            return self._sums(inputs)
        matrices, intercept = self._matrices(inputs), self.linear.terms[0]
        if not intercept.evidence.any() and not intercept.table.weight.any():
            intercept.set_copies(job.constant.expand_as(intercept.copies()))
        rows = self._by_input(job, True)
        self._note_folds(rows, job)
        sums = update_sparse(self.linear, matrices, rows)
        if rows.n_folds and job.share_of_rows < 1:
            _temper(self.linear, sums, rows, min(1, recipe.TEMPERING * job.share_of_rows))
        return sums

    def _fit_sparse(
        self, matrices: list[sparse.csr_array], folds: np.ndarray, job: Job
    ) -> list[Tensor]:
        linear = self.linear
        rows = self._by_input(job, folds >= 0)
        sums = fit_sparse(linear, matrices, rows)
        self._note_folds(rows, job)
        if not job.sample.is_grouped:
            return sums
        # The outputs of this fit must come from copies that leave whole groups out. Later calls
        # know no groups, so the stored copies remain those whose folds a hash of the input chooses.
        kept = {name: x.clone() for name, x in linear.named_buffers() if ".fold_" in name}
        folds = np.where(folds < 0, folds, folds % linear.n_folds)
        sums = fit_sparse(linear, matrices, cross_fit(job, folds, linear.n_folds))
        linear.load_state_dict(kept, strict=False)
        return sums

    def _by_input(self, job: Job, is_held: np.ndarray | bool) -> CrossFit:
        """Choose each row's fold by a hash of its input, or in turn if equal rows may be split."""
        sample, n_folds = job.sample, self.linear.n_folds
        if not n_folds:
            return cross_fit(job, np.full(len(job.y), -1))
        # The rows of an input are sorted by their targets. Dealt in that order, a row would share
        # its fold with one of the opposite target, and its score would give its own target away.
        shuffled = np.lexsort([scramble(np.arange(len(job.y))), sample.input_hashes])
        dealt = sample.units if sample.is_aggregated else np.argsort(shuffled)
        own = self.linear.folds_of(torch.from_numpy(sample.input_hashes)).numpy()
        folds = np.where(sample.is_whole_input, own, dealt)
        return cross_fit(job, np.where(is_held, folds % n_folds, -1), n_folds)

    def _note_folds(self, rows: CrossFit, job: Job) -> None:
        if job.left_out is not None and self.linear.n_folds:
            job.left_out[FOLDS] = torch.from_numpy(rows.folds)

    def _sums(self, inputs: PathInputs) -> list[Tensor]:
        return self.linear.forward(inputs.features, list(map(Bag.of_rows, inputs.bags)))

    def _is_fixed(self) -> bool:
        """Tell whether there is nothing to fit: the model gives topics, or a callback froze it."""
        return self.linear.solver is None or not self.linear.terms[-1].table.weight.requires_grad

    def _matrices(self, inputs: PathInputs) -> list[sparse.csr_array]:
        for term in self.linear.terms:
            if isinstance(term, Vector):
                term.standardize(inputs.features)
        features, bags = inputs.features, list(map(Bag.of_rows, inputs.bags))
        return [t.lookup(features, bags).as_matrix(len(t.evidence)) for t in self.linear.terms]


def _temper(linear: Linear, sums: list[Tensor], rows: CrossFit, share: float) -> None:
    """Scale the path down, by this share of what its out-of-fold `sums` ask for.

    Each pass over the same rows fits them more closely, and would leave the path too sure.
    """
    found = rows.calibrate(total(sums), np.arange(len(rows.folds)))[1]
    if found.weights < 1:
        weights, offsets = 1 + share * (found.weights - 1), share * found.offsets
        recalibrate(linear, sums, replace(found, weights=weights, offsets=offsets))


def cross_fit(job: Job, folds: np.ndarray, n_folds: int = 0) -> CrossFit:
    now = time.monotonic()
    return CrossFit(
        job.target,
        torch.from_numpy(job.targets),
        torch.from_numpy(job.weights),
        job.constant,
        folds,
        n_folds or int(folds.max()) + 1,
        job.plan.seed,
        now + recipe.TIME_SHARE * (job.plan.deadline - now),
        job.sample.is_aggregated,
    )


def learn_topics(term: Cells, bag: sparse.csr_array) -> None:
    """Fit the topics of a bag: a truncated SVD over its commonest ids, without the target."""
    common = bag[:: 1 + bag.shape[0] // recipe.TOPIC_ROWS, : recipe.TOPIC_ROWS]
    if isinstance(term, Ngrams):
        # Rare n-grams are left out. They would give a training text topics that no new text gets.
        is_common = np.bincount(common.indices, minlength=common.shape[1]) >= recipe.MIN_TOPIC_ROWS
        term.relevance.weight[: len(is_common), 0] = torch.from_numpy(is_common)
        term.limit_scales(term.row_scales(Bag.of_rows(common)))
        common = normalize(common.multiply(is_common).tocsr())
    if common.count_nonzero():
        _, sizes, topics = randomized_svd(common, term.table.embed_dim, n_iter=2, random_state=0)
        topics = topics[sizes > 1e-3 * sizes[0]].T
        spreads = np.maximum((common @ topics).std(0), 0.02)
        table = torch.from_numpy(topics * recipe.TOPIC_GAIN / spreads)
        term.table.weight[: len(table), : table.shape[1]] = table
