"""The linear model beside a table's network: where it wins, its solver, and what it may see."""

import copy
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    assert_onnx_agrees,
    assert_same,
    assert_survives_saving,
    bookings,
    sequence_clf,
    sequence_reg,
    table_clf,
    table_reg,
)
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from sknumembed import NumericEmbedClassifier, NumericEmbedRegressor
from sknumembed._paths.linear import dense, paths, recipe
from sknumembed._paths.linear.folds import CrossFit
from sknumembed._targets.blend import Blend


def assert_ranks_like_logistic_regression(model, X, y, n):
    ours, linear = (
        roc_auc_score(y[n:], m.decision_function(X[n:]))
        for m in (model, LogisticRegression().fit(X[:n], y[:n]))
    )
    assert ours > linear - 0.05


@pytest.mark.slow
def test_a_rare_class():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(23_000, 8)), np.arange(23_000) % 300 == 0
    X[y, :3] += 1.5
    clf = NumericEmbedClassifier(random_state=0).fit(X[:3000], y[:3000])
    assert_ranks_like_logistic_regression(clf, X, y, 3000)


def test_an_exactly_linear_target():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 80))
    y = X @ rng.normal(size=80)
    assert NumericEmbedRegressor(random_state=0).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.9


@pytest.fixture(scope="module")
def one_hot():
    rng, n, n_levels = np.random.default_rng(0), 1500, 300
    columns = (rng.zipf(1.3, (n, 10)) - 1) % n_levels + n_levels * np.arange(10)
    X = sparse.csr_array((np.ones(10 * n), columns.ravel(), 10 * np.arange(n + 1)), (n, 3000))
    total = X @ rng.normal(size=3000)
    y = total > np.median(total)
    return NumericEmbedClassifier(random_state=0).fit(X[:600], y[:600]), X, y


def test_wide_one_hot_input(one_hot):
    assert_ranks_like_logistic_regression(*one_hot, 600)


def test_wide_input_in_any_form(one_hot):
    clf, X, _ = one_hot
    for same in X[:20].toarray(), sparse.csc_matrix(X[:20]), X[:20].astype(np.int8):
        assert_same(clf.predict_proba(same), clf.predict_proba(X[:20]))
    assert clf.transform(X[:20]).shape == (20, len(clf.get_feature_names_out()))


def test_wide_input_is_saved_and_trained_on(one_hot, tmp_path):
    clf, X, y = one_hot
    loaded = assert_survives_saving(clf, X, tmp_path).partial_fit(X[600:900], y[600:900])
    assert loaded.score(X[900:], y[900:]) > clf.score(X[900:], y[900:]) - 0.03


@pytest.mark.slow
def test_wide_input_in_onnx(one_hot, tmp_path):
    clf, X, _ = one_hot
    assert_onnx_agrees(clf, [X[:50], -3 * X[:1], 0 * X[:2]], tmp_path)


@pytest.mark.parametrize("shape", [(60, 12), (20, 50)])
def test_the_dense_solver_agrees_with_ridge_regression_in_every_fold(shape):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=shape), rng.normal(size=shape[0]), rng.uniform(1, 3, shape[0])
    target, folds = table_reg(max_epochs=1).fit(X, y).target_, np.arange(len(y)) % 3
    data = map(torch.tensor, (y[:, None], weights, [y.mean()]))
    path = list(dense.ridge_path(torch.tensor(X), CrossFit(target, *data, folds, 3, 0, np.inf)))
    assert len(path) > 5
    for slopes, intercepts in path[:6]:
        slopes, intercepts = slopes[..., 0].numpy(), intercepts.flatten().numpy()
        # The path does not tell its penalty, but at the optimum that balances the gradient.
        gradient = weights * (y - X @ slopes[-1] - intercepts[-1]) @ X
        penalty = gradient @ slopes[-1] / (slopes[-1] @ slopes[-1])
        for fold in range(4):
            expected = Ridge(penalty).fit(X, y, weights * (folds != fold))
            np.testing.assert_allclose(slopes[fold], expected.coef_, atol=1e-4)
            assert intercepts[fold] == pytest.approx(expected.intercept_, abs=1e-4)


def noise(n, seed=0):
    """Rare words and levels, by which a linear model can learn random labels by heart."""
    rng = np.random.default_rng(seed)
    words = np.array(["".join(letters) for letters in rng.choice(list("abcdefgh"), (400, 5))])
    columns = {
        "text": [" ".join(row) for row in rng.choice(words, (n, 8))],
        "code": [f"N{i}" for i in rng.integers(80, size=n)],
        "side": rng.choice(["left", "right"], n),
        "size": rng.normal(size=n),
    }
    return pd.DataFrame(columns), rng.integers(2, size=n)


@pytest.mark.parametrize("kind", ["table", "documents"])
def test_a_rows_linear_score_does_not_depend_on_the_labels_of_its_fold(kind, monkeypatch):
    # The number of epochs and the calibration are a few numbers that all rows choose together.
    monkeypatch.setattr(recipe, "STEPS", [4])
    as_it_is = Blend(
        ("outputs",), torch.ones(1, dtype=torch.float64), torch.zeros(1, dtype=torch.float64)
    )
    monkeypatch.setattr(CrossFit, "calibrate", lambda *_: (0.0, as_it_is))
    solve, changes = paths.fit_sparse, []

    def solve_with_other_labels_too(linear, matrices, rows):
        def scores(targets):
            return sum(solve(copy.deepcopy(linear), matrices, replace(rows, targets=targets)))

        is_changed, targets = rows.folds == 0, rows.targets.clone()
        targets[is_changed] = 1 - targets[is_changed]
        change = (scores(targets) - scores(rows.targets)).abs().numpy()
        changes.append((change[is_changed].max(), change[~is_changed].max()))
        return solve(linear, matrices, rows)

    monkeypatch.setattr(paths, "fit_sparse", solve_with_other_labels_too)
    X, y = noise(200)
    (table_clf if kind == "table" else sequence_clf)(max_epochs=1).fit(
        X if kind == "table" else X["text"], y
    )
    assert changes
    for own_fold, other_folds in changes:
        assert own_fold < 1e-4 < 0.1 < other_folds


@pytest.mark.parametrize("params", [{}, {"early_stopping": False}, {"validation_fraction": 0.4}])
def test_random_labels_give_no_confidence(params):
    X, y = noise(900)
    clf = table_clf(**params).fit(X[:400], y[:400])
    assert log_loss(y[400:], clf.predict_proba(X[400:])) < 0.76
    assert not clf.validation_scores_ or -max(clf.validation_scores_) > 0.65


def tickets(n, n_classes, n_words=1500):
    """Each class favours twenty words, from which a third of its tickets' words come."""
    rng = np.random.default_rng(0)
    spellings = np.array(["".join(w) for w in rng.choice(list("aeioubdgkmprst"), (n_words, 7))])
    favoured, y = rng.integers(n_words, size=(n_classes, 20)), rng.integers(n_classes, size=n)
    own = favoured[y[:, None], rng.integers(20, size=(n, 7))]
    words = np.where(rng.random((n, 7)) < 1 / 3, own, rng.integers(n_words, size=(n, 7)))
    return pd.DataFrame({"ticket": [" ".join(row) for row in spellings[words]]}), y


@pytest.mark.slow
def test_a_text_column_with_many_classes_gains_from_more_rows():
    X, y = tickets(7000, 60)
    few, many = (
        table_clf(max_epochs=2).fit(X[:n], y[:n]).score(X[6000:], y[6000:]) for n in (1500, 6000)
    )
    bayes = make_pipeline(CountVectorizer(), MultinomialNB()).fit(X["ticket"][:6000], y[:6000])
    assert many > few + 0.05
    assert many > bayes.score(X["ticket"][6000:], y[6000:]) - 0.05


def test_max_time_bounds_the_linear_path():
    X, y = tickets(8000, 25, n_words=15_000)
    clf = NumericEmbedClassifier(max_time=1e-3, random_state=0)
    start = time.process_time()
    with pytest.warns(UserWarning, match="max_time"):
        clf.fit(X, y)
    fitted = time.process_time()
    clf.predict(X)  # this reads the same text
    assert fitted - start < 1 + 6 * (time.process_time() - fitted)


@pytest.mark.parametrize("kind", ["table", "documents"])
def test_new_serial_numbers_keep_the_effect_and_the_coverage(kind):
    rng = np.random.default_rng(0)
    is_urgent = rng.random(1600) < 0.4
    speeds = np.where(is_urgent, "urgent", "normal")
    notes = [f"invoice {52_000 + i} is marked {s} by the clerk" for i, s in enumerate(speeds)]
    X = pd.DataFrame({"note": notes}) if kind == "table" else notes
    y, make = 3 * is_urgent + rng.normal(size=1600), table_reg if kind == "table" else sequence_reg
    means = make(max_epochs=8).fit(X[:800], y[:800]).predict(X[800:])
    np.testing.assert_allclose(np.polyfit(is_urgent[800:], means, 1), [3, 0], atol=0.3)
    bounds = make(max_epochs=8, loss="quantile", quantile=[0.1, 0.9]).fit(X[:800], y[:800])
    low, high = bounds.predict(X[800:]).T
    assert np.mean((low < y[800:]) & (y[800:] < high)) == pytest.approx(0.8, abs=0.08)


@pytest.mark.parametrize("kind", ["table", "documents"])
def test_a_warm_start_on_few_rows_keeps_the_words_and_levels(kind):
    X, y = bookings(3100, n_hotels=200)
    X, make = (X, table_reg) if kind == "table" else (X["review"], sequence_reg)
    reg = make(warm_start=True).fit(X[:2000], y[:2000])
    before = reg.score(X[2100:], y[2100:])
    assert reg.fit(X[2000:2100], y[2000:2100]).score(X[2100:], y[2100:]) > before - 0.05 > 0.3


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_tweedie_on_heavy_tails_stays_in_range(is_stream, seed):
    (X, signal), rng = bookings(2500, seed, n_hotels=150), np.random.default_rng(seed)
    y = np.exp(1.3 * signal) * rng.lognormal(3, 1.2, 2500) * (rng.random(2500) < 0.12)
    reg = table_reg(loss="tweedie", max_epochs=8)
    for start in range(0, 1500, 250) if is_stream else []:
        reg.partial_fit(X[start : start + 250], y[start : start + 250])
    predicted = (reg if is_stream else reg.fit(X[:1500], y[:1500])).predict(X[1500:])
    assert 0.4 < predicted.mean() / y[:1500].mean() < 2.5
    assert predicted.max() < y.max()
