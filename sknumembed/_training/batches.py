"""The datasets and iterator that skorch is given. A batch is sliced whole, never row by row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sknumembed._targets.losses import Loss
from sknumembed._training.schedules import Schedule


class Source(Protocol):
    """Encoded rows. Index arrays have shape (members, rows): each member has rows of its own."""

    @property
    def values_per_row(self) -> int:
        """At most about this many activations, over all members."""

    @property
    def n_values(self) -> int:
        """About how many activations all the rows give."""

    def gather(self, rows: np.ndarray) -> tuple[Tensor, ...]:
        """Return the network's inputs for the flat index array `rows`."""

    def shuffled(
        self, rows: np.ndarray, batch_size: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Split `rows` into `ceil(rows / batch_size)` training batches."""

    def in_blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Split `rows` into blocks of a size that suits evaluation."""


@dataclass
class Inputs:
    """The `X` of a skorch batch."""

    tensors: tuple[Tensor, ...]
    weights: Tensor
    rows: np.ndarray
    is_shared: bool
    lesson: "Lesson | None"

    def __len__(self) -> int:
        return len(self.weights)


Batch = tuple[Inputs, Tensor]


@dataclass
class Rows(torch.utils.data.Dataset):
    """Some rows of a source, with the targets and weights of all its rows."""

    source: Source
    targets: np.ndarray
    weights: np.ndarray
    rows: np.ndarray
    is_shared: bool = False  # whether all members have the same rows, and answer together

    def __len__(self) -> int:
        return self.rows.shape[1]

    def with_rows(self, rows: np.ndarray) -> "Rows":
        return replace(self, rows=rows)

    def batch(self, chosen: np.ndarray, lesson: "Lesson | None" = None) -> Batch:
        rows = chosen.flatten()
        tensors = self.source.gather(rows)
        rows = chosen[0] if self.is_shared else rows
        weights = torch.from_numpy(self.weights[rows])
        inputs = Inputs(tensors, weights, rows, self.is_shared, lesson)
        return inputs, torch.from_numpy(self.targets[rows])


@dataclass
class Lesson:
    """Some paths of a network, with the rows, batches and losses that they train on.

    Each path has a loss of its own, so that a quick learner cannot starve a slow one.
    """

    rows: Rows
    batch_size: int
    losses: dict[int, Loss]  # by path
    paths: Callable[..., Tensor] | None = None  # in place of the network's own
    steps_per_epoch: int | None = None  # None is one pass over the rows
    schedule: Schedule = field(init=False)

    def __len__(self) -> int:
        return self.steps_per_epoch or -(-len(self.rows) // self.batch_size)


@dataclass
class Split:
    """The `X` that a net is fitted on."""

    train: Rows
    valid: Rows | None


class Course:
    """A skorch iterator that gives each lesson its steps in every epoch."""

    def __init__(self, lessons: Sequence[Lesson], rng: np.random.Generator) -> None:
        self.streams = [(lesson, _endless(lesson, rng)) for lesson in lessons]

    def __iter__(self) -> Iterator[Batch]:
        for lesson, stream in self.streams:
            yield from (lesson.rows.batch(rows, lesson) for rows in islice(stream, len(lesson)))


def _endless(lesson: Lesson, rng: np.random.Generator) -> Iterator[np.ndarray]:
    while True:
        yield from lesson.rows.source.shuffled(lesson.rows.rows, lesson.batch_size, rng)


@dataclass
class Blocks:
    """A skorch iterator for evaluation."""

    dataset: Rows

    def __iter__(self) -> Iterator[Batch]:
        return map(self.dataset.batch, self.dataset.source.in_blocks(self.dataset.rows))


def split_evenly(rows: np.ndarray, max_size: int) -> list[np.ndarray]:
    """Split the last axis into near-equal parts, so that no batch is left with a stray row."""
    return np.array_split(rows, -(-rows.shape[-1] // max_size), axis=-1)
