"""What an estimator hands to a fit, how those rows are read, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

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
from sknumembed.encoding._cells import is_missing
from sknumembed.encoding._containers import as_array
from sknumembed.encoding._hashing import hash_rows, hash_texts, scramble
from sknumembed.encoding._sightings import Sightings


@dataclass
class Examples:
    """Rows to train or to validate on."""

    data: Any  # a `Data` of the kind that the model reads
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None = None  # as hashes
    taken_rows: np.ndarray | None = None  # their places in the user's X; None if they are all

    @property
    def user_rows(self) -> np.ndarray:
        return np.arange(len(self.y)) if self.taken_rows is None else self.taken_rows

    def take(self, rows: np.ndarray) -> "Examples":
        groups = None if self.groups is None else self.groups[rows]
        arrays = self.y[rows], self.weights[rows], groups, self.user_rows[rows]
        return Examples(self.data.take(rows), *arrays)

    def weighted(self) -> "Examples":
        """Leave out the rows of weight 0."""
        return self if self.weights.all() else self.take(np.flatnonzero(self.weights))


def read_weights(sample_weight: ArrayLike | None, n_rows: int, name: str) -> np.ndarray:
    """Return valid float64 weights; ones if there are none."""
    if sample_weight is None:
        return np.ones(n_rows)
    try:
        weights = np.asarray(sample_weight).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"{name} must have shape ({n_rows},), got {weights.shape}.")
    if (invalid := ~np.isfinite(weights) | (weights < 0)).any():
        row = int(invalid.argmax())
        raise ValueError(
            f"{name} is {weights[row]} in row {row}. Weights must be finite and not "
            "negative; use 0 to leave a row out."
        )
    if not weights.any():
        raise ValueError(f"Every {name} is zero. At least one weight must be positive.")
    return weights


def read_groups(groups: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    """Return a hash of each row's group."""
    if groups is None:
        return None
    values = as_array(groups)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups must have shape ({n_rows},), got {values.shape}.")
    labels = values.ravel().tolist()
    if missing := [row for row, label in enumerate(labels) if is_missing(label)]:
        raise ValueError(f"groups is missing in row {missing[0]}. Give every row a group.")
    return hash_texts(labels)


Scorer = Callable[[Model, Examples, np.ndarray], float]  # of the raw outputs for the examples


@dataclass
class Fitted:
    """What a fit leaves, beside the target."""

    model: Model
    net: EmbeddingNet
    best_epochs: np.ndarray
    auto: AutoParams
    weight_scale: tuple[float, int]  # the mean weight, and the rows that it is taken over
    n_given_rows: int  # that the model stands on, before copies were merged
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
    keeps_left_out: bool = False  # whether the examples are to be transformed next

    @property
    def prior_rows(self) -> int:
        """The number of observations that the examples add to; 0 if they stand for all."""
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
        """Sort the rows by keys that tie only for equal inputs, and merge copies.

        The first key is a hash that a later fit repeats.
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
        # A further pass over a stream repeats every row, so the least often seen row of the chunk
        # tells the number of passes.
        n_passes = counts.min()
        return replace(
            sample,
            sources=sample.sources.in_stream(self.sightings, row_hashes, counts // n_passes),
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
