"""What a fit asks of a kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed._fit.blend import Blend
from sknumembed._fit.examples import Data, Examples
from sknumembed._fit.plan import DataSummary, Defaults, Job
from sknumembed._fit.rows import Sample, TrainingSet
from sknumembed._fit.split import member_rows
from sknumembed._targets.base import Target
from sknumembed._training.batches import Rows, Source, Task
from sknumembed._training.device import moved_to_cpu, on_cpu
from sknumembed._training.network import Ensemble, Spec

Params = TypeVar("Params")
DataT = TypeVar("DataT", bound=Data)
Encoded = TypeVar("Encoded")
Round = tuple[list[Task], int]  # the tasks, and for how many epochs they run


@dataclass
class PathInputs:
    """The training rows as the solved paths read them."""

    features: Tensor
    bags: list[sparse.csr_array]
    folds: np.ndarray
    sums: list[list[Tensor]]  # of each path that has been solved


class SolvedPath(ABC):
    """A path that is fitted before the networks train.

    Both methods return parts (rows, outputs) that add up to the path's outputs. They must come
    from a model that has not seen the row's target, or the blend would trust the path too much.
    The kernel meets that only in part, so the ensemble caps its share.
    """

    @abstractmethod
    def fit(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        """Fit the path afresh."""

    @abstractmethod
    def update(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        """Keep what the path knows, and add what these rows say."""


class Model(ABC, Generic[Params, DataT, Encoded]):
    """How `X` is read, and the ensemble that it feeds. A fit calls the methods in order.

    Learning replaces attributes, so a shallow copy is a backup of all but the ensemble's weights.
    """

    network: Ensemble
    architecture: tuple[str, ...]  # the parameters that can be "auto" and that fix its shape

    @abstractmethod
    def learn(
        self, params: Params, data: DataT, weights: np.ndarray, target: Target, is_chunk: bool
    ) -> tuple[Encoded, list[np.ndarray]]:
        """Decide how to read `data`, and read it.

        Also return keys that tie only for equal rows. The first is a hash that a later fit repeats.
        """

    @abstractmethod
    def coincidence(self, encoded: Encoded) -> float:
        """Estimate the chance that two rows are equal, if their parts were drawn independently."""

    def settle(
        self, examples: Examples, encoded: Encoded, sample: Sample, y: np.ndarray, target: Target
    ) -> Encoded:
        """Learn what needs the rows' sources, such as which levels recur, and a baseline."""
        return encoded

    @abstractmethod
    def defaults(
        self, params: Params, data: TrainingSet[Encoded], summary: DataSummary
    ) -> Defaults:
        """Choose a value for each parameter that can be "auto"."""

    @abstractmethod
    def build(self, params: Params, job: Job[Encoded]) -> PathInputs:
        """Make the ensemble, or grow the fitted one."""

    @abstractmethod
    def solved_paths(self, inputs: PathInputs, job: Job[Encoded]) -> Iterator[SolvedPath]:
        """Yield the paths to solve. Each one's sums join `inputs` before the next is asked for."""

    @abstractmethod
    def training_rows(self, params: Params, inputs: PathInputs, job: Job[Encoded]) -> Rows:
        """Give a new ensemble its first blend and weights, and return the networks' rows."""

    @abstractmethod
    def source(self, data: DataT, job: Job[Encoded]) -> Source:
        """Encode validation rows, with a warning if they are unlike the training rows."""

    @abstractmethod
    def rounds(
        self, params: Params, job: Job[Encoded], rows: Rows, blend: Blend | None
    ) -> Iterator[Round]:
        """Say which networks train for how long. Each round is trained before the next is asked."""

    def finish(self, inputs: PathInputs, job: Job[Encoded]) -> None:
        """Record what can be known only once the networks are trained."""

    def baseline_of(self, data: DataT) -> np.ndarray | None:
        """Return any first prediction that the ensemble is to correct, on the scale of the link."""
        return None

    def scales_of(self, data: DataT) -> np.ndarray | None:
        """Return any unit of each row's own, in which the baseline and the ensemble answer."""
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


def rows_to_train_on(source: Source, job: Job) -> Rows:
    is_trained = ~job.plan.split.is_held
    return Rows(source, job.target, job.targets, job.weights, member_rows(is_trained), job.baseline)


def finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ValueError(
            "The model's output is not finite: X is far outside the training range with scaling "
            "off, or training diverged."
        )
    return values
