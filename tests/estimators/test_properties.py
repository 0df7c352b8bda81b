"""Valid generated input fits. Any other either fits too, or is refused in our own words."""

import datetime as dt
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_same, sequence_clf, table_clf
from hypothesis import given
from hypothesis import strategies as st

import sknumembed

pytestmark = pytest.mark.filterwarnings("ignore:(Column|Row|No row) :UserWarning")

N_ROWS = 8
Y = np.arange(N_ROWS) % 2
PLAIN = [
    st.floats(allow_infinity=False),
    st.integers(-(2**62), 2**62),
    st.booleans(),
    st.text(max_size=4),
    st.text("0123456789.,-/: $%e", max_size=10).filter(lambda text: "e" not in text[:-2]),
    st.datetimes(dt.datetime(1700, 1, 1), dt.datetime(2200, 1, 1)),
    st.timedeltas(dt.timedelta(-999), dt.timedelta(999)),
]
ANYTHING = st.one_of(
    *PLAIN, st.floats(), st.integers(), st.decimals(), st.dates(), st.times(), st.binary()
)
ODD = st.one_of(ANYTHING, st.complex_numbers(), st.lists(st.integers(), max_size=2))
ORDERS = st.permutations(range(N_ROWS))


def rows_of(cells):
    return st.lists(cells | st.none(), min_size=N_ROWS, max_size=N_ROWS)


def tables(kinds):
    columns = st.lists(st.sampled_from(kinds).flatmap(rows_of), min_size=2, max_size=2)
    return columns.map(lambda pair: dict(zip("ab", pair, strict=True)))


def check_fits_or_refuses(clf, X, X_new):
    try:
        proba = clf.fit(X, Y).predict_proba(X)
        proba = np.vstack([proba, clf.predict_proba(X_new)])
    except (ValueError, TypeError) as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        assert Path(sknumembed.__file__).parent in Path(origin.filename).parents, error
        assert origin.line.startswith("raise"), error
        assert "diverged" not in str(error)
    else:
        assert (proba >= 0).all()
        np.testing.assert_allclose(proba.sum(1), 1)


@given(tables(PLAIN))
def test_a_valid_table_fits(columns):
    X = pd.DataFrame(columns, dtype=object)
    np.testing.assert_allclose(table_clf(max_epochs=1).fit(X, Y).predict_proba(X).sum(1), 1)


@given(rows_of(st.text()), rows_of(st.text()), st.sampled_from(["word", "char"]))
def test_valid_documents_fit(X, X_new, analyzer):
    clf = sequence_clf(max_epochs=1, analyzer=analyzer).fit(["word", *X[1:]], Y)
    np.testing.assert_allclose(clf.predict_proba(X_new).sum(1), 1)


@given(tables([*PLAIN, ANYTHING, ODD]), tables([*PLAIN, ANYTHING]))
def test_any_table(columns, new_columns):
    frames = (pd.DataFrame(table, dtype=object) for table in (columns, new_columns))
    check_fits_or_refuses(table_clf(max_epochs=1), *frames)


DOCUMENTS = st.sampled_from(
    [st.text(), st.lists(st.integers()), st.lists(st.text()), st.lists(ODD, max_size=3), ODD]
).flatmap(rows_of)


@given(DOCUMENTS, DOCUMENTS, st.sampled_from(["word", "char"]))
def test_any_documents(X, X_new, analyzer):
    check_fits_or_refuses(sequence_clf(max_epochs=1, analyzer=analyzer), X, X_new)


@given(tables(PLAIN), ORDERS)
def test_row_order_and_container_never_change_a_table_model(columns, order):
    X = pd.DataFrame(columns, dtype=object)
    expected = table_clf(max_epochs=2).fit(X, Y).predict_proba(X)
    shuffled = pl.DataFrame(columns)[order]
    assert_same(
        table_clf(max_epochs=2).fit(shuffled, Y[order]).predict_proba(shuffled), expected[order]
    )


@given(
    st.lists(st.lists(st.integers(1, 2**62), min_size=1, max_size=6), min_size=8, max_size=8),
    ORDERS,
    st.integers(0, 4),
)
def test_row_order_container_and_padding_never_change_a_sequence_model(X, order, n_front):
    expected = sequence_clf(max_epochs=2).fit(X, Y).predict_proba(X)
    matrix = np.array([[0] * n_front + row + [0] * (6 - len(row)) for row in X])[order]
    assert_same(
        sequence_clf(max_epochs=2).fit(matrix, Y[order]).predict_proba(matrix), expected[order]
    )
