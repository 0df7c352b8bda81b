"""The datasets and loaders that skorch is given. A batch is sliced whole, never row by row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sknumembed._targets.base import Target
from sknumembed._targets.correction import with_baseline


class Feed(Protocol):
    """Encoded rows, from which batches are cut.

    Index arrays have the shape (members, rows), since each member has rows of its own.
    """

    solved: Tensor  # the outputs of the solved paths, (rows, paths, outputs)

    @property
    def values_per_row(self) -> int:
        """At most about this many activations, over all members."""

    @property
    def n_values(self) -> int:
        """About how many activations all the rows give."""

    def gather(self, rows: np.ndarray, network: int) -> tuple[Tensor, ...]:
        """Return that network's inputs for the flat index array `rows`."""

    def shuffled(
        self, rows: np.ndarray, batch_size: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Split `rows` into `ceil(rows / batch_size)` training batches."""

    def in_blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Split `rows` into blocks of a size that suits evaluation."""


@dataclass
class Inputs:
    """The `X` of a skorch batch."""

    tensors: dict[int, tuple[Tensor, ...]]  # for each network that is run
    solved: Tensor
    targets: Tensor
    weights: Tensor
    baseline: Tensor
    rows: np.ndarray
    is_shared: bool
    rate: float = 1.0  # the schedule's factor on the learning rate

    def __len__(self) -> int:
        return len(self.weights)


Batch = tuple[Inputs, Tensor]


@dataclass
class Rows(torch.utils.data.Dataset):
    """Some rows of a feed, with the targets and weights of all its rows."""

    feed: Feed
    target: Target
    targets: np.ndarray
    weights: np.ndarray
    rows: np.ndarray
    baseline: np.ndarray | None  # that the ensemble corrects, in the units of its outputs
    is_shared: bool = False  # whether all members have the same rows, and answer together
    is_cross_fitted: bool = True  # whether no row's solved outputs have seen its own target
    # The solved paths' outputs on which the totals are matched, if not the out-of-fold ones.
    for_totals: Tensor | None = None
    are_memorised: bool = False  # whether the networks overfit their training rows, as an LSTM does

    def __len__(self) -> int:
        return self.rows.shape[1]

    def with_rows(self, rows: np.ndarray) -> "Rows":
        return replace(self, rows=rows)

    def shared(self) -> "Rows":
        """Give every member all the rows of the feed."""
        n_rows = len(self.targets)
        rows = np.broadcast_to(np.arange(n_rows), (len(self.rows), n_rows))
        return replace(self, rows=rows, is_shared=True)

    def batch(self, chosen: np.ndarray, networks: Sequence[int], rate: float = 1.0) -> Batch:
        rows = chosen.flatten()
        tensors = {network: self.feed.gather(rows, network) for network in networks}
        rows = chosen[0].copy() if self.is_shared else rows
        solved = self.feed.solved.index_select(0, torch.from_numpy(rows))
        targets, weights = map(torch.from_numpy, (self.targets[rows], self.weights[rows]))
        baseline, for_scorers = weights.new_zeros(len(rows), 1), targets
        if self.baseline is not None:
            baseline = torch.from_numpy(self.baseline[rows]).float()
            for_scorers = with_baseline(self.target, targets, baseline)
        inputs = Inputs(tensors, solved, targets, weights, baseline, rows, self.is_shared, rate)
        return inputs, for_scorers


@dataclass
class Task:
    """One network's training steps in each epoch.

    Each network has a loss of its own, so that a quick learner cannot starve a slow one.
    """

    network: int
    batch_size: int
    n_steps: int


@dataclass
class Datasets:
    """The `X` that a net is fitted on."""

    train: Rows
    valid: Rows | None


class TrainingLoader:
    """A skorch iterator in which the tasks take turns, each under its own schedule."""

    def __init__(
        self, rows: Rows, tasks: list[Task], rates: list[Iterator[float]], rng: np.random.Generator
    ) -> None:
        self.tasks = tasks
        self.batches = {
            task.network: _endless(rows, task, own, rng)
            for task, own in zip(tasks, rates, strict=True)
        }

    def __iter__(self) -> Iterator[Batch]:
        turns = [
            (s / task.n_steps, task.network) for task in self.tasks for s in range(task.n_steps)
        ]
        for _, network in sorted(turns):
            yield from islice(self.batches[network], 1)


def _endless(
    rows: Rows, task: Task, rates: Iterator[float], rng: np.random.Generator
) -> Iterator[Batch]:
    while True:
        for chosen in rows.feed.shuffled(rows.rows, task.batch_size, rng):
            yield rows.batch(chosen, [task.network], next(rates))


@dataclass
class EvaluationLoader:
    """A skorch iterator that runs all the networks on all the rows."""

    dataset: Rows
    n_networks: int

    def __iter__(self) -> Iterator[Batch]:
        for chosen in self.dataset.feed.in_blocks(self.dataset.rows):
            yield self.dataset.batch(chosen, range(self.n_networks))


def split_evenly(rows: np.ndarray, max_size: int) -> list[np.ndarray]:
    """Split the last axis into near-equal parts, so that no batch is left with a stray row."""
    return np.array_split(rows, -(-rows.shape[-1] // max_size), axis=-1)


def stack_paths(outputs: list[Tensor], n_rows: int, n_outputs: int) -> Tensor:
    """Return (rows, paths, outputs), even for no paths."""
    return (
        torch.stack(outputs, 1)
        if outputs
        else torch.empty(n_rows, 0, n_outputs, dtype=torch.float32)
    )
