"""groups, scoring, validation weights, max_time and warm starts."""

import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import (
    CLASSIFIERS,
    ESTIMATORS,
    assert_same,
    numbers,
    outputs,
    sequence_clf,
    table_clf,
    table_reg,
    texts,
)
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer, log_loss
from skorch.callbacks import Callback

from sknumembed import NumericEmbedClassifier

each_estimator = pytest.mark.parametrize(("make", "data"), ESTIMATORS)
each_classifier = pytest.mark.parametrize(("make", "data"), CLASSIFIERS)


class Sides(Callback):
    """Records each member's training and validation rows by their weights, which are all unlike."""

    def on_train_begin(self, net, X=None, **kwargs):
        self.sides = [part.weights[part.rows] for part in (X.train, X.valid)]

    def rows(self, model):
        mean = model.fitted_.weight_scale[0]
        return [[set(np.rint((row * mean - np.pi) * 1000)) for row in side] for side in self.sides]


def tags(n):
    return np.pi + np.arange(n) / 1000


@each_estimator
def test_no_group_is_on_both_sides(make, data):
    X, y = data(200)
    X = X if X.ndim > 1 else [f"{text} n{row}" for row, text in enumerate(X)]  # no copies
    groups, spy = np.random.default_rng(0).geometric(0.08, 200), Sides()
    model = make(callbacks=[spy]).fit(X, y, tags(200), groups=[f"g{g}" for g in groups])
    for sides in zip(*spy.rows(model), strict=True):
        train, held = ({groups[int(row)] for row in side} for side in sides)
        assert held and not train & held and train | held == set(groups)


@pytest.mark.slow
def test_new_people_are_no_worse_than_the_prior():
    rng = np.random.default_rng(0)
    person = np.arange(400).repeat(10)
    X = pd.DataFrame({"id": pd.Categorical(person), "age": rng.random(400)[person]})
    X["reading"], y = rng.normal(size=4000), (rng.random(400) < 0.3)[person]
    clf = NumericEmbedClassifier(random_state=0).fit(X[:2000], y[:2000], groups=person[:2000])
    prior = np.full(2000, y[:2000].mean())
    assert log_loss(y[2000:], clf.predict_proba(X[2000:])) < 1.05 * log_loss(y[2000:], prior)


def test_bad_groups():
    X, y = numbers(20)
    for groups, message in ([1] * 19, "shape"), ([1, None] * 10, "missing in row 1"):
        with pytest.raises(ValueError, match=message):
            table_clf().fit(X, y, groups=groups)
    with pytest.raises(ValueError, match="too few groups"):
        table_clf(early_stopping=True).fit(X, y, groups=[1] * 20)
    assert table_clf().fit(X, y, groups=[1] * 20).validation_scores_ is None


@each_estimator
@pytest.mark.parametrize("n_later", [150, 220])
def test_a_warm_start_never_validates_on_rows_that_it_trained_on(make, data, n_later):
    X, y = data(220)
    spy = Sides()
    model = make(callbacks=[spy], warm_start=True, random_state=None).fit(
        X[:150], y[:150], tags(150)
    )
    trained = spy.rows(model)[0]
    rows = np.random.default_rng(0).permutation(n_later)
    model.fit(X[rows], y[rows], tags(220)[rows])
    for before, held in zip(trained, spy.rows(model)[1], strict=True):
        assert held and not before & held


@each_classifier
@pytest.mark.parametrize("scoring", ["loss", "roc_auc", "f1", "neg_brier_score", None])
def test_the_best_validation_score_is_the_fitted_models(make, data, scoring):
    (X, y), (X_val, y_val) = data(), data(seed=1)
    y_val[::5] ^= 1
    weights = np.arange(120) % 4
    clf = make(scoring=scoring, max_epochs=8)
    clf.fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=weights)
    scorer = get_scorer({"loss": "neg_log_loss", None: "accuracy"}.get(scoring, scoring))
    expected = scorer(clf, X_val, y_val, sample_weight=weights)
    assert max(clf.validation_scores_) == pytest.approx(expected, abs=1e-5)
    assert clf.validation_scores_[clf.best_epochs_[0] - 1] == max(clf.validation_scores_)


def test_a_scorer_gets_the_users_rows_and_units():
    X, _ = numbers(200)
    X, seen = pd.DataFrame(X, columns=list("abc")), []

    def scorer(model, X_held, y_held):
        assert_same(y_held, 1000 * X_held["a"].abs())
        seen.append(len(model.predict(X[:7])))
        return -np.abs(model.predict(X_held) - y_held).mean()

    reg = table_reg(scoring=scorer, max_epochs=10).fit(X, 1000 * X["a"].abs())
    assert seen == [7] * reg.n_iter_
    assert -300 < max(reg.validation_scores_) < -1


@each_estimator
def test_max_time_ends_a_fit_with_a_usable_model(make, data, monkeypatch):
    X, y = data(400)
    np.testing.assert_array_equal(*(outputs(make(max_time=t).fit(X, y), X) for t in (None, 1e4)))
    ticks = itertools.count()
    monkeypatch.setattr("time.monotonic", lambda: next(ticks))
    model = make(max_time=300, max_epochs=10**4).fit(X, y)
    assert 200 < next(ticks) <= 300
    assert model.score(X, y) > 0.7
    with pytest.warns(UserWarning, match="max_time=1e-09 ran out.*Raise max_time"):
        model = make(max_time=1e-9).fit(X, y)
    assert model.net_.history[:, "train_batch_count"] == [1]


@pytest.mark.parametrize(
    "undo", [lambda X: 50 * X, lambda X: X + np.array([0, 0, 40]), lambda X: X / 100]
)
def test_validation_data_that_skipped_a_transformer(undo):
    (X, y), (X_val, y_val) = numbers(), numbers(40, seed=1)
    with pytest.warns(UserWarning, match="X_val is unlike the training data: column"):
        table_clf().fit(X, y, X_val=undo(X_val), y_val=y_val)
    with pytest.warns(UserWarning, match="y_val is unlike"):
        table_reg().fit(X, X[:, 2], X_val=X_val, y_val=undo(X_val)[:, 2])


def test_validation_text_that_skipped_a_transformer():
    X, y = texts()
    with pytest.warns(UserWarning, match="X_val is unlike.*tokens are unknown"):
        sequence_clf().fit(X, y, X_val=[text.replace("w", "word") for text in X], y_val=y)


def test_the_future_of_a_time_series_is_not_suspect():
    X, y = numbers(300)
    X = np.c_[X, np.arange(300)]
    assert table_clf().fit(X[:280], y[:280], X_val=X[280:], y_val=y[280:]).validation_scores_


def test_with_many_classes_fewer_rows_are_held_out(monkeypatch):
    monkeypatch.setattr("sknumembed._limits.HELD_OUT_VALUES", 8 * 20 * 5)
    spy = Sides()
    table_clf(callbacks=[spy], n_estimators=8).fit(numbers(400)[0], np.arange(400) % 20)
    assert spy.sides[1].shape == (8, 5)


def test_a_class_in_one_group_does_not_flatten_the_probabilities():
    rng, clinic = np.random.default_rng(0), np.arange(640) % 8
    y = np.where(clinic == 5, 0, rng.integers(1, 3, 640))
    X, X_new = 3 * np.eye(3)[y] + rng.normal(size=(2, 640, 3))
    clf = NumericEmbedClassifier(random_state=0).fit(X, y, groups=clinic)
    ours, plain = (
        log_loss(y, m.predict_proba(X_new)) for m in (clf, LogisticRegression().fit(X, y))
    )
    assert ours < plain + 0.06


@each_estimator
def test_time_that_is_spent_before_training_is_told(make, data):
    with pytest.warns(UserWarning, match="max_time=1e-06 ran out.*Raise max_time"):
        make(max_time=1e-6).fit(*data())


@each_classifier
@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc_ovr"])
def test_scoring_that_needs_a_class_that_is_not_held_out_is_told(make, data, scoring):
    X, y = data(150)
    y[77] = 2
    with pytest.warns(UserWarning, match="scoring is not defined.*validation_fraction"):
        clf = make(scoring=scoring).fit(X, y)
    assert clf.validation_scores_ == make().fit(X, y).validation_scores_


def test_scoring_that_is_undefined_on_the_held_out_rows_is_told():
    with pytest.warns(UserWarning, match=r"scoring is not defined.*\(it is nan\)"):
        reg = table_reg(scoring=lambda *_: np.nan).fit(*numbers())
    assert reg.validation_scores_ == table_reg().fit(*numbers()).validation_scores_


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc", "average_precision"])
@pytest.mark.filterwarnings("ignore:The y_p.* do not sum to one")  # `log_loss` expects classes
def test_scoring_with_two_labels_rises_as_they_are_learnt(scoring):
    X, _ = numbers(500)
    Y = np.c_[X[:, 0] * X[:, 1] > 0, np.abs(X[:, 2]) > 1].astype(int)
    clf = table_clf(scoring=scoring, max_epochs=10).fit(
        X[:400], Y[:400], X_val=X[400:], y_val=Y[400:]
    )
    assert clf.best_epochs_.min() > 3
    assert clf.score(X[400:], Y[400:]) > 0.8
