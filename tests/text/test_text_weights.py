"""Text with skewed weights, and with a long tail of words that no other document has."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_poisson_deviance, recall_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline

from sknumembed import TokenSequenceClassifier, TokenSequenceRegressor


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
    weights = weights / weights.mean()  # their size would set the ridge's penalty
    ours = TokenSequenceRegressor(random_state=0).fit(X[:600], y[:600], sample_weight=weights)
    words = TfidfVectorizer(analyzer=lambda row: [*row, *map(str.__add__, row, row[1:])])
    ridge = make_pipeline(words, Ridge()).fit(X[:600], y[:600], ridge__sample_weight=weights)
    errors = [root_mean_squared_error(y[600:], model.predict(X[600:])) for model in (ours, ridge)]
    assert errors[0] < min(1.15 * errors[1], 0.6 * y.std())


def test_unseen_words_do_not_inflate_the_predictions():
    X, y = reviews(2500, 3, np.random.default_rng(0))
    predictions = TokenSequenceRegressor(random_state=0).fit(X[:1000], y[:1000]).predict(X[1000:])
    assert np.polyfit(predictions, y[1000:], 1)[0] == pytest.approx(1, abs=0.15)


def test_balanced_weights_find_a_rare_class():
    rng = np.random.default_rng(0)
    X, ratings = reviews(5000, 8, rng)
    y = ratings + 2 * rng.normal(size=5000) > 4.5
    clf = TokenSequenceClassifier(class_weight="balanced", random_state=0).fit(X[:2000], y[:2000])
    assert recall_score(y[2000:], clf.predict(X[2000:]), average=None).min() > 0.5


@pytest.mark.exhaustive
def test_rare_counts_with_skewed_exposures_keep_their_level():
    rng = np.random.default_rng(0)
    X, ratings = reviews(5000, 0, rng)
    means, exposures = 0.2 * np.exp(0.3 * ratings), rng.lognormal(-1, 1.2, 3000)
    rates = rng.poisson(means[:3000] * exposures) / exposures
    reg = TokenSequenceRegressor(loss="poisson", random_state=0)
    ours = reg.fit(X[:3000], rates, sample_weight=exposures).predict(X[3000:])
    assert ours.mean() == pytest.approx(means.mean(), rel=0.3)
    constant = np.full(2000, means.mean())
    losses = [mean_poisson_deviance(means[3000:], guess) for guess in (ours, constant)]
    assert losses[0] < losses[1]
