"""Cells that hold lists of tokens, delimited codes or vectors."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import (
    assert_adds_up,
    assert_onnx_agrees,
    assert_same,
    assert_survives_saving,
    table_clf,
)
from scipy.spatial.distance import pdist

from sknumembed.encoding._containers import Table
from sknumembed.encoding._features import Feature, Role


def baskets(n=300):
    rng = np.random.default_rng(0)
    cells = [[f"t{i}" for i in rng.choice(12, rng.integers(6), replace=False)] for _ in range(n)]
    y = np.array([bool({"t0", "t1", "t2"} & set(cell)) for cell in cells])
    cells[0], y[0] = None, False
    return cells, y


def vectors(n=300):
    values = np.random.default_rng(0).normal(size=(n, 5)) * [3, 1, 1, 0.1, 0] + 50
    return [None, *values[1:].tolist()], values[:, 0] > 50


def frame(cells):
    return pd.DataFrame({"c": pd.Series(cells, dtype=object), "x": np.arange(len(cells)) % 7.0})


def quick(cells, **params):
    return table_clf(max_epochs=1, **params).fit(frame(cells), np.arange(len(cells)) % 2)


KINDS = pytest.mark.parametrize(("kind", "make"), [("tokens", baskets), ("vector", vectors)])
CONTAINERS = {
    "polars": lambda X: pl.DataFrame(X.to_dict("list")),
    "pyarrow": pa.Table.from_pandas,
    "arrays": lambda X: pa.Table.from_pandas(X).to_pandas(),
    "arrow-backed": lambda X: pa.Table.from_pandas(X).to_pandas(types_mapper=pd.ArrowDtype),
    "tuples": lambda X: X.assign(c=X["c"].map(tuple, na_action="ignore")),
    "numpy": lambda X: X.to_numpy(),
    "lists": lambda X: X.to_numpy().tolist(),
    "dicts": lambda X: X.to_dict("records"),
}


@KINDS
def test_it_is_one_column_that_is_learnt_explained_and_saved(kind, make, tmp_path):
    cells, y = make()
    X = frame(cells)
    clf = table_clf(max_epochs=15).fit(X[:200], y[:200])
    assert clf.column_kinds_ == {"c": kind, "x": "numeric"}
    assert assert_survives_saving(clf, X, tmp_path).score(X[200:], y[200:]) > 0.85
    assert assert_adds_up(clf, X[:5]).values.shape == (5, 2)
    assert clf.feature_importances_[0] > 0.7
    assert len(set(clf.get_feature_names_out())) == clf.transform(X).shape[1]
    for row in range(3):
        assert_same(clf.predict_proba(X[row : row + 1])[0], clf.predict_proba(X)[row])


@KINDS
@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_containers_agree(kind, make, convert):
    cells, y = make(40)
    X, other = frame(cells), convert(frame(cells))
    ours, expected = (table_clf(max_epochs=1).fit(table, y).encoder_ for table in (other, X))
    assert_same(ours.transform(other), expected.transform(X))
    assert_same(ours.transform(convert(X[1:4])), expected.transform(X[1:4]))


@KINDS
def test_the_order_of_the_rows_leaves_no_trace(kind, make):
    cells, y = make(60)
    X = frame(cells)
    assert_same(*(table_clf().fit(X[::s], y[::s]).predict_proba(X) for s in (1, -1)))


@KINDS
def test_a_stream_may_start_with_one_row(kind, make):
    cells, y = make()
    X = frame(cells)
    clf = table_clf().partial_fit(X[1:2], y[1:2], [False, True])
    for _ in range(12):
        clf.partial_fit(X, y)
    assert clf.score(X, y) > 0.85
    clf = table_clf().partial_fit(X[:1], y[:1], [False, True])
    with pytest.raises(ValueError, match="'c' was empty .* now holds lists"):
        clf.partial_fit(X, y)


@KINDS
@pytest.mark.slow
def test_onnx(kind, make, tmp_path):
    cells, _ = make(60)
    assert_onnx_agrees(quick(cells), [frame(cells), frame(cells[:1])], tmp_path)


def test_a_bag_has_no_order_and_takes_unseen_tokens():
    clf = quick(baskets()[0])
    cells = [["t1", "t7", "t3"], ("t3", None, " t1", "t7"), {"t7", "t1", "t3"}, ["new"], [], None]
    proba = clf.predict_proba(frame(cells).assign(x=1.0))
    assert_same(proba[1:3], proba[[0, 0]])
    assert np.isfinite(proba).all()


def test_ids_are_tokens_and_zero_is_one_of_them():
    encoder = quick([[0, 5], [5], np.array([2**60, 2**60 + 1]), []], min_frequency=1).encoder_
    assert set(encoder.texts[0].reader.vocabulary) == {"0", "5", str(2**60), str(2**60 + 1)}


@pytest.mark.parametrize("delimiter", ["|", ";", ",", ", "])
def test_delimited_codes_are_read_like_lists(delimiter):
    cells = [cell or None for cell in baskets()[0]]
    joined = [cell and delimiter.join(cell) for cell in cells]
    clf = quick(joined)
    assert clf.column_kinds_["c"] == "tokens"
    for X in frame(joined), frame(cells):
        assert_same(clf.predict_proba(X), quick(cells).predict_proba(frame(cells)))
    assert quick(joined, text_features=["c"]).column_kinds_["c"] == "text"


def test_two_codes_around_a_bar_are_tokens():
    assert quick([f"t{i % 17}|t{i % 11}" for i in range(200)]).column_kinds_["c"] == "tokens"


def test_prose_and_names_with_commas_are_not_codes():
    words = [f"{a}{b}" for a in ("ka", "lo", "mi", "nu") for b in ("ra", "se", "ti")]
    pairs = [(a, b) for a in words for b in words]
    assert quick([f"{a}, {b}" for a, b in pairs]).column_kinds_["c"] == "categorical"
    assert quick([f"very {a}, so {b}, no less" for a, b in pairs]).column_kinds_["c"] == "text"


@pytest.mark.parametrize("choice", [["c"], [0], [True, False]])
@pytest.mark.parametrize(
    ("spell", "kind"), [(list, "tokens"), ("|".join, "tokens"), (" ".join, "text")]
)
def test_sequence_features_give_token_ids_in_order(choice, spell, kind):
    cells = [spell(cell) for cell in ("cab", "ab", "a", "")]
    clf = quick(cells, sequence_features=choice)
    assert clf.column_kinds_["c"] == kind
    encoded = clf.encoder_.encode(Table.read(frame([spell("bza"), None, *cells])))
    assert encoded.take(slice(3)).sequences[0].padded().tolist() == [[3, 1, 2], [0] * 3, [4, 2, 3]]
    assert clf.encoder_.sequence_texts()[0].vocab_size == 5


def test_a_bag_gives_its_token_ids_in_order_too():
    X = frame([["b", "a"], ["a"]])
    (text,) = quick(X["c"]).encoder_.texts
    assert text.token_ids(Table.read(X)).padded().tolist() == [[3, 2], [2, 0]]


def test_a_column_cannot_be_both_a_sequence_and_a_category():
    with pytest.raises(ValueError, match="both categorical_features and sequence_features"):
        quick(["a", "b"], sequence_features=["c"], categorical_features=["c"])


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_a_vector_keeps_its_geometry(unit):
    values = np.array(vectors(50)[0][1:])
    cells = [None, *values * unit]
    encoder = quick(cells).encoder_
    assert encoder.features[2:] == [Feature(0, Role.DIMENSION, i, f"dim{i}") for i in range(5)]
    matrix = encoder.transform(frame(cells))
    assert np.isnan(matrix[0, [0, 2, 6]]).all()
    assert_same([*matrix[1:, 2:].mean(0), matrix[1:, 2:].var(0).mean()], [0] * 5 + [1])
    assert_same(np.ptp(pdist(matrix[1:, 2:]) / pdist(values)), 0)


@pytest.mark.parametrize(
    ("make", "cell", "message"),
    [
        (vectors, [0.5] * 4, "its length is 4, and the column's vectors have 5"),
        (vectors, "[0.5 1.  ... 2.5]", "left out when the list was printed"),
        (vectors, [0.5, 1, 2, 3, np.inf], "infinite"),
        (vectors, 0.5, "flat list of 5 numbers"),
        (vectors, list("12345"), "flat list of 5 numbers"),
        (vectors, [[0.5]] * 5, "flat list of 5 numbers"),
        (baskets, "no list", "the column holds lists"),
        (baskets, "['t1' ... 't2']", "left out when the list was printed"),
        (baskets, "['t1', 't", "cut short"),
        (baskets, [2.0**60, None], "lose digits"),
        (baskets, [["t1"]], "flatten"),
    ],
)
def test_bad_cells_are_refused_with_their_row(make, cell, message):
    cells, _ = make(20)
    bad = [*cells[:7], cell, *cells[8:]]
    for call in quick, lambda bad: quick(cells).predict(frame(bad)):
        with pytest.raises(
            (ValueError, TypeError), match=f"(?s)'c' holds .* in row 7: .*{message}"
        ):
            call(bad)


def test_limits():
    with pytest.raises(ValueError, match="vectors in column 'c' is 8,193, above the limit"):
        quick([np.ones(8193)] * 2)
    assert quick([list(range(3000)), [1]], min_frequency=1).encoder_.texts[0].vocab_size == 2003
