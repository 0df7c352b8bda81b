from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import CLASSIFIERS, assert_same
from sklearn.exceptions import DataConversionWarning

pytestmark = pytest.mark.parametrize(("make", "data"), CLASSIFIERS)


@cache
def plain_predictions(make, data):
    X, y = data(40)
    return make().fit(X, y).predict(X)


@pytest.mark.parametrize("names", [["no", "yes"], [False, True], [-4, 7], [1.0, 2.0]])
@pytest.mark.parametrize(
    "container",
    [list, np.array, pd.Series, pd.Categorical, pl.Series, lambda y: np.array(y, object)],
)
def test_labels_come_back_as_given(make, data, names, container):
    X, y = data(40)
    clf = make().fit(X, container([names[i] for i in y]))
    assert repr(clf.classes_.tolist()) == repr(names)
    assert clf.predict(X).tolist() == [names[i] for i in plain_predictions(make, data)]


def test_gaps_in_labels_and_a_column_vector(make, data):
    X, _ = data()
    y = np.resize([0, 1, 2, 4], len(X))
    with pytest.warns(DataConversionWarning):
        clf = make().fit(X, y[:, None])
    assert clf.classes_.tolist() == [0, 1, 2, 4]
    assert_same(np.exp(clf.predict_log_proba(X)), make().fit(X, y).predict_proba(X))


def test_awkward_sizes_train(make, data):
    X, y = data(65)
    pair = [y.argmin(), y.argmax()]
    assert make(max_epochs="auto").fit(X[pair], y[pair]).score(X[pair], y[pair]) == 1
    for size in 64, 1000:
        assert (
            make(batch_size=size, early_stopping=False, max_epochs=40).fit(X, y).score(X, y) > 0.9
        )
    y[0] = 2
    by_label = np.argsort(y)
    clf = make().fit(X[by_label], y[by_label])
    assert clf.classes_.tolist() == [0, 1, 2]
    assert_same(clf.predict_proba(X), make().fit(X, y).predict_proba(X))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1, np.nan, 1], "missing.*row 2"),
        (["a", "b", np.nan, "a"], "missing.*row 2"),
        (["a", None, "b", "a"], "missing.*row 1"),
        (pd.array([1, 0, 1, pd.NA], dtype="Int64"), "missing.*row 3"),
        (["a", "b", " ", "a"], "blank"),
        ([0, 1, 0.5, 1], r"continuous \(0.5 in row 2"),
        (["a", 1, "a", 1], "Unknown label type"),
        ([1, 1, 1, 1], "only one class"),
        (2 * np.eye(4, 2), "2 label columns, and holds 2.0 in row 0"),
        ([0, 1, 0], "X has 4 rows"),
    ],
)
def test_bad_labels_are_refused_and_leave_the_model(make, data, y, message):
    X, good = data(30)
    clf = make().fit(X, good)
    before = clf.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        clf.fit(X[:4], y)
    np.testing.assert_array_equal(clf.predict_proba(X), before)


def test_validation_labels_are_checked(make, data):
    X, y = data()
    with pytest.raises(ValueError, match="y_val holds the label 5 in row 1"):
        make().fit(X, y, X_val=X[:2], y_val=[0, 5])
    with pytest.raises(ValueError, match="given together"):
        make().fit(X, y, X_val=X)


def test_labels_that_differ_only_in_spelling_warn(make, data):
    with pytest.warns(UserWarning, match="both 'Yes ' and 'yes'"):
        make().fit(data(3)[0], ["yes", "Yes ", "no"])


def test_disguised_missing_labels(make, data):
    X, _ = data(3)
    with pytest.raises(ValueError, match="missing.*row 2"):
        make().fit(X, np.ma.masked_equal([0, 1, -999], -999))
    with pytest.warns(UserWarning, match="the text 'nan'"):
        make().fit(X, np.array(["a", "b", np.nan]))
