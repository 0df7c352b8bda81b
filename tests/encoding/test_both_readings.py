"""A cell gives its number or date, and is a level too where its wording tells more."""

import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from encoders import trained
from helpers import (
    assert_adds_up,
    assert_onnx_agrees,
    assert_same,
    assert_survives_saving,
    sequence_clf,
    table_clf,
    table_reg,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from sknumembed import _limits, load_onnx
from sknumembed.encoding import TableEncoder

NUMBERS = list(map(str, range(100, 160)))
DAYS = pd.date_range("2021-01-13", periods=60)


def one(cells):
    return pd.DataFrame({"c": cells})


def encode(at_fit, later=None):
    """Return the values, and the codes of each further reading."""
    return trained(one(at_fit)).transform(one(at_fit if later is None else later)).T


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["2G", "3G", "4G"], [2, 3, 4]),
        (["2G", "3G", "LTE"], [2, 3, np.nan]),
        (["3.1", "3.10", "3.2"], [3.1, 3.1, 3.2]),
        (["3.9", "3.10", "3.11"], [3.9, 3.1, 3.11]),
        (["250.0", "250.00", "250.01"], [250, 250, 250.01]),
        (["<1", "1", "2", "3+"], [1, 1, 2, 3]),
        (["<=50K", ">50K"], [50, 50]),
        (["24-", "25+"], [-24, 25]),
        ([f"{code:05}" for code in range(9980, 10_020)], range(9980, 10_020)),
        ([*NUMBERS, *(f"V{i}" for i in range(20))], [*range(100, 160), *[np.nan] * 20]),
        ([f"{row}{seat}" for row in range(1, 21) for seat in "AC"], np.repeat(range(1, 21), 2)),
    ],
)
def test_codes_give_their_number_and_stay_apart(cells, values):
    found, codes, *_ = encode(cells * 3, cells)
    np.testing.assert_equal(found, list(values))
    assert len(set(codes)) == len(cells)


@pytest.mark.parametrize(
    "cells",
    [
        NUMBERS,
        ["07", *NUMBERS],
        ["ask", *NUMBERS],
        [f"{i / 8:.3f}" for i in range(60)],
        [str(i / 8) for i in range(60)],
        [f"{number} kg" for number in NUMBERS] + NUMBERS,
        [f"${number}" for number in NUMBERS] + NUMBERS,
        [f"{number}{unit}" for number in NUMBERS for unit in "KM"],
        DAYS.strftime("%Y%m%d").astype(int),
        DAYS.astype(str).tolist() * 3,
    ],
)
def test_plain_measurements_have_one_feature(cells):
    assert len(encode(cells)) == 1


@pytest.mark.parametrize("cells", [NUMBERS, [f"{n} kg" for n in NUMBERS], list(DAYS.astype(str))])
@pytest.mark.parametrize("n_remarks", [2, 20, 600])
def test_a_remark_is_one_level_beside_the_values(cells, n_remarks):
    later = [*cells, "Not quoted yet", "not quoted yet.", "Refused", "Never seen"]
    values, codes = encode([*cells, *["Not quoted yet", "Refused"] * n_remarks], later)
    np.testing.assert_equal(values, [*encode(cells)[0], *[np.nan] * 4])
    assert len(set(codes[:60])) == 1
    assert codes[60] == codes[61]
    assert len({codes[0], *codes[61:]}) == 4


def test_units_and_bounds_are_levels_that_new_numbers_share():
    cells = [f"{n} kg" for n in NUMBERS] + ["3 lb", "4 lb", "<1 kg", "<2 kg"]
    values, codes = encode(cells, ["7 kg", "8", "7 lb", "9 lbs", "<7 kg"])
    assert values.tolist() == [7, 8, 7, 9, 7]
    assert (codes[0], codes[2]) == (codes[1], codes[3])
    assert len(set(codes) - {0}) == 3


@pytest.mark.parametrize(
    ("at_fit", "later", "values"),
    [
        (["950K", "1.2M"], ["950K", "1.1M", "2B", "12"], [950e3, 1.1e6, 2e9, 12]),
        (["900", "5k"], ["900", "1.1k", "2 million"], [900, 1100, 2e6]),
        (["$1.5M", "$800"], ["$1.5M", "$800", "$3bn"], [1.5e6, 800, 3e9]),
        (["2K views", "1,5M views", "80 views"], ["1,5M views", "80 views"], [1.5e6, 80]),
        (["950K", "800K"], ["950K", "1.2M"], [950, 1200]),
        (["1.8m", "1.7m", "1.6", "1.5"], ["1.8m", "1.6"], [1.8, 1.6]),
    ],
)
def test_magnitudes_are_converted(at_fit, later, values):
    assert encode(at_fit * 2, later)[0].tolist() == values


@pytest.mark.parametrize("layout", ["{}-{:02}", "{}/{:02}", "{}-20{:02}"])
def test_a_season_is_its_first_year(layout):
    seasons = [layout.format(2000 + year, year + 1) for year in range(8, 14)]
    assert encode(seasons[:4] * 5, seasons * 5)[0].tolist() == list(range(2008, 2014)) * 5


def test_ids_that_look_like_dates_are_levels_and_are_not_refused():
    ids = list(range(20210101, 20210129))
    values, codes = encode(ids * 3, [*ids, 20210145])
    np.testing.assert_equal(np.diff(values), [86400] * 27 + [np.nan])
    assert len(set(codes)) == 29
    with pytest.raises(ValueError, match="'c' holds 'new' in row 0"):
        encode(ids * 3, ["new"])


def test_lists_of_ids_are_not_numbers_with_a_decimal_comma():
    pairs = [f"{a},{b}" for a in range(10, 18) for b in range(10, 18)]
    assert trained(one([*pairs, *(f"{p},12" for p in pairs[:40])])).columns[0].kind == "tokens"


def test_close_numbers_are_not_taken_for_two_spellings():
    cells = ["10075.76", "10075.8", "heavy", "light", "lost"]
    assert len(set(encode(cells, [*cells, "10075.78"])[0])) == 6


def test_punctuation_does_not_hide_a_level():
    levels = ["York", "St. Louis", "New York", "A", "C", "x 1.2"]
    codes = encode(levels)[0].tolist()
    assert encode(levels, ["York.", "St Louis", "new-york", '"A"', "C,"])[0].tolist() == codes[:5]
    assert encode(levels, ["A-", "C#", "x 12"])[0].tolist() == [0, 0, 0]


@pytest.mark.parametrize("declared", [["c"], None])
def test_ids_that_became_float32_are_refused(declared):
    rng = np.random.default_rng(0)
    ids = rng.integers(60, size=1200)
    X, y = one(2**24 + ids).assign(job="a"), rng.normal(size=60)[ids]
    model = table_reg(max_epochs=1, categorical_features=declared).fit(X, y)
    assert_same(model.predict(X.astype({"c": float})), model.predict(X))
    rounded = X.astype({"c": "float32"})
    for form in rounded, rounded[:1], {"c": np.float32(2**24 + 1), "job": "a"}:
        with pytest.raises(ValueError, match="'c' holds the float32 .* Keep them integers"):
            model.predict(form)
    with pytest.warns(UserWarning, match="'c' holds ids such as .* as float32"):
        model.fit(rounded, y)


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize("delimiter", [";", "\t", "|"])
def test_a_file_with_another_delimiter_is_named(read_csv, delimiter):
    text = one(NUMBERS).assign(job="data engineer", label=1).to_csv(index=False, sep=delimiter)
    with pytest.raises(ValueError, match="single column .* wrong delimiter. Read it with sep="):
        table_clf().fit(read_csv(io.StringIO(text)), np.arange(60) % 2)


def test_a_file_with_semicolons_is_named_whatever_pandas_made_of_it():
    table = pd.read_csv(io.StringIO("a;b;label\n1;2;0,5\n3;4;0,7\n"))
    for X in table, table.iloc[:, :-1]:
        with pytest.raises(ValueError, match="CSV file.* sep=';'"):
            table_reg().fit(X, table.iloc[:, -1])
    assert (
        trained(
            pd.DataFrame(
                {
                    "city, state": ["Paris, TX"],
                }
            )
        )
        .columns[0]
        .kind
        == "categorical"
    )


@pytest.mark.parametrize(
    "column", [pd.Series, pl.Series, one, lambda y: pd.Series(map(np.array, y))]
)
def test_a_column_of_lists_is_a_matrix_of_labels(column):
    texts, y = (
        ["red hat", "red coat", "blue hat", "blue coat"] * 5,
        [[1, 0], [1, 1], [0, 0], [0, 1]] * 5,
    )
    model = sequence_clf(max_epochs=1).fit(texts, column(y))
    assert_same(
        model.predict_proba(texts), sequence_clf(max_epochs=1).fit(texts, y).predict_proba(texts)
    )
    assert model.score(texts, column(y)) == model.score(texts, y)
    with pytest.raises(ValueError, match="differ in length.*MultiLabelBinarizer"):
        model.fit(texts, column([[1], *y[1:]]))


def test_a_column_that_arrives_wholly_wrong_is_told():
    for at_fit in NUMBERS, [*NUMBERS, None], [*NUMBERS, "ask", "ask"], ["2G", "3G"]:
        with pytest.warns(UserWarning, match="'c' holds 'Paris' in row 0: .* Most rows are like"):
            encode(at_fit, ["Paris", "Rome"] * 3)
        assert np.isnan(encode(at_fit, ["Paris", at_fit[0]])[0, 0])


def test_text_among_numbers_is_refused_in_any_row(monkeypatch):
    monkeypatch.setattr(_limits, "CHUNK_CELLS", 256)
    model = table_reg(max_epochs=1).fit(one(np.arange(60.0)), np.arange(60.0))
    for row in 5, 256:
        X = one([1.5] * row + ["ask"] + [1.5] * (256 - row))
        with pytest.raises(ValueError, match=f"'c' holds 'ask' in row {row}: fit takes"):
            model.predict(X)


def test_an_encoder_of_version_5_keeps_its_share_of_odd_cells():
    state = trained(one(NUMBERS)).to_dict()
    state["columns"][0] |= {"rules": 5, "skips_text": False}
    encoder = TableEncoder.from_dict(state)
    with pytest.warns(UserWarning, match="'ask' in row 60: .* read as missing"):
        assert np.isnan(encoder.transform(one([*NUMBERS, "ask"]))[-1])
    with pytest.raises(ValueError, match="'ask' in row 0"):
        encoder.transform(one(["ask"]))


def quotes(n, seed=0):
    """Each column has two readings, and both count."""
    rng = np.random.default_rng(seed)
    amount, state = rng.uniform(1, 9, n).round(2), rng.choice(3, n, p=[0.7, 0.15, 0.15])
    version = rng.integers(3, size=n)
    X = pd.DataFrame(
        {
            "price": np.where(
                state, np.array(["", "free", "on request"])[state], amount.astype(str)
            ),
            "version": np.array(["3.1", "3.9", "3.10"])[version],
        }
    )
    return X, np.choose(state, [amount, -2, 12]) + 3 * (version == 2)


@pytest.fixture(scope="module")
def quoted():
    return table_reg(max_epochs=20).fit(*quotes(600))


def test_both_readings_are_learnt_explained_and_saved(quoted, tmp_path):
    X, y = quotes(200, seed=1)
    assert quoted.score(X, y) > 0.97
    values = assert_adds_up(quoted, X).values
    assert np.corrcoef(values[:, 1], X["version"] == "3.10")[0, 1] > 0.95
    assert_survives_saving(quoted, X, tmp_path)
    assert {"price_wording_embed0", "version_level_embed0"} <= {*quoted.get_feature_names_out()}
    assert sorted(quoted.get_embeddings("version").keys) == ["3.1", "3.10", "3.9"]
    assert "4.5" in quoted.get_embeddings("price")


@pytest.mark.slow
def test_both_readings_are_exported(quoted, tmp_path):
    X = pd.concat([quotes(30, seed=1)[0], pd.DataFrame({"price": ["ask"], "version": ["3.12"]})])
    assert_onnx_agrees(quoted, [X[:1], X], tmp_path)
    np.testing.assert_allclose(
        load_onnx(tmp_path / "model.onnx").predict(X), quoted.predict(X), atol=1e-4
    )


def test_a_stream_learns_a_later_remark():
    X, y = quotes(3000)
    is_late = (X["price"] == "on request") & (X.index < 200)
    X, y, model = X[~is_late], y[~is_late], table_reg()
    model.partial_fit(X[:150], y[:150])
    first = model.encoder_
    for start in range(150, 2800, 150):
        model.partial_fit(X[start : start + 150], y[start : start + 150])
    free, asked = model.predict(pd.DataFrame({"price": ["free", "on request"], "version": "3.9"}))
    assert asked - free > 10
    assert "on request" not in str(first.to_dict())


def test_a_remark_of_one_row_is_not_stored():
    X, y = quotes(300)
    X.loc[7, "price"] = "ask Jane"
    assert "jane" not in str(table_reg(max_epochs=1).fit(X, y).encoder_.to_dict()).lower()


def test_a_constrained_column_is_only_its_number():
    cells = [f"{i:03}" for i in range(40)] * 5
    y = np.tile(np.arange(40) / 10 + np.arange(40) % 2 * 3, 5)
    model = table_reg(monotonic_cst={"c": 1}).fit(one(cells), y)
    assert model.encoder_.transform(one(cells[:3])).tolist() == [[0], [1], [2]]
    assert (np.diff(model.predict(one(cells[:40]))) >= 0).all()


AT_FIT = {
    "number": np.arange(60) / 4,
    "typed": NUMBERS,
    "network": ["2G", "3G", "4G"] * 20,
    "share": [f"{i}%" for i in range(60)],
    "flag": [True, False] * 30,
    "day": DAYS,
    "quoted": [*DAYS[:50].astype(str), *["Not yet"] * 10],
    "lot": DAYS[:20].strftime("%Y%m%d").astype(int).tolist() * 3,
    "town": ["York", "Paris", "Rome"] * 20,
    "tags": [["a", "b"], ["b"], ["c", "a"]] * 20,
}
STRANGERS = [None, "?", True, 2, 3.5, 20210145, "7", "1,200", "5G", "LTE", "York.", "12%", "inf"]
STRANGERS += ["2021-02-01", "01/02/2021", "2012-13", "a|b", DAYS[3], 2**60 + 1]


@pytest.fixture(scope="module")
def mixed():
    return table_reg(max_epochs=1).fit(pd.DataFrame(AT_FIT), np.arange(60.0))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    name=st.sampled_from(list(AT_FIT)),
    strangers=st.lists(st.sampled_from(STRANGERS), min_size=1, max_size=3),
    n_copies=st.sampled_from([1, 2, 25]),
    n_usual=st.sampled_from([0, 1, 40]),
)
def test_a_row_has_the_same_fate_alone_and_in_any_batch(mixed, name, strangers, n_copies, n_usual):
    def fates(rows):
        with warnings.catch_warnings(action="ignore"):
            try:
                return mixed.predict(pd.DataFrame(rows))
            except (ValueError, TypeError):
                return None

    usual = pd.DataFrame(AT_FIT).to_dict("records")
    rows = [usual[0] | {name: cell} for cell in strangers]
    alone = [fates([row]) for row in rows]
    together = fates(rows * n_copies + usual[:n_usual])
    if any(own is None for own in alone):
        assert together is None
    else:
        np.testing.assert_allclose(together[: len(rows)], np.concatenate(alone), atol=1e-4)
