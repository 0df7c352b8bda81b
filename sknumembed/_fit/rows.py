"""Put the training rows in an order that depends on nothing but their content.

A row is one observation, and its weight says how much it counts. `docs/weights.md` has the two
cases in which equal rows are merged instead.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from torch import Tensor

from sknumembed._fit import recipe
from sknumembed._targets.base import Target
from sknumembed._warnings import warn
from sknumembed.encoding._sources import Sources

Encoded = TypeVar("Encoded")


@dataclass
class Sample:
    """The rows to train on. Row `i` is row `order[i]` of the user's data."""

    order: np.ndarray
    weights: np.ndarray
    units: np.ndarray  # rows with the same number stay on one side of every split
    fingerprints: np.ndarray  # of each row or its group, which a later fit finds again
    input_hashes: np.ndarray  # of each row's input alone, which `transform` finds again
    is_lone: np.ndarray  # whether no other row has that input, copies aside
    sources: Sources  # of the user's rows, in their own order
    n_inputs: int  # that are distinct
    is_grouped: bool
    is_totals: bool  # whether each input has one weighted row for each of its classes


@dataclass
class TrainingSet(Generic[Encoded]):
    """One call's training data. Row `i` of the arrays is row `sample.order[i]` of `encoded`."""

    encoded: Encoded
    sample: Sample
    y: np.ndarray  # in numbers: classes by their positions
    target: Target  # whose loss takes `targets`
    targets: np.ndarray
    weights: np.ndarray  # divided by the mean in `weight_scale`
    baseline: np.ndarray | None  # that the ensemble corrects, in the units of its outputs
    constant: Tensor  # the best outputs without any feature
    weight_scale: tuple[float, int]  # the mean weight, and the rows that it is taken over

    @property
    def n_events(self) -> int:
        """Count the rows outside the commonest class, or with a count above 0, or else all."""
        if self.target.is_discrete and self.y.ndim == 1:
            return len(self.y) - int(np.bincount(self.y).max())
        return (
            np.count_nonzero(self.y) // self.y[0].size if self.target.link == "log" else len(self.y)
        )


def arrange_rows(
    input_keys: list[np.ndarray],
    target_key: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray | None,
    has_classes: bool,
    coincidence: float,
    min_sources: int,
) -> Sample:
    """Sort the rows by the keys. With `has_classes`, `target_key` holds each row's class.

    `coincidence` is the chance that two unrelated rows have the same input.
    """
    keys = [*input_keys, target_key, *([] if groups is None else [groups])]
    order = np.lexsort([weights, *keys[::-1]])
    differs = np.array([np.r_[True, key[order][1:] != key[order][:-1]] for key in keys])
    is_first, inputs = np.asarray(differs.any(0)), differs[: len(input_keys)].any(0).cumsum() - 1

    is_kept: np.ndarray = np.ones(len(order), bool)
    if len(order) < recipe.FEW_ROWS:  # one copy among so few validation rows would decide too much
        is_kept = is_first
    elif has_classes:
        is_kept = is_first | ~_is_oversampled(target_key[order], is_first)
    starts = np.flatnonzero(is_kept)

    # Observations that share an input would agree about as often as they differ.
    n_conflicts = len(order) - inputs[-1] - 1
    is_totals = has_classes and is_first.all() and n_conflicts >= 10 and np.ptp(weights) > 0
    units = inputs if is_totals else np.arange(len(starts))
    if groups is not None:
        units = np.unique(groups[order[starts]], return_inverse=True)[1]
    totals = np.add.reduceat(weights[order], starts)
    fingerprints = (input_keys[0] if groups is None else groups)[order[starts]]
    is_distinctive = coincidence * len(order) < recipe.RARE_COINCIDENCE
    n_inputs = int(inputs[-1]) + 1
    if is_distinctive and groups is None:
        _warn_of_copies(len(starts), int(is_first.sum()), n_inputs)
    is_original = np.asarray(differs[: len(input_keys) + 1].any(0))
    if not (is_distinctive and _are_copies(inputs, is_original)):
        is_original = is_kept
    originals = is_original.cumsum() - 1
    sources = np.empty_like(order)
    sources[order] = (
        originals if groups is None else units[is_kept.cumsum() - 1][is_original][originals]
    )
    return Sample(
        order[starts],
        totals,
        units,
        fingerprints,
        input_keys[0][order[starts]],
        np.bincount(inputs[is_original], minlength=n_inputs)[inputs[starts]] <= 1,
        Sources(sources, min_sources, bool(originals[-1] + 1 < recipe.FEW_ROWS)),
        n_inputs,
        groups is not None,
        bool(is_totals),
    )


def _are_copies(inputs: np.ndarray, is_distinct: np.ndarray) -> bool:
    """Tell whether equal rows that chance cannot explain are one observation again.

    They are not if inputs often come with several targets, as a shop's rows do. Nor are they in a
    table of a few distinct inputs that each come many times.
    """
    n_targets = np.bincount(inputs[is_distinct])
    is_lookup = len(n_targets) < min(recipe.FEW_ROWS, len(inputs) / recipe.MANY_REPEATS)
    return not is_lookup and bool(np.mean(n_targets > 1) < recipe.RARE_COINCIDENCE)


def _warn_of_copies(n_rows: int, n_distinct: int, n_inputs: int) -> None:
    """Equal inputs whose targets differ are new observations. Copies never differ."""
    n_copies, n_conflicts = n_rows - n_distinct, n_distinct - n_inputs
    is_common = n_copies > recipe.COPIED_SHARE * n_rows and n_distinct >= recipe.FEW_ROWS
    if is_common and n_conflicts < recipe.RARE_COINCIDENCE * n_copies:
        warn(
            f"{n_copies:,} of the {n_rows:,} rows are exact copies of others. If resampling or a "
            "join made them, the model is validated on rows that it has trained on, and will be "
            "too sure of itself. Drop the copies, or pass groups that keep them together."
        )


def _is_oversampled(classes: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """Mark the rows of classes in which most rows recur, if another class has hardly any copies."""
    n_distinct = np.bincount(classes, is_first)
    n_recurring = np.bincount(classes, is_first & np.r_[~is_first[1:], False])
    is_plain = n_recurring < 0.05 * n_distinct
    is_copied = (n_recurring > n_distinct / 2) & (n_recurring >= 5)
    return np.asarray((is_copied & is_plain.any())[classes])


def chance_of_a_tie(values: np.ndarray) -> float:
    """Estimate the chance that two values are equal. It is never 0, and 1 for a single value."""
    counts, n = np.unique(values, return_counts=True)[1], len(values)
    return float((counts @ (counts - 1.0) + 1) / (n * (n - 1) + 1))
