"""What an estimator hands to a fit, how those rows are read, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sknumembed._fit.examples import Examples
from sknumembed._fit.model import Model
from sknumembed._fit.rows import Sample, TrainingSet, arrange_rows, chance_of_a_tie
from sknumembed._fit.split import Holdout
from sknumembed._targets.base import Target
from sknumembed._targets.calibration import best_constant
from sknumembed._targets.correction import encode_targets, learn_target, output_units
from sknumembed._training.net import EmbeddingNet
from sknumembed._training.parameters import AutoParams, TrainingParameters
from sknumembed.encoding._hashing import hash_rows

Scorer = Callable[[Model, Examples, np.ndarray], float]  # of the raw outputs for the examples


@dataclass
class Fitted:
    """What a fit leaves, beside the target."""

    model: Model
    net: EmbeddingNet
    best_epochs: np.ndarray
    auto: AutoParams
    weight_scale: tuple[float, int]  # the mean weight, and the rows that it is taken over
    holdout: Holdout | None  # None once the model has trained on all its rows
    importances: np.ndarray | None = None  # kept once they have been asked for


@dataclass(frozen=True)
class Call:
    """One call of `fit` or `partial_fit`. `target` learns its classes or its scale in place."""

    params: TrainingParameters
    target: Target
    earlier: Fitted | None
    examples: Examples
    validation: Examples | None  # the user's own
    scorer: Scorer | None
    deadline: float  # by `time.monotonic`
    is_streaming: bool  # whether the examples are one chunk of several, for `partial_fit`

    def count_earlier_rows(self, n_rows: int) -> int:
        """Count the earlier rows that `n_rows` new ones add to.

        A warm start on half as many rows or more may well include the earlier ones, so it is a
        whole fit, and gets 0.
        """
        n_earlier = self.earlier.weight_scale[1] if self.earlier else 0
        return n_earlier if self.is_streaming or 2 * n_rows < n_earlier else 0

    @property
    def earlier_model(self) -> Any:
        """The model that is trained further, if any."""
        return self.earlier and self.earlier.model

    @cached_property
    def y(self) -> np.ndarray:
        """The targets in numbers: classes by their positions."""
        return self.target.as_numbers(self.examples.y, "y")

    def sample(self, input_keys: list[np.ndarray], coincidence: float) -> Sample:
        """Sort the rows by keys that tie only for equal inputs, and merge copies.

        The first key is a hash that a later fit repeats. `coincidence` is the chance that two
        inputs are equal, if their parts were drawn independently.
        """
        y, examples = self.y, self.examples
        target_key = y.reshape(-1) if y.size == len(y) else hash_rows(y)
        by_row = input_keys, target_key, examples.weights, examples.groups
        has_classes = self.target.is_discrete and y.ndim == 1
        coincidence *= chance_of_a_tie(target_key)
        return arrange_rows(*by_row, has_classes, coincidence, self.params.min_sources)

    def training_set(
        self,
        encoded: Any,
        sample: Sample,
        baseline: np.ndarray | None = None,
        scales: np.ndarray | None = None,
    ) -> TrainingSet:
        """Encode the sample's targets, as corrections to any `baseline` of the user's rows."""
        target, y = self.target, self.y[sample.order]
        baseline, scales = (x if x is None else x[sample.order] for x in (baseline, scales))
        trained = learn_target(target, y, sample.weights, baseline, scales)
        targets, weights = encode_targets(target, y, sample.weights, baseline, scales)

        # The chunks of a stream share one scale of weights, so that a heavy chunk counts for more.
        n_earlier = self.count_earlier_rows(len(y))
        mean, n_rows = float((weights / len(y)).sum()), n_earlier + len(y)
        if self.earlier and self.is_streaming:
            mean += (self.earlier.weight_scale[0] - mean) * (n_earlier / n_rows)
        weights = np.asarray(weights / mean, np.float32)
        constant = best_constant(trained, targets, weights)
        baseline = None if baseline is None else baseline / output_units(target)
        arrays = targets, weights, baseline, constant
        return TrainingSet(encoded, sample, y, trained, *arrays, (mean, n_rows))
