"""What a fit asks of a kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch

from sknumembed._targets.base import Target
from sknumembed._training.batches import Rows, Source
from sknumembed._training.network import Network
from sknumembed._training.parameters import AutoParams
from sknumembed._training.recipe import Demand
from sknumembed._training.run import Plan

Params = TypeVar("Params")
Data = TypeVar("Data")  # the user's X, wrapped
Encoded = TypeVar("Encoded")


@dataclass
class Job(Generic[Encoded]):
    """One call's training data. Row `i` of the arrays is row `order[i]` of `encoded`."""

    encoded: Encoded
    order: np.ndarray
    target: Target
    targets: np.ndarray
    weights: np.ndarray
    train_rows: np.ndarray  # (members, rows)
    auto: AutoParams
    generator: torch.Generator
    is_streaming: bool


class Model(ABC, Generic[Params, Data, Encoded]):
    """How `X` is read, and the network that it feeds.

    Learning replaces attributes and never changes them in place, so a shallow copy is a backup.
    """

    network: Network
    size_parameters: str  # which ones to lower if a batch is too large

    @abstractmethod
    def learn(self, params: Params, data: Data, counts: np.ndarray) -> Encoded:
        """Decide how to read `data`, or add what is new in it."""

    @abstractmethod
    def sort_keys(self, encoded: Encoded) -> Iterable[np.ndarray]:
        """Yield keys that order the rows by their content."""

    @abstractmethod
    def match_chance(self, encoded: Encoded, rows: np.ndarray) -> float:
        """Estimate the chance that two inputs are equal, were their parts independent."""

    @abstractmethod
    def automatic(
        self, params: Params, encoded: Encoded, order: np.ndarray, demand: Demand
    ) -> AutoParams:
        """Return the values that "auto" stands for, and the budget `n_steps`."""

    @abstractmethod
    def build(self, params: Params, job: Job[Encoded]) -> Rows:
        """Make the network, grown from the earlier one if there is one; return its rows."""

    @abstractmethod
    def source(self, data: Data) -> Source: ...

    @abstractmethod
    def chunks(self, data: Data) -> Iterator[Data]: ...

    @abstractmethod
    def outputs(self, chunk: Data) -> np.ndarray: ...

    @abstractmethod
    def embeddings(self, chunk: Data) -> np.ndarray: ...

    @abstractmethod
    def adjust(self, plan: Plan, rows: Rows) -> None:
        """Add to the plan what is particular to this network."""

    def use_held_out_rows(self, rows: Rows, plan: Plan, rng: np.random.Generator) -> None:
        """Learn from the validation rows, once they have done their job."""
