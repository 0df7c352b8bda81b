"""From the network's raw outputs to the units of an explanation."""

import numpy as np
import torch

from sknumembed._targets.base import Target
from sknumembed._targets.correction import output_units
from sknumembed._targets.positives import Positives
from sknumembed._targets.quantiles import Quantiles


def in_units(target: Target, outputs: np.ndarray) -> np.ndarray:
    """Return `decision_function`, or `predict` before its inverse link, in the same shape."""
    if target.is_discrete:
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
    predictions = target.inverse_link(torch.from_numpy(outputs)).numpy()
    return np.log(predictions) if isinstance(target, Positives) else predictions


def contributions_in_units(target: Target, values: np.ndarray) -> np.ndarray:
    """Convert steps of the raw outputs, which lie along the last axis."""
    if isinstance(target, Quantiles):
        values = target.widened(torch.from_numpy(values)).numpy()
    return np.asarray(values * output_units(target))


def close_gap(values: np.ndarray, totals: np.ndarray) -> None:
    """Make `values` (rows, parts, outputs) add up to `totals`, each giving way by its size.

    The gap comes from rounding, the steps along a path, and quantiles that were sorted or clipped.
    """
    sizes = np.abs(values)
    sizes += ~sizes.any(1, keepdims=True)
    sizes /= sizes.sum(1, keepdims=True)
    sizes *= (totals.reshape(len(values), -1) - values.sum(1))[:, None]
    values += sizes
