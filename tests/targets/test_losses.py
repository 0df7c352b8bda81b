"""The regressors' losses, for tables and for text."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import (
    assert_onnx_agrees,
    assert_same,
    assert_survives_saving,
    numbers,
    sequence_reg,
    table_reg,
    text_array,
)
from matplotlib import pyplot
from sklearn import metrics

from sknumembed.plot import EmbeddingDisplay, LossCurveDisplay

LEVELS = [0.9, 0.1, 0.5]
# Parameters, scikit-learn's metric, its share explained, and the power of y's unit in the metric.
LOSSES = {
    "squared_error": ({}, metrics.mean_squared_error, metrics.r2_score, 2),
    "absolute_error": ({}, metrics.mean_absolute_error, metrics.d2_absolute_error_score, 1),
    "quantile": (
        {"quantile": 0.8},
        partial(metrics.mean_pinball_loss, alpha=0.8),
        partial(metrics.d2_pinball_score, alpha=0.8),
        1,
    ),
    "poisson": ({}, metrics.mean_poisson_deviance, partial(metrics.d2_tweedie_score, power=1), 1),
    "gamma": ({}, metrics.mean_gamma_deviance, partial(metrics.d2_tweedie_score, power=2), 0),
    "tweedie": (
        {"power": 1.3},
        partial(metrics.mean_tweedie_deviance, power=1.3),
        partial(metrics.d2_tweedie_score, power=1.3),
        0.7,
    ),
}
SETTINGS = [
    *(pytest.param({"loss": name, **entry[0]}, id=name) for name, entry in LOSSES.items()),
    pytest.param({"loss": "quantile", "quantile": LEVELS}, id="quantiles"),
]
both_inputs = pytest.mark.parametrize(
    ("make", "data"),
    [(partial(table_reg, n_estimators=2), numbers), (sequence_reg, text_array)],
    ids=["table", "text"],
)


def amounts(data, n=200, seed=0):
    X, is_high = data(n, seed)
    return X, (10 + 30 * is_high) * np.random.default_rng(seed).gamma(20, 1 / 20, n)


@both_inputs
@pytest.mark.parametrize("loss", LOSSES)
def test_losses_and_scores_are_those_of_scikit_learn(make, data, loss):
    params, metric, explained, power = LOSSES[loss]
    (X, y), (X_val, y_val) = amounts(data), amounts(data, seed=1)
    weights = np.random.default_rng(0).uniform(0.5, 2, 200)
    reg = make(loss=loss, max_epochs=10, **params)
    reg.fit(X, y, weights, X_val=X_val, y_val=y_val, sample_weight_val=weights)
    predictions, target = reg.predict(X_val), reg.target_
    score = reg.score(X_val, y_val, weights)
    assert score == pytest.approx(explained(y_val, predictions, sample_weight=weights))
    assert score > 0.25

    raw = torch.linspace(-1, 1, 200, dtype=torch.float64)[:, None]
    losses = target.loss(raw, torch.from_numpy(target.encode(y, weights)[0]).double())
    unit = target.spread[0] ** power
    assert unit * losses.mean().item() == pytest.approx(metric(y, target.inverse_link(raw)), 1e-5)
    # Members are scored apart, and the ensemble is a little better.
    expected = metric(y_val, predictions, sample_weight=weights)
    assert -unit * max(reg.validation_scores_) == pytest.approx(expected, rel=0.25)


@both_inputs
@pytest.mark.parametrize("params", SETTINGS)
def test_partial_fit_and_saving(make, data, params, tmp_path):
    reg, (X, y) = make(**params), amounts(data, seed=99)
    for seed in range(12):
        reg.partial_fit(*amounts(data, 130, seed))
    loaded = assert_survives_saving(reg, X, tmp_path)
    assert loaded.score(X, y) > 0.3
    assert loaded.partial_fit(X, y).score(X, y) > 0.3


@both_inputs
@pytest.mark.parametrize(
    ("loss", "value", "needed"),
    [("poisson", -2.5, "0 or more"), ("tweedie", -1.0, "0 or more"), ("gamma", 0.0, "above 0")],
)
def test_targets_out_of_range_are_refused_by_row_and_value(make, data, loss, value, needed):
    X, y = amounts(data, 30)
    bad = np.where(np.arange(30) == 17, value, y)
    with pytest.raises(ValueError, match=f"y is {value} in row 17.*{needed}"):
        make(loss=loss).fit(X, bad)
    with pytest.raises(ValueError, match=f"y_val is {value} in row 17"):
        make(loss=loss).fit(X, y, X_val=X, y_val=bad)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"loss": "huber"}, "loss"),
        ({"loss": "quantile"}, "needs quantile"),
        *(({"loss": "quantile", "quantile": q}, "quantile") for q in (0, 95, [], [0.5, 1], "half")),
        *(({"loss": "tweedie", "power": power}, "power") for power in (0.5, -1, np.nan)),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        table_reg(**params).fit(*amounts(numbers, 20))


def test_the_loss_cannot_change_in_a_stream():
    X, y = amounts(numbers, 20)
    reg = table_reg().partial_fit(X, y)
    with pytest.raises(ValueError, match="loss"):
        reg.set_params(loss="poisson").partial_fit(X, y)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_means_are_positive_in_any_unit_and_far_from_the_data(loss):
    X, y = amounts(numbers)
    reg, tiny = (table_reg(loss=loss).fit(X, y * unit) for unit in (1, 2.0**-70))
    predictions = reg.predict(np.vstack([X, 1e9 * X]))
    assert np.isfinite(np.log(predictions)).all()
    np.testing.assert_allclose(tiny.predict(X) * 2.0**70, predictions[:200], rtol=0.2)


def test_exposure_as_weight_gives_the_rate():
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(6000, 2)), rng.choice([0.1, 1.9], 6000)
    # Short policies claim at five times the rate, so without weights the rate would be 3, not 1.2.
    trend = np.exp(0.6 * X[:, 0])
    counts = rng.poisson(np.where(exposure < 1, 5, 1) * trend * exposure)
    reg = table_reg(loss="poisson", max_epochs=8).fit(X, counts / exposure, exposure)
    predictions = reg.predict(X)
    assert predictions @ exposure == pytest.approx(counts.sum(), rel=0.08)
    assert np.abs(np.log(predictions / (1.2 * trend))).mean() < 0.15


@pytest.mark.parametrize(("loss", "unit"), [("poisson", 1), ("tweedie", 1e4)])
def test_a_stream_may_start_with_zeros(loss, unit):
    X, y = amounts(numbers)
    reg = table_reg(loss=loss).partial_fit(X, np.zeros(200))
    assert 0 < reg.predict(X).min() <= reg.predict(X).max() < 0.01
    for _ in range(20):
        reg.partial_fit(X, unit * y)
    assert reg.score(X, unit * y) > 0.5


@both_inputs
def test_quantiles_cover_and_never_cross(make, data):
    reg = make(loss="quantile", quantile=LEVELS, max_epochs=6).fit(*amounts(data, 2000))
    X, y = amounts(data, 2000, seed=1)
    predictions = reg.predict(X)
    np.testing.assert_allclose((y[:, None] <= predictions).mean(0), LEVELS, atol=0.06)
    odd = reg.predict(50 * X[:200] if data is numbers else ["", "unseen", "good bad " * 20])
    assert (np.diff(np.vstack([predictions, odd])[:, np.argsort(LEVELS)]) >= 0).all()
    scores = [
        metrics.d2_pinball_score(y, p, alpha=a) for p, a in zip(predictions.T, LEVELS, strict=True)
    ]
    assert reg.score(X, y) == pytest.approx(np.mean(scores))


def test_quantiles_follow_the_weights():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1500, 2)), rng.random(1500)
    reg = table_reg(loss="quantile", quantile=[0.25, 0.81]).fit(X, y, sample_weight=y)
    np.testing.assert_allclose(reg.predict(X).mean(0), [0.5, 0.9], atol=0.05)


@pytest.mark.parametrize(
    ("params", "y_shape", "shape"),
    [
        ({"loss": "quantile", "quantile": 0.5}, (40,), (40,)),
        ({"loss": "quantile", "quantile": [0.5]}, (40,), (40, 1)),
        ({"loss": "quantile", "quantile": np.array([0.2, 0.7])}, (40, 1), (40, 2)),
        ({"loss": "quantile", "quantile": 0.5}, (40, 2), (40, 2)),
        ({"loss": "poisson"}, (40, 2), (40, 2)),
        ({}, (40, 3), (40, 3)),
    ],
)
@both_inputs
def test_shapes(make, data, params, y_shape, shape, tmp_path):
    X, y = data(40)[0], np.random.default_rng(0).random(y_shape)
    reg = assert_survives_saving(make(max_epochs=1, **params).fit(X, y), X, tmp_path)
    assert reg.predict(X).shape == shape
    assert np.isfinite(reg.score(X, y))


def test_several_quantiles_need_one_target():
    X, _ = numbers(20)
    with pytest.raises(ValueError, match="3 targets, but several quantiles"):
        table_reg(loss="quantile", quantile=LEVELS).fit(X, X)


@both_inputs
@pytest.mark.parametrize("params", SETTINGS[1:4])
def test_a_constant_target(make, data, params):
    X, _ = data(60)
    np.testing.assert_allclose(make(**params).fit(X, np.full(60, 7.0)).predict(X), 7, rtol=0.1)


def test_quantiles_of_inputs_that_recur():
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(1500, 1))
    y = X[:, 0] + rng.exponential(size=1500)
    reg = table_reg(loss="quantile", quantile=LEVELS, max_epochs=10).fit(X, y)
    np.testing.assert_allclose((y[:, None] <= reg.predict(X)).mean(0), LEVELS, atol=0.05)


def test_the_text_regressor_embeds_and_ignores_rows_of_weight_zero():
    X, y = amounts(text_array)
    reg = sequence_reg().fit(X, np.where(np.arange(200) < 150, y, 1e6), np.arange(200) < 150)
    assert_same(reg.predict(X), sequence_reg().fit(X[:150], y[:150]).predict(X))
    assert reg.transform(X).shape == (200, len(reg.get_feature_names_out()))
    assert reg.predict([""])[0] == pytest.approx(y[:150].mean(), rel=0.01)


@both_inputs
def test_plots(make, data):
    X, y = amounts(data)
    reg = make(loss="quantile", quantile=LEVELS).fit(X, y)
    assert LossCurveDisplay.from_estimator(reg).ax_.lines
    assert EmbeddingDisplay.from_estimator(reg, *[0] * (data is numbers)).ax_.has_data()
    pyplot.close("all")


@pytest.mark.exhaustive
@both_inputs
@pytest.mark.parametrize("params", [SETTINGS[3], SETTINGS[-1]])
def test_onnx(make, data, params, tmp_path):
    X, y = amounts(data)
    blank = np.full((2, 3), np.nan) if data is numbers else ["", "good"]
    assert_onnx_agrees(make(**params).fit(X, y), [X, X[:1], blank], tmp_path)
