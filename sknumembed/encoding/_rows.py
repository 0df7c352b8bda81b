"""Put the training rows in an order, and a form, that depends on nothing but their content.

Training then gives the same model for shuffled rows, and for integer weights as for repeats.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

# Repeats are spelt out until the data has this many rows, or this many times its distinct rows.
_MIN_EXPANDED_ROWS = 20_000
_MAX_EXPANSION = 4
# Whole weights larger than this on average state importance, not how often a row was seen.
_MAX_MEAN_COUNT = 10_000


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
    return weights if _are_counts(weights) else np.ones(len(weights))


def canonical_rows(
    keys: Iterable[np.ndarray], weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows to train on, sorted by `keys` and repeated as needed, and their weights."""
    ranks = _rank_rows(keys, len(weights))
    if not _are_counts(weights):
        rows = np.lexsort([weights, ranks])
        return rows, weights[rows] / weights.max()
    _, first, group = np.unique(ranks, return_index=True, return_inverse=True)
    counts = np.bincount(group, weights)
    # Training on merged rows alone would give frequent rows few, very heavy steps.
    budget = max(_MIN_EXPANDED_ROWS, _MAX_EXPANSION * len(counts))
    copies = np.maximum(1, np.round(counts * min(1, budget / counts.sum()))).astype(np.int64)
    return np.repeat(first, copies), np.repeat(counts / copies, copies)


def _are_counts(weights: np.ndarray) -> bool:
    is_modest = np.minimum(weights, 1e18).mean() <= _MAX_MEAN_COUNT
    return bool(is_modest and (weights == np.round(weights)).all())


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
