"""Fit a linear model over sparse features by stochastic gradient descent on the target's loss."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from skorch import NeuralNet
from torch import Tensor, nn

from sknumembed._paths.linear import recipe
from sknumembed._paths.linear.folds import CrossFit, recalibrate
from sknumembed._paths.linear.terms import Bag, Linear, Ngrams, inverse_lengths, total, with_signs
from sknumembed._targets.calibration import dispersion
from sknumembed._training.batches import split_evenly
from sknumembed._training.network import DTYPE
from sknumembed.encoding._sources import MIN_SOURCES
from sknumembed.layers import BagEmbedding


@dataclass
class Slice:
    """One term's features in one batch, by row and by feature. `ids` lists those that occur."""

    ids: Tensor
    by_row: Bag  # of places in `ids`
    of_table: Bag  # the same, of the table's rows
    by_feature: Bag
    scales: Any  # of each row in each copy, (rows, copies, 1); None if the term has no n-grams

    @classmethod
    def of(cls, matrix: sparse.csr_array, relevance: Tensor | None) -> "Slice":
        columns = matrix.tocsc()
        ids = np.flatnonzero(np.diff(columns.indptr)).astype(np.int32)
        places = np.empty(matrix.shape[1], np.int32)
        places[ids] = np.arange(len(ids))
        by_row = _bag(places[matrix.indices], matrix.indptr[:-1], matrix.data)
        of_table = by_row._replace(
            ids=torch.from_numpy(matrix.indices.astype(np.int32, copy=False))
        )
        by_feature = _bag(columns.indices, columns.indptr[ids], columns.data)
        scales = None
        if relevance is not None:
            squares = by_row._replace(weights=by_row.weights.square())
            scales = inverse_lengths(squares.times(relevance[ids]))[..., None]
        return cls(torch.from_numpy(ids).long(), by_row, of_table, by_feature, scales)

    def times(self, weights: Tensor, is_whole_table: bool = False) -> Tensor:
        """Map (ids, copies, outputs) to (rows, copies, outputs)."""
        sums = (self.of_table if is_whole_table else self.by_row).times(weights)
        return sums if self.scales is None else sums.mul_(self.scales)

    def transposed_times(self, values: Tensor) -> Tensor:
        return self.by_feature.times(values if self.scales is None else values * self.scales)

    def squares(self, weights: Tensor) -> Tensor:
        """Add up each feature's squared inputs, for rows of `weights` (rows, copies)."""
        weights = weights if self.scales is None else weights * self.scales[..., 0].square()
        return self.by_feature._replace(weights=self.by_feature.weights.square()).times(weights)


Batch = tuple[np.ndarray, list[Slice]]


class Copies(nn.Module):
    """The tables of all copies side by side, so that one lookup serves them all."""

    def __init__(self, starts: list[Tensor]) -> None:
        super().__init__()
        self.shape = starts[0].shape[1:]
        self.tables: Any = nn.ModuleList(
            BagEmbedding(len(start), math.prod(self.shape), init="zeros", dtype=DTYPE)
            for start in starts
        ).requires_grad_(False)
        for weights, start in zip(self.weights, starts, strict=True):
            weights.copy_(start)

    @property
    def weights(self) -> list[Tensor]:
        return [table.weight.unflatten(1, self.shape) for table in self.tables]

    def forward(self, slices: list[Slice]) -> list[Tensor]:
        """Return each term's sums, (rows, copies, outputs)."""
        return [part.times(table, True) for part, table in zip(slices, self.weights, strict=True)]


class LinearNet(NeuralNet):
    """Trains `Copies` on a list of batches. Their gradient is known, so autograd is not needed."""

    def __init__(self, module: Copies, rows: CrossFit, **kwargs: Any) -> None:
        super().__init__(module, criterion=nn.Identity, train_split=None, **kwargs)
        self.rows = rows
        self.rng_ = np.random.default_rng(rows.seed)
        self.steps_: list[Tensor] = []  # for each feature of each term, (features, copies)
        self.smoothing_, self.decays_ = 0.0, True
        self.before_: dict[int, list[Tensor]] = {}  # a batch's sums before it was learnt

    def initialize_optimizer(self, triggered_directly: bool | None = None) -> "LinearNet":
        return self

    def get_default_callbacks(self) -> list[Any]:
        return []

    def get_split_datasets(self, X: list[Batch], y: None = None, **_: Any) -> tuple[Any, None]:
        return X, None

    def get_iterator(self, dataset: list[Batch], training: bool = False) -> Iterator[Any]:
        for done, number in enumerate(self.rng_.permutation(len(dataset))):
            rate = 1 - done / len(dataset) * self.decays_  # so that each epoch ends settled
            yield dataset[number][0], (number, dataset[number][1], rate)
            if self.decays_ and time.monotonic() > self.rows.deadline:
                return

    def train_step(self, batch: Any, **_: Any) -> dict[str, Any]:
        rows, (number, slices, rate) = batch
        data, sums = self.rows, self.module_(slices)
        if not self.decays_:
            self.before_[number] = sums
        outputs, targets = total(sums), data.targets[rows]
        first, second = data.target.derivatives(outputs.transpose(0, 1), targets)
        if self.smoothing_:
            first -= (
                self.smoothing_
                * data.target.derivatives(data.constant.float().expand_as(first[0]), targets)[0]
            )
        weights = data.copy_weights[rows][..., None]
        gradient = first.transpose(0, 1) * weights
        moves = [
            part.transposed_times(gradient).mul_(steps.index_select(0, part.ids)[..., None])
            for part, steps in zip(slices, self.steps_, strict=True)
        ]

        # The step is cut off at the minimum of the batch's loss, which keeps it stable under any
        # loss and any weights.
        change = total([part.times(move) for part, move in zip(slices, moves, strict=True)])
        curvature = second.maximum(first.abs() / recipe.MAX_MOVE).transpose(0, 1) * weights
        reach = (gradient * change).sum((0, 2)) / (curvature * change.square()).sum((0, 2))
        factors = reach.nan_to_num(0).clamp(0, 1)[:, None] * -rate
        for part, table, move in zip(slices, self.module_.weights, moves, strict=True):
            table.index_add_(0, part.ids, move.mul_(factors))
        return {"loss": data.target.loss(outputs[:, -1], targets).mean(), "y_pred": outputs}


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
    copies = Copies([zero.expand(len(term.evidence), -1, -1) for term in linear.terms])
    copies.weights[0].add_(rows.constant)
    # Features that these rows lack keep what an earlier fit gave them.
    are_seen = [squares[:, -1] > 0 for squares in evidence]
    pairs = zip(linear.terms, are_seen, strict=True)
    earlier = [(term.fold_weights[~seen], term.table.weight[~seen]) for term, seen in pairs]
    net = LinearNet(copies, rows).initialize()
    net.smoothing_ = recipe.LABEL_SMOOTHING * (rows.target.is_discrete and not rows.are_totals)
    curvature, noise = _curvature_and_noise(rows)
    crowding = [recipe.CROWDING * curvature * part / len(batches) for part in evidence]

    judged = np.flatnonzero(rows.folds >= 0)
    held = [batch for batch in batches if (rows.folds[batch[0]] >= 0).any()]
    lowest, blend, sums = math.inf, None, []
    for number, step in enumerate(recipe.STEPS):
        steps = _steps(step / noise, relevance, crowding)
        net.steps_ = [own * known for own, known in zip(steps, are_known, strict=True)]
        net.fit_loop(batches, epochs=1)
        now = _gather(held, [copies(slices) for _, slices in held], rows) if held else []
        loss, found = rows.calibrate(total(now)[judged], judged) if held else (lowest, None)
        if loss > 1.001 * lowest:
            break
        has_settled = loss > (1 - recipe.MIN_GAIN) * lowest
        lowest, blend, sums = min(loss, lowest), found, now
        for term, weights in zip(linear.terms, copies.weights, strict=True):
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


def update_sparse(
    linear: Linear, matrices: list[sparse.csr_array], rows: CrossFit, rate: float
) -> list[Tensor]:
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
    copies = Copies([term.copies() for term in linear.terms])
    net, curvature = LinearNet(copies, rows).initialize(), _curvature_and_noise(rows)[0]
    stiffness = [
        curvature * (term.evidence.clamp(max=recipe.MEMORY)[:, None] + new)
        for term, new in zip(linear.terms, evidence, strict=True)
    ]
    net.steps_ = [rate * steps for steps in _steps(float(linear.step), relevance, stiffness)]
    net.decays_ = False
    net.fit_loop(batches, epochs=1)
    for term, weights, new in zip(linear.terms, copies.weights, evidence, strict=True):
        term.set_copies(with_signs(weights.transpose(0, 1), term.signs()).transpose(0, 1))
        term.evidence += new[:, -1]
    return _gather(batches, [net.before_[number] for number in range(len(batches))], rows)


def _known_to_copies(matrix: sparse.csr_array, rows: CrossFit) -> Tensor:
    """Mark the features that enough of each copy's own rows have, (features, copies).

    A feature of a single training row is not stored, so it cannot help a new row. Nor must it help
    a left-out one.
    """
    totals = np.bincount(matrix.indices, minlength=matrix.shape[1])[:, None]
    in_folds = (matrix[rows.folds == copy].indices for copy in range(rows.n_copies))
    left_out = np.column_stack([np.bincount(ids, minlength=len(totals)) for ids in in_folds])
    return torch.from_numpy(totals - left_out >= np.minimum(totals, MIN_SOURCES))


def _make_batches(
    matrices: list[sparse.csr_array], relevance: Sequence[Tensor | None], rows: CrossFit
) -> tuple[list[Batch], list[Tensor]]:
    """Deal the rows into batches, and add up each feature's squared inputs in each copy."""
    order = np.random.default_rng(rows.seed).permutation(len(rows.folds))
    if rows.are_totals:  # the rows of one input are neighbours, and must share a batch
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


def _gather(batches: list[Batch], sums: list[list[Tensor]], rows: CrossFit) -> list[Tensor]:
    """Put the batches' out-of-fold sums in the order of the rows. Other rows get the constant."""
    shape = len(rows.folds), rows.target.n_outputs
    result = [torch.zeros(shape, dtype=DTYPE) for _ in sums[0]]
    result[0] += rows.constant
    for (chosen, _), parts in zip(batches, sums, strict=True):
        for whole, part in zip(result, parts, strict=True):
            whole[chosen] = rows.out_of_fold(part, chosen)
    return result


def _bag(ids: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> Bag:
    ids, offsets = ids.astype(np.int32, copy=False), offsets.astype(np.int32, copy=False)
    return Bag(*map(torch.from_numpy, (ids, offsets, weights)))


def naive_bayes_ratios(matrix: sparse.csr_array, rows: CrossFit) -> Tensor:
    """Return (n-grams, copies), each from the copy's own rows, and 0 for an n-gram that they lack.

    The ratio grows with how unevenly the n-gram falls over the classes.
    """
    classes = sparse.diags_array(rows.weights.numpy()) @ _classes(rows)
    present = sparse.csr_array(
        (np.ones_like(matrix.data), matrix.indices, matrix.indptr), matrix.shape
    )
    everywhere = classes.T.tocsr() @ present
    ratios = np.zeros((rows.n_copies, matrix.shape[1]), np.float32)
    for copy, own in enumerate(ratios):
        held = np.flatnonzero(rows.folds == copy)
        counts = everywhere - classes[held].T.tocsr() @ present[held]
        totals = counts.sum(axis=1)
        n_classes = max(2, int(np.count_nonzero(totals)))
        scales = totals.sum() / n_classes / np.maximum(totals, 1) / recipe.COUNT_PRIOR
        logs = np.log1p(counts.data * np.repeat(scales, np.diff(counts.indptr)), dtype=np.float32)
        np.maximum.at(own, counts.indices, logs)
        contrast = own - np.bincount(counts.indices, logs, len(own)) / n_classes
        own[:] = (own > 0) * (recipe.RATIO_FLOOR + contrast)
    return torch.from_numpy(ratios.T.copy())


def _classes(rows: CrossFit) -> sparse.csr_array:
    """Mark the outputs that each row would raise above the constant, and last, if there is none."""
    parts = []
    for targets in rows.targets.split(4096):
        raises = rows.target.derivatives(rows.constant.expand(len(targets), -1), targets)[0] < 0
        parts.append(sparse.csr_array(torch.cat([raises, ~raises.any(1, keepdim=True)], 1).numpy()))
    return sparse.vstack(parts, "csr", np.float32)
