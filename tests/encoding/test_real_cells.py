"""Cells as real files hold them get their one meaning, and those with two get a message."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from encoders import trained
from helpers import assert_same, table_clf, table_reg

from sknumembed._targets.reading import read_targets
from sknumembed.encoding._containers import Table

AMOUNTS = np.random.default_rng(0).normal(0, 4000, 200).round(2)
DAYS = pd.Timestamp("2022-01-01") + pd.to_timedelta(np.arange(200) * 5, "D")
SERIALS = (DAYS - pd.Timestamp("1899-12-30")).days
FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}


def one(cells):
    return pd.DataFrame({"c": cells})


def kind(cells):
    return trained(one(cells)).columns[0].kind


def read(cells, later=None, **choices):
    return trained(one(cells), **choices).transform(one(cells if later is None else later))[:, 0]


def seconds(dates):
    return (pd.DatetimeIndex(dates) - pd.Timestamp(0)).total_seconds()


def german(number):
    return f"{number:,.2f}".translate(str.maketrans(".,", ",."))


SPELLINGS = [
    *(f.format for f in ("{} kg", "{}kg", "{} m²", "{} °C", "{} l/100km", "{} euros", "pH {}")),
    *(f.format for f in ("USD {:,.2f}", "Rs. {:,.2f}", "R$ {}", "{:,.2f} zł", "Decimal('{}')")),
    lambda a: f"({-a:,.2f})" if a < 0 else f"{a:,.2f}",
    lambda a: f"$ ({-a:,.2f})" if a < 0 else f"$ {a:,.2f}",
    lambda a: f"(${-a:,.2f})" if a < 0 else f"${a:,.2f}",
    lambda a: german(abs(a)) + "-" * int(a < 0) + " EUR",
    lambda a: f"CHF {a:,.2f}".replace(",", "\u2019"),
    lambda a: f"{a:,.2f}".translate(FULL_WIDTH),
    lambda a: f"{a:.2f}" if a > 0 else str(a),
]


@pytest.mark.parametrize("spell", SPELLINGS)
def test_a_number_with_text_around_it_is_that_number(spell):
    cells = list(map(spell, AMOUNTS))
    np.testing.assert_equal(read(cells), AMOUNTS)
    np.testing.assert_equal(read(cells, AMOUNTS), AMOUNTS)
    np.testing.assert_equal(read_targets(cells, 200), AMOUNTS)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["<0.18", "0.4", "1.25", "> 5.7", "≥7"], [0.18, 0.4, 1.25, 5.7, 7]),
        (["<0,5 mg/l", "1,25 mg/l", "3 mg/L"], [0.5, 1.25, 3]),
        ([*map(str, range(18, 66)), "65+"], [*range(18, 66), 65]),
        (["1 year", "2 years", "10+ years"], [1, 2, 10]),
        (["1st", "2nd", "4th"], [1, 2, 4]),
        (["$ -", "$ 4.50"], [0, 4.5]),
        (["1.200,- €", "3,50 €"], [1200, 3.5]),
        (["4.1/5", "3/5"], [4.1, 3]),
        (["3.1", "3.10", "3.05"], [3.1, 3.1, 3.05]),
        ([20_240_320, 20_245_017, 31_000_000], [20_240_320, 20_245_017, 31_000_000]),
        ([10**18 + 1, 2 * 10**18 + 1], [1e18, 2e18]),
    ],
)
def test_bounds_plurals_and_plain_amounts_are_numbers(cells, values):
    assert (kind(cells), read(cells).tolist()) == ("numeric", values)


@pytest.mark.parametrize(
    "cells",
    [
        *([f.format(i) for i in range(40)] for f in ("shop {}", "s{}", "rs{}", "ID-{}", "E11.{}")),
        ["18-24", "25-34", "35-64", "65+"],
        ["1.jpg", "2.jpg"],
        ["1x@example.org", "2x@example.org"],
        [2**60 + i for i in range(40)],
        [-(2**60) - i for i in range(4)],
        [str(10**19 + i) for i in range(4)],
    ],
)
def test_codes_are_levels_and_stay_apart(cells):
    for X in one(cells * 3), np.array(cells * 3)[:, None]:
        encoder = trained(X)
        assert encoder.columns[0].kind == "categorical"
        assert len(set(encoder.transform(X)[:, 0])) == len(cells)


def test_long_ids_that_became_floats_are_refused():
    with pytest.raises(ValueError, match="'c' holds the float .* Keep them integers"):
        read([2**60, 2**60 + 1], [2**60 + 1, np.nan])


@pytest.mark.parametrize("n_rows", [40, 1000, 9000])
@pytest.mark.parametrize("odd", ["#DIV/0!", "!ask"])
def test_the_kind_does_not_depend_on_the_number_of_rows(n_rows, odd):
    values = np.where(np.arange(n_rows) % 20, np.arange(n_rows) / 8, np.nan)
    np.testing.assert_equal(read(np.where(np.isnan(values), odd, values.astype(str))), values)


def test_an_odd_cell_is_missing_at_predict_as_at_fit():
    areas = list(map(str, range(500, 560)))
    with pytest.warns(UserWarning, match="'34Sq. Meter' in row 60: .* read as missing"):
        encoder = trained(one([*areas, "34Sq. Meter"]))
    assert "meter" not in str(encoder.to_dict()).lower()
    with pytest.warns(UserWarning, match="'c' holds '7 - 9' in row 60: .* read as missing"):
        np.testing.assert_equal(read(areas, [*areas, "7 - 9"]), [*range(500, 560), np.nan])


def test_plain_numbers_may_come_in_another_spelling():
    later = ["1,5", "<3", "(2.5)", "$1,200.50", "#VALUE!", "12".translate(FULL_WIDTH)]
    np.testing.assert_equal(read(AMOUNTS, later), [1.5, 3, -2.5, 1200.5, np.nan, 12])
    with pytest.raises(ValueError, match="'c' holds '1,200' in row 0: .* two ways"):
        read(AMOUNTS, ["1,200"])


def test_dates_without_separators_are_dates():
    text = DAYS.strftime("%Y%m%d")
    forms = DAYS, text, text.astype(int), text.astype(float), text + "000000", text + "T0000"
    for form in *forms, [day.translate(FULL_WIDTH) for day in DAYS.strftime("%Y/%m/%d")]:
        np.testing.assert_array_equal(read(form, DAYS), seconds(DAYS))
        np.testing.assert_array_equal(read(DAYS, form), seconds(DAYS))
    matrix = np.array([[20240320], [0], [20240321]])
    expected = [*seconds(["2024-03-20", None, "2024-03-21"])]
    np.testing.assert_equal(trained(matrix).transform(matrix)[:, 0], expected)


def test_a_spreadsheets_serial_dates_are_read_where_dates_are_known_to_be():
    with pytest.warns(UserWarning, match="'c' .* 44562, .* serial dates.* calendar_features"):
        assert kind(SERIALS) == "numeric"
    mixed = np.where(np.arange(200) % 3, DAYS.astype(str), SERIALS.astype(str))
    for found in read(SERIALS, calendar_features=["c"]), read(DAYS, SERIALS), read(mixed):
        np.testing.assert_array_equal(found, seconds(DAYS))
    with pytest.raises(ValueError, match="'c' holds 19000 in row 0: .* may count days or seconds"):
        read(DAYS, [19_000])


def test_fiscal_quarters_keep_their_year():
    quarters = pd.period_range("2023Q1", periods=6, freq="Q-MAR")
    for layout in "%FQ%q", "FY%f Q%q", "Q%q FY%F":
        found = read(quarters, quarters.strftime(layout))
        np.testing.assert_array_equal(found, seconds(quarters.start_time))
    assert np.diff(read(["2023/24 Q4", "2024-25 Q1"])) == 92 * 86400
    with pytest.raises(ValueError, match="'c' holds the quarters Q-MAR, but fit saw Q-DEC"):
        read(quarters.astype(str), quarters)


@pytest.mark.parametrize("words", [("yes", "no"), ("Y", "N"), ("t", "f")])
def test_bools_and_their_words_stand_for_each_other(words):
    for later in [True, False], [1, 0], ["TRUE", "false"], ["Yes", "No"]:
        np.testing.assert_equal(read(words, later), read(words))
    assert read([True, False], words).tolist() == [1, 0]
    assert read(["N", "E", "S", "W"], ["Y"]) == 0


def test_a_column_of_another_type_is_told_at_predict_and_refused_in_training():
    with pytest.warns(UserWarning, match="'c' holds values such as '0'.*as they were at fit"):
        read(["Paris", "Rome"], [0, 1] * 10)
    with pytest.raises(ValueError, match="'c' holds values such as '0'.*as they were at fit"):
        trained(one(["Paris", "Rome"])).extend(Table.read(one([0, 1] * 10)))


@pytest.mark.parametrize("cells", [[1.5, 2], ["a", "b"], [["a"], ["b"]], [[0.5, 1], [1.5, 2]]])
def test_a_column_that_has_gone_missing_is_told_at_the_users_call(cells):
    with pytest.warns(UserWarning, match=r"No row of X has a value for \['c'\]") as caught:
        read(cells, [None] * 9)
    assert [warning.filename for warning in caught] == [__file__]
    read([*cells, None], [None] * 9)
    read(cells, [None] * 8 + cells)


def test_printed_decimals_are_a_vector():
    rows = [[Decimal("1.50"), Decimal("2")], [Decimal("0.25"), Decimal("-3")]]
    X, printed = one(rows), one(list(map(str, rows)))
    assert_same(trained(printed).transform(printed), trained(X).transform(X))


@pytest.mark.parametrize(
    "cells",
    [
        pa.array(["a", "b", None, "a"]).dictionary_encode(),
        pa.array(pd.Categorical(["a", "b", None, "a"], ["b", "a"], ordered=True)),
        pa.array(["a", "b", None, "a"], pa.string_view()),
        pa.array([b"a", b"b", None, b"a"], pa.binary_view()),
        pa.array([2**60 + 1, 2**60 + 2, None, 2**60 + 1]),
    ],
)
def test_arrow_types_are_read(cells):
    table = pa.table({"c": cells, "x": np.arange(4.0)})
    for X in table, table.to_pandas(types_mapper=pd.ArrowDtype):
        encoder = trained(X)
        assert encoder.transform(X)[:, 0].tolist() == [2, 3, 1, 2]
        assert encoder.transform(X[:1]).tolist() == [[2, 0]]
        assert encoder.as_matrix(Table.read(X).take(np.array([3, 1]))).tolist() == [[2, 3], [3, 1]]


def test_a_row_of_totals_is_refused():
    sales = np.abs(AMOUNTS)
    with_total = np.append(sales, sales.sum().round(2))
    for X in one(with_total), one(list(map(german, with_total))), with_total[:, None]:
        with pytest.raises(ValueError, match="Column .* last row is a row of totals. Drop it"):
            trained(X)
    with pytest.raises(ValueError, match="y ends in .* row of totals"):
        table_reg().fit([["a"]] * 200 + [["Total"]], with_total)
    for harmless in 2.0 ** np.arange(60), [1] * 20 + [20], np.append(sales, 1e9):
        assert kind(harmless) == "numeric"


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
def test_a_target_with_a_decimal_comma_is_read(read_csv):
    X = AMOUNTS[:, None]
    y = read_csv(io.StringIO(one(AMOUNTS).to_csv(index=False, decimal=",")))["c"]
    model = table_reg(max_epochs=1).fit(X, y)
    assert_same(model.predict(X), table_reg(max_epochs=1).fit(X, AMOUNTS).predict(X))
    assert model.score(X, y) == model.score(X, AMOUNTS)


def test_targets_as_bytes_and_in_several_columns():
    y = np.array([[b"1,5", "12%"], [b"2", "?"]], object)
    np.testing.assert_equal(read_targets(y, 2), [[1.5, 0.12], [2, np.nan]])
    with pytest.raises(ValueError, match="'y' holds '3 lb' in row 2: .* one unit"):
        read_targets([*(f"{i} kg" for i in (1, 2)), "3 lb", *["4 kg"] * 9], 12)
    X, labels = [[0.0], [1.0]] * 5, pd.Series([b"no", b"yes"] * 5)
    model = table_clf().fit(X, labels)
    assert model.predict(X).tolist() == labels.tolist()
    assert model.score(X, labels) == 1
