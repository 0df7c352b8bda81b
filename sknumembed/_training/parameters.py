"""The parameters that all estimators take. Their docstrings describe them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

Auto = Literal["auto"]
Optimizer = Literal["muon", "adamw", "adam", "sgd"]
ScheduleName = Literal["cosine", "constant"]
AutoParams = dict[str, Any]  # the value of each parameter that can be "auto"


class OptimizerSettings(NamedTuple):
    name: Optimizer
    learning_rate: float
    weight_decay: float


@dataclass(kw_only=True, eq=False, repr=False)
class TrainingParameters:
    """How a network is trained, whatever its input and target."""

    optimizer: Optimizer | Auto
    learning_rate: float | Auto = "auto"
    lr_schedule: ScheduleName = "cosine"
    weight_decay: float | Auto = "auto"
    batch_size: int | Auto = "auto"
    max_epochs: int | Auto = "auto"
    early_stopping: bool | Auto = "auto"
    validation_fraction: float | Auto = "auto"
    n_iter_no_change: int | Auto = "auto"
    scoring: str | Callable[..., float] | None = "loss"
    max_time: float | None = None
    warm_start: bool = False
    callbacks: list[Any] | None = None
    device: str | torch.device = "cpu"
    random_state: int | np.random.RandomState | None = None
    verbose: bool | int = False

    @property
    def min_sources(self) -> int:
        """The fewest rows that must share a value, for it to be stored."""
        raise NotImplementedError
