"""`offset_feature` and `time_feature`."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    assert_adds_up,
    assert_onnx_agrees,
    assert_survives_saving,
    table_reg,
)
from scipy.special import expit, logit

from sknumembed import NumericEmbedClassifier, NumericEmbedRegressor, export_onnx, load_onnx


def regressor(**params):
    return NumericEmbedRegressor(random_state=0, **params)


def tariffs(n=1000):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.normal(size=n), "tariff": rng.lognormal(5, 2, n)}), rng


def sales(n, slope=0.1):
    days, noise = pd.date_range("2021-01-01", periods=n), np.random.default_rng(0).normal(0, 2, n)
    return pd.DataFrame({"date": days}), 100 + slope * np.arange(n) + 10 * (
        days.day_of_week > 4
    ) + noise


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson", "gamma"])
def test_with_nothing_to_learn_the_offset_is_returned(loss):
    X, _ = tariffs(300)
    model, far = regressor(loss=loss, offset_feature="tariff"), X.assign(tariff=X["tariff"] * 100)
    np.testing.assert_allclose(model.fit(X, X["tariff"]).predict(far), far["tariff"], rtol=0.02)


@pytest.mark.slow
def test_a_factor_is_learnt_explained_saved_and_served(tmp_path):
    X, rng = tariffs()
    mean = X["tariff"] * np.exp(0.5 * X["x"])
    model = regressor(loss="gamma", offset_feature=1).fit(X, rng.gamma(50, mean / 50))
    assert np.abs(model.predict(X) / mean - 1).mean() < 0.04
    of_offset = assert_adds_up(model, X[:50]).values[:, 1]
    assert np.ptp(of_offset - np.log(X["tariff"][:50])) < 0.02
    assert_survives_saving(model, X, tmp_path).partial_fit(X[:20], mean[:20])
    assert_onnx_agrees(model, [X[:1], X[:40]], tmp_path)
    with pytest.raises(ValueError, match=r"(?s)row 2.*offset_feature"):
        load_onnx(tmp_path / "model.onnx").predict(X[:3].assign(tariff=[1, 2, -3]))


def test_a_probability_is_corrected_in_its_log_odds():
    X, rng = tariffs(3000)
    X["tariff"] = rng.uniform(0.02, 0.98, 3000)
    truth = expit(logit(X["tariff"]) + X["x"])
    model = NumericEmbedClassifier(offset_feature="tariff", random_state=0)
    proba = model.fit(X, rng.random(3000) < truth).predict_proba(X)[:, 1]
    assert np.abs(proba - truth).mean() < 0.03


@pytest.mark.parametrize(("loss", "value"), [("squared_error", np.nan), ("poisson", -1.0)])
def test_an_impossible_offset_is_refused_with_its_row(loss, value):
    X, _ = tariffs(60)
    model, bad = table_reg(loss=loss, offset_feature="tariff"), X.copy()
    bad.loc[7, "tariff"] = value
    for call in lambda: model.fit(bad, X["tariff"]), lambda: model.fit(X, X["tariff"]).predict(bad):
        with pytest.raises(ValueError, match=r"(?s)row 7.*offset_feature"):
            call()


@pytest.mark.slow
def test_a_trend_goes_on_however_the_rows_are_shuffled(tmp_path):
    X, y = sales(900)
    rows = np.random.default_rng(0).permutation(730)
    model = regressor(time_feature="date").fit(X.iloc[rows], y[rows])
    assert np.abs(model.predict(X[730:]) - y[730:]).mean() < 3
    in_order = regressor(time_feature="date").fit(X[:730], y[:730])
    np.testing.assert_allclose(in_order.predict(X), model.predict(X), atol=0.05)
    assert_adds_up(model, X[-5:])
    assert_survives_saving(model, X, tmp_path)
    assert_onnx_agrees(model, [X[-3:]], tmp_path)


def test_a_trend_that_has_ended_does_not_go_on():
    X = np.arange(900.0)[:, None]
    y = np.random.default_rng(0).normal(0.1 * np.minimum(X[:, 0], 450), 2)
    predictions = regressor(time_feature=0).fit(X[:730], y[:730]).predict(X[730:])
    assert np.abs(predictions - y[730:]).mean() < 4


def test_the_final_model_has_trained_on_the_latest_rows():
    X, y = sales(400, slope=0)
    X["shop"] = np.where((np.arange(400) > 330) & (np.arange(400) % 2 == 0), "new", "old")
    y = y + 50 * (X["shop"] == "new")
    model = regressor(time_feature="date").fit(X, y)
    assert np.abs(model.predict(X) - y)[X["shop"] == "new"].mean() < 8


@pytest.mark.slow
def test_intervals_cover_the_future_of_a_random_walk_better():
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(60, 40)).cumsum(0)
    X = pd.DataFrame({"t": np.arange(60).repeat(40), "series": pd.Categorical([*range(40)] * 60)})
    y, n, covered = walks.ravel(), 48 * 40, []
    for column in None, "t":
        model = regressor(loss="quantile", quantile=[0.05, 0.95], time_feature=column)
        low, high = model.fit(X[:n], y[:n]).predict(X[n:]).T
        covered.append(np.mean((low < y[n:]) & (y[n:] < high)))
    assert covered[0] < 0.8 < covered[1]


def test_columns_that_cannot_play_these_parts_are_refused():
    X, y = sales(60)
    X["shop"] = ["a", "b"] * 30
    with pytest.raises(ValueError, match="'shop', which is categorical"):
        table_reg(time_feature="shop").fit(X, y)
    with pytest.raises(ValueError, match="'date', which is datetime"):
        table_reg(offset_feature="date").fit(X, y)
    with pytest.raises(ValueError, match=r"(?s)row 3.*time_feature"):
        table_reg(time_feature="date").fit(X.assign(date=X["date"].mask(X.index == 3)), y)


def test_a_small_tariff_adds_up_and_is_as_good_as_weighted_rates():
    rng, cells = np.random.default_rng(0), np.indices((4, 4, 4)).reshape(3, -1).T
    X = pd.DataFrame(np.array([*"abcd"])[cells], columns=["district", "car", "age"])
    holders, rates = rng.lognormal(5, 1.5, 64), 0.1 * np.exp(cells @ [0.05, 0.2, -0.2])
    claims = rng.poisson(holders * rates)
    model = regressor(loss="poisson", offset_feature="holders")
    ours = model.fit(X.assign(holders=holders), claims).predict(X.assign(holders=1))
    weighted = regressor(loss="poisson").fit(X, claims / holders, holders).predict(X)
    assert ours @ holders == pytest.approx(claims.sum(), rel=0.01)
    errors = [holders @ np.abs(x - rates) for x in (ours, weighted, claims.sum() / holders.sum())]
    assert errors[0] < min(1.3 * errors[1], 0.5 * errors[2])


@pytest.mark.parametrize("row", [pytest.param(0, marks=pytest.mark.exhaustive), 1])
def test_a_single_claim_gives_a_low_flat_rate(row):
    X, _ = tariffs(600)
    X["tariff"] = np.random.default_rng(1).uniform(0.1, 1, 600)
    model = regressor(loss="poisson", offset_feature="tariff").fit(X[:200], np.arange(200) == row)
    rates = model.predict(X[200:].assign(tariff=1)) * X["tariff"][:200].sum()
    assert 0.5 < rates.mean() < 2
    assert np.quantile(rates, 0.95) < 4


@pytest.mark.parametrize("served", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_without_exposure_nothing_is_expected(served, tmp_path):
    X, rng = tariffs(100)
    model = table_reg(loss="poisson", offset_feature="tariff").fit(X, rng.poisson(X["tariff"]))
    if served:
        export_onnx(model, tmp_path / "model.onnx")
        model = load_onnx(tmp_path / "model.onnx")
    predictions = model.predict(X[:2].assign(tariff=[0, 5]))
    assert predictions.tolist() == [0, pytest.approx(5, rel=0.2)]
