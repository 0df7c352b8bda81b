"""Fit or update the linear models of an ensemble, before its networks train."""

import time
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._linear import recipe
from sknumembed._linear.dense import fit_dense
from sknumembed._linear.folds import CrossFit
from sknumembed._linear.sparse import fit_sparse, update_sparse
from sknumembed._linear.terms import Bag, Linear, Vector
from sknumembed._training.holdout import holds_a_whole_class
from sknumembed._training.model import Job
from sknumembed._training.recipe import MIN_ROWS_TO_HOLD_OUT


def fit_linear(
    linear: Linear, features: Tensor, bags: Sequence[Bag], job: Job, folds: np.ndarray
) -> list[Tensor]:
    """Return the terms' sums for the training rows, each from a model that has not seen the row.

    Only a row whose fold is -1 gets its sums from the final model.
    """
    if linear.solver is None or not linear.terms[-1].table.weight.requires_grad:
        return linear.forward(features, bags)
    for term in linear.terms:
        if isinstance(term, Vector):
            term.standardize(features)
    matrices = [t.lookup(features, bags).as_matrix(len(t.evidence)) for t in linear.terms]
    is_update = job.is_update
    if linear.solver == "dense":
        n_used = int(sum(np.count_nonzero(np.bincount(matrix.indices)) for matrix in matrices))
        is_update |= len(folds) * n_used > _limits.DENSE_CELLS  # a warm start may bring many rows
    now = time.monotonic()
    rows = CrossFit(
        job.target,
        torch.from_numpy(job.targets),
        torch.from_numpy(job.weights),
        job.constant,
        np.full_like(folds, -1) if is_update else folds,
        job.seed,
        now + recipe.TIME_SHARE * (job.deadline - now),
        job.sample.is_totals,
    )
    if is_update:
        if not linear.terms[0].evidence.any() and not linear.terms[0].table.weight.any():
            linear.terms[0].table.weight.copy_(job.constant)
        rate = min(1, job.auto["learning_rate"] / 1e-3)  # a tiny rate holds this path still too
        return update_sparse(linear, matrices, rows, rate)
    sums = (fit_dense if linear.solver == "dense" else fit_sparse)(linear, matrices, rows)
    if (folds < 0).any():
        in_sample = linear.forward(features, bags)
        is_held = torch.from_numpy(folds >= 0)[:, None]
        sums = (
            [own.where(is_held, other) for own, other in zip(sums, in_sample, strict=True)]
            if sums
            else in_sample
        )
    return sums


def assign_folds(job: Job) -> np.ndarray:
    """Deal the rows, or their groups, to the folds in turn, class by class."""
    first = np.unique(job.sample.units, return_index=True)[1]
    if len(job.targets) < MIN_ROWS_TO_HOLD_OUT or len(first) < 2:
        return np.full(len(job.targets), -1)
    if job.sample.is_totals and not job.auto["early_stopping"]:  # each input has its own rate
        return np.full(len(job.targets), -1)
    classes = job.targets[first] if job.targets.ndim == 1 else np.zeros(len(first))
    order = np.lexsort([np.random.default_rng(job.seed).random(len(first)), classes])
    folds = np.argsort(order) % recipe.N_FOLDS
    if job.target.is_discrete:  # a copy without a class would say nothing of the model with it
        folds[
            holds_a_whole_class(
                job.sample.units, job.target.for_scorers(torch.from_numpy(job.targets)).numpy()
            )
        ] = -1
    return np.asarray(folds[job.sample.units])
