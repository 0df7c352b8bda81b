"""Several labels for each row, and `decision_function`."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_onnx_agrees, assert_same, assert_survives_saving, sequence_clf, table_clf
from matplotlib import pyplot
from scipy import sparse, special
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.utils import get_tags

from sknumembed.plot import LossCurveDisplay


def table(n=200, seed=0):
    X = np.random.default_rng(seed).normal(size=(n, 3))
    return X, (X > 0.3).astype(int)


def documents(n=200, seed=0):
    rng, (_, Y) = np.random.default_rng(seed), table(n, seed)
    topics = np.array(["wheat", "ships", "money"])
    rows = [[*topics[row > 0], *(f"w{i}" for i in rng.integers(30, size=4))] for row in Y]
    return np.array([" ".join(rng.permutation(row)) for row in rows], object), Y


both_inputs = pytest.mark.parametrize(
    ("make", "data"), [(table_clf, table), (sequence_clf, documents)], ids=["table", "text"]
)


@both_inputs
def test_labels_are_learnt_with_the_shapes_of_scikit_learn(make, data, tmp_path):
    clf, (X, Y) = make(max_epochs=10).fit(*data(300)), data(seed=1)
    proba = clf.predict_proba(X)
    assert get_tags(clf).classifier_tags.multi_label
    assert clf.classes_.tolist() == [0, 1, 2]
    assert proba.shape == Y.shape
    np.testing.assert_array_equal(clf.predict(X), (proba > 0.5).astype(int), strict=True)
    assert_same(special.expit(clf.decision_function(X)), proba)
    assert_same(np.exp(clf.predict_log_proba(X)), proba)
    assert clf.score(X, Y) == accuracy_score(Y, clf.predict(X)) > 0.85
    assert assert_survives_saving(clf, X, tmp_path).partial_fit(X, Y).score(X, Y) > 0.8
    assert LossCurveDisplay.from_estimator(clf).ax_.lines
    pyplot.close("all")


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pl.DataFrame,
        sparse.csr_array,
        sparse.coo_matrix,
        np.ndarray.tolist,
        np.bool_,
        np.float32,
        lambda Y: pd.DataFrame(Y).astype({0: bool, 1: "Int64"}),
    ],
)
def test_every_form_of_y_gives_the_same_model(convert):
    X, Y = table(60)
    clf, expected = (table_clf(max_epochs=1).fit(X, y) for y in (convert(Y), Y))
    assert_same(clf.predict_proba(X), expected.predict_proba(X))
    np.testing.assert_array_equal(clf.predict(X), expected.predict(X))


@both_inputs
def test_constant_labels_and_one_with_a_single_row(make, data):
    X, Y = data()
    Y = np.c_[Y, np.zeros(200), np.ones(200), np.arange(200) == 5]
    proba = make(max_epochs=10).fit(X, Y).predict_proba(data(seed=1)[0])
    np.testing.assert_allclose(proba[:, 3:].mean(0), [0, 1, 0], atol=0.05)


@both_inputs
def test_weights_decide_between_rows_that_disagree(make, data):
    (X, Y), is_heavy = data(600), np.arange(600) % 2 == 0
    clf = make(max_epochs=10).fit(
        X, np.where(is_heavy[:, None], Y, 1 - Y), np.where(is_heavy, 1, 0.02)
    )
    assert clf.score(*data(seed=1)) > 0.75


@both_inputs
def test_partial_fit_needs_no_classes(make, data):
    X, Y = data()
    clf = make().partial_fit(X[:5], np.zeros((5, 3), int))
    for seed in range(15):
        clf.partial_fit(*data(130, seed + 1))
    assert clf.score(X, Y) > 0.75
    with pytest.raises(ValueError, match="2 label columns, but the model 3"):
        clf.partial_fit(X, Y[:, :2])
    with pytest.raises(ValueError, match="fit saw a 0/1 matrix"):
        clf.partial_fit(X, Y[:, 0])
    assert clf.partial_fit(X, Y, classes=[0, 1, 2]).classes_.tolist() == [0, 1, 2]
    assert clf.fit(X, Y[:, 0]).predict(X).shape == (200,)


def test_refusals():
    X, Y = table(20)
    with pytest.raises(ValueError, match="class_weight needs one class"):
        table_clf(class_weight="balanced").fit(X, Y)
    with pytest.raises(ValueError, match="y_val has 2 label columns"):
        table_clf().fit(X, Y, X_val=X, y_val=Y[:, :2])
    with pytest.raises(ValueError, match="MultiLabelBinarizer"):
        table_clf().fit(X[:3], [["wheat"], ["wheat", "ships"], []])
    Y[7, 1] = 2
    for y in Y, sparse.csr_array(Y):
        with pytest.raises(ValueError, match="holds 2 in row 7.*MultiOutputClassifier"):
            table_clf().fit(X, y)


def test_validation_scores_are_the_log_loss_over_cells():
    (X, Y), (X_val, Y_val) = table(), table(seed=1)
    clf = table_clf(n_estimators=1).fit(X, Y, X_val=X_val, y_val=Y_val)
    expected = log_loss(Y_val.ravel(), clf.predict_proba(X_val).ravel())
    assert -max(clf.validation_scores_) == pytest.approx(expected, rel=0.2)


def test_scorers_and_cross_validation():
    X, Y = table()
    clf = table_clf(scoring="f1_micro", n_estimators=1, max_epochs=8)
    assert 0.8 < max(clf.fit(X, Y).validation_scores_) <= 1
    assert cross_val_score(clf, X, Y, cv=2, scoring="roc_auc", error_score="raise").min() > 0.9
    assert cross_val_predict(clf, X, Y, cv=2, method="predict_proba").shape == Y.shape


@pytest.mark.slow
@both_inputs
def test_a_thousand_sparse_labels_take_little_memory(make, data):
    X, _ = data(3000)
    Y = sparse.random_array((3000, 1000), density=0.003, random_state=0).astype(bool).astype(int)
    make(max_epochs=1).fit(*data(20))  # imports are not counted
    tracemalloc.start()
    clf = make(max_epochs=1).fit(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert clf.predict_proba(X[:50]).mean() == pytest.approx(0.003, abs=0.003)


@both_inputs
@pytest.mark.parametrize("n_classes", [2, 4])
def test_decision_function_gives_the_logits_of_classes(make, data, n_classes):
    X, Y = data()
    clf = make().fit(X, np.array(list("dcba"))[Y.sum(1) % n_classes])
    scores = clf.decision_function(X)
    assert scores.shape == ((200,) if n_classes == 2 else (200, 4))
    logits = np.c_[np.zeros(200), scores] if n_classes == 2 else scores
    assert_same(special.softmax(logits, axis=1), clf.predict_proba(X))
    assert (clf.classes_[logits.argmax(1)] == clf.predict(X)).all()


@pytest.mark.exhaustive
@both_inputs
def test_onnx(make, data, tmp_path):
    X, Y = data()
    assert_onnx_agrees(make().fit(X, Y), [X, X[:1]], tmp_path)
