"""The public way to an explanation."""

from typing import Any

import torch

from sknumembed._estimators.pipelines import column_names, last_input, last_step
from sknumembed._explaining.documents import explain_documents
from sknumembed._explaining.explanation import Explanation
from sknumembed._explaining.tables import explain_table
from sknumembed._training.device import on_cpu


def explain(estimator: Any, X: Any) -> Explanation:
    """Split each row's output into a base value and a contribution of each column or token.

    The contributions estimate Shapley values. They are deterministic, need no training data, and
    do not depend on the other rows of `X`.

    Parameters
    ----------
    estimator : estimator
        Any fitted estimator of this package, also inside a Pipeline, a search or a threshold
        classifier. The contributions are those of the columns that reach the last step.
    X : table or documents
        Input in the form used at fit.

    Returns
    -------
    Explanation
        In the units of `decision_function` for a classifier, and of `predict` for a regressor.
        Under the Poisson, gamma and Tweedie losses they are those of ``log(predict)``.

    Examples
    --------
    >>> import numpy as np
    >>> from sknumembed import NumericEmbedRegressor
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> reg = NumericEmbedRegressor(random_state=0).fit(X, 3 * X[:, 0])
    >>> abs(explain(reg, [[1.0, 1.0]]).values).round()
    array([[3., 0.]])
    """
    last = last_step(estimator)
    data, is_table = last.read_input(last_input(estimator, X)), hasattr(last, "column_kinds_")
    method: Any = explain_table if is_table else explain_documents
    with torch.inference_mode(False), torch.no_grad(), on_cpu():
        explanation: Explanation = method(last.model_, last.target_, data)
    if is_table:
        explanation.feature_names = column_names(estimator)
    return explanation
