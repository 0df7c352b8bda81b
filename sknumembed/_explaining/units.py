"""From the network's raw outputs to the units of an explanation."""

import numpy as np
import torch

from sknumembed._targets.base import Target
from sknumembed._targets.numbers import Numbers
from sknumembed._targets.positives import Positives


def in_units(target: Target, outputs: np.ndarray) -> np.ndarray:
    """Return `decision_function`, or `predict` before its inverse link, in the same shape."""
    if target.is_discrete:
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
    predictions = target.inverse_link(torch.from_numpy(outputs)).numpy()
    return np.log(predictions) if isinstance(target, Positives) else predictions


def unit(target: Target) -> np.ndarray | float:
    """Return what a step of 1 in each raw output is worth."""
    if isinstance(target, Numbers) and not isinstance(target, Positives):
        return target.spread
    return 1.0


def close_gap(values: np.ndarray, totals: np.ndarray) -> None:
    """Make `values` (rows, parts, outputs) add up to `totals`, each giving way by its size.

    The gap comes from rounding, the steps along a path, and quantiles that were sorted or clipped.
    """
    sizes = np.abs(values)
    sizes += ~sizes.any(1, keepdims=True)
    sizes /= sizes.sum(1, keepdims=True)
    sizes *= (totals.reshape(len(values), -1) - values.sum(1))[:, None]
    values += sizes
