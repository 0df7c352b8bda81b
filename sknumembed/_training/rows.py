"""Put the training rows in an order, and a form, that depends on nothing but their content.

Equal rows become one row with their total weight, which the validation split keeps on one side.
They are counted as separate observations only where their input also occurs with another target,
since copies cannot disagree. `docs/inputs.md` has the whole rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sknumembed import _limits
from sknumembed._training import recipe


@dataclass
class Sample:
    """The rows to train on. Row `i` is row `order[i]` of the user's data."""

    order: np.ndarray
    weights: np.ndarray
    inputs: np.ndarray  # equal inputs have the same number
    counts: np.ndarray  # how often the row was seen
    units: np.ndarray  # rows with the same number stay on one side of the split
    first_key: np.ndarray  # of those by which the inputs were sorted
    is_grouped: bool
    is_lookup: bool  # whether the data is a list of recurring inputs, each with its own target


def merge_rows(
    input_keys: Sequence[np.ndarray],
    target_key: np.ndarray,
    weights: np.ndarray,
    classes: np.ndarray,
    groups: np.ndarray | None,
    is_split_by_row: bool,
) -> Sample:
    """Sort and merge the rows. `classes` tells which rows may share a class weight."""
    keys = [*input_keys, target_key, *([] if groups is None else [groups])]
    order = np.lexsort([weights, *keys[::-1]])
    differs = np.array([np.r_[True, key[order][1:] != key[order][:-1]] for key in keys])
    starts = np.flatnonzero(differs.any(0))
    inputs = differs[: len(input_keys)].any(0).cumsum()[starts] - 1
    distinct, totals = order[starts], np.add.reduceat(weights[order], starts)
    counts = _counts(totals, classes[distinct], np.diff(starts, append=len(order)))
    # A table that is repeated as a whole has still been seen that often.
    seen = counts * max(1, round(_common_unit(totals) / (_common_unit(weights) or np.inf)))

    disagrees = np.bincount(inputs)[inputs] > 1
    copies = np.where(disagrees, counts, 1) if is_split_by_row else seen
    budget = max(_limits.SPELT_OUT_ROWS, _limits.SPELT_OUT_FACTOR * len(copies))
    copies = np.maximum(1, np.round(copies * min(1, budget / copies.sum()))).astype(np.int64)
    merged = np.repeat(np.arange(len(copies)), copies)
    units = np.arange(len(merged))
    if groups is not None:
        units = np.unique(groups[distinct], return_inverse=True)[1][merged]
    return Sample(
        distinct[merged],
        (totals / copies)[merged],
        inputs[merged],
        (seen / copies)[merged],
        units,
        input_keys[0][distinct[merged]],
        is_grouped=groups is not None,
        is_lookup=is_split_by_row and _is_lookup(inputs, target_key[distinct], seen),
    )


def _counts(totals: np.ndarray, classes: np.ndarray, n_rows: np.ndarray) -> np.ndarray:
    """Tell how often each row was seen, in the largest unit that its class's weights share.

    Weights without such a unit say nothing of that, and the user's rows are counted instead.
    """
    counts = n_rows.astype(np.float64)
    by_class = np.argsort(classes, kind="stable")
    for rows in np.split(by_class, np.flatnonzero(np.diff(classes[by_class])) + 1):
        # A few totals share a factor by chance, so they take the unit of the whole table.
        if unit := _common_unit(totals[rows] if len(rows) > recipe.FEW_TOTALS else totals):
            counts[rows] = np.round(totals[rows] / unit)
    return counts


def _common_unit(weights: np.ndarray) -> float:
    """Return the greatest common divisor, or 0 if the weights are not modest multiples of one."""
    values = np.unique(weights)
    unit, finest = values[0], weights.mean() / recipe.MAX_MEAN_COUNT
    while unit >= max(finest, values[-1] * 1e-9):
        remainders = np.abs(values - np.round(values / unit) * unit)
        remainders = remainders[remainders > 1e-9 * values]
        if not len(remainders):
            return float(unit)
        unit = remainders.min()
    return 0.0


def _is_lookup(inputs: np.ndarray, target_key: np.ndarray, counts: np.ndarray) -> bool:
    """Tell whether most rows are of inputs that recur, and nearly always with the same target."""
    by_input = np.bincount(inputs, counts)
    if by_input[by_input >= recipe.RECURRING_COUNT].sum() <= counts.sum() / 2:
        return False
    agreeing = np.maximum.reduceat(counts, np.flatnonzero(np.diff(inputs, prepend=-1))).sum()
    commonest = np.bincount(np.unique(target_key, return_inverse=True)[1], counts).max()
    return bool(counts.sum() - agreeing < recipe.LOOKUP_NOISE * (counts.sum() - commonest))
