"""The calendar parts of date columns, and their zones."""

import datetime as dt
import json
import tomllib
from email.utils import parsedate_to_datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import (
    ROOT,
    assert_adds_up,
    assert_onnx_agrees,
    assert_same,
    assert_survives_saving,
    table_clf,
    table_reg,
)

from sknumembed.encoding import TableEncoder
from sknumembed.encoding._features import Feature, Role


def instants(n=200, zone=None, start="2021-01-01", days=730):
    minutes = np.random.default_rng(0).integers(days * 1440, size=n)
    return pd.Series(pd.Timestamp(start, tz="UTC") + pd.to_timedelta(minutes, "min")).dt.tz_convert(
        zone
    )


def fit(X, **params):
    X = X.to_frame("when") if isinstance(X, pd.Series) else X
    return table_clf(max_epochs=1, n_estimators=1, **params).fit(X, np.arange(len(X)) % 2)


def parts(model):
    return [feature.label for feature in model.encoder_.features if feature.label]


PARTS = ["hour", "weekday", "monthday", "monthend", "yearsin", "yearcos"]


def by_pandas(times):
    at = times.dt
    angle = 2 * np.pi * (at.day_of_year - 1) / (365 + at.is_leap_year)
    clock, to_end = at.hour + at.minute / 60, at.days_in_month - at.day
    return np.c_[clock, at.day_of_week, at.day, to_end, np.sin(angle), np.cos(angle)]


@pytest.mark.parametrize("start", ["1950-01-01", "2023-06-01"])
@pytest.mark.parametrize(
    "zone",
    [None, "UTC", "Europe/Berlin", "Australia/Lord_Howe", "dateutil/America/New_York", "+05:45"],
)
def test_parts_agree_with_pandas(zone, start):
    times = instants(zone=zone, start=start).mask(np.arange(200) % 50 == 0)
    encoder = TableEncoder.from_dict(json.loads(json.dumps(fit(times).encoder_.to_dict())))
    assert_same(encoder.transform(times.to_frame("when"))[:, 1:], by_pandas(times))


@pytest.mark.parametrize("zone", [None, "America/New_York", "-03:30"])
@pytest.mark.parametrize(
    "convert",
    [
        pa.Table.from_pandas,
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.astype(object),
        lambda X: [[time.to_pydatetime()] for time in X["when"]],
    ],
    ids=["pyarrow", "arrow-backed", "objects", "lists"],
)
def test_containers_keep_the_zone(convert, zone):
    times = instants(40, zone)
    X = convert(times.to_frame("when"))
    assert_same(fit(X).encoder_.transform(X)[:, 1:], by_pandas(times))


def test_polars_keeps_the_zone():
    times = instants(40, "Asia/Tokyo")
    X = pl.from_pandas(times.to_frame("when"))
    assert_same(fit(X).encoder_.transform(X)[:, 1:], by_pandas(times))


@pytest.mark.parametrize("zone", [None, "+09:00", "Europe/Berlin", "America/Chicago"])
@pytest.mark.parametrize(
    "layout", ["%Y-%m-%dT%H:%M%z", "%d %b %Y %H:%M%z", "%a, %d %b %Y %H:%M:%S %z (%Z)"]
)
def test_dates_written_as_text_are_read_by_their_own_clock(layout, zone):
    times, later = instants(60, zone), instants(60, zone, start="2024-01-01")
    layout = layout if zone else layout.removesuffix(" %z (%Z)")
    encoder = fit(times.dt.strftime(layout).mask(times.index == 3)).encoder_
    assert_same(
        encoder.transform(later.dt.strftime(layout).to_frame("when"))[:, 1:], by_pandas(later)
    )


@pytest.mark.parametrize("convert", [str, dt.datetime.fromisoformat])
def test_each_offset_keeps_its_clock_even_at_one_instant(convert):
    rows = [[convert(f"2024-05-01T{9 + i:02}:00+0{i}:00")] for i in range(6)]
    encoder = fit([*rows, [convert("2024-05-02T09:00+00:00")]]).encoder_
    assert encoder.transform(rows)[:, 1].tolist() == [9, 10, 11, 12, 13, 14]
    assert np.ptp(encoder.transform(rows)[:, 0]) == 0


def test_an_offset_from_another_season_keeps_its_clock():
    summer = instants(60, "Europe/Berlin", start="2025-04-01", days=180)
    encoder = fit(summer.map(pd.Timestamp.isoformat)).encoder_
    winter = pd.Timestamp("2025-12-01 09:00", tz="Europe/Berlin")
    for cell in winter, winter.isoformat(), winter.tz_localize(None):
        for n_rows in 1, 9:
            assert encoder.transform(pd.DataFrame({"when": [cell] * n_rows}))[0, 1] == 9


def test_the_repeated_autumn_hour_is_two_instants():
    first = dt.datetime(2024, 11, 3, 1, 30, tzinfo=ZoneInfo("America/New_York"))
    rows = [[first], [first.replace(fold=1)], [first.replace(hour=5)], [pd.NaT], [None]]
    seconds, hours = fit(rows).encoder_.transform(rows).T
    assert (seconds[1] - seconds[0], *hours[:3]) == (3600, 1.5, 1.5, 5.5)


@pytest.mark.parametrize(
    "text",
    [
        "Tue, 5 Mar 2024 14:07:09 -0330",
        "Tue, 05 Mar 2024 14:07:09 +0100 (CET)",
        "Tue, 05 Mar 2024 14:07:09 GMT",
        "Tue, 05 Mar 2024 14:07 UT",
        "05 Mar 2024 14:07:09 PST",
        "Fri, 05 Jul 2024 14:07:09 EDT",
        "Tue Mar  5 14:07:09 2024 -0800",
        "Tue Mar 05 14:07:09 +0000 2024",
    ],
)
def test_mail_dates_agree_with_the_standard_library(text):
    expected = parsedate_to_datetime(text)
    seconds, hour = fit(instants(40)).encoder_.transform([[text]])[0, :2]
    assert (seconds, int(hour)) == (expected.timestamp(), 14)


def test_dates_as_ctime_writes_them_are_read():
    times = instants()
    encoder = fit(times.map(pd.Timestamp.ctime)).encoder_
    assert_same(encoder.transform([[time.ctime()] for time in times])[:, 1:], by_pandas(times))


@pytest.mark.parametrize("layout", ["%a, %d %b %Y %H:%M:%S CET", "%A %H:%M, %d %B %Y"])
def test_timestamps_that_are_not_read_are_told(layout):
    with pytest.warns(UserWarning, match="'when'.*numbers or dates"):
        assert fit(instants(80).dt.strftime(layout)).column_kinds_["when"] == "categorical"


def test_log_lines_with_a_timestamp_are_text():
    lines = instants(80).dt.strftime("%a %d %b %Y %H:%M disk is full")
    assert fit(lines).column_kinds_["when"] == "text"


def test_zones_are_installed_on_windows():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert "tzdata; sys_platform == 'win32'" in project["dependencies"]


def test_only_parts_that_vary_and_come_round_are_read():
    assert parts(fit(instants())) == PARTS
    assert parts(fit(instants().dt.date)) == PARTS[1:]
    assert parts(fit(instants(days=365))) == PARTS[:4]
    assert parts(fit(instants(days=30))) == PARTS[:2]
    assert parts(fit(instants(days=1))) == ["hour"]
    mondays = pd.date_range("2024-01-01 09:00", periods=60, freq="7D", tz="Europe/Berlin")
    assert parts(fit(pd.Series(mondays))) == PARTS[2:]
    assert parts(fit(instants() - instants().min())) == []


def test_the_last_day_of_any_month_is_learnt():
    X = pd.DataFrame({"when": pd.date_range("2021-01-01", "2023-12-31")})
    y = X["when"].dt.is_month_end * 1.0
    assert table_reg(max_epochs=30).fit(X[:730], y[:730]).score(X[730:], y[730:]) > 0.8


def test_a_trend_does_not_drop_at_new_year():
    X = pd.DataFrame({"when": pd.date_range("2021-01-01", periods=744)})
    y = np.arange(744.0)
    assert table_reg(max_epochs=30).fit(X[:730], y[:730]).predict(X[730:]).mean() > 650


def test_the_gap_between_two_dates_is_learnt_and_belongs_to_the_second(tmp_path):
    wait = np.arange(600) % 13
    X = pd.DataFrame({"sent": instants(600), "size": 1.0})
    X["came"] = (X["sent"] + pd.to_timedelta(wait, "D")).mask(X.index == 5)
    clf = table_clf(max_epochs=20).fit(X[:400], wait[:400] > 6)
    assert clf.encoder_.features[-1] == Feature(2, Role.GAP, 0, "gap0")
    assert_same(clf.encoder_.transform(X[:6])[:, -1] / 86400, [0, 1, 2, 3, 4, np.nan])
    assert assert_survives_saving(clf, X, tmp_path).score(X[400:], wait[400:] > 6) > 0.9
    assert np.abs(assert_adds_up(clf, X[:9]).values).mean(0).argmax() == 2


@pytest.mark.parametrize(("n_dates", "n_gaps"), [(1, 0), (3, 3), (5, 10), (6, 0)])
def test_only_a_few_dates_give_gaps(n_dates, n_gaps):
    X = pd.DataFrame({f"d{i}": instants(30, days=9 + i) for i in range(n_dates)})
    assert len(fit(X).encoder_.gaps) == n_gaps
    assert not fit(X, calendar_features=None).encoder_.gaps


@pytest.fixture(scope="module")
def office():
    X = instants(1000, "America/New_York").to_frame("when")
    is_open = X["when"].dt.hour.between(9, 16) & (X["when"].dt.day_of_week < 5)
    return table_clf(max_epochs=20, n_estimators=2).fit(X, is_open), X


def test_opening_hours_hold_across_daylight_saving_and_in_later_years(office):
    zone = ZoneInfo("America/New_York")
    for month, day in (1, 17), (7, 17):  # Wednesdays
        times = [
            dt.datetime(2024, month, day + later, hour, 30, tzinfo=zone)
            for later, hour in [(0, 8), (0, 9), (0, 16), (0, 17), (3, 12)]
        ]
        assert office[0].predict(pd.DataFrame({"when": times})).tolist() == [0, 1, 1, 0, 0]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
def test_the_same_instant_in_another_zone_predicts_the_same(office, zone):
    clf, X = office
    moved = X.assign(when=X["when"].dt.tz_convert(zone))
    np.testing.assert_array_equal(clf.predict_proba(moved), clf.predict_proba(X))


def test_times_that_lost_their_zone_are_refused(office):
    clf, X = office
    naive = X.assign(when=X["when"].dt.tz_localize(None))
    for table in naive, naive.astype(object), naive.astype(str):
        with pytest.raises(ValueError, match="'when' had the time zone 'America/New_York'"):
            clf.predict(table)


def test_missing_dates_at_predict(office):
    clf, _ = office
    first, *others = (
        clf.predict_proba(pd.DataFrame({"when": [x]})) for x in (pd.NaT, None, np.nan)
    )
    assert np.isfinite(first).all()
    assert_same(others, [first] * 2)


@pytest.mark.parametrize(
    ("choice", "columns"),
    [("auto", [0, 2]), (None, []), (["end"], [2]), ([0], [0]), ([False, False, True], [2])],
)
def test_calendar_features(choice, columns):
    X = pd.DataFrame(
        {"start": instants(40), "size": np.arange(40.0), "end": instants(40, days=999)}
    )
    clf = fit(X, calendar_features=choice)
    assert [calendar.column for calendar in clf.encoder_.calendars] == columns
    assert clf.encoder_.transform(X).shape == (40, 3 + 6 * len(columns) + (len(columns) == 2))
    assert clf.column_kinds_ == {"start": "datetime", "size": "numeric", "end": "datetime"}


def test_calendar_features_refuses_a_column_without_dates():
    with pytest.raises(ValueError, match="'when', which has no dates"):
        fit(pd.Series(np.arange(20.0)), calendar_features=["when"])


def test_transform_names_the_parts(office):
    clf, X = office
    names = clf.get_feature_names_out()
    assert len(set(names)) == clf.transform(X).shape[1]
    for part in PARTS:
        assert any(name.startswith(f"when_{part}") for name in names)


def test_a_stream_that_starts_with_one_day_learns_weekdays():
    days = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=210)})
    y = 10.0 * (days["when"].dt.day_of_week > 4)
    reg = table_reg().partial_fit(days.iloc[[0] * 8], np.linspace(-5, 5, 8))
    for _ in range(20):
        reg.partial_fit(days[:140], y[:140])
    assert reg.score(days[140:], y[140:]) > 0.8


def test_a_stream_keeps_the_hour_if_its_first_date_has_one():
    first = pd.DataFrame({"when": [pd.Timestamp("2024-01-01 09:00")]})
    assert "hour" in parts(table_clf().partial_fit(first, [0], [0, 1]))
    assert "hour" not in parts(table_clf().partial_fit(first - pd.Timedelta(hours=9), [0], [0, 1]))


def test_a_named_column_may_start_empty():
    X = instants(zone="Asia/Tokyo").to_frame("when")
    y, empty = X["when"].dt.hour < 12, X.assign(when=None)
    assert parts(fit(empty, calendar_features=["when"])) == []
    clf = table_clf(calendar_features=["when"]).partial_fit(empty, y, [False, True])
    for _ in range(15):
        clf.partial_fit(X, y)
    assert_same(clf.encoder_.transform(X)[:, 1:], by_pandas(X["when"]))
    assert clf.score(X, y) > 0.85


def test_saving_keeps_the_zone(office, tmp_path):
    clf, X = office
    loaded = assert_survives_saving(clf, X.assign(when=X["when"].dt.tz_convert("UTC")), tmp_path)
    assert loaded.encoder_.calendars == clf.encoder_.calendars


@pytest.mark.exhaustive
def test_onnx(tmp_path):
    X = instants(zone="Europe/Berlin").mask(np.arange(200) % 9 == 0).to_frame("when")
    assert_onnx_agrees(fit(X), [X, X[:1]], tmp_path)
