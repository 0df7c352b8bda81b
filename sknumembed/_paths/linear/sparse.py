"""Fit a linear model over sparse features by stochastic gradient descent on the target's loss."""

import math
import time
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed._paths.linear import recipe
from sknumembed._paths.linear.descent import Slice, SlicedBatch, SparseDescent
from sknumembed._paths.linear.folds import CrossFit, recalibrate
from sknumembed._paths.linear.relevance import naive_bayes_ratios
from sknumembed._paths.linear.terms import Linear, Ngrams, total, with_signs
from sknumembed._targets.calibration import dispersion
from sknumembed._training.batches import split_evenly
from sknumembed._training.network import DTYPE
from sknumembed.encoding._sources import MIN_SOURCES


def fit_sparse(linear: Linear, matrices: list[sparse.csr_array], rows: CrossFit) -> list[Tensor]:
    """Fit the features that `matrices` hold afresh, and return each term's out-of-fold sums.

    The sums of a row that is in no fold are not meaningful.
    """
    are_known = [_known_to_copies(matrix, rows) for matrix in matrices]
    relevance = [
        naive_bayes_ratios(matrix, rows) * known if isinstance(term, Ngrams) else None
        for term, matrix, known in zip(linear.terms, matrices, are_known, strict=True)
    ]
    batches, evidence = _make_batches(matrices, relevance, rows)
    zero = torch.zeros(rows.n_copies, linear.width, dtype=DTYPE)
    smoothing = recipe.LABEL_SMOOTHING * (rows.target.is_discrete and not rows.are_aggregated)
    starts = [zero.expand(len(term.evidence), -1, -1) for term in linear.terms]
    descent = SparseDescent(starts, rows, smoothing)
    descent.tables[0].add_(rows.constant)
    # Features that these rows lack keep what an earlier fit gave them.
    are_seen = [squares[:, -1] > 0 for squares in evidence]
    pairs = zip(linear.terms, are_seen, strict=True)
    earlier = [(term.fold_weights[~seen], term.table.weight[~seen]) for term, seen in pairs]
    curvature, noise = _curvature_and_noise(rows)
    crowding = [recipe.CROWDING * curvature * part / len(batches) for part in evidence]

    judged = np.flatnonzero(rows.folds >= 0)
    held = [batch for batch in batches if (rows.folds[batch[0]] >= 0).any()]
    lowest, blend, sums = math.inf, None, []
    for number, step in enumerate(recipe.STEPS):
        steps = _steps(step / noise, relevance, crowding)
        steps = [own * known for own, known in zip(steps, are_known, strict=True)]
        descent.run_epoch(batches, steps)
        now = _gather(held, [descent.sums(slices) for _, slices in held], rows) if held else []
        loss, found = rows.calibrate(total(now)[judged], judged) if held else (lowest, None)
        if loss > 1.001 * lowest:
            break
        has_settled = loss > (1 - recipe.MIN_GAIN) * lowest
        lowest, blend, sums = min(loss, lowest), found, now
        for term, weights in zip(linear.terms, descent.tables, strict=True):
            term.set_copies(weights)
        linear.step.fill_(sum(recipe.STEPS[: number + 1]) / 2 / noise)
        if has_settled or time.monotonic() > rows.deadline:
            break

    for term, seen, squares, ratios in zip(
        linear.terms, are_seen, evidence, relevance, strict=True
    ):
        term.evidence[seen] = squares[seen, -1]
        if ratios is not None:
            term.set_relevance(ratios.where(seen[:, None], term.relevance_by_copy()))
    for number, term in enumerate(linear.terms):
        if isinstance(term, Ngrams) and held:
            scales = [rows.out_of_fold(parts[number].scales, chosen) for chosen, parts in held]
            term.limit_scales(torch.cat(scales))
    if blend is not None:
        recalibrate(linear, sums, blend)
    for term, old, seen in zip(linear.terms, earlier, are_seen, strict=True):
        term.fold_weights[~seen], term.table.weight[~seen] = old
    return sums


def update_sparse(linear: Linear, matrices: list[sparse.csr_array], rows: CrossFit) -> list[Tensor]:
    """Make one pass, which moves a weight the less the more evidence it has had.

    Return each term's sums. Every row is scored before it is learnt, and by its own fold's copy,
    which has not learnt it in an earlier pass either.
    """
    relevance: list[Tensor | None] = []
    for term, matrix in zip(linear.terms, matrices, strict=True):
        known = term.relevance_by_copy() if isinstance(term, Ngrams) else None
        if known is not None:
            term.set_relevance(known := known.where(known > 0, naive_bayes_ratios(matrix, rows)))
        relevance.append(known)
    batches, evidence = _make_batches(matrices, relevance, rows)
    descent = SparseDescent([term.copies() for term in linear.terms], rows)
    curvature = _curvature_and_noise(rows)[0]
    stiffness = [
        curvature * (term.evidence.clamp(max=recipe.MEMORY)[:, None] + new)
        for term, new in zip(linear.terms, evidence, strict=True)
    ]
    steps = _steps(float(linear.step), relevance, stiffness)
    sums = descent.run_update(batches, steps)
    for term, weights, new in zip(linear.terms, descent.tables, evidence, strict=True):
        term.set_copies(with_signs(weights.transpose(0, 1), term.signs()).transpose(0, 1))
        term.evidence += new[:, -1]
    return _gather(batches, sums, rows)


def _known_to_copies(matrix: sparse.csr_array, rows: CrossFit) -> Tensor:
    """Mark the features that enough of each copy's own rows have, (features, copies).

    A feature of a single training row is not stored, so it cannot help a new row. Nor must it help
    a left-out one.
    """
    n_rows = np.bincount(matrix.indices, minlength=matrix.shape[1])[:, None]
    in_folds = (matrix[rows.folds == copy].indices for copy in range(rows.n_copies))
    left_out = np.column_stack([np.bincount(ids, minlength=matrix.shape[1]) for ids in in_folds])
    return torch.from_numpy(n_rows - left_out >= np.minimum(n_rows, MIN_SOURCES))


def _make_batches(
    matrices: list[sparse.csr_array], relevance: Sequence[Tensor | None], rows: CrossFit
) -> tuple[list[SlicedBatch], list[Tensor]]:
    """Deal the rows into batches, and add up each feature's squared inputs in each copy."""
    order = np.random.default_rng(rows.seed).permutation(len(rows.folds))
    if rows.are_aggregated:  # the rows of one input are neighbours, and must share a batch
        order.sort()
    # Put the validation rows together, so that scoring them need not visit every batch.
    order = order[np.argsort(rows.folds[order] < 0, kind="stable")]
    evidence = [torch.zeros(matrix.shape[1], rows.n_copies, dtype=DTYPE) for matrix in matrices]
    batches = []
    for chosen in split_evenly(order, recipe.batch_size(len(order), rows.target.n_outputs)):
        slices = [Slice.of(m[chosen], r) for m, r in zip(matrices, relevance, strict=True)]
        for part, squares in zip(slices, evidence, strict=True):
            squares[part.ids] += part.squares(rows.copy_weights[chosen])
        batches.append((chosen, slices))
    return batches, evidence


def _steps(
    step: float, relevance: Sequence[Tensor | None], stiffness: list[Tensor]
) -> list[Tensor]:
    """Give a rare feature `step` times its relevance, and a common one about 1 / `stiffness`."""
    free = [step if ratios is None else step * ratios for ratios in relevance]
    return [size / (1 + size * stiff) for size, stiff in zip(free, stiffness, strict=True)]


def _curvature_and_noise(rows: CrossFit) -> tuple[float, float]:
    """Measure the loss's curvature and its dispersion at the best constant."""
    sample = slice(None, None, 1 + len(rows.folds) * rows.target.n_outputs // 1_000_000)
    targets, weights = rows.targets[sample], rows.weights[sample, None]
    first, second = rows.target.derivatives(rows.constant.expand(len(targets), -1), targets)
    noise = max(1.0, float(dispersion(rows.target, first, second, weights)))
    return min(1.0, float(second.mean(0).max())), noise


def _gather(batches: list[SlicedBatch], sums: list[list[Tensor]], rows: CrossFit) -> list[Tensor]:
    """Put the batches' out-of-fold sums in the order of the rows. Other rows get the constant."""
    shape = len(rows.folds), rows.target.n_outputs
    result = [torch.zeros(shape, dtype=DTYPE) for _ in sums[0]]
    result[0] += rows.constant
    for (chosen, _), parts in zip(batches, sums, strict=True):
        for whole, part in zip(result, parts, strict=True):
            whole[chosen] = rows.out_of_fold(part, chosen)
    return result
