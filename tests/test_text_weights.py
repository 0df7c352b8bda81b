"""Text with skewed weights, and with a long tail of words that no other document has."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline

from sknumembed import TokenSequenceRegressor


def reviews(n_rows, n_lone_words, rng):
    """Each of eight common words adds its worth to the rating. The lone words are noise."""
    common = rng.integers(60, size=(n_rows, 8))
    ids = np.c_[common, rng.integers(100, 10**9, (n_rows, n_lone_words))]
    ratings = np.sin(common).sum(1) + 0.5 * rng.normal(size=n_rows)
    return [[f"w{i}" if i < 100 else chr(0x4E00 + i % 20_000) for i in row] for row in ids], ratings


@pytest.mark.parametrize("kind", ["one heavy", "log-normal", "copies"])
def test_skewed_weights_are_near_ridge_regression(kind):
    rng = np.random.default_rng(0)
    X, y = reviews(1500, 0, rng)
    weights = {
        "one heavy": np.r_[2000, np.ones(599)],
        "log-normal": rng.lognormal(0, 1.5, 600),
        "copies": 1 + np.bincount(rng.zipf(1.3, 2000) % 600, minlength=600),
    }[kind]
    ours = TokenSequenceRegressor(random_state=0).fit(X[:600], y[:600], sample_weight=weights)
    words = TfidfVectorizer(analyzer=lambda row: [*row, *map(str.__add__, row, row[1:])])
    ridge = make_pipeline(words, Ridge()).fit(X[:600], y[:600], ridge__sample_weight=weights)
    errors = [root_mean_squared_error(y[600:], model.predict(X[600:])) for model in (ours, ridge)]
    assert errors[0] < 1.15 * errors[1]


def test_unseen_words_do_not_inflate_the_predictions():
    X, y = reviews(2500, 3, np.random.default_rng(0))
    predictions = TokenSequenceRegressor(random_state=0).fit(X[:1000], y[:1000]).predict(X[1000:])
    assert np.polyfit(predictions, y[1000:], 1)[0] == pytest.approx(1, abs=0.15)
