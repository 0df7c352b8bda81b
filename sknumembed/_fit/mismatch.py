"""Warn if the user's validation rows are unlike the training rows."""

from collections.abc import Iterable

import numpy as np

from sknumembed._warnings import warn

_MIN_VALUES = 10  # fewer say little about a spread


def warn_of_other_scale(name: str, columns: Iterable[tuple[str, np.ndarray, np.ndarray]]) -> None:
    """Warn if most columns are on another scale in validation, or one is very far off.

    Each is given as (label, training values, validation values). One column a little outside the
    training range is usual: it may be a year or a counter.
    """
    found = []
    for label, *both in columns:
        train, valid = (values[~np.isnan(values)].astype(np.float64) for values in both)
        if len(train) >= _MIN_VALUES and len(valid) and train.min() < train.max():
            found.append((_mismatch(train, valid), label, train, valid))
    levels = np.array([entry[0] for entry in found])
    if (levels > 4).any() or (levels > 1).sum() > len(levels) / 2:
        _, label, train, valid = found[levels.argmax()]
        warn_of_unlike(
            name,
            f"{label} runs from {valid.min():.4g} to {valid.max():.4g} there, but from "
            f"{train.min():.4g} to {train.max():.4g} in training",
        )


def warn_of_unlike(name: str, symptom: str) -> None:
    warn(
        f"{name} is unlike the training data: {symptom}. If the training data went through a "
        f'transformer, {name} must too; a Pipeline does that with transform_input=["X_val"].'
    )


def _mismatch(train: np.ndarray, valid: np.ndarray) -> float:
    """Measure how unlike two samples are.

    The result is above 1 if the median of `valid` is outside the range of `train`, or if the
    spreads differ fourfold.
    """
    low, high, median = train.min() / 2, train.max() / 2, np.median(valid / 2)
    offset = abs(median - (low + high) / 2) / (high - low) * 2
    spread, valid_spread = (np.ptp(np.quantile(v / 2, [0.1, 0.9])) for v in (train, valid))
    if len(valid) < _MIN_VALUES or not spread or not valid_spread:
        return float(offset)
    # A narrow stretch at the end of the range is the future of a time series, not another unit.
    narrower = spread / valid_spread if offset < 0.8 else 0
    return float(max(offset, valid_spread / spread / 4, narrower / 4))
