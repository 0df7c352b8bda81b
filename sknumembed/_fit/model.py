"""What prediction asks of a model, for tables and for documents alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
import torch

from sknumembed._training.device import moved_to_cpu, on_cpu
from sknumembed._training.network import Ensemble


class Data(Protocol):
    """The user's `X`, wrapped."""

    n_rows: int

    def take(self, rows: np.ndarray) -> Self: ...

    def chunks(self, size: int) -> Iterator[Self]: ...


DataT = TypeVar("DataT", bound=Data)


class Model(ABC, Generic[DataT]):
    """How `X` is read, and the ensemble that it feeds. Further training returns another."""

    network: Ensemble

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
    def wrap(self, X: Any) -> DataT:
        """Wrap the user's input for the fitted model."""

    def evaluate(self, data: DataT, compute: Callable[[DataT], np.ndarray]) -> np.ndarray:
        """Apply `compute` chunk by chunk, so that working memory does not grow with the rows."""
        result, start, network = np.empty(0), 0, self.network
        with moved_to_cpu(network, network.blend.device), torch.inference_mode(), on_cpu():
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
