"""A forecast's intervals widen with the horizon as far as its errors grow."""

import copy

import numpy as np
import pandas as pd
import pytest
from helpers import assert_adds_up, assert_onnx_agrees, assert_survives_saving, table_reg
from scipy.stats import norm

N_PAST, N_AHEAD, N_SHOPS = 80, 40, 40
Z = norm.ppf(0.95)


def shops(kind, n_shops=N_SHOPS):
    """Return the rows, their targets, and how many steps each lies past the training rows."""
    rng, n_steps = np.random.default_rng(0), N_PAST + N_AHEAD
    t, shop = np.divmod(np.arange(n_steps * n_shops), n_shops)
    noise = rng.normal(size=(n_steps, n_shops))
    y = noise.cumsum(0).ravel() if kind == "walks" else noise.ravel() + 0.1 * t + shop % 5
    return pd.DataFrame({"t": t, "shop": [f"s{i}" for i in shop]}), y, t - N_PAST + 1


def forecaster(**params):
    defaults = {"loss": "quantile", "quantile": [0.05, 0.95], "time_feature": "t"}
    return table_reg(**defaults | params)


def half_width(model, X):
    return np.ptp(model.predict(X), axis=1).mean() / 2


def assert_like_a_random_walk(model, X, y, horizons):
    """Such a walk has moved by the root of the horizon."""
    for horizon in 2, 8, 20:
        rows = horizons == horizon
        assert half_width(model, X[rows]) == pytest.approx(Z * horizon**0.5, rel=0.35)
    low, high = model.predict(X).T
    for rows in (horizons > 0) & (horizons <= 5), horizons > 15:
        assert 0.8 < np.mean(((low < y) & (y < high))[rows]) < 0.98


@pytest.fixture(scope="module")
def walks():
    X, y, horizons = shops("walks")
    return forecaster().fit(X[horizons <= 0], y[horizons <= 0]), X, y, horizons


def test_intervals_of_random_walks_widen_with_the_root_of_the_horizon(walks):
    assert_like_a_random_walk(*walks)


def test_intervals_of_noise_around_a_trend_hardly_widen():
    X, y, horizons = shops("noise", 10)
    model = forecaster(max_epochs=20).fit(X[horizons <= 0], y[horizons <= 0])
    for horizon in 1, N_AHEAD:
        assert half_width(model, X[horizons == horizon]) == pytest.approx(Z, rel=0.25)


def test_after_an_update_the_horizon_counts_from_the_new_rows(walks):
    model, X, y, horizons = copy.deepcopy(walks)
    for start in 0, 5:
        rows = (horizons > start) & (horizons <= start + 5)
        model.partial_fit(X[rows], y[rows])
    assert_like_a_random_walk(model, X, y, horizons - 10)


def test_a_stream_learns_its_intervals_from_its_chunks():
    X, y, horizons = shops("walks")
    model, chunks = forecaster(), np.digitize(X["t"], [3, 28, 54, N_PAST])
    for chunk in range(4):
        model.partial_fit(X[chunks == chunk], y[chunks == chunk])
    near, far = (half_width(model, X[horizons == horizon]) for horizon in (2, 32))
    assert 3 < far / near < 8  # a random walk has 4
    low, high = model.predict(X).T
    for rows in (horizons > 0) & (horizons <= 5), horizons > 15:
        assert np.mean(((low < y) & (y < high))[rows]) > 0.85


def test_a_single_quantile_moves_out_too():
    X, y, horizons = shops("walks")
    model = forecaster(quantile=0.95).fit(X[horizons <= 0], y[horizons <= 0])
    for horizon in 2, 20:
        above = model.predict(X[horizons == horizon]) - y[horizons == 0]
        assert above.mean() == pytest.approx(Z * horizon**0.5, rel=0.35)


def test_widening_keeps_a_constraint_on_the_time():
    X, y, horizons = shops("walks", 10)
    model = forecaster(monotonic_cst={"t": 1}).fit(X[horizons <= 0], y[horizons <= 0])
    assert np.diff(model.predict(X).reshape(-1, 10, 2), axis=0).min() > -1e-5


def test_intervals_are_saved_and_their_widening_is_credited_to_the_time(walks, tmp_path):
    model, X, _, horizons = walks
    assert_survives_saving(model, X, tmp_path)
    near, far = (assert_adds_up(model, X[horizons == h][:5], 0.01).values for h in (1, 30))
    np.testing.assert_allclose(far[:, 1], near[:, 1], atol=1e-3)
    assert (np.diff(far[:, 0] - near[:, 0]) > 5).all()


@pytest.mark.exhaustive
def test_onnx_widens_alike(walks, tmp_path):
    model, X, _, _ = walks
    assert_onnx_agrees(model, [X[-1:], X[::50], X[-2:].assign(shop="new")], tmp_path)
