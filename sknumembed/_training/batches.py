"""The datasets and iterator that skorch is given. A batch is sliced whole, never row by row."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor


class Source(Protocol):
    """Encoded rows. Index arrays have shape (members, rows): each member has rows of its own."""

    values_per_row: int  # at most about this many activations, over all members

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

    def __len__(self) -> int:
        return len(self.weights)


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


@dataclass
class Split:
    """The `X` that a net is fitted on."""

    train: Rows
    valid: Rows | None


@dataclass
class Batches:
    """A skorch iterator. It shuffles when it has a generator."""

    dataset: Rows
    batch_size: int
    rng: np.random.Generator | None = None

    def __iter__(self) -> Iterator[tuple[Inputs, Tensor]]:
        data = self.dataset
        if self.rng is None:
            batches = data.source.in_blocks(data.rows)
        else:
            batches = data.source.shuffled(data.rows, self.batch_size, self.rng)
        for batch in batches:
            rows = batch.flatten()
            tensors = data.source.gather(rows)
            rows = batch[0] if data.is_shared else rows
            inputs = Inputs(tensors, torch.from_numpy(data.weights[rows]), rows, data.is_shared)
            yield inputs, torch.from_numpy(data.targets[rows])


def split_evenly(rows: np.ndarray, max_size: int) -> list[np.ndarray]:
    """Split the last axis into near-equal parts, so that no batch is left with a stray row."""
    return np.array_split(rows, -(-rows.shape[-1] // max_size), axis=-1)
