"""Forecasts: series, their residuals, the trend, and how new rows move them on."""

import copy

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from helpers import (
    assert_adds_up,
    assert_onnx_agrees,
    assert_same,
    assert_survives_saving,
    table_clf,
    table_reg,
)
from scipy.special import expit, logit, softmax
from sklearn.metrics import log_loss
from storage.test_released_files import FOLDER, read_record

from sknumembed import NumericEmbedRegressor, explain, load_model, load_onnx
from sknumembed._forecast import recipe
from sknumembed._forecast.residuals import Residuals
from sknumembed._forecast.spikes import find_spikes
from sknumembed._forecast.times import find_strays
from sknumembed._targets.classes import Classes
from sknumembed._targets.numbers import Numbers
from sknumembed.plot import EmbeddingDisplay, ExplanationDisplay, LossCurveDisplay


def forecaster(make=table_reg, **params):
    return make(**{"time_feature": "t", "n_estimators": 2} | params)


def panel(n_steps=44, n_shops=12, seed=0):
    """Each shop's level is a random walk, so that its last value is the best forecast."""
    rng = np.random.default_rng(seed)
    t, shop = np.divmod(np.arange(n_steps * n_shops), n_shops)
    X = pd.DataFrame({"t": t, "shop": [f"s{i}" for i in shop], "x": rng.normal(size=len(t))})
    return X, rng.normal(size=(n_steps, n_shops)).cumsum(0).ravel()


def sales(n, trend=lambda t: 0.1 * t):
    rng, days = np.random.default_rng(0), pd.date_range("2021-01-01", periods=n)
    mean = 100 + trend(np.arange(n)) + 10 * (days.day_of_week > 4)
    return pd.DataFrame({"t": days}), rng.normal(mean, 2)


def error(model, X, y):
    return np.abs(model.predict(X) - y).mean()


def naive_error(y, n_past, n_shops=12):
    return np.abs(y[n_past:].reshape(-1, n_shops) - y[n_past - n_shops : n_past]).mean()


def residuals(model, X):
    """Return the part of the forecasts that is carried over from the series' latest rows."""
    inputs = model.model_.baseline_inputs(model._read_input(X))
    return model.model_.baseline.parts(inputs)[:, 2].numpy()


PAST = 40 * 12


@pytest.fixture(scope="module")
def walks():
    """A model whose series take two columns to name, one of them numbered."""
    X, y = panel()
    number = X["shop"].str[1:].astype(int)
    X = X.assign(shop=np.array(["north", "south", "east"])[number % 3], item=100 + number // 3)
    return forecaster().fit(X[:PAST], y[:PAST]), X, y


# Which columns name a series


def series_of(X, **params):
    y = np.random.default_rng(0).normal(size=len(X["t"]))
    return forecaster(max_epochs=1, **params).fit(X, y).series_features_


def small_panel():
    return panel(8, 5)[0].assign(dice=np.random.default_rng(0).integers(6, size=40))


def test_series_are_found_by_name_or_number_but_not_by_chance():
    X = small_panel()
    number = X["shop"].str[1:].astype(int)
    assert series_of(X) == series_of(X.assign(shop=number)) == ["shop"]
    assert series_of(X.assign(size=100 * number)[["size", "t", "shop"]]) == ["shop"]
    assert series_of(X.drop(columns="shop")) == []
    assert series_of(X.assign(t=np.arange(40))) == []


def test_two_columns_name_a_series_and_a_number_among_them_is_a_category(walks):
    assert walks[0].series_features_ == ["shop", "item"]
    assert walks[0].column_kinds_["item"] == "categorical"


@pytest.mark.parametrize(
    ("given", "found"),
    [(None, []), (["dice"], ["dice"]), ([1, 3], ["shop", "dice"]), (np.arange(4) == 1, ["shop"])],
)
def test_series_can_be_named(given, found):
    assert series_of(small_panel(), series_features=given) == found


@pytest.mark.parametrize(
    "params",
    [
        *({"series_features": bad} for bad in ("all", 1.5, ["shops"], [9], ["t"])),
        {"series_features": ["shop"], "time_feature": None},
        {"series_features": ["dice"], "monotonic_cst": {"dice": 1}},
    ],
    ids=str,
)
def test_series_that_cannot_be_are_refused(params):
    with pytest.raises((ValueError, TypeError), match="series_features"):
        series_of(small_panel(), **params)


def test_series_cannot_change_while_a_model_is_trained_on():
    X, y = panel(8, 5)
    model = forecaster(max_epochs=1, series_features=None).fit(X, y)
    with pytest.raises(ValueError, match="series_features"):
        model.set_params(series_features=["shop"]).partial_fit(X, y)


@pytest.mark.parametrize("container", ["numpy", "polars", "records"])
@pytest.mark.slow
def test_every_container_gives_the_same_forecast(container):
    X, y = panel(14, 5)
    X["shop"] = X["shop"].str[1:].astype(int)
    convert = {
        "numpy": pd.DataFrame.to_numpy,
        "polars": lambda X: pl.DataFrame(X.to_dict("list")),
        "records": lambda X: X.to_dict("records"),
    }[container]
    expected = forecaster(max_epochs=1).fit(X[:60], y[:60]).predict(X[60:])
    model = forecaster(max_epochs=1, time_feature=0).fit(convert(X[:60]), y[:60])
    assert model.series_features_ == [1 if container == "numpy" else "shop"]
    assert_same(model.predict(convert(X[60:])), expected)


# Residuals


@pytest.mark.parametrize("link", ["identity", "logit"])
def test_a_residual_is_a_mean_of_residuals_that_forgets_with_age(link, monkeypatch):
    rng, (times, series) = np.random.default_rng(0), np.divmod(np.arange(28.0), 3)
    outputs, weights, y = rng.normal(size=28), rng.uniform(1, 3, 28), rng.integers(2, size=28)
    monkeypatch.setattr("sknumembed._forecast.recipe.ODD_ROWS", 0)  # no residual is winsorised
    target, targets = Numbers(np.zeros(1), np.ones(1)), torch.tensor(y)[:, None]
    if link == "logit":
        target, targets = table_clf(max_epochs=1).fit(y[:, None], y).target_, torch.tensor(y)
        assert isinstance(target, Classes)
    inputs = torch.tensor(np.c_[np.zeros(28), times])
    rows = Residuals(target, inputs, torch.tensor(outputs)[:, None], targets, weights)
    expected = np.zeros(4)  # the last series has no rows
    for number in range(3):
        own = series == number
        shares = weights[own] * np.exp((times[own] - times[own].max()) / 2.5)
        expected[number] = np.average((y - outputs)[own], weights=shares)
        if link == "logit":
            shares, chances = np.append(shares, recipe.RESIDUAL_PRIOR), expit(outputs)
            means = [np.average([*v[own], chances.mean()], weights=shares) for v in (y, chances)]
            expected[number] = logit(means[0]) - logit(means[1])
    assert_same(rows.recent_means(series.astype(int), 4, 2.5)[:, 0], expected)


def test_residuals_match_the_last_value_and_beat_a_fit_without_time(walks):
    model, X, y = walks
    without = forecaster(time_feature=None).fit(X[:PAST].drop(columns="t"), y[:PAST])
    ours = error(model, X[PAST:], y[PAST:])
    assert ours < 1.15 * naive_error(y, PAST)
    assert ours < 0.7 * error(without, X[PAST:].drop(columns="t"), y[PAST:])


def test_only_later_rows_of_known_series_get_a_residual(walks):
    model, X, _ = walks
    assert residuals(model, X[PAST:]).all()
    for rows in X[:PAST], X[-1:].assign(shop="west"), X[-1:].assign(item=7):
        assert not residuals(model, rows).any()


def test_a_series_of_one_row_is_kept_only_on_request_and_one_without_a_name_always():
    X, y = panel()
    X["shop"] = X["shop"].mask(X["shop"] == "s3")
    X.loc[PAST - 1, "shop"], y[PAST - 1] = "new", 25
    rows = pd.DataFrame({"t": 40, "shop": [None, "new"], "x": 0.0})
    model = forecaster().fit(X[:PAST], y[:PAST])
    assert "new" not in model.encoder_.columns[1].levels
    assert not residuals(model, rows[1:]).any()
    model = forecaster(min_frequency=1).fit(X[:PAST], y[:PAST])
    assert model.series_features_ == ["shop"]
    forecasts = model.predict(rows)
    np.testing.assert_allclose(forecasts, [y[PAST - 9], 25], rtol=0.25, atol=1.5)


def test_rows_of_weight_zero_have_no_say(walks):
    model, X, y = walks
    weights = np.arange(len(y)) < PAST
    other = forecaster().fit(X, np.where(weights, y, -1e3), sample_weight=weights)
    assert_same(other.predict(X), model.predict(X))


@pytest.mark.parametrize("case", ["groups", "X_val", "no_stopping", "kernel", "monotone"])
@pytest.mark.slow
def test_residuals_hold_however_the_model_is_fitted(case):
    X, y = panel()
    y = y + 0.5 * X["x"].to_numpy()
    params = {
        "no_stopping": {"early_stopping": False},
        "kernel": {"n_landmarks": 64},
        "monotone": {"monotonic_cst": {"x": 1}},
    }
    arguments = {"groups": {"groups": X["shop"][:PAST]}}
    arguments["X_val"] = {"X_val": X[PAST : PAST + 24], "y_val": y[PAST : PAST + 24]}
    model = forecaster(**params.get(case, {})).fit(X[:PAST], y[:PAST], **arguments.get(case, {}))
    assert error(model, X[PAST:], y[PAST:]) < 1.15 * naive_error(y, PAST)
    if case == "monotone":
        rising = model.predict(X.assign(t=41, shop="s1", x=np.sort(X["x"])))
        assert np.diff(rising).min() >= -1e-6


def test_a_constraint_on_the_time_holds_into_the_future():
    X, y = panel()
    model = forecaster(monotonic_cst={"t": 1}).fit(X[:PAST], (y + 0.3 * X["t"])[:PAST])
    steps = np.diff(model.predict(X.assign(x=0.0)).reshape(-1, 12), axis=0)
    assert steps.min() >= -1e-5
    assert steps[-1].min() > 0.05


# Kinds of target


def test_several_targets_with_unknown_cells():
    (X, first), (_, second) = panel(), panel(seed=1)
    Y = np.c_[first, 1000 * (second + 50)]
    known = np.where(np.arange(len(Y))[:, None] % 7 == [0, 1], np.nan, Y)
    errors = np.abs(forecaster().fit(X[:PAST], known[:PAST]).predict(X[PAST:]) - Y[PAST:]).mean(0)
    assert (errors < [1.3 * naive_error(y, PAST) for y in Y.T]).all()


def test_counts_with_an_exposure():
    (X, walk), rng = panel(), np.random.default_rng(0)
    X["hours"], rates = rng.uniform(1, 20, len(X)), 20 * np.exp(0.15 * walk)
    y = rng.poisson(X["hours"] * rates)
    model = forecaster(loss="poisson", offset_feature="hours").fit(X[:PAST], y[:PAST])
    assert model.predict(X[:PAST]).sum() == pytest.approx(y[:PAST].sum(), rel=0.02)
    assert error(model, X[PAST:].assign(hours=1), rates[PAST:]) < 1.3 * naive_error(rates, PAST)


@pytest.mark.parametrize("kind", ["two", "three", "labels"])
def test_classes_in_time_beat_their_base_rates(kind):
    X, walk = panel()
    signal = 0.4 * walk + 2 * X["x"].to_numpy()
    y = {
        "two": np.where(signal > 0, "up", "down"),
        "three": np.digitize(signal, [-1, 1]),
        "labels": np.c_[signal > 0, X["x"] < 0.5].astype(int),
    }[kind]
    model = forecaster(table_clf, max_epochs=8).fit(X[:PAST], y[:PAST])
    model.partial_fit(X[PAST : PAST + 12], y[PAST : PAST + 12])
    assert np.mean(model.predict(X[PAST + 12 :]) == y[PAST + 12 :]) > 0.7


def test_a_rule_that_the_latest_rows_reverse_leaves_no_confidence():
    X, _ = panel()
    y = (X["x"] > 0) ^ (X["t"] >= 30)
    model = forecaster(table_clf, n_landmarks=32).fit(X[:PAST], y[:PAST])
    assert log_loss(y[PAST:], model.predict_proba(X[PAST:])) < 0.75
    model.partial_fit(X[PAST:], y[PAST:])
    assert log_loss(y[PAST:], model.predict_proba(X[PAST:])) < 0.75


def test_forecasts_stop_at_zero_only_if_no_target_was_below():
    X, y = sales(300, lambda t: -0.45 * t)
    model = forecaster().fit(X[:200], y[:200])
    assert model.predict(X).min() == 0
    model.partial_fit(X[200:240], y[200:240])
    assert model.partial_fit(X[:9], y[:9]).predict(X).min() < -5


@pytest.mark.slow
def test_a_holiday_neither_widens_the_band_of_all_days_nor_tilts_it():
    X, y = sales(480, lambda t: 0 * t)
    y[355:362] = 5
    model = NumericEmbedRegressor(loss="quantile", quantile=[0.05, 0.95], time_feature="t")
    low, high = model.set_params(random_state=0).fit(X[:390], y[:390]).predict(X[390:]).T
    assert np.mean(high - low) < 15
    assert np.mean((low < y[390:]) & (y[390:] < high)) >= 0.7  # 0.62 under least squares


@pytest.mark.parametrize("kind", ["classes", "labels"])
def test_the_trends_of_several_classes_go_on(kind, tmp_path):
    rng, t = np.random.default_rng(0), np.arange(1500)
    logits = np.outer(t / 500 - 1, [-1, 0, 1])
    truth, y = softmax(logits, 1), (logits + rng.gumbel(size=logits.shape)).argmax(1)
    if kind == "labels":
        truth, y = expit(logits), (rng.logistic(logits) > 0).astype(int)
    X = pd.DataFrame({"t": t})
    model = forecaster(table_clf).fit(X[:1000], y[:1000])
    np.testing.assert_allclose(model.predict_proba(X[-1:])[0], truth[-1], atol=0.08)
    assert_adds_up(model, X[-3:])
    assert_survives_saving(model, X, tmp_path).partial_fit(X[1000:1050], y[1000:1050])


# Spikes, and changes of level


@pytest.mark.parametrize(
    ("loss", "days", "value"),
    [
        ("squared_error", [239], 1000),
        ("squared_error", [0, 100, 101, 238], -1e6),
        ("absolute_error", [239], 1e6),
        ("poisson", [239], 0),
        ("gamma", [200], 1000),
    ],
    ids=str,
)
def test_spikes_do_not_move_a_forecast(loss, days, value):
    X, y = sales(270)
    y[days] = value
    assert error(forecaster(loss=loss).fit(X[:240], y[:240]), X[240:], y[240:]) < 2.5


def test_a_spike_in_one_of_several_series_moves_none(walks):
    _, X, y = walks
    model = forecaster().fit(X[:PAST], y[:PAST] + 60 * (np.arange(PAST) == PAST - 1))
    assert abs(model.predict(X[PAST + 11 :][:1])[0] - y[PAST - 13]) < 1.5
    assert error(model, X[PAST:], y[PAST:]) < 1.2 * naive_error(y, PAST)


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
@pytest.mark.parametrize("size", [1, 10])
def test_updates_ignore_a_spike_and_follow_a_new_level(loss, size):
    X, y = sales(300, lambda t: 100 * (t >= 260))
    y[249] = 2000
    model = forecaster(loss=loss).fit(X[:240], y[:240])
    for start in range(240, 280, size):
        model.partial_fit(X[start : start + size], y[start : start + size])
        if start + size == 250:
            assert error(model, X[250:260], y[250:260]) < 3
    assert error(model, X[280:], y[280:]) < 15


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson"])
@pytest.mark.parametrize("day", [120, 236])
def test_a_new_level_is_followed_and_is_no_trend(loss, day):
    X, y = sales(270, lambda t: 100 * (t >= day))
    model = forecaster(loss=loss, max_epochs=20).fit(X[:240], y[:240])
    assert error(model, X[240:], y[240:]) < 8


def test_a_new_level_that_a_column_explains_ends_with_it():
    X, y = sales(270, lambda t: -60 * ((t >= 200) & (t < 240)))
    X["works"] = y < 75
    assert error(forecaster(max_epochs=20).fit(X[:240], y[:240]), X[240:], y[240:]) < 10


def test_peaks_that_a_column_explains_are_learnt():
    X, y = sales(300)
    X["sale"] = X.index % 70 == 5
    y += 400 * X["sale"]
    model = forecaster(max_epochs="auto").fit(X[:280], y[:280])
    assert model.predict(X[285:286])[0] == pytest.approx(y[285], rel=0.2)


def test_rare_events_long_tails_and_steep_rises_are_no_spikes():
    rng, t = np.random.default_rng(0), np.arange(500.0)
    for y in 1.0 * (t == 77), rng.poisson(0.01, 500), rng.lognormal(0, 1, 500), 1.05**t, t:
        assert not find_spikes(1.0 * y, np.zeros(500), t).any()


# Series of very different sizes


def shops(n_steps=60, seed=0):
    """Ten shops from 10 to 100,000, whose effects and noise are in proportion."""
    rng, (t, shop) = np.random.default_rng(seed), np.divmod(np.arange(n_steps * 10), 10)
    X = pd.DataFrame({"t": t, "shop": [f"s{i}" for i in shop], "x": rng.normal(size=len(t))})
    mean = np.geomspace(10, 1e5, 10)[shop] * (1 + 0.1 * X["x"].to_numpy() + 0.004 * t)
    return X, rng.normal(mean, 0.03 * mean), mean


def worst_shop(model, X, mean):
    return np.abs(model.predict(X) / mean - 1).reshape(-1, 10).mean(0).max()


@pytest.fixture(scope="module")
def sized():
    X, y, mean = shops()
    return forecaster(max_epochs=20, monotonic_cst={"x": 1}).fit(X[:500], y[:500]), X, y, mean


def test_each_series_is_forecast_at_its_own_scale(sized, tmp_path):
    model, X, _, mean = sized
    assert worst_shop(model, X[500:], mean[500:]) < 0.04
    assert np.diff(model.predict(X.assign(t=55, shop="s0", x=np.sort(X["x"])))).min() > -1e-5
    assert 500 < model.predict(X[-1:].assign(shop="new"))[0] < 2000
    effects = assert_adds_up(model, X[-10:].assign(x=1.0)).values[:, 2]
    np.testing.assert_allclose(effects / np.geomspace(10, 1e5, 10), 0.11, rtol=0.4)
    assert_survives_saving(model, X, tmp_path)


@pytest.mark.parametrize("way", ["partial_fit", "fit"])
def test_new_rows_give_a_new_series_its_scale(sized, way):
    model, X, y, mean = copy.deepcopy(sized)
    is_new = (X["shop"] == "s1") & (X["t"] >= 50)
    X.loc[is_new, "shop"], y[is_new], mean[is_new] = "new", y[is_new] / 10, mean[is_new] / 10
    rows = slice(500 if way == "partial_fit" else 0, 560)
    getattr(model.set_params(warm_start=True), way)(X[rows], y[rows])
    assert worst_shop(model, X[560:], mean[560:]) < 0.07


def test_each_series_has_an_interval_of_its_own_size():
    covered = []
    for seed in range(3):
        X, y, mean = shops(90, seed)
        model = forecaster(loss="quantile", quantile=[0.05, 0.95], max_epochs=20)
        low, high = model.fit(X[:700], y[:700]).predict(X[700:]).T
        widths = ((high - low) / mean[700:]).reshape(-1, 10).mean(0)
        assert 0.07 < widths.min() < widths.max() < 0.2
        covered.append((low < y[700:]) & (y[700:] < high))
    assert np.mean(covered) > 0.83


@pytest.mark.slow
@pytest.mark.parametrize("case", ["poisson", "gamma", "offset", "targets", "X_val"])
def test_sizes_hold_however_the_model_is_fitted(case):
    X, y, mean = shops()
    params, arguments = {"loss": case} if case in ("poisson", "gamma") else {}, {}
    if case == "offset":
        X["plan"], params = 0.9 * mean, {"offset_feature": "plan"}
    elif case == "targets":
        y = np.c_[y, np.where(X.index % 7, X["x"], np.nan)]
    elif case == "X_val":
        params, arguments = {"scoring": "r2"}, {"X_val": X[500:], "y_val": y[500:]}
    model = forecaster(max_epochs=20, **params).fit(X[:500], y[:500], **arguments)
    errors = np.abs(model.predict(X[500:]).reshape(100, -1)[:, 0] / mean[500:] - 1)
    assert errors.reshape(-1, 10).mean(0).max() < 0.05
    if case == "X_val":
        assert max(model.validation_scores_) > 0.99


@pytest.mark.slow
def test_onnx_and_plots_know_each_series_size(sized, tmp_path):
    model, X, _, _ = sized
    assert_onnx_agrees(model, [X[-1:], X[-30:], X[-2:].assign(shop="new")], tmp_path)
    plt.close(EmbeddingDisplay.from_estimator(model, "x").figure_)


# What the earlier rows of the back-test lack


@pytest.mark.parametrize("case", ["codes", "column", "series", "target", "counts", "class"])
@pytest.mark.slow
def test_what_only_the_latest_rows_have(case):
    X, y = panel(20, 6)
    is_late, model = X["t"].to_numpy() >= 16, forecaster()
    y = 5 * is_late + 0.1 * y
    if case == "codes":
        X["code"] = np.where(is_late, "A7", (X.index % 3).astype(str))
    elif case == "column":
        X["note"] = np.where(is_late, "open", None)
    elif case == "series":
        X["shop"] = X["shop"].where(is_late, X["shop"].str.replace("s", "old"))
    elif case == "target":
        y = np.c_[y, np.where(is_late, y, np.nan)]
    elif case == "counts":
        y, model = 5 * is_late, forecaster(loss="poisson")
    else:
        y, model = 5 * is_late, forecaster(table_clf)
    model.set_params(max_epochs=20).fit(X, y)
    outputs = model.predict_proba(X)[:, 1] * 5 if case == "class" else model.predict(X)
    outputs = outputs.reshape(len(X), -1)[:, 0]
    assert outputs[is_late].mean() > outputs[~is_late].mean() + 2
    assert np.isfinite(model.predict(X.assign(t=25))).all()


@pytest.mark.parametrize("n_rows", [2, 5, 30])
def test_very_few_rows_are_fitted(n_rows):
    X, y = pd.DataFrame({"t": np.arange(n_rows + 1)}), 10.0 + np.arange(n_rows + 1)
    np.testing.assert_allclose(forecaster().fit(X[:-1], y[:-1]).predict(X), y, atol=1.2)


def test_a_single_time_is_refused_except_in_a_stream():
    X, y = panel(1, 60)
    X = X.drop(columns="shop")
    with pytest.raises(ValueError, match=r"time_feature.*same"):
        forecaster().fit(X, y)
    assert forecaster(series_features=None).partial_fit(X, y).n_iter_ == 1


# The trend


def slope_of(model, X):
    """Per day, from two days that lie 52 weeks apart."""
    return np.diff(model.predict(X.iloc[[-365, -1]]))[0] / 364


def test_columns_that_tell_the_time_again_take_nothing_from_the_slope():
    X, y = sales(900)
    X = X.assign(year=X["t"].dt.year, month=X["t"].dt.month, row=np.arange(900))
    assert slope_of(forecaster().fit(X[:500], y[:500]), X) == pytest.approx(0.1, rel=0.2)


def test_stray_dates_are_told_and_left_out():
    X, y = sales(300)
    typed = X.copy()
    typed.loc[[40, 90], "t"] = pd.to_datetime(["1970-01-01", "2201-04-01"])
    with pytest.warns(UserWarning, match="'t' lies far .* 2 rows, first in row 40"):
        model = forecaster().fit(typed, y)
    expected = forecaster().fit(X.drop([40, 90]), np.delete(y, [40, 90]))
    assert_same(model.predict(X), expected.predict(X))


@pytest.mark.parametrize("typed", ["2031-03-04", "2022-10-28"])
def test_one_mistyped_year_does_not_end_a_trend(typed):
    X, y = sales(450)
    rightly_typed = error(forecaster().fit(X[:350], y[:350]), X[350:], y[350:])
    X.loc[300, "t"] = pd.Timestamp(typed)
    with pytest.warns(UserWarning, match="'t' lies far .* row 300"):
        model = forecaster().fit(X[:350], y[:350])
    assert error(model, X[350:], y[350:]) < 1.2 * rightly_typed


def days(*parts):
    return pd.DataFrame({"t": pd.Timestamp("2021") + pd.to_timedelta(np.r_[parts], "D")})


def test_the_rows_after_a_pause_set_the_level():
    X = days(np.arange(400), np.arange(490, 500))
    y = np.random.default_rng(0).normal(np.where(X.index < 400, 50, 80))
    assert error(forecaster().fit(X[:405], y[:405]), X[405:], y[405:]) < 5


@pytest.mark.parametrize(
    ("times", "n_strays"),
    [
        (np.r_[:500, 590, 591], 0),
        (np.r_[:500, 590, 591].repeat(8), 0),
        (np.r_[:300, 301:700, 3715], 1),
        (np.r_[:300, 301:700, 3715].repeat(8), 8),
        (np.r_[:300, 301, 303:700, 3950, 3952], 2),
        (np.r_[:700, [5000] * 10], 10),
        (np.r_[:700, 760], 1),
        (np.r_[np.arange(7).repeat(48), -54], 1),
        (np.r_[np.arange(500).repeat(8), 665:669], 4),
        (np.r_[:200, 1200:1204], 0),
        (np.r_[np.arange(500) ** 1.2 // 1, 2500, 2502, 2505], 0),
        (np.r_[:499, 499 + 365], 1),
        (np.r_[:300, 304:500, 665:669], 4),
        (np.r_[:300, 301:500, 590:594, 300 + 730], 1),
        (np.r_[np.arange(500).repeat(8)[:-1], 499 + 365], 1),
        (np.r_[np.arange(500) ** 1.2 // 1, 2500], 1),
    ],
)
def test_a_pause_is_no_mistyped_year(times, n_strays, recwarn):
    seconds = pd.Timestamp("2021").timestamp() + 86_400.0 * times
    assert find_strays("t", seconds, np.inf).sum() == n_strays
    assert len(recwarn) == bool(n_strays)


def test_noise_does_not_halve_a_trend():
    X, y = sales(700, lambda t: 0.005 * t)
    assert forecaster().fit(X, y).model_.baseline.trend_share > 0.85


def test_dates_that_are_written_as_numbers_are_told():
    months = pd.date_range("2015-01-01", periods=30, freq="MS")
    with pytest.warns(UserWarning, match="201501.*look like dates"):
        series_of(pd.DataFrame({"t": months.strftime("%Y%m").astype(int)}))
    assert series_of(pd.DataFrame({"t": months.strftime("%Y%m%d").astype(int)})) == []
    assert series_of(pd.DataFrame({"t": np.arange(1990, 2020)})) == []


@pytest.mark.slow
@pytest.mark.parametrize("way", ["warm_start", "partial_fit"])
def test_new_rows_end_a_trend(way, tmp_path):
    X, y = sales(760, lambda t: 0.2 * np.minimum(t, 350))
    model = forecaster(max_epochs="auto", warm_start=True).fit(X[:350], y[:350])
    assert error(model, X[700:], y[700:]) > 50
    if way == "warm_start":
        model.fit(X[:700], y[:700])
    for start in range(350, 700, 50) if way == "partial_fit" else []:
        model.partial_fit(X[start : start + 50], y[start : start + 50])
    assert error(model, X[700:], y[700:]) < 4
    if way == "warm_start":  # the bend itself is learnt, and not just hidden by the residual
        assert error(model, X[350:700], y[350:700]) < 3
        assert_survives_saving(model, X, tmp_path)


# Updates


@pytest.mark.parametrize("way", ["warm_start", "partial_fit"])
def test_new_rows_move_each_series_on(way):
    X, y = panel()
    y = y + 10 * (X["t"].to_numpy() >= 36) * np.resize([1, -1], len(y))
    X.loc[(X["t"] >= 36) & (X["shop"] == "s0"), "shop"] = "new"
    model = forecaster(warm_start=True).fit(X[:432], y[:432])
    getattr(model, way.replace("warm_start", "fit"))(X[432:PAST], y[432:PAST])
    assert error(model, X[PAST:], y[PAST:]) < 1.5 * naive_error(y, PAST)


def test_a_stream_of_one_time_for_each_chunk_needs_its_series_named():
    X, y = panel(21, 30)
    with pytest.warns(UserWarning, match="no series can be found.*series_features"):
        forecaster().partial_fit(X[:30], y[:30])
    model = forecaster(series_features=["shop"])
    for start in range(0, 600, 30):
        model.partial_fit(X[start : start + 30], y[start : start + 30])
    assert error(model, X[600:], y[600:]) < 1.3 * naive_error(y, 600, 30)


def test_a_stray_date_in_a_small_update_does_not_spoil_its_series():
    X, y = panel()
    model, chunk = forecaster().fit(X[:456], y[:456]), X[456:468].copy()
    chunk.loc[460, "t"] = 3800
    with pytest.warns(UserWarning, match="'t' lies far .* row 4"):
        model.partial_fit(chunk, y[456:468])
    assert residuals(model.partial_fit(X[468:PAST], y[468:PAST]), X[PAST:]).all()


@pytest.mark.parametrize("way", ["warm_start", "partial_fit"])
@pytest.mark.slow
def test_a_released_forecast_learns_a_new_level(way):
    model = load_model(FOLDER / "v3-forecast-log.safetensors").set_params(warm_start=True)
    days = pd.date_range("2024-02-01", periods=330).strftime("%Y-%m-%d")
    X = pd.DataFrame({"day": days, "shop": ["north", "south"] * 165})
    assert list(X) == list(read_record("v3-forecast-log")[0])
    y = np.random.default_rng(0).poisson(30, 330)
    before = error(model, X[300:], 30)
    if way == "warm_start":
        model.set_params(max_epochs=10).fit(X[:300], y[:300])
    for start in range(0, 300, 50) if way == "partial_fit" else []:
        model.partial_fit(X[start : start + 50], y[start : start + 50])
    assert error(model, X[300:], 30) < 0.15 * before


# Saved, served and explained


def test_saving_keeps_the_residuals_and_training_goes_on_alike(walks, tmp_path):
    model, X, y = walks
    loaded = assert_survives_saving(model, X, tmp_path)
    assert loaded.series_features_ == model.series_features_
    loaded.partial_fit(X[PAST:-12], y[PAST:-12])
    assert not residuals(loaded, X[:-12]).any()
    assert error(loaded, X[-12:], y[-12:]) < error(model, X[-12:], y[-12:])


@pytest.mark.slow
def test_onnx_finds_each_series(walks, tmp_path):
    model, X, _ = walks
    odd = X[-3:].assign(shop=["west", None, "east"], item=[100, 101, 7])
    assert_onnx_agrees(model, [X[-1:], X[PAST - 24 :], odd], tmp_path)
    served = load_onnx(tmp_path / "model.onnx")
    np.testing.assert_allclose(served.predict(X), model.predict(X), atol=1e-4)


def test_explanations_credit_the_residual_to_the_series(walks):
    model, X, _ = walks
    assert_adds_up(model, X[-12:])
    # Just after the last row, nothing but the residual has changed.
    last, after = (explain(model, X[-12:].assign(t=t)).values for t in (39, 39 + 1e-6))
    np.testing.assert_allclose(after - last, residuals(model, X[-12:]) * [0, 1, 0, 0], atol=1e-3)
    assert model.feature_importances_.argmin() == 2


@pytest.mark.slow
def test_plots(walks):
    model, X, _ = walks
    for display in (
        ExplanationDisplay.from_estimator(model, X[-12:]),
        EmbeddingDisplay.from_estimator(model, "item"),
        LossCurveDisplay.from_estimator(model),
    ):
        assert any(axes.has_data() for axes in display.figure_.axes)
        plt.close(display.figure_)
