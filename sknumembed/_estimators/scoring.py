"""Let a scikit-learn scorer judge the outputs that validation has already computed."""

from collections.abc import Callable

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer

from sknumembed._fit.call import Scorer
from sknumembed._fit.examples import Examples
from sknumembed._fit.model import Model
from sknumembed.encoding._containers import Table
from sknumembed.encoding._documents import Corpus


def make_scorer(
    scoring: str | Callable[..., float] | None,
    answering: Callable[[Model, object, np.ndarray], BaseEstimator],
    is_weighted: bool,
) -> Scorer | None:
    """Return None for "loss". `answering` makes an estimator that gives `outputs` for `X`."""
    if scoring == "loss":
        return None
    scorer = _own_score if scoring is None else get_scorer(scoring)

    def score(model: Model, examples: Examples, outputs: np.ndarray) -> float:
        assert isinstance(examples.data, Table | Corpus)
        X = examples.data.native() if isinstance(examples.data, Table) else examples.data.rows
        weights = {"sample_weight": examples.weights} if is_weighted else {}
        with config_context(enable_metadata_routing=False):  # the weights need no request
            return float(scorer(answering(model, X, outputs), X, examples.y, **weights))

    return score


def _own_score(estimator: BaseEstimator, *args: object, **kwargs: object) -> float:
    return float(estimator.score(*args, **kwargs))
