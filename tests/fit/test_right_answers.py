"""Ordinary inputs that invite a plainly wrong answer, each with the right one."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import assert_adds_up, assert_same, sequence_clf, table_reg, texts
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from sknumembed import NumericEmbedClassifier, NumericEmbedRegressor, TokenSequenceRegressor
from sknumembed._fit.plan import Job
from sknumembed._tables.layout import with_wider_ranges
from sknumembed._targets.quantiles import new_row_quantile


@pytest.mark.parametrize("n_outliers", [1, 15])
@pytest.mark.parametrize("kind", ["table", "documents"])
def test_outliers_do_not_move_quantiles(kind, n_outliers):
    X, signal = texts(900)
    X = X if kind == "documents" else np.c_[signal, np.arange(900.0)]
    y = 10 + 4 * signal + np.random.default_rng(0).normal(size=900)
    y[:n_outliers] = 1e6 * (1 + np.arange(n_outliers))
    make = TokenSequenceRegressor if kind == "documents" else table_reg
    model = make(loss="quantile", quantile=[0.25, 0.5, 0.75], max_epochs=20, random_state=0)
    errors = model.fit(X[::2], y[::2]).predict(X[1::2]) - (10 + 4 * signal[1::2, None])
    assert np.abs(errors - [-0.67, 0, 0.67]).mean() < 0.45


@pytest.mark.parametrize(("n_rows", "most_covered"), [(5, 0.999), (12, 0.99), (40, 0.99)])
def test_a_quantile_of_few_rows_holds_for_new_ones(n_rows, most_covered):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(2000, n_rows + 1))
    covered = [row[0] < new_row_quantile(row[1:], np.ones(n_rows), 0.95) for row in samples]
    assert 0.94 < np.mean(covered) < most_covered  # it allows for what a fit has chosen


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "n_rows"), [("table", 8), ("table", 25), ("documents", 30), ("documents", 100)]
)
def test_intervals_from_few_rows_cover(kind, n_rows):
    covered, widths = [], []
    for seed in range(8):
        rng, (X, signal) = np.random.default_rng(seed), texts(n_rows + 300, seed)
        X = X if kind == "documents" else np.c_[signal, rng.normal(size=(len(X), 2))]
        y = 2 * signal + rng.normal(size=len(X))
        make = TokenSequenceRegressor if kind == "documents" else NumericEmbedRegressor
        model = make(loss="quantile", quantile=[0.05, 0.95], random_state=seed)
        low, high = model.fit(X[:n_rows], y[:n_rows]).predict(X[n_rows:]).T
        covered.append(np.mean((low <= y[n_rows:]) & (y[n_rows:] <= high)))
        widths.append(np.mean(high - low))
    assert np.mean(covered) > 0.9 - 2 * (0.9 * 0.1 / (8 * n_rows)) ** 0.5  # two standard errors
    assert np.mean(widths) < 3.3 * (1.3 + 20 / n_rows)  # the true interval is 3.3 wide


@pytest.mark.parametrize(("n_banners", "factor"), [(4, 1), (60, 1), (60, 0.37)])
def test_totals_give_each_inputs_rate(n_banners, factor):
    rng = np.random.default_rng(0)
    views, rates = rng.integers(500, 900, n_banners), rng.uniform(0.02, 0.5, n_banners)
    clicks = rng.binomial(views, rates)
    X = pd.DataFrame({"banner": [f"b{i // 2}" for i in range(2 * n_banners)]})
    weights = factor * np.c_[clicks, views - clicks].ravel()
    model = NumericEmbedClassifier(random_state=0).fit(X, [1, 0] * n_banners, weights)
    assert np.abs(model.predict_proba(X[::2])[:, 1] - rates).mean() < 0.02


def test_small_totals_are_drawn_towards_the_common_rate():
    views = np.random.default_rng(0).integers(8, 14, 80)
    clicks = np.random.default_rng(1).binomial(views, 0.4)
    X = pd.DataFrame({"banner": [f"b{i // 2}" for i in range(160)]})
    weights = np.c_[clicks, views - clicks].ravel()
    model = NumericEmbedClassifier(random_state=0).fit(X, [1, 0] * 80, weights)
    assert model.predict_proba(X[::2])[:, 1].std() < 0.4 * np.std(clicks / views)


@pytest.mark.parametrize("kind", ["table", "documents"])
def test_a_table_that_is_copied_whole_is_the_same_as_weights(kind):
    rng = np.random.default_rng(0)
    X, make = rng.normal(size=(200, 3)), lambda: NumericEmbedClassifier(max_epochs=2)
    if kind == "documents":
        X = np.array([" ".join(f"w{i}" for i in row) for row in rng.integers(50, size=(200, 9))])
        make = sequence_clf
    y, rows = rng.integers(2, size=200), np.tile(np.arange(200), 3)
    copied = make().set_params(random_state=0).fit(X[rows], y[rows])
    weighted = make().set_params(random_state=0).fit(X, y, np.bincount(rows))
    assert_same(copied.predict_proba(X), weighted.predict_proba(X))


@pytest.mark.parametrize(("n_shops", "noise"), [(12, 0), (80, 1)])
def test_shops_whose_rows_repeat_by_chance_are_no_copies(n_shops, noise, monkeypatch):
    rng, sizes, plan = np.random.default_rng(0), [], Job.of
    monkeypatch.setattr(Job, "of", lambda *given: sizes.append(len(given[1].y)) or plan(*given))
    X = rng.normal(size=(n_shops, 6))[rng.integers(n_shops, size=600)]
    y = X[:, 0] + noise * rng.logistic(size=600) > 0
    NumericEmbedClassifier(max_epochs=1, n_landmarks=0).fit(X, y)
    assert sizes == [600]


@pytest.mark.slow
def test_balanced_weights_find_a_handful_of_events():
    recalls = []
    for seed in range(3):
        rng = np.random.default_rng(seed + 10)
        X = rng.normal(size=(21_500, 6))
        y = rng.random(len(X)) < expit(1.6 * X[:, 1] - 6.2)
        models = NumericEmbedClassifier(random_state=0), LogisticRegression()
        fitted = (m.set_params(class_weight="balanced").fit(X[:1500], y[:1500]) for m in models)
        recalls.append([model.predict(X[1500:][y[1500:]]).mean() for model in fitted])
    ours, plain = np.mean(recalls, axis=0)
    assert ours > 0.85 * plain


@pytest.mark.parametrize("side", ["right", "left"])
def test_the_ngrams_read_what_the_lstm_cuts_off(side):
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    halves = [[" ".join(row) for row in rng.choice(list("abcde"), (120, 30))] for _ in range(2)]
    X = [f"{a} {['no', 'yes'][label]} {b}" for a, b, label in zip(*halves, y, strict=True)]
    model = sequence_clf(max_length=10, truncation_side=side).fit(X[:90], y[:90])
    assert model.score(X[90:], y[90:]) == 1
    assert model.encoder_.transform(X)["token_ids"].shape == (120, 10)
    assert np.abs(assert_adds_up(model, X[:1]).values[0]).argmax() == 30


def test_a_text_column_is_read_to_its_end():
    y = np.arange(60) % 2
    X = [[f"{'so very long ' * 700}n{i} {['no', 'yes'][label]}"] for i, label in enumerate(y)]
    assert table_reg(text_features=[0]).fit(X[:50], y[:50]).score(X[50:], y[50:]) > 0.8


def test_a_document_past_the_limit_is_refused(monkeypatch):
    model = sequence_clf().fit(*texts())
    monkeypatch.setattr("sknumembed.encoding._sequence.MAX_DOCUMENT", 50)
    with pytest.raises(ValueError, match="Row 1 of X has more than 50 tokens"):
        model.predict(["good", "bad " * 51])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_warm_start_learns_a_range_that_has_grown(sign):
    rng = np.random.default_rng(0)
    x = sign * np.r_[rng.uniform(0, 1, 300), rng.uniform(0, 8, 900)][:, None]
    y = np.sin(2 * x[:, 0]) + rng.normal(0, 0.1, 1200)
    model = NumericEmbedRegressor(warm_start=True, n_estimators=3, random_state=0)
    model.fit(x[:300], y[:300]).fit(x[:1000], y[:1000])
    assert np.std(model.predict(x[1000:]) - np.sin(2 * x[1000:, 0])) < 0.07


def test_wider_bins_change_no_prediction():
    X = np.random.default_rng(0).normal(size=(200, 2)) * [1, 0.1]
    model = table_reg(monotonic_cst={0: 1}).fit(X, X[:, 0] + np.sin(20 * X[:, 1]))
    before, n_edges = (
        model.predict(3 * X),
        len(model.module_.networks[0].blocks["rising"].layer.edges.T),
    )
    edges = {0: np.array([-9.0, -8, 0, 8]), 1: np.array([0.0, 9])}
    model.model_ = replace(model.model_, network=with_wider_ranges(model.module_, edges).eval())
    assert len(model.module_.networks[0].blocks["rising"].layer.edges.T) == n_edges + 3
    np.testing.assert_allclose(model.predict(3 * X), before, atol=1e-4)
