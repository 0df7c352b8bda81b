"""What a fit asks of a kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from sknumembed._targets.base import Target
from sknumembed._training.batches import Rows, Source, Task
from sknumembed._training.device import moved_to_cpu, on_cpu
from sknumembed._training.examples import Data
from sknumembed._training.holdout import member_rows
from sknumembed._training.network import Ensemble, Spec
from sknumembed._training.parameters import AutoParams
from sknumembed._training.recipe import DataSummary
from sknumembed._training.rows import Sample
from sknumembed._training.validation import Validation

Params = TypeVar("Params")
DataT = TypeVar("DataT", bound=Data)
Encoded = TypeVar("Encoded")
Round = tuple[list[Task], int]  # the tasks, and for how many epochs they run


@dataclass
class Job(Generic[Encoded]):
    """One call's training data. Row `i` of the arrays is row `sample.order[i]` of `encoded`."""

    encoded: Encoded
    sample: Sample
    target: Target
    targets: np.ndarray
    weights: np.ndarray
    constant: Tensor  # the best outputs without any feature
    is_held: np.ndarray  # (members, rows): whether a member validates on a row
    auto: AutoParams
    seed: int
    generator: torch.Generator
    deadline: float  # by `time.monotonic`
    is_streaming: bool
    n_earlier: int  # the earlier rows that these add to; 0 if these stand for all
    is_trial: bool  # whether it is validated on later rows, which may be on another level

    @property
    def is_update(self) -> bool:
        return self.is_streaming or self.n_earlier > 0

    def training_rows(self, source: Source) -> Rows:
        return Rows(source, self.target, self.targets, self.weights, member_rows(~self.is_held))


class Model(ABC, Generic[Params, DataT, Encoded]):
    """How `X` is read, and the ensemble that it feeds. A fit calls the first five in their order.

    Learning replaces attributes, so a shallow copy is a backup of all but the ensemble's weights.
    """

    network: Ensemble
    architecture: tuple[str, ...]  # the parameters that can be "auto" and that fix its shape

    @abstractmethod
    def learn(
        self, params: Params, data: DataT, weights: np.ndarray, target: Target, is_streaming: bool
    ) -> tuple[Encoded, list[np.ndarray]]:
        """Decide how to read `data`, and read it.

        Also return keys that tie only for equal rows. The first is a hash that a later fit repeats.
        """

    @abstractmethod
    def resolve(
        self, params: Params, encoded: Encoded, order: np.ndarray, data: DataSummary
    ) -> AutoParams:
        """Return the value of each parameter that can be "auto"."""

    @abstractmethod
    def build(self, params: Params, job: Job[Encoded]) -> Rows:
        """Make or grow the ensemble, fit its linear paths, and return the networks' rows."""

    @abstractmethod
    def source(self, data: DataT, job: Job[Encoded]) -> Source:
        """Encode validation rows, with a warning if they are unlike the training rows."""

    @abstractmethod
    def rounds(
        self, params: Params, job: Job[Encoded], rows: Rows, validation: Validation | None
    ) -> Iterator[Round]:
        """Say which networks train for how long. Each round is trained before the next is asked."""

    def finish(self, job: Job[Encoded]) -> None:
        """Record what can be known only once the networks are trained."""

    def learn_baseline(
        self,
        data: DataT,
        encoded: Encoded,
        y: np.ndarray,
        weights: np.ndarray,
        target: Target,
        is_trial: bool,
    ) -> np.ndarray | None:
        """Return any first prediction that the ensemble is to correct, on the scale of the link."""
        return None

    def baseline_of(self, data: DataT) -> np.ndarray | None:
        return None

    @abstractmethod
    def chunks(self, data: DataT) -> Iterator[DataT]: ...

    @abstractmethod
    def outputs(self, chunk: DataT) -> np.ndarray: ...

    @abstractmethod
    def embeddings(self, chunk: DataT) -> np.ndarray: ...

    @abstractmethod
    def wrap(self, X: Any) -> DataT:
        """Wrap the user's input for the fitted model."""

    def evaluate(self, data: DataT, compute: Callable[[DataT], np.ndarray]) -> np.ndarray:
        """Apply `compute` chunk by chunk, so that working memory does not grow with the rows."""
        result, start, network = np.empty(0), 0, self.network
        with moved_to_cpu(network, network.mix.device), torch.inference_mode(), on_cpu():
            for chunk in self.chunks(data):
                part = compute(chunk)
                if not start:
                    result = np.empty((data.n_rows, *part.shape[1:]), dtype=part.dtype)
                result[start : start + len(part)] = part
                start += len(part)
        return result

    def predict_raw(self, X: Any) -> np.ndarray:
        return self.evaluate(self.wrap(X), self.outputs)

    def use_ensemble(self, kind: Callable[..., Ensemble], spec: Spec, job: Job) -> None:
        """Keep the fitted ensemble if it suits `spec`, and otherwise make one and grow into it."""
        earlier = getattr(self, "network", None)
        if earlier is not None and earlier.spec == spec:
            earlier.generator.set_state(job.generator.get_state())
            return
        self.network = kind(spec, job.generator)
        if earlier is not None:
            self.network.adopt(earlier)


def finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ValueError(
            "The model's output is not finite: X is far outside the training range with scaling "
            "off, or training diverged."
        )
    return values
