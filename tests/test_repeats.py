"""Repeated rows and weights, judged on new rows against plain baselines."""

import numpy as np
import pandas as pd
import pytest
from helpers import CLASSIFIERS, ESTIMATORS, assert_same, numbers, outputs, table_clf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, r2_score

from sknumembed import NumericEmbedClassifier, NumericEmbedRegressor, load_model, save_model


def weigh(kind, y, rng):
    """Return whole weights that say nothing about new rows, save for a class weight."""
    return {
        "none": np.ones(len(y), int),
        "small": rng.integers(1, 8, len(y)),
        "large": rng.integers(50, 500, len(y)),
        "bootstrap": rng.poisson(1, len(y)),
        "class": 1 + 13 * y,
        "one heavy": np.r_[40, np.ones(len(y) - 1, int)],
    }[kind]


@settings(max_examples=14)
@given(
    st.integers(0, 10**6),
    st.sampled_from(["none", "small", "large", "bootstrap", "class", "one heavy"]),
    st.booleans(),
    st.booleans(),
)
@pytest.mark.filterwarnings("ignore:.*looks like an identifier")
def test_weights_and_copies_of_distinct_rows(seed, kind, as_copies, with_id):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3500, 4))
    y = (rng.random(3500) < expit(1.2 * x[:, 0] - 1.5)).astype(int)
    X = (
        pd.DataFrame(x)
        .assign(id=[f"u{i}" for i in range(3500)] if with_id else 0)
        .rename(columns=str)
    )
    weights = weigh(kind, y[:500], rng)
    rows = np.arange(500).repeat(weights) if as_copies else np.arange(500)
    ours = NumericEmbedClassifier(random_state=0)
    ours.fit(X.iloc[rows], y[rows], sample_weight=None if as_copies else weights)
    plain = LogisticRegression().fit(x[:500], y[:500], weights)
    worth = weigh("class" if kind == "class" else "none", y[500:], rng)
    loss, plain_loss = (
        log_loss(y[500:], proba, sample_weight=worth)
        for proba in (ours.predict_proba(X[500:]), plain.predict_proba(x[500:]))
    )
    assert loss < 1.15 * plain_loss


@settings(max_examples=14)
@given(
    st.integers(0, 10**6),
    st.sampled_from([(15, 60), (80, 30), (300, 8)]),
    st.sampled_from([["shop"], ["shop", "lat"], ["lat", "lon"]]),
    st.booleans(),
    st.booleans(),
)
def test_entities_that_recur(seed, sizes, columns, is_noisy, is_balanced):
    rng, (n_shops, n_each) = np.random.default_rng(seed), sizes
    n = n_shops * n_each
    shops = pd.DataFrame(rng.normal(size=(n_shops, 2)), columns=["lat", "lon"])
    shops["shop"], effect = [f"s{i}" for i in range(n_shops)], 1.5 * rng.normal(size=n_shops)
    shop = rng.permutation(2 * n) % n_shops if not is_balanced else np.arange(2 * n) % n_shops
    X, y = shops[columns].iloc[shop], effect[shop] + is_noisy * rng.logistic(size=2 * n) > 0
    shares = pd.Series(y[:n]).groupby(shop[:n]).mean().reindex(shop[n:], fill_value=0.5)
    ours = NumericEmbedClassifier(random_state=0).fit(X[:n], y[:n]).score(X[n:], y[n:])
    # Without a name, 300 shops share the 192 bins of a coordinate.
    assert ours > np.mean((shares > 0.5) == y[n:]) - (0.04 if "shop" in columns else 0.07)


@pytest.mark.parametrize("noise", [0, 1])
def test_entities_in_regression(noise):
    rng = np.random.default_rng(0)
    shop, effect = rng.integers(60, size=4000), rng.normal(size=60)
    X = pd.DataFrame({"shop": pd.Categorical(shop), "size": rng.random(60)[shop]})
    y = effect[shop] + noise * rng.normal(size=4000)
    score = NumericEmbedRegressor(random_state=0).fit(X[:2000], y[:2000]).score(X[2000:], y[2000:])
    assert score > r2_score(y[2000:], effect[shop[2000:]]) - 0.04


@pytest.mark.parametrize(("make", "data"), CLASSIFIERS)
def test_four_ways_to_weigh_a_class_give_one_model(make, data):
    X, y = data()
    expected = make(class_weight={1: 14}).fit(X, y).predict_proba(X)
    rows = np.arange(len(y)).repeat(1 + 13 * y)
    for clf in make().fit(X, y, 1 + 13 * y), make().fit(X[rows], y[rows]):
        assert_same(clf.predict_proba(X), expected)
    halves = make(class_weight={1: 14.5}).fit(X, y), make().fit(X, y, 1 + 13.5 * y)
    assert_same(*(clf.predict_proba(X) for clf in halves))


@pytest.mark.parametrize("factor", [2, 10.5, 1e-3])
@pytest.mark.parametrize("weights", [1, [1, 2, 5], [0.3, 1.7, np.pi]])
def test_a_common_factor_changes_nothing_where_rows_and_levels_repeat(factor, weights):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.integers(2, size=300), "b": pd.Categorical(rng.zipf(1.5, 300))})
    y, weights = rng.integers(2, size=300), np.resize(weights, 300)
    assert_same(*(table_clf().fit(X, y, f * weights).predict_proba(X) for f in (1, factor)))


@pytest.mark.parametrize(("make", "data"), ESTIMATORS)
def test_a_heavy_row_is_not_validated_against_itself(make, data):
    X, y = data()
    weights = np.r_[500, np.ones(119)]
    assert make().fit(X, y, weights).fitted_.weight_scale[1] <= 120
    assert not np.allclose(outputs(make().fit(X, y, weights), X), outputs(make().fit(X, y), X))


@pytest.mark.parametrize("n_rows", [10, 20, 35, 49, 50])
def test_few_rows_are_near_logistic_regression(n_rows):
    losses = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(1000, 5))
        y = np.r_[0, 1, rng.random(998) < expit(2 * X[2:, 0] + 2 * X[2:, 1])]
        models = NumericEmbedClassifier(random_state=0), LogisticRegression()
        probas = (m.fit(X[:n_rows], y[:n_rows]).predict_proba(X[50:]) for m in models)
        losses.append([log_loss(y[50:], proba) for proba in probas])
    ours, plain = np.mean(losses, axis=0)
    assert ours < 1.15 * plain


def test_bagging_with_a_class_of_one_row():
    X, _ = numbers(30)
    bagging = BaggingClassifier(table_clf(), n_estimators=6, random_state=0)
    assert bagging.fit(X, np.arange(30) == 7).predict_proba(X)[:, 1].mean() < 0.3


@pytest.mark.parametrize(
    "shops",
    [
        sparse.eye_array(700, format="csr"),
        np.array([[f"the shop at number {i} of the high street"] for i in range(700)], object),
    ],
    ids=["one-hot", "text"],
)
def test_entities_that_only_a_bag_tells_apart(shops, tmp_path):
    labels, rows = np.random.default_rng(0).integers(0, 2, 700), np.arange(600).repeat(10)
    save_model(table_clf().fit(shops[rows], labels[rows]), tmp_path / "model")
    proba = load_model(tmp_path / "model").predict_proba(shops)[np.arange(700), labels]
    assert proba[:600].min() > 0.95
    assert proba[600:] == pytest.approx(0.5, abs=0.25)  # the others were never seen
