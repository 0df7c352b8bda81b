"""`monotonic_cst` holds exactly, on every way to a prediction."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_adds_up, assert_survives_saving, outputs, table_clf, table_reg
from hypothesis import given, settings
from hypothesis import strategies as st

from sknumembed import NumericEmbedRegressor, export_onnx, load_onnx

GRID = [-1e9, -50, *np.linspace(-4, 4, 33), 50, 1e9]
SIGNS = {"up": 1, "down": -1}


def contrary(n=300, seed=0):
    """The constrained columns have wavy effects, which only a constraint keeps in order."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=["up", "down", "free"])
    X["shop"] = pd.Categorical(rng.integers(40, size=n))
    X["note"] = [
        f"the parcel {i} came {'late' if i % 2 else 'well'} and dry today" for i in range(n)
    ]
    signal = X["up"] + 2 * np.sin(3 * X["up"]) + X["down"] ** 2 + X["up"] * X["free"]
    X.loc[::11, "up"], X.loc[::7, "free"] = np.nan, np.nan
    return X, signal.to_numpy()


def assert_monotone(model, X, signs=SIGNS, grid=GRID):
    for column, sign in signs.items():
        rows = pd.concat([X[:12].assign(**{column: value}) for value in grid])
        curves = outputs(model, rows).reshape(len(grid), 12, -1)
        curves = curves[..., -1:] if hasattr(model, "classes_") else curves
        assert (sign * np.diff(curves, axis=0)).min() >= -1e-5 * (1 + np.abs(curves).max()), column


@given(
    seed=st.integers(0, 100),
    loss=st.sampled_from([None, "squared_error", "absolute_error", "quantile", "poisson", "gamma"]),
    options=st.sampled_from(
        [
            {},
            {"embedding": "linear"},
            {"backbone": "transformer"},
            {"activation": "silu"},
            {"scaling": None},
        ]
    ),
)
@settings(max_examples=15, deadline=None, derandomize=True)
def test_any_model_is_monotone_after_fit_and_after_an_update(seed, loss, options):
    X, signal = contrary(seed=seed)
    shared = {"monotonic_cst": SIGNS, "random_state": seed, "n_estimators": 2, **options}
    if loss is None:
        model, y = table_clf(**shared), signal > 1
    else:
        model, y = table_reg(loss=loss, quantile=[0.1, 0.9], **shared), np.exp(signal / 4)
    assert_monotone(model.fit(X, y), X)
    assert_monotone(model.partial_fit(X[:100], y[::-1][:100]), X)


def test_the_check_fails_without_constraints():
    X, y = contrary()
    with pytest.raises(AssertionError):
        assert_monotone(table_reg(max_epochs=20).fit(X, y), X)


@pytest.mark.slow
def test_a_thorough_model_stays_monotone_in_a_file_and_in_onnx(tmp_path):
    X, y = contrary()
    thorough = {"effort": "thorough", "embedding": "auto", "n_estimators": 2}
    model = table_reg(monotonic_cst=[1, -1, 0, 0, 0], **thorough).fit(X, y)
    assert_monotone(assert_survives_saving(model, X, tmp_path), X)
    assert_adds_up(model, X[:5])
    export_onnx(model, tmp_path / "model.onnx")
    assert_monotone(load_onnx(tmp_path / "model.onnx"), X)


def test_constrained_columns_still_interact():
    X = np.random.default_rng(0).uniform(size=(3000, 3))
    y = X[:, 0] * X[:, 1] * np.where(X[:, 2] > 0.5, 4, 1)
    model = NumericEmbedRegressor(monotonic_cst={0: 1, 1: 1}, random_state=0)
    assert model.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.95


def test_a_constrained_date_has_no_calendar_or_gap_that_could_turn_it():
    days = pd.date_range("2024-01-01", periods=400)
    X = pd.DataFrame({"start": days, "end": days + pd.to_timedelta(np.arange(400) % 9, "D")})
    y = days.day_of_week + np.arange(400) % 9
    model = table_reg(monotonic_cst={"start": 1}, max_epochs=10).fit(X, y)
    assert_monotone(model, X, {"start": 1}, days[:40])


def test_an_ordered_category_follows_its_order():
    grades = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
    X = pd.DataFrame({"grade": pd.Series(["low", "mid", "high"] * 100, dtype=grades)})
    model = table_reg(monotonic_cst=[1], max_epochs=20).fit(X, [1.0, 0.0, 3.0] * 100)
    np.testing.assert_allclose(model.predict(X[:3]), [0.5, 0.5, 3], atol=0.3)
    assert np.diff(model.predict(X[:3])).min() >= -1e-6


@pytest.mark.parametrize(
    ("signs", "n_classes", "message"),
    [
        ({"shop": 1}, 2, "'shop', which is categorical"),
        ({"note": 1}, 2, "'note', which is text"),
        ({"size": 1}, 2, "names 'size'"),
        ([1, 0], 2, "2 entries"),
        ({"up": 2}, 2, "1, 0 or -1"),
        ({"up": 1}, 3, "needs two classes"),
    ],
)
def test_what_has_no_order_is_refused(signs, n_classes, message):
    with pytest.raises(ValueError, match=message):
        table_clf(monotonic_cst=signs).fit(contrary()[0], np.arange(300) % n_classes)
