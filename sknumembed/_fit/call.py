"""What an estimator hands to a fit, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sknumembed._fit.examples import Examples
from sknumembed._fit.split import Holdout
from sknumembed._targets.base import Target
from sknumembed._training.net import EmbeddingNet
from sknumembed._training.parameters import AutoParams, TrainingParameters


@dataclass
class Fitted:
    """What a fit leaves, beside the model and the target."""

    net: EmbeddingNet
    best_epochs: np.ndarray
    auto: AutoParams
    weight_scale: tuple[float, int]  # the mean weight, and the rows that it is taken over
    holdout: Holdout | None  # None once the model has trained on all its rows
    importances: np.ndarray | None = None  # kept once they have been asked for


@dataclass(frozen=True)
class Call:
    """One call of `fit` or `partial_fit`. It trains `model` and `target` in place."""

    params: TrainingParameters
    model: Any  # a `Model`
    target: Target
    earlier: Fitted | None
    examples: Examples
    validation: Examples | None  # the user's own
    scorer: Callable[[Examples, np.ndarray], float] | None  # of raw outputs for these examples
    deadline: float  # by `time.monotonic`
    is_streaming: bool  # whether the examples are one chunk of several, for `partial_fit`
