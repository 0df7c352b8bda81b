"""What `explain` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np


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
