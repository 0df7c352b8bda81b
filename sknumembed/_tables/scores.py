"""Fit the linear model, and score the training rows without showing a row its own label.

The rows are cut into folds, so that each member's held-out rows lie within one. A head is fitted
for each pair of folds, on the other rows. A member gets each row's score from the head that has
seen neither that row's fold nor the member's. New rows are scored by the mean of all heads.
"""

from itertools import combinations

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from sknumembed._tables import recipe
from sknumembed._tables.linear import LinearModel
from sknumembed._tables.ridge import Design, Ridge
from sknumembed._training.model import Job
from sknumembed.encoding._scaling import Scaler


def fit(
    linear: LinearModel, features: Tensor, bags: list[sparse.csr_array], job: Job, is_new: bool
) -> tuple[Tensor, np.ndarray]:
    """Solve the tables afresh. Return outputs (folds, rows, outputs), and each member's fold."""
    if is_new:
        _learn_topics(linear, bags)
        _learn_targets(linear, job)
    outputs, member_folds = _cross_fit(linear, features, bags, job)
    if is_new and not job.is_streaming:  # a first chunk may be too small to show a spread
        _standardize(linear, outputs)
    return outputs.sub_(linear.standard[0]).mul_(linear.standard[1]), member_folds


def learn_ranges(linear: LinearModel, scaler: Scaler, features: Tensor) -> None:
    """Tell the model how to undo the scaler. A numeric feature's mean is set once it has varied."""
    columns = linear.spec.numeric
    ends = scaler.transform(np.nan_to_num([scaler.low[columns], scaler.high[columns]]), columns)
    gain, offset = scaler.gain[columns], scaler.offset[columns]
    inverse = np.where(gain > 0, 1 / np.maximum(gain, 1e-30), 0)
    limit = np.arcsinh(recipe.LINEAR_RANGE)
    is_new = linear.unsquash[1] == 0
    linear.unsquash[:4] = torch.tensor(
        np.array([offset, inverse, *((ends - offset) * inverse).clip(-limit, limit)])
    )
    linear.unsquash[4] += is_new * linear.numbers(features).mean(0)


def _learn_topics(linear: LinearModel, bags: list[sparse.csr_array]) -> None:
    """Give each bag's commonest rows their place along its main directions. No label is used."""
    for table, bag in zip(linear.weights()[3:], bags, strict=True):
        common = bag[:: 1 + bag.shape[0] // recipe.TOPIC_ROWS, : recipe.TOPIC_ROWS]
        if common.nnz:
            _, sizes, topics = randomized_svd(
                common, linear.spec.n_topics, n_iter=2, random_state=0
            )
            topics, first = topics[sizes > 1e-3 * sizes[0]], linear.spec.n_scores
            table[: topics.shape[1], first : first + len(topics)] = torch.from_numpy(topics.T)


def _learn_targets(linear: LinearModel, job: Job) -> None:
    n_targets, n_scores = linear.spec.n_targets, linear.spec.n_scores
    mapping = torch.eye(n_targets)
    if job.target.n_free < n_targets:  # two classes differ in one direction
        mapping = torch.tensor([[-(0.5**0.5)], [0.5**0.5]])
    elif n_scores < n_targets:
        mapping = torch.linalg.qr(torch.randn(n_targets, n_scores, generator=job.generator))[0]
    centre = job.weights @ job.target.as_matrix(job.targets) / job.weights.sum()
    linear.target_map.copy_(torch.column_stack([mapping, torch.from_numpy(centre)]))


def _cross_fit(
    linear: LinearModel, features: Tensor, bags: list[sparse.csr_array], job: Job
) -> tuple[Tensor, np.ndarray]:
    design, targets = _design(linear, features, bags, n_own=1), _targets(linear, job)
    n_folds = recipe.count_folds(linear.spec.n_scores, design.rest.nnz + design.dense.numel())
    in_fold, member_folds = _folds(job, n_folds)
    heads = torch.tensor(list(combinations(range(n_folds), 2)))
    weights, is_unseen = torch.from_numpy(job.weights)[:, None], in_fold[heads].any(1).T
    ridge = Ridge(design, targets, weights * ~is_unseen)
    scales = _penalty_scales(linear, ridge, targets)
    penalty = ridge.search(scales, weights.sqrt() * is_unseen)  # lest one heavy row decide
    sizes = linear.spec.table_sizes
    _add(linear, ridge.weights.mean(1), (ridge.curvature + penalty * scales).mean(1), keep=False)

    # Each row's share of each head, for members of each fold.
    has_fold = (heads == torch.arange(n_folds)[:, None, None]).any(2).float()  # (folds, heads)
    first_fold = in_fold.float().argmax(0)
    parts = zip(_blocks(design, sizes), ridge.weights.split(sizes), strict=True)
    scores = [torch.from_numpy(x @ w.flatten(1).numpy()).view(-1, *w.shape[1:]) for x, w in parts]
    first = linear.spec.n_scores
    topics = [
        bag @ table[:, first:].numpy()
        for bag, table in zip(bags, linear.weights()[3:], strict=True)
    ]
    outputs = []
    for own, is_inside in zip(has_fold, in_fold, strict=True):
        shares = own * has_fold[torch.where(is_inside, 0, first_fold)].maximum(is_inside[:, None])
        shares = (shares / shares.sum(1, keepdim=True)).unsqueeze(2)
        numbers, *rest = ((score * shares).sum(1) for score in scores)
        texts = [
            torch.hstack([s, torch.from_numpy(t)]) for s, t in zip(rest[2:], topics, strict=True)
        ]
        outputs.append(linear.assemble(numbers, rest[:2], texts))
    return torch.stack(outputs), member_folds


def _standardize(linear: LinearModel, outputs: Tensor) -> None:
    """Centre the outputs, and give each part a spread of 1."""
    spread, total = outputs[0].std(0, correction=0), outputs[0, :, -linear.spec.n_scores :]
    # A share that says next to nothing stays small.
    floor = 0.1 * total.std(0, correction=0).mean() + 1e-4
    is_topic = [name.startswith("topic") for _, name in linear.spec.input_names()]
    gain = torch.tensor(
        [recipe.TOPIC_GAIN if topic else 1 for topic in is_topic] + [1] * total.shape[1]
    )
    linear.standard.copy_(torch.stack([outputs[0].mean(0), gain / spread.clamp(min=floor)]))


def first_head(linear: LinearModel, job: Job) -> tuple[Tensor, Tensor]:
    """Return the weights and biases that turn the total score into outputs, to first order."""
    mapping, centre = linear.target_map[:, :-1].T.double(), linear.target_map[:, -1].double()
    if job.target.is_discrete:  # a class that has not come yet may still come
        centre = centre.clamp(0.5 / len(job.targets), 1 - 0.5 / len(job.targets))
    ends = [job.target.baseline(centre + h * mapping, centre.new_ones(1)) for h in (-1e-9, 1e-9)]
    slopes = ((ends[1] - ends[0]) / 2e-9).T.float()
    mean, scale = linear.standard[:, -linear.spec.n_scores :]
    return slopes / scale, job.target.start(job.targets, job.weights) + slopes @ mean


def update(linear: LinearModel, features: Tensor, bags: list[sparse.csr_array], job: Job) -> None:
    """Fit the tables to a further chunk, moving each row the less the better it is known."""
    design, sizes = _design(linear, features, bags, n_own=0), linear.spec.table_sizes
    weights = torch.cat([table[:, : linear.spec.n_scores] for table in linear.weights()])
    errors = _targets(linear, job) - design.times(weights)
    ridge = Ridge(design, errors, torch.from_numpy(job.weights)[:, None])
    known = torch.cat([row[:size] for row, size in zip(linear.precision, sizes, strict=True)])
    known = known.clamp(recipe.STREAM_PENALTY, recipe.STREAM_MEMORY).view(-1, 1, 1)
    ridge.refine(known, 2 * recipe.RIDGE_STEPS)
    _add(linear, ridge.weights[:, 0], (known + ridge.curvature)[:, 0], keep=True)


def _add(linear: LinearModel, weights: Tensor, precision: Tensor, keep: bool) -> None:
    sizes = linear.spec.table_sizes
    parts = linear.weights(), linear.precision, weights.split(sizes), precision.split(sizes)
    for table, known, new_weights, new_precision in zip(*parts, strict=True):
        table[:, : linear.spec.n_scores].mul_(keep).add_(new_weights)
        known[: len(table)] = new_precision[:, 0]


def _design(
    linear: LinearModel, features: Tensor, bags: list[sparse.csr_array], n_own: int
) -> Design:
    n_rows, levels = len(features), linear.level_bags(features)
    blocks = [sparse.csr_array((n_rows, size), dtype="f") for size in linear.spec.table_sizes[1:3]]
    for number, (ids, _, weights) in enumerate(levels):
        entries = (
            weights.flatten().numpy(),
            ids.flatten().numpy(),
            np.arange(n_rows + 1) * ids.shape[1],
        )
        blocks[number] = sparse.csr_array(entries, shape=blocks[number].shape)
    return Design(
        linear.dense(features, levels, n_own), sparse.hstack([*blocks, *bags], "csr", np.float32)
    )


def _blocks(design: Design, sizes: list[int]) -> list[np.ndarray | sparse.csr_array]:
    ends = np.cumsum(sizes[1:])
    rest = (design.rest[:, end - size : end] for size, end in zip(sizes[1:], ends, strict=True))
    return [design.dense.numpy(), *rest]


def _targets(linear: LinearModel, job: Job) -> Tensor:
    mapping, centre = linear.target_map[:, :-1], linear.target_map[:, -1]
    return torch.from_numpy(job.target.as_matrix(job.targets) @ mapping.numpy()) - centre @ mapping


def _folds(job: Job, n_folds: int) -> tuple[Tensor, np.ndarray]:
    """Mark each fold's rows: its members' held-out ones, filled up with whole units of others."""
    n_members, n_rows = len(job.train_rows), len(job.targets)
    member_folds = np.arange(n_members) * min(n_folds, n_members) // n_members
    in_fold = np.zeros((n_folds, n_rows), bool)
    for fold, rows in zip(member_folds, job.train_rows, strict=True):
        in_fold[fold] |= np.bincount(rows, minlength=n_rows) == 0
    room = np.maximum(n_rows / n_folds - in_fold.sum(1), 1e-9).cumsum()
    free = np.flatnonzero(~in_fold.any(0))
    places = job.sample.units[free] * (5**0.5 - 1) / 2 % 1  # evenly spread, whatever the order
    in_fold[np.searchsorted(room / room[-1], places), free] = True
    return torch.from_numpy(in_fold), member_folds


def _penalty_scales(linear: LinearModel, ridge: Ridge, targets: Tensor) -> Tensor:
    """Penalise an n-gram less the more its rows' targets stand out, as each head sees them."""
    scales = torch.ones_like(ridge.curvature)
    if first := sum(linear.spec.bag_sizes):
        seen = ridge.design.transposed_times(ridge.shares, power=0)[-first:]
        sums = ridge.design.transposed_times(ridge.shares * ridge.targets, power=0)[-first:]
        spread = targets.square().sum(1).mean().sqrt() + 1e-12
        contrast = sums.norm(dim=2, keepdim=True) / (seen + recipe.CONTRAST_PRIOR) / spread
        scales[-first:] = (
            (recipe.CONTRAST_FLOOR + contrast) / recipe.CONTRAST_UNIT
        ) ** -recipe.CONTRAST_POWER
    return scales
