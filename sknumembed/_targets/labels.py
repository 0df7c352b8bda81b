"""Any number of labels for each row."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit
from torch import Tensor
from torch.nn import functional

from sknumembed._targets.per_output import PerOutput
from sknumembed._targets.reading import check_columns_are_filled, read_indicators


@dataclass
class Labels(PerOutput):
    """`y` is a 0/1 matrix, with NaN for an unknown label. Each label has a logit."""

    classes: np.ndarray = field(default_factory=lambda: np.empty(0))
    dtype: str = "<i8"  # of `y`, and so of predictions
    is_discrete, link = True, "logit"

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def read(self, y: ArrayLike, weights: np.ndarray, name: str) -> np.ndarray:
        indicators, dtype = read_indicators(y, len(weights), name)
        if not self.n_outputs:
            check_columns_are_filled(indicators[weights > 0], name)
            self.classes, self.dtype = np.arange(indicators.shape[1]), dtype.str
        if indicators.shape[1] != self.n_outputs:
            raise ValueError(
                f"{name} has {indicators.shape[1]} label columns, but the model {self.n_outputs}."
            )
        return indicators

    def cell_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            outputs, targets.to(outputs.dtype), reduction="none"
        )

    def cell_derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        proba = outputs.sigmoid()
        return proba - targets, proba * (1 - proba)

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def log_proba(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(log_expit(outputs))

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        return np.asarray(predictions > 0.5, self.dtype)

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(outputs > 0, self.dtype)
