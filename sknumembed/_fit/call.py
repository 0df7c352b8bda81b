"""What an estimator hands to a fit, how those rows are read, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from sknumembed._fit.examples import Examples
from sknumembed._fit.left_out import LeftOut
from sknumembed._fit.mode import Mode
from sknumembed._fit.model import Model
from sknumembed._fit.rows import Sample, TrainingSet, arrange_rows
from sknumembed._fit.split import Holdout
from sknumembed._targets.base import Target
from sknumembed._targets.calibration import best_constant
from sknumembed._targets.correction import encode_targets, learn_target, output_units
from sknumembed._training.net import EmbeddingNet
from sknumembed._training.parameters import AutoParams, TrainingParameters
from sknumembed.encoding._hashing import hash_rows, scramble
from sknumembed.encoding._sightings import Sightings

Scorer = Callable[[Model, Examples, np.ndarray], float]  # of the raw outputs for the examples


@dataclass
class Fitted:
    """What a fit leaves, beside the target."""

    model: Model
    net: EmbeddingNet
    best_epochs: np.ndarray
    auto: AutoParams
    weight_scale: tuple[float, int]  # the mean weight, and the rows that it is taken over
    n_given_rows: int  # that the model has learnt from, as given, before equal rows were merged
    holdout: Holdout | None  # None once the model has trained on all its rows
    importances: np.ndarray | None = None  # kept once they have been asked for
    sightings: Sightings = field(default_factory=Sightings)
    left_out: LeftOut = field(default_factory=LeftOut)  # until `fit_transform` has taken it


@dataclass(frozen=True)
class Call:
    """One call of `fit` or `partial_fit`. `target` learns its classes or its scale in place."""

    params: TrainingParameters
    target: Target
    examples: Examples
    deadline: float  # by `time.monotonic`
    earlier: Fitted | None = None
    validation: Examples | None = None  # the user's own
    scorer: Scorer | None = None
    mode: Mode = Mode.FIT
    keeps_left_out: bool = False  # whether `fit_transform` needs each row's values out of fold

    @property
    def prior_rows(self) -> int:
        """The number of earlier rows that the examples add to; 0 if they replace those."""
        return self.earlier.weight_scale[1] if self.earlier and self.mode.adds_rows else 0

    @property
    def earlier_model(self) -> Any:
        """The model that is trained further, if any."""
        return self.earlier and self.earlier.model

    def with_earlier_model(self, **changes: Any) -> "Call":
        """Go on from a copy of the earlier model, if there is one, with these fields changed."""
        if not self.earlier:
            return self
        model = replace(self.earlier_model, **changes)
        return replace(self, earlier=replace(self.earlier, model=model))

    @cached_property
    def y(self) -> np.ndarray:
        """The targets in numbers: classes by their positions."""
        return self.target.as_numbers(self.examples.y, "y")

    @cached_property
    def sightings(self) -> Sightings:
        """A copy of what the stream remembers, so that a call that fails leaves no trace."""
        return (
            replace(self.earlier.sightings) if self.earlier and self.mode.is_stream else Sightings()
        )

    def sample(self, input_keys: list[np.ndarray]) -> Sample:
        """Sort the rows by their content, and merge those that are mere duplicates.

        `input_keys` tie only for equal inputs. The first is a hash that is the same in every fit.
        """
        y, examples = self.y, self.examples
        target_key = y.reshape(-1) if y.size == len(y) else hash_rows(y)
        by_row = input_keys, target_key, examples.weights, examples.groups
        has_classes = self.target.is_discrete and y.ndim == 1
        sample = arrange_rows(*by_row, has_classes, self.params.min_sources)
        row_hashes = scramble(input_keys[0]) + hash_rows(y.reshape(len(y), -1))
        counts = self.sightings.count_equal_rows(row_hashes)
        if not self.mode.is_stream:
            return sample
        # Count equal rows without counting repeated passes over the same data. A pass repeats every
        # row, so the chunk's least often seen row tells the number of passes. If most rows have
        # come more often than that, the data itself has equal rows, and each extra sighting counts.
        n_passes = counts.min()
        is_even = np.median(counts) == n_passes
        n_equal = counts // n_passes if is_even else counts - n_passes + 1
        return replace(
            sample,
            sources=sample.sources.in_stream(self.sightings, row_hashes, n_equal),
            is_further_pass=bool(n_passes > 1) and self.sightings.are_rows_distinct,
        )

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
        n_earlier = self.prior_rows
        mean, n_rows = float((weights / len(y)).sum()), n_earlier + len(y)
        if self.earlier and self.mode.is_stream:
            mean += (self.earlier.weight_scale[0] - mean) * (n_earlier / n_rows)
        n_rows = n_earlier if sample.is_further_pass else n_rows  # repeats do not count
        weights = np.asarray(weights / mean, np.float32)
        constant = best_constant(trained, targets, weights)
        baseline = None if baseline is None else baseline / output_units(target)
        arrays = targets, weights, baseline, constant
        return TrainingSet(encoded, sample, y, trained, *arrays, (mean, n_rows))
