"""Cells that drift, mislead or cost too much, read by the table encoder."""

import json
import time
import tracemalloc
import warnings
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from encoders import learn_texts, trained
from helpers import assert_same, frame, table_clf
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from sknumembed.encoding import TableEncoder
from sknumembed.encoding._containers import Table

DAY = 86400.0
SIZES = ["XS", "S", "M", "L", "XL", "XXL"]


@pytest.fixture(params=["pandas", "polars", "pyarrow", "lists", "dicts"])
def column(request):
    """Return a function that puts cells into a table of one column."""
    return {
        "pandas": lambda cells: pd.DataFrame({"c": cells}),
        "polars": lambda cells: pl.DataFrame({"c": cells}),
        "pyarrow": lambda cells: pa.table({"c": cells}),
        "lists": lambda cells: [[cell] for cell in cells],
        "dicts": lambda cells: [{"c": cell} for cell in cells],
    }[request.param]


def one(cells):
    return pd.DataFrame({"c": cells})


def learn(X):
    """Fit an encoder and pass it through JSON, so that every test also covers what is stored."""
    table = Table.read(X)
    encoder = TableEncoder.from_table(table, "from_dtype")
    return TableEncoder.from_dict(json.loads(json.dumps(encoder.to_dict())))


def extend(encoder, X):
    encoder.extend(Table.read(X))


def read(encoder, X):
    return encoder.transform(X).ravel().tolist()


@pytest.mark.parametrize(
    ("at_fit", "later", "shown"),
    [
        (["up", "down", "?"], [True], "True"),
        (["Paris", "Rome"], [3, 4, None], "3"),
        (["Paris", "Rome"], ["2020-01-01"], "2020-01-01"),
        (["yes", "no"], ["oui", "non"] * 10, "oui"),
        ([f"Town {i}" for i in range(50)] * 2, [f"T{i}" for i in range(20)], "T0"),
    ],
)
def test_another_kind_of_category_warns(column, at_fit, later, shown):
    encoder = learn(column(at_fit))
    with pytest.warns(UserWarning, match=f"Column .* such as '{shown}'.*as they were at fit"):
        assert set(read(encoder, column(later))) == {0}


@pytest.mark.parametrize(
    ("at_fit", "later"),
    [
        (["A", "B"], ["unseen"]),
        (["Paris", "Rome"], ["USA", "Oslo", "Bern"]),
        (["Paris", "Rome"], [None, "?"] * 20),
        ([f"p{i}" for i in range(50)] * 2, [f"p{i}" for i in range(50, 150)]),
    ],
)
def test_new_levels_are_ordinary(column, at_fit, later):
    assert set(read(learn(column(at_fit)), column(later))) == {0}


def test_an_identifier_is_reported_only_at_fit():
    with pytest.warns(UserWarning, match="identifier"):
        X = one(["7", "7", *(f"u{i}" for i in range(99))])
        encoder = table_clf().fit(X, np.arange(101) % 2).encoder_
    assert set(read(encoder, one([f"v{i}" for i in range(99)]))) == {0}


def test_other_numbers_among_bools_are_refused(column):
    encoder = learn(column([True, False]))
    np.testing.assert_equal(read(encoder, column([1, 0, None])), [1, 0, np.nan])
    for cells in [1, 2], [None, 2.0], ["true", "2"]:
        with pytest.raises(ValueError, match="holds '?2.*only true and false"):
            read(encoder, column(cells))


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_other_numbers_in_a_matrix_of_bools_are_refused(convert):
    encoder = learn(convert(np.eye(2, dtype=bool)))
    with pytest.raises(ValueError, match="Column 1 holds 5"):
        read(encoder, convert(np.array([[1, 5]])))


def test_a_plain_number_among_percentages_is_refused(column):
    with pytest.raises(ValueError, match="holds 12 .* 12% or 1200%. Write the percent sign"):
        read(learn(column(["12%", "50%"])), column([12]))


@pytest.mark.parametrize(("level", "code"), [("-", 0), ("none", 0), ("?", 0), ("NA", 1)])
def test_missing_is_a_level_only_if_csv_readers_lose_that_level(column, level, code):
    assert read(learn(column([level, "x"])), column([None, level])) == [code, 1]


@pytest.mark.parametrize(
    ("cell", "value"), [("12", 12), ("true", 1), ("1970-01-02", DAY), ("0:01:00", 60)]
)
def test_marks_first_met_at_predict_are_missing(column, cell, value):
    values = read(learn(column([cell])), column([cell, "NA", "?"]))
    np.testing.assert_equal(values, [value, np.nan, np.nan])


@pytest.mark.parametrize(
    ("cells", "message", "first"),
    [
        (
            ["14-01-05", "15-11-20"],
            "'14-01-05', whose two-digit year could stand first",
            12797 * DAY,
        ),
        (["1/31/68", "1/31/70"], "'1/31/68', whose two-digit year is read as 2068", 35824 * DAY),
        (["20:00", "1:05:00"], "'20:00', and has times with both two and three parts", 72000),
    ],
)
def test_text_with_two_meanings_warns(column, cells, message, first):
    with pytest.warns(UserWarning, match="Column") as caught:
        assert read(learn(column(cells)), column(cells[:1])) == [first]
    assert message in str(caught[0].message)


@pytest.mark.parametrize(
    ("at_fit", "cell", "message", "value"),
    [
        (["1:05:00"], "20:00", "hours and minutes", 72000),
        (["20:00"], "1:05:00", "hours and minutes", 3900),
        (["13/01/1970"], "14/01/70", "read as 1970. Write four digits", 13 * DAY),
    ],
)
def test_a_doubtful_cell_at_predict_warns(column, at_fit, cell, message, value):
    encoder = learn(column(at_fit))
    with pytest.warns(UserWarning, match=f"holds {cell!r}.*{message}"):
        assert read(encoder, column([cell])) == [value]


def test_ordinary_spellings_of_numbers_do_not_warn():
    cells = ["0", "0.50", "1", "1.0", "10", "-0.5"]
    assert read(learn(one(cells)), one(cells)) == [0, 0.5, 1, 1, 10, -0.5]


@pytest.mark.parametrize("first", [["?", "?"], ["low", "high"]])
def test_a_later_chunk_of_numbers_among_categories_warns(column, first):
    encoder = learn(column(first))
    with pytest.warns(UserWarning, match="such as '0.5'.*fit afresh"):
        extend(encoder, column([0.5, 1.5]))


def test_later_chunks_may_bring_levels_and_fill_columns():
    encoder = learn([["?", None]])
    extend(encoder, [["Paris", "?"]] * 30)
    extend(encoder, [["Rome", 2.5]] * 30)
    assert read(encoder, [["Rome", 3]]) == [3, 3]


def ordered(cells, levels=SIZES):
    return one(pd.Categorical(cells, levels, ordered=True))


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X,
        pa.Table.from_pandas,
        lambda X: pl.DataFrame({"c": X["c"].tolist()}).cast(pl.Enum(X["c"].cat.categories)),
    ],
)
def test_an_unseen_ordered_level_is_read_as_its_neighbour(convert):
    encoder = learn(convert(ordered(["S", "XL"])))
    assert read(encoder, convert(ordered(SIZES))) == [1, 1, 1, 2, 2, 2]
    assert read(encoder, one(["L", "huge", None])) == [2, 0, 0]
    assert read(encoder, convert(ordered(["3XL"], [*SIZES, "3XL"]))) == [2]
    extend(encoder, convert(ordered(["L"])))
    assert read(encoder, one(["M", "L"])) == [1, 3]


def test_an_unseen_level_without_order_is_unknown():
    X = one(pd.Categorical(["S", "XL"], SIZES))
    for form in X, pl.from_pandas(X), pa.Table.from_pandas(X):
        assert read(learn(form), one(["L"])) == [0]


def test_intervals_do_not_depend_on_a_missing_neighbour():
    def cut(values):
        return one(pd.cut(values, [0, 5, 10])).to_numpy()

    for at_fit in [1, 7], [1, 7, np.nan]:
        encoder = learn(cut(at_fit))
        codes = read(encoder, cut([1, 7]))
        assert codes == read(encoder, cut([1, 7, np.nan]))[:2]
        assert len({0, *codes}) == 3


def test_large_ids_in_lists_do_not_depend_on_a_float_neighbour():
    encoder = learn(one(pd.Categorical([2**60 + 1, 2**60 + 2])))
    assert read(encoder, [[2**60 + 2], [np.nan]]) == [2, 0]


CELLS = st.sampled_from([None, np.nan, True, 1, 1.0, 2.5, 2**60 + 1, "1", "a", "A", "-", "NA", ""])


@pytest.mark.filterwarnings("ignore:Column 0:UserWarning")
@given(st.lists(CELLS, max_size=6), st.lists(CELLS, min_size=2, max_size=6))
def test_a_category_is_read_the_same_alone(at_fit, later):
    encoder = learn([[cell] for cell in [*"stuvwx", *at_fit]])
    rows = [[cell] for cell in later]
    assert read(encoder, rows) == [read(encoder, [row])[0] for row in rows]


@pytest.mark.parametrize("frequency", ["h", "D", "W", "M", "Q", "Q-MAR", "Y"])
def test_a_period_is_its_start(frequency):
    periods = pd.period_range("2020-02-03", periods=3, freq=frequency)
    X = one([*periods, None])
    encoder = learn(X)
    assert encoder.columns[0].kind == "datetime"
    np.testing.assert_equal(
        read(encoder, X), [*(p.start_time.timestamp() for p in periods), np.nan]
    )


def test_dicts_are_a_table():
    X, y = frame()
    rows = X.to_dict("records")
    assert_same(
        table_clf().fit(rows, y).predict_proba(rows), table_clf().fit(X, y).predict_proba(X)
    )


def test_dicts_are_matched_by_key():
    encoder = learn([{"a": 1, "b": 2}, {"b": 3}])
    np.testing.assert_equal(read(encoder, [{"b": 5, "a": 4}]), [4, 5])
    np.testing.assert_equal(read(encoder, [{"b": 5}]), [np.nan, 5])
    with pytest.raises(ValueError, match="X has the key 'c', but fit saw"):
        read(encoder, [{"a": 1, "c": 2}])
    with pytest.raises(TypeError, match="Row 1 of X holds .* among dicts"):
        read(encoder, [{"a": 1}, [1, 2]])
    with pytest.raises(ValueError, match="0 feature"):
        learn([{}])


@pytest.mark.parametrize("cells", [[1.5, 2], ["a", "b"], [["a"], ["b"]], [[0.5, 1], [1.5, 2]]])
def test_an_absent_key_is_told_if_it_was_never_missing(cells):
    rows = [{"c": cell, "x": 1} for cell in cells]
    encoder = trained(rows)
    for X in {"x": 1}, [rows[0], {"x": 1}], [{}]:
        with pytest.warns(UserWarning, match=r"no key for \['c'.*Give every row the key"):
            encoder.transform(X)
    encoder.transform(later := {"c": None, "x": 1})
    extend(encoder, [later])
    learn_texts(encoder, Table.read(later))
    np.testing.assert_equal(encoder.transform({"x": 1}), encoder.transform(later))
    trained([*rows, {"x": 1}]).transform({"x": 1})


def test_one_dict_is_one_row():
    encoder = learn([{"a": 1, "b": 2}, {"a": 3, "b": 4}])
    assert encoder.transform({"b": 5, "a": 4}).tolist() == [[4, 5]]
    for columns in {"a": [1, 2], "b": [3, 4]}, {"a": {0: 1}, "b": {0: 3}}:
        with pytest.raises(TypeError, match="a dict is read as one row. Pass a dataframe"):
            encoder.transform(columns)


@given(st.lists(st.integers(-(10**13), 10**13), min_size=1, max_size=5))
def test_durations_are_read_as_json_writers_spell_them(microseconds):
    X = one(pd.to_timedelta([0, *microseconds], unit="us"))
    expected = read(learn(X), X)
    for text in X.to_json(orient="records", date_format="iso"), pl.from_pandas(X).write_json():
        rows = json.loads(text)
        for encoder in learn(X), learn(rows):
            np.testing.assert_allclose(read(encoder, rows), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("unit", "layout"),
    [("M", f) for f in ("%b %Y", "%B %Y", "%Y-%m", "%Y %b", "%b-%Y", "%m/%Y", "%YM%m", "%b. %Y")]
    + [("Q", f) for f in ("%YQ%q", "%Y Q%q", "%Y-Q%q", "Q%q %Y")]
    + [("W", None), ("W", "%G-W%V")],
)
def test_months_quarters_and_weeks_are_read_as_their_start(unit, layout):
    periods = pd.period_range("2014-11-03", periods=14, freq=unit)
    dated = periods if unit == "Q" else periods.start_time  # only periods can print their quarter
    forms = periods, periods.start_time, dated.strftime(layout) if layout else periods.astype(str)
    expected = (periods.start_time - pd.Timestamp(0)).total_seconds().tolist()
    for at_fit, later in product(forms, repeat=2):
        assert read(learn(one(at_fit)), one(later)) == expected


@pytest.mark.parametrize("cells", [["P1M", "P1Y"], ["2015Q5", "13/2015"], ["Ford 2015", "W 2015"]])
def test_what_only_looks_like_a_period_is_a_category(cells):
    assert learn(one(cells)).columns[0].kind == "categorical"


CELLS = [None, np.nan, True, 0, 1, 7, np.int32(7), 2.5, np.float32(0.1), 10**400, np.inf, "7", "a"]
CELLS += [" A ", "", "5%", np.timedelta64(7, "s"), pd.NA]


@pytest.mark.parametrize("at_fit", [[1.5, 2], [True, False], ["5%", "6%"], ["a", 7, 1, None]])
def test_one_row_is_read_like_many(at_fit):
    def outcome(cell, n_rows):
        with warnings.catch_warnings(action="ignore"):
            try:
                return repr(read(encoder, one(pd.Series([cell] * n_rows, dtype=object)))[0])
            except ValueError as error:
                return str(error)

    encoder = learn(one(at_fit))
    assert [outcome(cell, 1) for cell in CELLS] == [outcome(cell, 9) for cell in CELLS]


def test_case_and_invisible_characters_in_levels():
    encoder = learn(one(["Gießen", "İzmir", "Köln", "Kö\u00adln"]))
    assert read(encoder, one(["GIESSEN", "izmir", "\u2067Kö\u200dln"])) == [1, 2, 3]


@pytest.mark.parametrize("piece", ["1", "1,", "1 ", "1:", "a", "\u0301\u0323"])
def test_a_long_cell_takes_linear_time(piece):
    start = time.process_time()
    assert learn([[piece * 100_000 + "x"], ["b"]]).columns[0].kind == "categorical"
    assert time.process_time() - start < 5  # quadratic time would be minutes


def test_a_long_cell_in_lists_does_not_widen_the_others():
    rows = [[1.5, "a" * 20_000]] + [[2.5, "b"]] * 1000
    tracemalloc.start()
    values = read(learn(rows), rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert values[:4] == [1.5, 1, 2.5, 2]
    assert peak < 5e6


def test_ragged_rows_of_text_are_refused():
    with pytest.raises(ValueError, match="differ in length"):
        learn([["a", "b"], ["c"]])
