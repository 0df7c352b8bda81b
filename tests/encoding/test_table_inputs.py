"""Tables in every container and dtype."""

import datetime as dt
import enum
import json
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from helpers import assert_same, frame, numbers, table_clf, table_reg
from scipy import sparse

from sknumembed import NumericEmbedClassifier


@pytest.fixture(scope="module")
def fitted():
    X, y = frame()
    clf = table_clf().fit(X, y)
    return clf, X, y, clf.predict_proba(X)


def test_numeric_containers_are_the_same(tmp_path):
    X, y = numbers()
    X = np.abs(10 * X).round()
    np.save(tmp_path / "X.npy", X)
    forms = [X.astype(dtype) for dtype in ("f2", "f4", ">f8", "g", "i2", "u1", object, str)]
    forms += [X.tolist(), np.asfortranarray(X), np.load(tmp_path / "X.npy", mmap_mode="r")]
    forms += [torch.tensor(X), pd.DataFrame(X), pd.DataFrame(X).astype(pd.SparseDtype(float, 0))]
    forms += [sparse.csr_matrix(X), sparse.csc_array(X), sparse.coo_array(X)]
    expected = table_clf().fit(X, y).predict_proba(X)
    for form in forms:
        assert_same(table_clf().fit(form, y).predict_proba(form), expected)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.convert_dtypes(),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.astype(object),
        lambda X: X.astype(str),
        lambda X: X.astype({"job": pd.CategoricalDtype(["Self employed", "État", "x", "Private"])}),
        lambda X: X.set_index(X.index[::-1]),
        pl.from_pandas,
        lambda X: pl.from_pandas(X).cast({"job": pl.Categorical, "joined": pl.Date}),
        lambda X: pl.from_pandas(X).cast({"job": pl.Enum(["État", "Private", "Self employed"])}),
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
        lambda X: pl.from_pandas(X).cast({"visits": pl.Int128}),
        lambda X: pa.Table.from_pandas(X.astype({"job": "category"})),
    ],
)
def test_frames_are_the_same(fitted, convert):
    clf, X, y, expected = fitted
    assert_same(clf.predict_proba(convert(X)), expected)
    other = table_clf().fit(convert(X), y)
    assert_same(other.predict_proba(X), expected)
    kinds = ["numeric", "numeric", "categorical", "boolean", "datetime"]
    assert other.column_kinds_ == dict(zip(X, kinds, strict=True))


@pytest.mark.parametrize("missing", [np.nan, None, pd.NA, pd.NaT])
@pytest.mark.parametrize("values", [[1.5, 2, 3], ["a", "b"], [True, False], [dt.date(2020, 1, 1)]])
def test_being_missing_is_learnt(missing, values):
    y = np.arange(90) % 5 == 0
    X = [[missing if label else values[i % len(values)]] for i, label in enumerate(y)]
    assert table_clf(max_epochs=15).fit(X, y).score(X, y) == 1


def test_missing_values_first_met_at_predict(fitted):
    clf, X, _, _ = fitted
    empty = pd.DataFrame(np.nan, index=[0], columns=X.columns)
    expected = clf.predict_proba(empty)
    assert np.isfinite(expected).all()
    for form in pd.DataFrame({c: [None] for c in X}), pl.DataFrame({c: [None] for c in X}):
        assert_same(clf.predict_proba(form), expected)
    assert_same(clf.predict_proba(pd.DataFrame({c: [pd.NaT] for c in X})), expected)


def test_masked_values_are_missing():
    X, y = numbers()
    clf = table_clf().fit(X, y)
    masked = np.ma.masked_greater(X, 1)
    assert_same(clf.predict_proba(masked), clf.predict_proba(masked.filled(np.nan)))


@pytest.mark.parametrize("backbone", ["mlp", "transformer"])
@pytest.mark.parametrize("value", [3.0, np.nan, None, "same"])
def test_a_column_without_information_gives_the_prior(backbone, value):
    clf = table_clf(backbone=backbone, max_epochs=20).fit([[value]] * 100, np.arange(100) % 4 == 0)
    assert clf.predict_proba([[value]])[0, 1] == pytest.approx(0.25, abs=0.08)


def test_a_constant_column_has_no_effect():
    X, y = numbers()
    clf = table_clf().fit(np.c_[X, np.ones(120)], y)
    assert_same(clf.predict_proba(np.c_[X, 1e6 * y]), clf.predict_proba(np.c_[X, np.ones(120)]))


def test_a_bool_column_that_equals_the_label():
    X, _ = frame(300)
    clf = NumericEmbedClassifier(random_state=0).fit(X, X["member"])
    X_test, _ = frame(seed=1)
    assert clf.score(X_test, X_test["member"]) == 1


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@pytest.mark.parametrize(
    "levels",
    [list(Colour), [1, "a", 2.5, "b"], [f"level {i}" for i in range(200)], [b"x", b"y"]],
)
def test_categories_are_learnt(levels):
    codes = np.arange(2000) % len(levels)
    X = pd.DataFrame({"c": [levels[code] for code in codes]})
    clf = table_clf().fit(X, codes % 2)
    assert clf.is_categorical_.tolist() == [True]
    assert clf.score(X, codes % 2) == 1


def test_an_unseen_category_gets_a_trained_slot():
    X = np.resize(["a", "b", "c", "d"], (4000, 1))
    clf = table_clf(max_epochs=10, early_stopping=False).fit(X, X[:, 0] == "a")
    unseen = clf.predict_proba([["new"], ["other"]])[:, 1]
    assert unseen[0] == unseen[1]
    assert unseen[0] == pytest.approx(0.25, abs=0.1)


def test_categories_match_by_value():
    X = pd.DataFrame({"c": pd.Categorical(np.resize([3, 10, 2**60 + 1, 2**60 + 2], 80))})
    clf = table_clf().fit(X, np.arange(80) % 4)
    expected = clf.predict_proba(X[:4])
    for three in "3", 3, 3.0, "3.0", " 03", Decimal(3), np.float32(3):
        assert_same(clf.predict_proba(pd.DataFrame({"c": [three]})), expected[:1])
    assert_same(clf.predict_proba(pl.DataFrame({"c": [2**60 + 2, None]}))[0], expected[3])
    assert not np.allclose(expected[2], expected[3])


def test_one_row_read_back_from_csv(tmp_path):
    X = pd.DataFrame({"c": np.resize(["007", "None", "x", "true"], 80), "n": np.arange(80)})
    clf = table_clf().fit(X, np.arange(80) % 4)
    for row in range(4):
        X[row : row + 1].to_csv(tmp_path / "row.csv", index=False)
        for read in pd.read_csv, pl.read_csv:
            assert_same(clf.predict_proba(read(tmp_path / "row.csv"))[0], clf.predict_proba(X)[row])


@pytest.mark.parametrize(
    "respell", [" {}\u00a0".format, str.upper, str.lower, lambda s: unicodedata.normalize("NFD", s)]
)
def test_other_spellings_match(fitted, respell):
    clf, X, _, expected = fitted
    assert_same(clf.predict_proba(X.assign(job=X["job"].map(respell))), expected)


def test_an_ambiguous_spelling_is_unknown():
    with pytest.warns(UserWarning, match="Column 0 holds both 'MM' and 'mm'"):
        clf = table_clf(min_frequency=1).fit([["mm"], ["MM"]], [0, 1])
    assert clf.encoder_.transform([["MM"], ["mm"], ["Mm"], ["?"]]).ravel().tolist() == [1, 2, 0, 0]


@pytest.mark.parametrize("features", [["visits"], [1], [False, True, False, False, False]])
def test_categorical_features(fitted, features):
    _, X, y, _ = fitted
    clf = table_clf(categorical_features=features).fit(X.astype({"visits": str}), y)
    assert clf.is_categorical_.tolist() == [False, True, True, False, False]
    by_dtype = table_clf().fit(X.astype({"visits": "category"}), y)
    assert_same(clf.predict_proba(X), by_dtype.predict_proba(X))


@pytest.mark.parametrize("features", [["nope"], [5], [-1], [True], [1.5]])
def test_bad_categorical_features(features):
    with pytest.raises(ValueError, match="categorical_features"):
        table_clf(categorical_features=features).fit(*frame())


def test_the_same_instant_gives_the_same_result(fitted):
    clf, X, _, expected = fitted
    utc = X["joined"].dt.tz_localize("UTC")
    tokyo = utc.dt.tz_convert("Asia/Tokyo")
    forms = [X["joined"].astype(f"datetime64[{unit}]") for unit in ("s", "ms", "ns")]
    for joined in [*forms, utc, tokyo, tokyo.astype(object), tokyo.astype(str), utc.dt.date]:
        assert_same(clf.predict_proba(X.assign(joined=joined)), expected)
    assert_same(clf.predict_proba(pl.from_pandas(X.assign(joined=tokyo))), expected)


def test_durations_are_seconds():
    X = pd.DataFrame({"wait": pd.to_timedelta([1.5, 90_000, None], unit="s")})
    clf = table_clf().fit(X, [0, 1, 0])
    for form in X, X.astype(object), X.astype(str), X.astype("timedelta64[ms]"), pl.from_pandas(X):
        np.testing.assert_array_equal(clf.encoder_.transform(form), [[1.5], [90_000], [np.nan]])


@pytest.mark.parametrize(
    "distort",
    [
        lambda X: X + 1.7e9,
        lambda X: X * 1e-30,
        lambda X: X * 4e307,
        lambda X: np.vstack([np.full(3, 1e300), X[1:]]),
    ],
)
def test_extreme_scales_are_learnt_as_well(distort):
    (X, y), (X_test, y_test) = numbers(400), numbers(400, seed=1)
    plain = table_clf().fit(X, y).score(X_test, y_test)
    assert table_clf().fit(distort(X), y).score(distort(X_test), y_test) > max(0.9, plain - 0.02)


def test_an_identifier_warns_and_costs_nothing():
    X, y = frame(500)
    with pytest.warns(UserWarning, match="Column 'id' has 500 distinct values.*identifier"):
        clf = table_clf().fit(X.assign(id=[f"u{i}" for i in range(500)]), y)
    assert clf.encoder_.columns[-1].levels == []


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (np.inf, ValueError, "infinite"),
        (Decimal("-inf"), ValueError, "infinite"),
        ("inf", ValueError, "finite"),
        (1j, ValueError, "Complex"),
        ([1, 2], TypeError, "flatten"),
        ((1, 2), TypeError, "flatten"),
        (np.ones(2), TypeError, "flatten"),
        ({"a": 1}, TypeError, "flatten"),
        (object(), TypeError, "flatten"),
    ],
)
def test_bad_cells_are_named(fitted, value, error, message):
    clf, X, y, expected = fitted
    bad = X.astype({"amount": object})
    bad.at[7, "amount"] = value
    for call in clf.predict, lambda X: clf.fit(X, y, sample_weight=np.arange(120)):
        with pytest.raises(error, match=f"Column 'amount' holds .* in row 7: .*{message}"):
            call(bad)
    assert_same(clf.predict_proba(X), expected)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.empty((0, 2)), "0 sample"),
        (pd.DataFrame(index=[0, 1]), "0 feature"),
        ([[1, 2], [3]], "differ in length"),
        ([1, 2], "Reshape your data"),
        (np.array([[1, 2], [3, np.inf]]), "Column 1 holds inf in row 1"),
        (sparse.csr_array([[1, 2], [3, np.inf]]), "Column 1 holds inf in row 1"),
        (pl.DataFrame({"a": [[[1]], [[2]]]}), "Column 'a'.*flatten"),
        (pl.LazyFrame({"a": [1, 2]}), "collect"),
        (pd.DataFrame(np.eye(2), columns=["a", "a"]), "unique column names"),
    ],
)
def test_bad_tables_are_refused(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        table_clf().fit(X, [0, 1])


def test_changed_columns_are_refused_at_predict(fitted):
    clf, X, _, _ = fitted
    for changed in X.iloc[:, 1:], X.iloc[:, ::-1], X.rename(columns={"job": "work"}):
        with pytest.raises(ValueError, match="feature names should match"):
            clf.predict(changed)
        with pytest.raises(ValueError, match="but fit saw"):
            clf.encoder_.transform(changed)
    changes = [("visits", "many"), ("visits", "1,500"), ("visits", X["joined"]), ("joined", 2020)]
    for name, value in [*changes, ("joined", "01/02/2020")]:
        with pytest.raises(
            ValueError, match=f"Column '{name}' holds .* in row \\d+: fit takes the column as"
        ):
            clf.predict(X.assign(**{name: value}))


def test_an_empty_column_has_no_effect():
    X, y = numbers()
    empty = np.c_[X, np.full(120, np.nan)]
    clf = table_clf().fit(empty, y)
    assert_same(clf.predict_proba(np.c_[X, y]), clf.predict_proba(empty))


@pytest.mark.parametrize(
    "names", [[2020, 2021, 2022], pd.date_range("2020", periods=3), [("a", 1), ("a", 2), ("b", 1)]]
)
def test_reordered_columns_are_refused_whatever_their_names(names):
    X, y = numbers()
    X = pd.DataFrame(X, columns=pd.Index(names))
    clf = table_clf().fit(X, y)
    assert len(json.loads(json.dumps(clf.column_kinds_))) == 3
    with pytest.raises(ValueError, match="same order"):
        clf.predict(X.iloc[:, ::-1])


@pytest.mark.parametrize(
    ("at_fit", "at_predict"),
    [
        (np.float32([0.1, 0.2]), [0.1, 0.2]),
        (
            pd.to_datetime(["2020-01-01 10:00", "2021-01-01 00:00"]),
            ["2020-01-01 10:00:00", "2021-01-01"],
        ),
        (pd.to_timedelta([1, 2], "D"), pd.to_timedelta([1, 2], "D")),
    ],
)
def test_categories_match_across_dtypes(at_fit, at_predict):
    clf = table_clf().fit(pd.DataFrame({"c": pd.Categorical(at_fit)}), [0, 1])
    assert clf.encoder_.transform(pd.DataFrame({"c": at_predict})).tolist() == [[1], [2]]


def test_regression_follows_a_line_and_levels_off_half_its_range_beyond():
    X = np.random.default_rng(0).normal(size=(1000, 1))
    reg = table_reg(max_epochs="auto").fit(X, X[:, 0])
    np.testing.assert_allclose(reg.predict([[-2.5], [0], [2.5]]), [-2.5, 0, 2.5], atol=0.1)
    ends = [X.min() - np.ptp(X) / 2, X.max() + np.ptp(X) / 2]
    np.testing.assert_allclose(reg.predict([[-1e6], [1e6]]), ends, atol=0.75)
