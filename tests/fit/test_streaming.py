"""partial_fit and warm_start."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    CLASSIFIERS,
    ESTIMATORS,
    assert_same,
    bookings,
    numbers,
    outputs,
    sequence_clf,
    sequence_reg,
    table_clf,
    table_reg,
)
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from sknumembed import NumericEmbedClassifier, load_model, save_model


@pytest.mark.parametrize(("make", "data"), CLASSIFIERS)
def test_one_class_chunks(make, data):
    X, y = data(200)
    clf = make()
    for label in [0, 1] * 15:
        rows = np.random.default_rng(getattr(clf, "n_iter_", 0)).choice(
            np.flatnonzero(y == label), 20
        )
        clf.partial_fit(X[rows], y[rows], classes=[1, 0])
    assert (clf.n_iter_, clf.validation_scores_) == (30, None)
    assert clf.score(*data(seed=1)) > 0.85


@pytest.mark.parametrize(("make", "data"), CLASSIFIERS)
def test_classes_are_checked_and_a_refusal_changes_nothing(make, data):
    X, y = data()
    with pytest.raises(ValueError, match="classes must be passed"):
        make().partial_fit(X, y)
    with pytest.raises(ValueError, match="balanced"):
        make(class_weight="balanced").partial_fit(X, y, [0, 1])
    clf = make().partial_fit(X[:5], y[:5], [0, 1])
    untouched = make().partial_fit(X[:5], y[:5], [0, 1])
    with pytest.raises(ValueError, match="differs from the earlier"):
        clf.partial_fit(X, y, [0, 1, 2])
    with pytest.raises(ValueError, match="holds the label 2"):
        clf.partial_fit(X, y + 1)
    with pytest.raises(ValueError, match="diverged"):
        clf.set_params(learning_rate=1e30).partial_fit(X, y)
    clf.set_params(learning_rate="auto")
    assert_same(
        clf.partial_fit(X, y).predict_proba(X), untouched.partial_fit(X, y).predict_proba(X)
    )


def test_new_tokens_are_learnt_and_old_ones_keep_their_rows():
    clf = sequence_clf().partial_fit(["good", "bad"] * 50, [1, 0] * 50, classes=[0, 1])
    first = dict(clf.vocabulary_)
    clf.partial_fit(["fine", "poor"] * 50, [1, 0] * 50).partial_fit([""], [0])
    assert clf.vocabulary_ == {**first, "fine": 4, "poor": 5}
    assert clf.predict(["good", "bad", "fine", "poor"]).tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("backbone", ["mlp", "transformer"])
def test_new_categories_missing_values_and_late_columns_are_learnt(backbone):
    first = pd.DataFrame({"c": ["a", "b"], "n": [1.0, 1.0], "late": np.nan})
    later = pd.DataFrame(
        {"c": list("abcdaaa"), "n": [1, 1, 1, 1, np.nan, 2, 1], "late": [0, 0, 0, 0, 0, 0, 5]}
    )
    y = np.array([0, 1, 0, 1, 1, 1, 1])
    clf = table_clf(backbone=backbone).partial_fit(first, [0, 1], classes=[0, 1])
    for _ in range(12):
        clf.partial_fit(pd.concat([later] * 30), np.tile(y, 30))
    assert clf.encoder_.columns[0].levels[-4:] == list("abcd")
    assert clf.predict(later).tolist() == y.tolist()


def test_a_category_table_may_grow_large():
    clf = table_clf().partial_fit([["a"], ["b"]], [0, 1], classes=[0, 1])
    X, y = [[f"level {i % 5000}"] for i in range(15_002)], np.arange(15_002) % 2
    for _ in range(4):
        clf.partial_fit(X, y)
    assert any(getattr(part, "sparse", False) for part in clf.module_.networks.modules())
    assert clf.score(X, y) > 0.95


def test_regressor_streams_from_a_first_chunk_of_one_row():
    X, _ = numbers(300)
    y = 1e5 * X[:, 0] + 7e6
    reg = table_reg().partial_fit(X[:1], y[:1])
    for _ in range(10):
        reg.partial_fit(X, y)
    assert reg.score(X, y) > 0.95


@pytest.mark.parametrize(("make", "data"), ESTIMATORS)
def test_warm_start_goes_on_from_the_weights_and_keeps_the_architecture(make, data):
    X, y = data()
    model = make(early_stopping=False).fit(X, y)
    before, n_epochs = outputs(model, X), model.n_iter_
    model.set_params(warm_start=True, learning_rate=1e-12, embed_dim=3).fit(X, y)
    assert model.n_iter_ == 2 * n_epochs
    np.testing.assert_allclose(outputs(model, X), before, atol=1e-4)  # the level is solved again
    with pytest.warns(UserWarning, match="the earlier fit may have trained on"):
        model.set_params(learning_rate="auto", early_stopping=True).fit(X, y)
    assert model.loss_curve_[-1] < model.loss_curve_[0]
    assert np.isnan(model.validation_scores_).sum() == 2 * n_epochs


def test_regressor_streams_single_rows():
    X = np.resize([[0.0], [1.0], [2.0]], (150, 1))
    reg = table_reg()
    for row in X:
        reg.partial_fit([row], 10 * row)
    assert reg.score(X, 10 * X[:, 0]) > 0.9


def test_weights_count_across_chunks():
    clf = table_clf(class_weight={1: 20})
    for label in [1, 0] * 20:
        clf.partial_fit([[0.0]] * 32, [label] * 32, classes=[0, 1])
    assert clf.predict_proba([[0.0]])[0, 1] > 0.85


@pytest.mark.parametrize(("make", "data"), CLASSIFIERS)
def test_a_stream_keeps_one_small_record_for_each_call(make, data):
    clf = make(batch_size=8)
    for _ in range(4):
        clf.partial_fit(*data(40), classes=[0, 1])
    assert [len(epoch["batches"]) > 0 for epoch in clf.net_.history] == [False] * 3 + [True]
    assert min(clf.net_.history[:, "train_batch_count"]) >= 40 / 8


@pytest.mark.parametrize("state", ["fitted", "fitted and loaded", "streamed and loaded"])
@pytest.mark.parametrize("kind", ["table", "documents"])
def test_a_few_rows_move_the_model_little(kind, state, tmp_path):
    X, y = bookings(2100)
    X, reg = (X, table_reg(max_epochs=8)) if kind == "table" else (X["review"], sequence_reg())
    y = y + np.random.default_rng(5).normal(0, 0.3, 2100)
    for start in range(0, 1500, 300) if "streamed" in state else []:
        reg.partial_fit(X[start : start + 300], y[start : start + 300])
    if "fitted" in state:
        reg.fit(X[:1500], y[:1500])
    if "loaded" in state:
        save_model(reg, tmp_path / "model")
        reg = load_model(tmp_path / "model")
    before = reg.score(X[1600:], y[1600:])
    for rows in slice(1500, 1501), slice(1501, 1540):
        assert reg.partial_fit(X[rows], y[rows]).score(X[1600:], y[1600:]) > before - 0.02 > 0.3


@pytest.mark.parametrize(
    "params",
    [{}, {"loss": "absolute_error"}, {"loss": "quantile", "quantile": 0.75}, {"loss": "poisson"}],
    ids=lambda params: params.get("loss", "squared_error"),
)
def test_a_warm_start_follows_targets_past_the_first_range(params):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(1600, 2))
    y = 1 + X[:, 0] + rng.uniform(size=1600)  # below 3
    reg = table_reg(max_epochs=20, warm_start=True, **params).fit(X[:400], y[:400])
    predicted = reg.fit(X[400:1000], y[400:1000] + 4).predict(X[1000:])
    assert np.abs(predicted - (5 + X[1000:, 0] + params.get("quantile", 0.5))).mean() < 0.2


@pytest.mark.parametrize("kind", ["table", "documents"])
def test_the_module_is_rebuilt_only_when_something_has_grown(kind):
    X, y = bookings(300)
    grown = X.assign(review=X["review"] + " splendid", hotel="H99")
    X, grown, reg = (
        (X, grown, table_reg()) if kind == "table" else (X.review, grown.review, sequence_reg())
    )
    module = reg.partial_fit(X, y).partial_fit(X, y).module_
    for rows in slice(None), slice(50), slice(1):
        before = reg.predict(X)
        assert reg.partial_fit(X[rows], y[rows]).module_ is module
        assert (reg.predict(X) != before).any()
    assert reg.partial_fit(grown, y).module_ is not module


def notes(n, seed=0):
    """The first word tells a little. The others are noise that could be learnt by heart."""
    rng = np.random.default_rng(seed)
    words, is_good = rng.integers(1500, size=(n, 10)), rng.random(n) < 0.5
    rows = [
        " ".join(["good" if good else "bad", *(f"w{i}" for i in row)])
        for good, row in zip(is_good, words, strict=True)
    ]
    return pd.DataFrame({"note": rows}), np.where(is_good, 0.7, 0.3)


@pytest.mark.parametrize("task", ["classes", pytest.param("counts", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(
    "kind",
    [
        "text",
        pytest.param("pieces", marks=pytest.mark.slow),
        pytest.param("sequence", marks=pytest.mark.slow),
    ],
)
def test_three_passes_over_text_do_not_spoil_the_model(kind, task):
    (X, chances), rng = notes(1200), np.random.default_rng(1)
    X, params = (
        X["note"] if kind == "sequence" else X,
        {"text_features": [0]} if kind == "text" else {},
    )
    classifier, regressor = (sequence_clf, sequence_reg) if X.ndim == 1 else (table_clf, table_reg)
    if task == "classes":
        model, options = classifier(**params), {"classes": [0, 1]}
        y = (rng.random(1200) < chances).astype(int)
    else:
        model, options = regressor(loss="poisson", **params), {}
        y = rng.poisson(chances / 5)
    for start in [0, 200, 400] * 3:
        model.partial_fit(X[start : start + 200], y[start : start + 200], **options)
    if task == "classes":
        assert log_loss(y[600:], model.predict_proba(X[600:])) < 0.72
    else:
        assert model.predict(X[600:]).mean() == pytest.approx(y[:600].mean(), rel=0.3)


def test_rows_that_recur_by_chance_are_all_learnt():
    rng, model = np.random.default_rng(0), table_clf()
    chances, shops = np.resize([0.2, 0.8], 40), pd.DataFrame({"shop": pd.Categorical(range(40))})
    for rows in rng.integers(40, size=(10, 200)):
        model.partial_fit(shops.iloc[rows], rng.random(200) < chances[rows], classes=[False, True])
    assert np.abs(model.predict_proba(shops)[:, 1] - chances).mean() < 0.1


@pytest.mark.slow
def test_a_small_warm_start_keeps_the_intervals():
    X = np.random.default_rng(0).normal(size=(2500, 4))
    y, X = X[:, 0] + X[:, 3], X[:, :3]
    model = table_reg(loss="quantile", quantile=[0.05, 0.95], max_epochs="auto", warm_start=True)
    low, high = model.fit(X[:470], y[:470]).fit(X[470:500], y[470:500]).predict(X[500:]).T
    assert np.mean((low < y[500:]) & (y[500:] < high)) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("is_fitted", [False, True])
def test_twenty_passes_over_few_rows_leave_the_model_about_as_good_as_a_line(is_fitted):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(1060, 5))
    y = X[:, 0] + 0.5 * X[:, 1] > rng.logistic(size=1060)
    model = NumericEmbedClassifier(random_state=0)
    if is_fitted:
        model.fit(X[:60], y[:60])
    for _ in range(20):
        model.partial_fit(X[:60], y[:60], classes=[False, True])
    ours, plain = (
        log_loss(y[60:], m.predict_proba(X[60:]))
        for m in (model, LogisticRegression().fit(X[:60], y[:60]))
    )
    assert ours < plain + (0.03 if is_fitted else 0.15)


@pytest.mark.slow
def test_rare_counts_from_passes_over_text_add_up_on_new_documents():
    (X, chances), model = notes(4000), sequence_reg(loss="poisson")
    y = np.random.default_rng(1).poisson(chances / 6)
    for start in [0, 500, 1000, 1500] * 3:
        model.partial_fit(X["note"][start : start + 500], y[start : start + 500])
    assert model.predict(X["note"][2000:]).mean() == pytest.approx(y[:2000].mean(), rel=0.15)
