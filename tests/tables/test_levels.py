"""Predictions add up to what was observed, and move little when little has changed."""

import numpy as np
import pytest
from helpers import (
    assert_same,
    bookings,
    outputs,
    sequence_clf,
    sequence_reg,
    table_clf,
    table_reg,
)
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.special import expit

from sknumembed import NumericEmbedClassifier, NumericEmbedRegressor, load_model, save_model

MEAN_LOSSES = ["squared_error", "poisson", "gamma", "tweedie"]
TARGETS = [*MEAN_LOSSES, "absolute_error", "quantile", "two classes", "three classes", "labels"]
SEEDS = st.integers(0, 10**6)


def problem(kind, target, n, seed, **params):
    """Return an estimator, its input and a noisy target of the kind named."""
    X, signal = bookings(n, seed)
    X = X if kind == "table" else X["review"]
    rng = np.random.default_rng([seed, 1])
    clf, reg = (table_clf, table_reg) if kind == "table" else (sequence_clf, sequence_reg)
    noisy = 2 * signal + rng.logistic(size=n)
    classes = {
        "two classes": (noisy > 2).astype(int),
        "three classes": np.digitize(noisy, [0, 2.5]),
        "labels": np.c_[noisy > 2, noisy < 0].astype(int),
    }
    if target in classes:
        return clf(**params), X, classes[target]
    mean = np.exp(0.7 * signal)
    y = rng.poisson(mean) if target in ("poisson", "tweedie") else rng.gamma(4, mean / 4)
    params |= {"quantile": 0.8} if target == "quantile" else {}
    return reg(loss=target, **params), X, y * (rng.gamma(2, 50, n) if target == "tweedie" else 1)


@pytest.mark.parametrize("target", [*MEAN_LOSSES, "two classes", "three classes", "labels"])
@settings(max_examples=3, phases=[Phase.generate])
@given(seed=SEEDS, is_weighted=st.booleans(), early_stopping=st.booleans())
def test_totals_balance_on_the_training_rows(target, seed, is_weighted, early_stopping):
    model, X, y = problem("table", target, 800, seed, early_stopping=early_stopping)
    weights = np.random.default_rng(seed).uniform(0.1, 2, 800) if is_weighted else np.ones(800)
    X = X.drop(columns="review")
    predicted = outputs(model.fit(X, y, weights), X)
    observed = np.eye(y.max() + 1)[y] if "classes" in target else y
    np.testing.assert_allclose(weights @ predicted, weights @ observed, rtol=0.015)


@pytest.mark.parametrize("target", ["poisson", "gamma", "two classes"])
@pytest.mark.parametrize("kind", ["table", "documents"])
@pytest.mark.slow
def test_with_text_totals_balance_on_new_rows(kind, target):
    """N-grams know their training rows, so there the predictions are more extreme."""
    model, X, y = problem(kind, target, 9000, 0)
    predicted = outputs(model.fit(X[:3000], y[:3000]), X[3000:]).reshape(6000, -1)[:, -1]
    assert predicted.sum() == pytest.approx(y[3000:].sum(), rel=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=3)
@given(seed=SEEDS, embedding=st.sampled_from(["piecewise_linear", "periodic", "linear"]))
def test_a_tiny_change_of_a_number_gives_a_tiny_change_of_prediction(target, seed, embedding):
    model, X, y = problem("table", target, 200, seed, embedding=embedding)
    before = outputs(model.fit(X, y), X)
    for column, step in ("price", 1e-5), ("nights", -1e-6):
        change = outputs(model, X.assign(**{column: X[column] + step})) - before
        assert np.abs(change).max() < 1e-2 * before.std()


@pytest.mark.parametrize("target", ["squared_error", "poisson", "quantile", "three classes"])
@pytest.mark.parametrize("kind", ["table", "documents"])
@settings(max_examples=2)
@given(seed=SEEDS, n_last=st.sampled_from([20, 1, 200]))
def test_saving_in_mid_stream_loses_only_the_optimizers_moments(
    kind, target, tmp_path_factory, seed, n_last
):
    kept, X, y = problem(kind, target, 1200, seed)
    options = {"classes": [0, 1, 2]} if "classes" in target else {}
    for start in range(0, 800, 200):
        kept.partial_fit(X[start : start + 200], y[start : start + 200], **options)
    path = tmp_path_factory.mktemp("stream") / "model"
    save_model(kept, path)
    kept.net_.optimizer_.state.clear()
    last = slice(800, 800 + n_last)
    expected, actual = (
        outputs(model.partial_fit(X[last], y[last]), X[1000:]) for model in (kept, load_model(path))
    )
    assert_same(actual, expected)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
@pytest.mark.slow
def test_claims_add_up_under_the_defaults(loss):
    rng = np.random.default_rng(0)
    X, exposure = rng.uniform(-1, 1, (4000, 5)), rng.beta(3, 1, 4000)
    counts = rng.poisson(0.15 * exposure * np.exp(X[:, 0] + X[:, 1] * X[:, 2]))
    claims = counts if loss == "poisson" else rng.gamma(counts, 900)
    reg = NumericEmbedRegressor(loss=loss, random_state=0).fit(X, claims / exposure, exposure)
    assert reg.predict(X) @ exposure == pytest.approx(claims.sum(), rel=0.015)


@pytest.mark.slow
def test_rare_events_in_a_table_add_up_on_new_rows():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(26_000, 8))
    chance = 0.002 + 0.6 * ((X[:, 3] > 0.9) & (X[:, 5] < 0.12))
    y = rng.random(6000) < chance[:6000]
    predicted = NumericEmbedClassifier(random_state=0).fit(X[:6000], y).predict_proba(X[6000:])
    luck = y.mean() / chance[:6000].mean()
    assert predicted[:, 1].mean() == pytest.approx(luck * chance[6000:].mean(), rel=0.15)


@pytest.mark.parametrize("is_count", [False, True])
@pytest.mark.slow
def test_rare_events_in_text_add_up_on_new_documents(is_count):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 400, (10_000, 7))
    chance = expit(-5.5 + 4 * (X < 6).any(1))
    y = rng.poisson(chance[:4000]) if is_count else rng.random(4000) < chance[:4000]
    model = sequence_reg(loss="poisson") if is_count else sequence_clf()
    predicted = outputs(model.fit(X[:4000], y), X[4000:]).reshape(6000, -1)[:, -1]
    luck = y.mean() / chance[:4000].mean()
    # With 80 events, the few largest exponentials decide a count's total.
    tolerance = 0.25 if is_count else 0.15
    assert predicted.mean() == pytest.approx(luck * chance[4000:].mean(), rel=tolerance)
    assert outputs(model, X[:4000]).max() <= 2 * y.max()  # though they were learnt by heart


@pytest.mark.slow
def test_low_quantiles_of_a_skewed_positive_target_are_positive():
    reg = NumericEmbedRegressor(loss="quantile", quantile=[0.05, 0.5, 0.95], random_state=0)
    shares_below = []
    for rng in map(np.random.default_rng, range(3)):  # one draw moves the shares by 0.02
        X = rng.normal(size=(3000, 3))
        y = np.exp(1.3 * X[:, 0] + rng.normal(size=3000))
        predicted = reg.fit(X[:1500], y[:1500]).predict(X[1500:])
        assert (predicted < 0).mean() < 0.005
        shares_below.append((y[1500:, None] < predicted).mean(0))
    np.testing.assert_allclose(np.mean(shares_below, axis=0), reg.quantile, atol=0.04)
