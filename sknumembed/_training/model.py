"""What a fit asks of a kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from sknumembed._targets.base import Target
from sknumembed._training.batches import Rows, Source
from sknumembed._training.device import on_cpu
from sknumembed._training.examples import Data
from sknumembed._training.network import Network
from sknumembed._training.parameters import AutoParams
from sknumembed._training.recipe import Demand
from sknumembed._training.rows import Sample
from sknumembed._training.run import Plan

Params = TypeVar("Params")
DataT = TypeVar("DataT", bound=Data)
Encoded = TypeVar("Encoded")


@dataclass
class Job(Generic[Encoded]):
    """One call's training data. Row `i` of the arrays is row `sample.order[i]` of `encoded`."""

    encoded: Encoded
    sample: Sample
    target: Target
    targets: np.ndarray
    weights: np.ndarray
    train_rows: np.ndarray  # (members, rows)
    auto: AutoParams
    generator: torch.Generator
    is_streaming: bool


class Model(ABC, Generic[Params, DataT, Encoded]):
    """How `X` is read, and the network that it feeds.

    Learning replaces attributes and never changes them in place, so a shallow copy is a backup.
    """

    network: Network
    size_parameters: str  # which ones to lower if a batch is too large

    @abstractmethod
    def wrap(self, X: Any) -> DataT:
        """Wrap input for the fitted model."""

    @abstractmethod
    def learn(
        self, params: Params, data: DataT, weights: np.ndarray, target: Target, is_streaming: bool
    ) -> Encoded:
        """Decide how to read `data`, and read it."""

    @abstractmethod
    def sort_keys(self, encoded: Encoded) -> list[np.ndarray]:
        """Return keys that order the rows by their content, and tie only for equal inputs."""

    @abstractmethod
    def settle(
        self, params: Params, encoded: Encoded, sample: Sample, auto: AutoParams
    ) -> np.ndarray:
        """Choose the levels or tokens to learn. Return a hash of each row of the sample."""

    @abstractmethod
    def automatic(
        self, params: Params, encoded: Encoded, order: np.ndarray, demand: Demand
    ) -> AutoParams:
        """Return the values that "auto" stands for, and the budget `n_steps`."""

    @abstractmethod
    def build(self, params: Params, job: Job[Encoded]) -> Rows:
        """Make the network, grown from the earlier one if there is one; return its rows."""

    @abstractmethod
    def source(self, data: DataT, job: Job[Encoded]) -> Source:
        """Encode validation rows, with a warning if they are unlike the training rows."""

    @abstractmethod
    def chunks(self, data: DataT) -> Iterator[DataT]: ...

    @abstractmethod
    def outputs(self, chunk: DataT) -> np.ndarray: ...

    @abstractmethod
    def embeddings(self, chunk: DataT) -> np.ndarray: ...

    @abstractmethod
    def adjust(self, params: Params, plan: Plan, rows: Rows) -> None:
        """Add to the plan what is particular to this network."""

    def evaluate(self, data: DataT, compute: Callable[[DataT], np.ndarray]) -> np.ndarray:
        """Apply `compute` chunk by chunk, so that working memory does not grow with the rows."""
        result, start = np.empty(0), 0
        with torch.inference_mode(), on_cpu():
            for chunk in self.chunks(data):
                part = compute(chunk)
                if not start:
                    result = np.empty((data.n_rows, *part.shape[1:]), dtype=part.dtype)
                result[start : start + len(part)] = part
                start += len(part)
        return result

    def predict_raw(self, X: Any) -> np.ndarray:
        return self.evaluate(self.wrap(X), self.outputs)


def finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ValueError(
            "The model's output is not finite: X is far outside the training range with scaling "
            "off, or training diverged."
        )
    return values
