"""The parameters of the table estimators. Their docstrings describe them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import ArrayLike

from sknumembed._training.parameters import Auto, Optimizer, TrainingParameters
from sknumembed.encoding._sources import MIN_SOURCES

Effort = Literal["standard", "thorough"]
Embedding = Literal["piecewise_linear", "periodic", "linear"]
Backbone = Literal["mlp", "transformer"]
Activation = Literal["relu", "silu", "gelu", "tanh"]


@dataclass(kw_only=True, eq=False, repr=False)
class TableParameters(TrainingParameters):
    """How columns are read and embedded, and the network above them."""

    effort: Effort = "standard"
    embed_dim: int | Auto = "auto"
    embedding: Embedding | Auto | None = "auto"
    n_bins: int | Auto = "auto"
    frequency_scale: float | Auto = "auto"
    backbone: Backbone = "mlp"
    hidden_layer_sizes: Sequence[int] | int | Auto = "auto"
    activation: Activation = "relu"
    dropout: float | Auto = "auto"
    n_estimators: int | Auto = "auto"
    n_landmarks: int | Auto = "auto"
    min_frequency: int = MIN_SOURCES
    scaling: Literal["robust"] | None = "robust"
    categorical_features: ArrayLike | Literal["from_dtype"] | None = "from_dtype"
    text_features: ArrayLike | Auto | None = "auto"
    calendar_features: ArrayLike | Auto | None = "auto"
    sequence_features: ArrayLike | None = None
    monotonic_cst: Mapping[Any, int] | ArrayLike | None = None
    offset_feature: str | int | None = None
    time_feature: str | int | None = None
    series_features: ArrayLike | Auto | None = "auto"
    pretrained: str | os.PathLike[str] | None = None
    optimizer: Literal[Optimizer, Auto] = "auto"

    @property
    def min_sources(self) -> int:
        return int(self.min_frequency)
