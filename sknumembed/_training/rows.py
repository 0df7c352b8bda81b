"""Put the training rows in an order, and a form, that depends on nothing but their content.

Training then gives the same model for shuffled rows, and for integer weights as for repeats.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

# Repeats are spelt out until the data has this many rows, or this many times its distinct rows.
_MIN_EXPANDED_ROWS = 20_000
_MAX_EXPANSION = 4
# Whole weights larger than this on average state importance, not how often a row was seen.
_MAX_MEAN_COUNT = 10_000
# Rows repeat by chance if each can expect this many equals among the distinct rows.
_CHANCE_REPEATS = 0.1
# A merged row stands for at most this many times the median count, so that no step is huge.
_MAX_MERGED = 10
_MAX_SAMPLE_ROWS = 20_000


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return valid float64 weights; ones if there are none."""
    if sample_weight is None:
        return np.ones(n_rows)
    try:
        weights = np.asarray(sample_weight).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}") from None
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), got {weights.shape}.")
    if (invalid := ~np.isfinite(weights) | (weights < 0)).any():
        row = int(invalid.argmax())
        raise ValueError(
            f"sample_weight is {weights[row]} in row {row}. Weights must be finite and not "
            "negative; use 0 to leave a row out."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one weight must be positive.")
    return weights


def row_counts(weights: np.ndarray) -> np.ndarray:
    """How often each row was seen: its weight if the weights are counts, otherwise once."""
    is_modest = np.minimum(weights, 1e18).mean() <= _MAX_MEAN_COUNT
    return weights if is_modest and (weights == np.round(weights)).all() else np.ones(len(weights))


def canonical_rows(
    keys: Iterable[np.ndarray], weights: np.ndarray, match_chance: Callable[[np.ndarray], float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows to train on, sorted by `keys`, and their weights.

    Where inputs have so few forms that they repeat by chance, new data will repeat them too, and
    the copies stay. Otherwise copies are merged into a weight: one among the validation rows would
    reward memorising. `match_chance(rows)` estimates the chance that two new inputs are equal.
    """
    ranks = _rank_rows(keys, len(weights))
    order = np.lexsort([weights, ranks])
    starts = np.flatnonzero(np.diff(ranks[order], prepend=-1))
    distinct = order[starts]
    counts = np.add.reduceat(row_counts(weights)[order], starts)
    totals = np.add.reduceat(weights[order], starts)
    sample = distinct[:: 1 + len(distinct) // _MAX_SAMPLE_ROWS]
    if counts.max() > 1 and len(distinct) * match_chance(sample) < _CHANCE_REPEATS:
        counts = np.ceil(counts / (_MAX_MERGED * np.median(counts)))
    budget = max(_MIN_EXPANDED_ROWS, _MAX_EXPANSION * len(counts))
    copies = np.maximum(1, np.round(counts * min(1, budget / counts.sum()))).astype(np.int64)
    return np.repeat(distinct, copies), np.repeat(totals / copies, copies)


def chance_of_equal_values(values: np.ndarray) -> float:
    """Return the chance that two draws from `values` are equal."""
    return float(np.square(np.unique(values, return_counts=True)[1] / len(values)).sum())


def _rank_rows(keys: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
    """Rank rows lexicographically. Each key is read only for the rows that still tie."""
    ranks = np.zeros(n_rows, dtype=np.int64)
    tied = np.arange(n_rows)
    for key in keys:
        values = np.where(np.isnan(key[tied]), np.inf, key[tied])
        order = np.lexsort([values, ranks[tied]])
        tied, values = tied[order], values[order]
        old, place = ranks[tied], np.arange(len(tied))
        starts_old = np.r_[True, old[1:] != old[:-1]]
        starts_new = starts_old | np.r_[True, values[1:] != values[:-1]]
        first_of_old = np.maximum.accumulate(place * starts_old)
        ranks[tied] = old + np.maximum.accumulate(place * starts_new) - first_of_old
        tied = tied[~(starts_new & np.r_[starts_new[1:], True])]
        if not len(tied):
            break
    return ranks
