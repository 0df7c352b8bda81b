"""Put the training rows in an order that depends on nothing but their content.

A row is one observation, and its weight says how much it counts. Equal rows may be copies or true
repeats, which the data cannot tell apart. So they are merged only where a whole table or class was
copied, and otherwise validation hedges between the two. `docs/weights.md` has the rules.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit import recipe
from sknumembed._targets.base import Target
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
    is_whole_input: np.ndarray  # whether all rows with that input are held out together
    sources: Sources  # of the user's rows, in their own order
    n_inputs: int  # that are distinct
    is_grouped: bool
    is_aggregated: bool  # whether each input came with a count for each class, now split into parts
    places: np.ndarray  # of each of the user's rows, or of the row that it was merged into
    is_further_pass: bool = False  # whether a stream brings rows again that the model has learnt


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
    min_sources: int,
) -> Sample:
    """Sort the rows by the keys. With `has_classes`, `target_key` holds each row's class."""
    keys = [*input_keys, target_key, *([] if groups is None else [groups])]
    order = np.lexsort([weights, *keys[::-1]])
    differs = np.array([np.r_[True, key[order][1:] != key[order][:-1]] for key in keys])
    is_first, inputs = np.asarray(differs.any(0)), differs[: len(input_keys)].any(0).cumsum() - 1

    n_inputs = int(inputs[-1]) + 1
    copy_numbers = _places_in_runs(is_first)  # 0 for the first of equal rows
    n_copies = _count_copies(is_first)
    if len(order) < recipe.FEW_ROWS:  # merge all equal rows, as one copy would dominate validation
        is_kept = is_first
    elif has_classes and n_copies == 1:
        is_kept = is_first | ~_is_oversampled(target_key[order], is_first)
    else:
        is_kept = copy_numbers % n_copies == 0
    starts = np.flatnonzero(is_kept)
    rows, inputs, merged_weights = (
        order[starts],
        inputs[starts],
        np.add.reduceat(weights[order], starts),
    )
    is_whole_input = _are_held_out_whole(inputs, input_keys[0][rows])
    if groups is None:
        units = np.cumsum(~is_whole_input | (np.diff(inputs, prepend=-1) > 0)) - 1
        of_kept_rows = np.cumsum(_places_in_runs(is_first[starts]) != 1) - 1
    else:
        units = of_kept_rows = np.unique(groups[rows], return_inverse=True)[1]
    places = np.empty_like(order)
    places[order] = is_kept.cumsum() - 1
    sources = Sources(of_kept_rows[places], min_sources, len(rows) < recipe.FEW_ROWS)

    # Detect rows that are aggregated counts: many inputs come once for each of several classes,
    # with different weights.
    is_aggregated = has_classes and groups is None and np.ptp(merged_weights) > 0
    is_aggregated &= is_first.all() or len(order) < recipe.FEW_ROWS
    is_aggregated &= len(rows) - n_inputs >= min(recipe.CONFLICTS, n_inputs / 2)
    if is_aggregated:
        wholes, parts, merged_weights = _split_counts(merged_weights)
        rows, inputs = rows[wholes], inputs[wholes]
        units = np.unique(inputs * (parts.max() + 1) + parts, return_inverse=True)[1]
        by_unit = np.argsort(units, kind="stable")
        rows, inputs, merged_weights, units = (
            x[by_unit] for x in (rows, inputs, merged_weights, units)
        )
        is_whole_input = np.bincount(inputs)[inputs] == 1
        places = np.unique(wholes[by_unit], return_index=True)[1][places]
    return Sample(
        order=rows,
        weights=merged_weights,
        units=units,
        fingerprints=(input_keys[0] if groups is None else groups)[rows],
        input_hashes=input_keys[0][rows],
        is_whole_input=is_whole_input,
        sources=sources,
        n_inputs=n_inputs,
        places=places,
        is_grouped=groups is not None,
        is_aggregated=bool(is_aggregated),
    )


def arrange_unlabelled(hashes: np.ndarray, min_sources: int) -> tuple[np.ndarray, Sources]:
    """Sort rows without a target by their hashes. Return those to train on, and their sources."""
    order = np.argsort(hashes, kind="stable")
    is_first = np.r_[True, np.diff(hashes[order]) != 0]
    is_kept = _places_in_runs(is_first) % _count_copies(is_first) == 0
    of_rows = np.cumsum(_places_in_runs(is_first[is_kept]) != 1) - 1
    return order[is_kept], Sources(of_rows, min_sources, are_few=False)


def _split_counts(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Deal the observations that each weight counts into parts, so that some can be held out.

    Return each part's row, its number and its weight. One observation is the smallest step
    between two weights, so that a common factor changes nothing.
    """
    steps = np.diff(np.unique(weights), prepend=0) / weights.max()
    counts = np.rint(weights / weights.max() / steps[steps > 1e-9].min()).astype(np.int64).clip(1)
    n_parts = int(np.clip(_limits.SPLIT_ROWS // len(weights), 2, recipe.PARTS_OF_COUNTS))
    dealt = np.random.default_rng(0).multinomial(counts, np.full(n_parts, 1 / n_parts))
    rows, parts = dealt.nonzero()
    return rows, parts, dealt[rows, parts] * (weights / counts)[rows]


def _places_in_runs(is_start: np.ndarray) -> np.ndarray:
    places = np.arange(len(is_start))
    return np.asarray(places - np.maximum.accumulate(places * is_start))


def _count_copies(is_first: np.ndarray) -> int:
    """Return how many times the table was copied as a whole, which divides every row's count."""
    counts = np.diff(np.flatnonzero(is_first), append=len(is_first))
    divisor = int(np.gcd.reduce(counts))
    return 1 if divisor > min(recipe.MAX_COPIES, recipe.COMMON_INPUT * len(counts)) else divisor


def _are_held_out_whole(inputs: np.ndarray, input_hashes: np.ndarray) -> np.ndarray:
    """Mark the rows that are alone with their input, and those of a share of the other inputs."""
    sizes = np.bincount(inputs)
    is_drawn = (input_hashes >> np.uint64(32)) % np.uint64(recipe.WHOLE_INPUTS) == 0
    is_common = sizes > max(recipe.COMMON_INPUT * len(sizes), recipe.COMMON_SHARE * len(inputs))
    return np.asarray((sizes[inputs] == 1) | (is_drawn & ~is_common[inputs]))


def _is_oversampled(classes: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """Mark the rows of classes in which most rows recur, if another class has hardly any copies."""
    n_distinct = np.bincount(classes, is_first)
    n_recurring = np.bincount(classes, is_first & np.r_[~is_first[1:], False])
    is_plain = n_recurring < 0.05 * n_distinct
    is_copied = (n_recurring > n_distinct / 2) & (n_recurring >= 5)
    return np.asarray((is_copied & is_plain.any())[classes])
