"""What `explain` returns, and the units that it is in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sknumembed._targets.base import Target
from sknumembed._targets.correction import output_units
from sknumembed._targets.numbers import Positives
from sknumembed._targets.quantiles import Quantiles


@dataclass(eq=False)
class Explanation:
    """Contributions that, with the base values, add up to each row's output.

    The axis of outputs is there only if `decision_function` or `predict` has one.

    Attributes
    ----------
    values : ndarray or list of ndarray
        For a table, of shape (n_samples, n_features) or (n_samples, n_features, n_outputs). For
        documents, one array of shape (n_tokens,) or (n_tokens, n_outputs) for each.
    base_values : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        The output for an average row or an empty document.
    feature_names : list of str or None
        For a table, the names of its columns; x0, x1, ... if it has none.
    tokens : list of list or None
        For documents, the tokens of each as the model read them.

    Examples
    --------
    >>> from sknumembed import TokenSequenceClassifier, explain
    >>> clf = TokenSequenceClassifier(random_state=0).fit(["good film", "bad film"], [1, 0])
    >>> explanation = explain(clf, ["A good film"])
    >>> explanation.tokens[0][explanation.values[0].argmax()]
    'good'
    """

    values: Any
    base_values: np.ndarray
    feature_names: list[str] | None = None
    tokens: list[list[Any]] | None = None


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


def close_gap(values: np.ndarray, sums: np.ndarray) -> None:
    """Make `values` (rows, parts, outputs) add up to `sums`, by changing each in proportion.

    The gap comes from rounding, from numerical integration, and from quantiles that were sorted or
    clipped.
    """
    sizes = np.abs(values)
    sizes += ~sizes.any(1, keepdims=True)
    sizes /= sizes.sum(1, keepdims=True)
    sizes *= (sums.reshape(len(values), -1) - values.sum(1))[:, None]
    values += sizes
