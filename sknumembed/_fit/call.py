"""What an estimator hands to a fit, how those rows are read, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sknumembed._fit.examples import Examples
from sknumembed._fit.rows import TrainingSet, arrange_rows, chance_of_a_tie
from sknumembed._fit.split import Holdout
from sknumembed._targets.base import Target
from sknumembed._targets.calibration import best_constant
from sknumembed._targets.correction import encode_targets, learn_target, output_units
from sknumembed._training.net import EmbeddingNet
from sknumembed._training.parameters import AutoParams, TrainingParameters
from sknumembed.encoding._hashing import hash_rows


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

    def count_earlier_rows(self, n_rows: int) -> int:
        """Count the earlier rows that `n_rows` new ones add to.

        A warm start on half as many rows or more may well include the earlier ones, so it is a
        whole fit, and gets 0.
        """
        n_earlier = self.earlier.weight_scale[1] if self.earlier else 0
        return n_earlier if self.is_streaming or 2 * n_rows < n_earlier else 0

    def read(self) -> TrainingSet:
        """Encode the rows and their targets, in order."""
        model, target, examples = self.model, self.target, self.examples
        y = target.as_numbers(examples.y, "y")
        shares = examples.weights / examples.weights.max()
        encoded, keys = model.learn(self.params, examples.data, shares, target, self.is_streaming)
        target_key = y.reshape(-1) if y.size == len(y) else hash_rows(y)
        has_classes = target.is_discrete and y.ndim == 1
        by_row = keys, target_key, examples.weights, examples.groups
        coincidence = model.coincidence(encoded) * chance_of_a_tie(target_key)
        sample = arrange_rows(*by_row, has_classes, coincidence, self.params.min_sources)
        encoded = model.settle(examples, encoded, sample, y, target)
        baseline, scales = (
            None if values is None else values[sample.order]
            for values in (model.baseline_of(examples.data), model.scales_of(examples.data))
        )
        y = y[sample.order]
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
