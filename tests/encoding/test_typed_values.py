"""Numbers and dates that arrive as text, and files as people save them."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_same, frame, table_clf

DAY = 86400.0


def read_column(cells):
    X = pd.DataFrame({"c": cells})
    clf = table_clf(max_epochs=1, min_frequency=1).fit(X, np.arange(len(X)) % 2)
    return clf.column_kinds_["c"], clf.encoder_.transform(X)[:, 0]


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["29.85", " ", "", "1e3"], "numeric", [29.85, np.nan, np.nan, 1000]),
        ([Decimal("1.5"), Decimal("NaN"), None], "numeric", [1.5, np.nan, np.nan]),
        (["1", "?", "N/A", 2], "numeric", [1, np.nan, np.nan, 2]),
        (["1,5", "2", "-1.234,25", "1 000"], "numeric", [1.5, 2, -1234.25, 1000]),
        (["0,125", "1,250"], "numeric", [0.125, 1.25]),
        (["$1,200", "-$3.50", "$1,00,000"], "numeric", [1200, -3.5, 100_000]),
        (["12,5 €", "\u22123 €"], "numeric", [12.5, -3]),
        (["12%", "50 %"], "numeric", [0.12, 0.5]),
        (["TRUE", "false", None], "boolean", [1, 0, np.nan]),
        (["1970-01-02", "1970-01-01T01:00:00+01:00"], "datetime", [DAY, 0]),
        (["13/01/1970", "01.02.1970"], "datetime", [12 * DAY, 31 * DAY]),
        (["1/13/70", "2/1/70 1:30 PM"], "datetime", [12 * DAY, 31 * DAY + 48600]),
        (["2 Jan 1970", "February 1st, 1970", "03-JAN-70"], "datetime", [DAY, 31 * DAY, 2 * DAY]),
        (["1970/1/2 0:00 -0100", "1970-02"], "datetime", [DAY + 3600, 31 * DAY]),
        (["01:30", "1 day, 0:00:05"], "timedelta", [5400, DAY + 5]),
        (["$5", "€5"], "categorical", [1, 2]),
        (["1.2.10", "1.2.11"], "categorical", [1, 2]),
        (["2", "4", "more"], "numeric", [2, 4, np.nan]),
        (["1", "few", "more"], "categorical", [1, 2, 3]),
        (["12", "12%"], "categorical", [1, 2]),
        (["1:02:00", "59:30"], "categorical", [1, 2]),
    ],
)
def test_text_is_read_right(cells, kind, values):
    np.testing.assert_equal(read_column(cells), (kind, values))


@pytest.mark.parametrize(
    ("cells", "message", "kind"),
    [
        (["1,200", "3,400"], "'1,200', which can be read in two ways", "numeric"),
        (["01/02/2024", "03/04/2024"], "'01/02/2024', which can be read in two ways", "datetime"),
        ([*map(str, range(40)), "4 or 5"], "'4 or 5' in row 40: .* read as missing", "numeric"),
        ([f"{i % 40}-9" for i in range(99)], "such as '0-9' look like numbers", "categorical"),
    ],
)
def test_doubtful_text_warns(cells, message, kind):
    with pytest.warns(UserWarning, match=f"Column 'c' .*{message}"):
        assert read_column(cells)[0] == kind


def padded(X):
    return X.astype(object).map(lambda cell: " " if pd.isna(cell) else f" {cell} ")


@pytest.mark.parametrize(
    "read",
    [
        lambda text, sep: pd.read_csv(io.StringIO(text), sep=sep),
        lambda text, sep: pl.read_csv(text.encode(), separator=sep),
    ],
    ids=["pandas", "polars"],
)
@pytest.mark.parametrize(
    ("change", "options"),
    [
        (None, {}),
        (None, {"sep": ";", "decimal": ","}),
        (None, {"sep": "\t", "na_rep": "?", "lineterminator": "\r\n"}),
        (None, {"na_rep": "NULL", "date_format": "%d.%m.%Y"}),
        (None, {"date_format": "%m/%d/%y"}),
        (None, {"date_format": "%d %B %Y %H:%M"}),
        (padded, {}),
        (
            lambda X: X.assign(
                job=X["job"].str.upper(), member=X["member"].astype(str).str.upper()
            ),
            {},
        ),
        (lambda X: X.assign(amount=X["amount"].map("${:,.2f}".format, na_action="ignore")), {}),
    ],
)
def test_a_table_saved_as_people_do_equals_the_clean_one(read, change, options):
    X, y = frame()
    text = (change(X) if change else X).to_csv(index=False, **options)
    messy = read(text, options.get("sep", ","))
    assert_same(
        table_clf().fit(messy, y).predict_proba(messy), table_clf().fit(X, y).predict_proba(X)
    )


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_an_empty_row_is_named(read):
    table = read(io.StringIO("a,b,label\n1,x,yes\n,,\n2,y,no\n"))
    with pytest.raises(ValueError, match="missing .* in row 1. Drop such rows"):
        table_clf().fit(table[["a", "b"]], table["label"])
