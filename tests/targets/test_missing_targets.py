"""NaN in a matrix of targets leaves that cell out of the loss."""

import numpy as np
import pytest
from helpers import sequence_reg, table_clf, table_reg, texts


def hidden(Y):
    """Hide cells of the last column, more often where it is high."""
    is_hidden = np.random.default_rng(1).random(len(Y)) < np.where(
        Y[:, -1] > Y[:, -1].mean(), 0.7, 0.2
    )
    return np.column_stack([Y[:, :-1], np.where(is_hidden, np.nan, Y[:, -1])])


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson"])
def test_numbers_are_learnt_from_their_known_cells(loss):
    X = np.random.default_rng(0).uniform(1, 2, (600, 2))
    model = table_reg(loss=loss, max_epochs=15).fit(X, hidden(X))
    assert model.score(X, X) > 0.9
    assert model.partial_fit(X[:50], hidden(X)[:50]).score(X, hidden(X)) > 0.9


def test_an_unknown_label_is_not_taken_for_absent():
    X = np.random.default_rng(0).normal(size=(600, 2))
    assert table_clf(max_epochs=15).fit(X, hidden(X > 0)).score(X, X > 0) > 0.93


def test_documents_take_them_too():
    X, y = texts(400)
    Y = np.column_stack([y, 5 - y]).astype(float)
    assert sequence_reg().fit(X, hidden(Y)).score(X, Y) > 0.9


@pytest.mark.parametrize("make", [table_clf, table_reg])
@pytest.mark.parametrize(("place", "message"), [(np.s_[4], "row 4"), (np.s_[:, 1], "Column 1")])
def test_an_empty_row_or_column_is_refused(make, place, message):
    X = np.random.default_rng(0).normal(size=(30, 2))
    Y = (X > 0).astype(float)
    Y[place] = np.nan
    with pytest.raises(ValueError, match=message):
        make().fit(X, Y)
