"""The kernel path: its layer and its solver against references, and its part in the estimators."""

import copy
import pickle
import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    assert_adds_up,
    assert_onnx_agrees,
    assert_same,
    assert_survives_saving,
    bookings,
    numbers,
    outputs,
    table_clf,
    table_reg,
)
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Freezer

from sknumembed import NumericEmbedRegressor, _limits
from sknumembed._paths.kernel import recipe
from sknumembed._paths.kernel.solvers import solve_weights
from sknumembed._paths.linear.folds import CrossFit
from sknumembed.layers import KernelEmbedding
from sknumembed.plot import ExplanationDisplay


def regressor(**params):
    return table_reg(**{"n_landmarks": "auto", "n_estimators": 2} | params)


def classifier(**params):
    return table_clf(**{"n_landmarks": "auto", "n_estimators": 2} | params)


def ripples(n=200, seed=0):
    """A smooth surface over two of three columns, which a few epochs of a network cannot learn."""
    X = np.random.default_rng(seed).uniform(-2, 2, (n, 3))
    return X, np.sin(2 * X[:, 0]) * np.cos(1.5 * X[:, 1])


NEW = ripples(400, seed=1)


def share(model):
    mix = model.module_.blend.mean(0)
    return float(mix[-1] / mix.sum())


def kernel_outputs(model, X):
    """Return the raw outputs of the kernel path alone."""
    alone = copy.deepcopy(model.model_)
    alone.network.blend[:, :-1], alone.network.blend[:, -1], alone.network.offsets[:] = 0, 1, 0
    return alone.predict_raw(X)


def assert_kernel_knows(model, truth=NEW[1], least=0.9):
    assert np.corrcoef(kernel_outputs(model, NEW[0])[:, -1], truth)[0, 1] > least


@pytest.fixture(scope="module")
def fitted():
    return regressor().fit(*ripples())


# The layer


def matern(rows, landmarks, scales, smoothness):
    distances = np.sqrt(cdist(rows * scales, landmarks * scales, "sqeuclidean") + 1e-3)
    return (1 + smoothness * distances) * np.exp(-distances)


def test_the_layer_follows_its_formula():
    rng, layer = np.random.default_rng(0), KernelEmbedding(3, 5, dtype=torch.float64)
    x, scales = rng.normal(size=(2, 4, 3)), rng.uniform(0.2, 2, 3)
    layer.requires_grad_(False).log_scales.copy_(torch.tensor(np.log(scales)))
    layer.smoothness.fill_(1.2)
    expected = matern(x.reshape(8, 3), layer.landmarks.numpy(), scales, expit(1.2))
    assert_same(layer(torch.tensor(x)), expected.reshape(2, 4, 5))
    assert_same(layer(torch.tensor(x[0, 0], dtype=torch.float32)), expected[0])
    assert layer(torch.tensor([[0, np.nan, 0], [1, 2, 3]])).isnan().sum(1).tolist() == [5, 0]
    with pytest.raises(ValueError, match="3"):
        layer(torch.zeros(2, 4))
    with pytest.raises(ValueError, match="n_landmarks"):
        KernelEmbedding(3, 0)


def test_the_layers_gradients_are_right_even_on_a_landmark():
    layer = KernelEmbedding(2, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    names, weights = zip(*layer.named_parameters(), strict=True)
    x = torch.cat([layer.landmarks[:1], layer.landmarks + 0.5]).detach().requires_grad_()

    def apply(x, *weights):
        return torch.func.functional_call(layer, dict(zip(names, weights, strict=True)), x)

    assert torch.autograd.gradcheck(apply, (x, *weights))


def test_in_a_users_model_the_layer_learns_which_column_tells_nothing():
    torch.manual_seed(0)
    model = torch.nn.Sequential(KernelEmbedding(3, 30), torch.nn.Linear(30, 1))
    X, y = (torch.tensor(part).float() for part in ripples())
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(150):
        optimizer.zero_grad()
        (loss := (model(X)[:, 0] - y).square().mean()).backward()
        optimizer.step()
    assert loss < 0.3 * y.var()
    assert model[0].log_scales[2] < model[0].log_scales[:2].min() - 1


# The solver


def solved(model, X, y, landmarks, weights, folds, penalty=0.5):
    """Return what `solve_weights` finds under the model's loss, and the matrices that it got."""
    target = model.set_params(max_epochs=1).fit(X, y).target_
    targets = torch.from_numpy(target.encode(y, weights)[0])
    constant = torch.zeros(target.n_outputs, dtype=torch.float64)
    rows = CrossFit(
        target, targets, torch.tensor(weights).float(), constant, folds, folds.max() + 1, 0, np.inf
    )
    design, covariance = (matern(x, landmarks, 1, 0.5) for x in (X, landmarks))
    matrices = (torch.tensor(x).float() for x in (design, covariance))
    found = solve_weights(*matrices, penalty, rows, recipe.BUDGETS["standard"].n_iterations)
    jitter = recipe.MIN_NOISE * np.eye(len(landmarks))
    return *(x.numpy() for x in found), targets.numpy(), design, covariance + jitter


def test_each_fold_gets_the_mean_of_a_gaussian_process_that_has_not_seen_it():
    (X, y), folds = ripples(60), np.arange(60) % 3
    weights = np.random.default_rng(0).uniform(0.5, 2, 60)
    found, copies, targets, design, _ = solved(table_reg(), X, y, X, weights, folds)
    for fold, actual in enumerate(copies):
        seen = folds != fold
        noisy = design[seen][:, seen] + np.diag(0.5 / weights[seen])
        expected = design[:, seen] @ np.linalg.solve(noisy, targets[seen])
        np.testing.assert_allclose(actual, expected, atol=0.02)
    np.testing.assert_allclose(design @ found, copies[-1], atol=1e-4)


@pytest.mark.parametrize("loss", ["log_loss", "poisson"])
def test_other_losses_match_a_linear_model_on_whitened_similarities(loss):
    (X, signal), rng = ripples(), np.random.default_rng(0)
    weights = rng.uniform(0.5, 2, 200)
    if loss == "poisson":
        model, y = table_reg(loss=loss), rng.poisson(np.exp(signal)).astype(float)
        reference = PoissonRegressor(alpha=0.5 / weights.sum(), fit_intercept=False, tol=1e-8)
    else:
        model, y = table_clf(), (rng.random(200) < expit(3 * signal)).astype(np.int64)
        reference = LogisticRegression(C=2, fit_intercept=False, tol=1e-8)
    found, _, targets, design, covariance = solved(model, X, y, X[:30], weights, np.full(200, -1))
    white = np.linalg.solve(np.linalg.cholesky(covariance), design.T).T
    expected = white @ reference.fit(white, targets.ravel(), weights).coef_.ravel()
    np.testing.assert_allclose(design @ found[:, 0], expected, atol=2e-3)


# Targets and rows


def test_it_gains_on_a_smooth_surface_with_a_share_of_at_most_a_half(fitted):
    assert share(fitted) == pytest.approx(0.5, abs=0.1)
    assert fitted.module_.blend[:, -1].max() <= 0.5 + 1e-6
    assert fitted.score(*NEW) > table_reg(n_estimators=2).fit(*ripples()).score(*NEW) + 0.2
    assert_kernel_knows(fitted, least=0.95)


@pytest.mark.parametrize("kind", ["two", "three", "labels", "poisson", "targets"])
def test_it_learns_each_kind_of_target(kind):
    (X, signal), rng = ripples(), np.random.default_rng(0)
    gaps = np.where(np.arange(200)[:, None] % 5 == [0, 1], np.nan, 0)
    model, y = {
        "two": (classifier(), signal > 0),
        "three": (classifier(), np.digitize(signal, [-0.3, 0.3])),
        "labels": (classifier(), np.c_[X[:, 0] > 0, signal > 0] + gaps),
        "poisson": (regressor(loss="poisson"), rng.poisson(20 * np.exp(signal))),
        "targets": (regressor(), np.c_[1e6 * X[:, 0], signal] + gaps),
    }[kind]
    assert_kernel_knows(model.fit(X, y), least=0.75)
    assert share(model) > 0.1


def test_pure_noise_gives_no_confidence():
    X, y = np.random.default_rng(0).normal(size=(600, 8)), np.arange(200) % 2
    model = classifier().fit(X[:200], y)
    assert np.abs(model.predict_proba(X[200:]) - 0.5).mean() < 0.05
    assert model.module_.blend[:, -1].max() <= 0.5


def test_light_rows_have_little_say():
    X, y = ripples(300)
    is_light = np.arange(300) >= 200
    weights = np.where(is_light, 1e-3, 1)
    assert_kernel_knows(regressor().fit(X, np.where(is_light, -3 * y, y), sample_weight=weights))


def test_a_heavy_class_is_not_learnt_by_heart():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(3500, 4))
    y = (rng.random(3500) < expit(1.2 * X[:, 0] - 1.5)).astype(int)
    ours, plain = (
        log_loss(
            y[500:], m.fit(X[:500], y[:500]).predict_proba(X[500:]), sample_weight=1 + 13 * y[500:]
        )
        for m in (classifier(class_weight={1: 14}), LogisticRegression(class_weight={1: 14}))
    )
    assert ours < 1.05 * plain


def test_under_groups_it_does_not_trust_what_only_names_a_group():
    rng, shop = np.random.default_rng(0), np.arange(240) // 8
    places, labels = rng.normal(size=(230, 4)), np.arange(30) % 2
    X = places[shop] + rng.normal(0, 0.01, (240, 4))
    model = classifier().fit(X, labels[shop], groups=shop)
    assert np.abs(model.predict_proba(places[30:]) - 0.5).mean() < 0.12


def test_the_users_validation_rows_weigh_it():
    X, y = ripples()
    agreeing, opposed = (regressor().fit(X, y, X_val=NEW[0], y_val=k * NEW[1]) for k in (1, -1))
    assert agreeing.module_.get_blend().weight_of("kernel")[0] > 0.3
    assert "kernel" not in opposed.module_.get_blend().names
    assert_kernel_knows(agreeing)


def test_the_order_of_the_rows_has_no_say(fitted):
    X, y = ripples()
    assert_same(regressor().fit(X[::-1], y[::-1]).predict(NEW[0]), fitted.predict(NEW[0]))


def test_past_the_deadline_its_scales_are_not_learnt(monkeypatch):
    ticks, factorise, calls = iter(range(10**6)), torch.linalg.cholesky_ex, []
    monkeypatch.setattr(time, "monotonic", lambda: 10.0 * next(ticks))
    monkeypatch.setattr(torch.linalg, "cholesky_ex", lambda x: calls.append(x) or factorise(x))
    with pytest.warns(UserWarning, match="max_time=1 ran out"):
        model = regressor(max_time=1).fit(*ripples())
    assert len(calls) == 1
    assert model.score(*NEW) > -0.1


# Its size, and where it is left out


@pytest.mark.parametrize(("given", "kept"), [(1, 1), (np.int64(20), 20), (5000, 24)])
def test_the_landmarks_are_as_many_as_asked_for_and_as_the_rows_afford(given, kept):
    model = classifier(n_landmarks=given).fit(*numbers())
    assert len(model.module_.kernel.embedding.landmarks.unique(dim=0)) == kept
    assert model.score(*numbers(seed=1)) > 0.9


@pytest.mark.parametrize("bad", [-1, 2.5, "all", None, _limits.MAX_LANDMARKS + 1])
def test_an_impossible_number_of_landmarks_is_refused(bad):
    with pytest.raises((ValueError, TypeError), match="n_landmarks"):
        regressor(n_landmarks=bad).fit(*ripples())


@pytest.mark.slow
def test_a_search_prefers_the_kernel():
    search = GridSearchCV(regressor(), {"n_landmarks": [0, 100]}, cv=2, refit=False)
    assert search.fit(*ripples(300)).best_params_ == {"n_landmarks": 100}


@pytest.mark.parametrize(
    "case", ["zero", "monotone", "stream", "sparse", "quantile", "unvalidated"]
)
def test_where_it_is_left_out(case):
    X, y = ripples(80)
    params = {
        "zero": {"n_landmarks": 0},
        "monotone": {"monotonic_cst": {0: 1}},
        "quantile": {"loss": "quantile", "quantile": 0.9},
        "unvalidated": {"early_stopping": False},
    }
    model = regressor(max_epochs=1, **params.get(case, {}))
    if case == "sparse":
        X = sparse.random(80, 3000, density=0.02, format="csr", random_state=0)
    train = "partial_fit" if case == "stream" else "fit"
    assert getattr(model, train)(X, y).module_.kernel is None
    assert model.auto_params_["n_landmarks"] == 0
    if case in ("monotone", "stream", "sparse"):  # these cannot have one even on request
        asked = clone(model).set_params(n_landmarks=50)
        assert getattr(asked, train)(X, y).module_.kernel is None


def test_rows_are_sampled_to_bound_the_memory(monkeypatch):
    sizes = []

    def measure_and_solve(design, *others):
        sizes.append(design.numel())
        return solve_weights(design, *others)

    monkeypatch.setattr(_limits, "KERNEL_VALUES", 25_000)
    monkeypatch.setattr("sknumembed._paths.kernel.path.solve_weights", measure_and_solve)
    assert_kernel_knows(regressor(n_landmarks=50).fit(*ripples(600)))
    assert sizes == [25_000]


# Hard input


def test_a_failed_factorisation_leaves_the_other_paths(monkeypatch):
    def fail(matrix):
        return torch.full_like(matrix, np.nan), torch.tensor(1)

    for name in "torch.linalg.cholesky_ex", "sknumembed._paths.kernel.solvers.cholesky_ex":
        monkeypatch.setattr(name, fail)
    model = classifier().fit(*numbers())
    assert not model.module_.kernel.weights.any()
    assert model.score(*numbers(seed=1)) > 0.9


@pytest.mark.parametrize("case", ["column", "target", "rows", "two_rows"])
def test_what_does_not_vary(case):
    X, noise = np.tile([[0.0, 5], [1, 5]], (60, 1)), np.random.default_rng(0).normal(0, 0.1, 120)
    if case in ("column", "target"):
        X[:, 0] = np.linspace(0, 1, 120)
    X[:, 0] *= case != "rows"
    truth = 3 + X[:, 0] * (case != "target")
    model = regressor().fit(X, truth + noise * (case != "target"))
    np.testing.assert_allclose(model.predict(X), truth, atol=0.15)


def test_extreme_values_give_answers_in_range(fitted):
    X = np.array([[1e300, 0, 0], [-1e38, 1e38, 1e-300], [np.nan] * 3])
    assert np.abs(fitted.predict(X)).max() < 2


@pytest.mark.parametrize("factor", [1e-8, 1e8])
def test_it_needs_no_scaling(factor):
    X, y = ripples()
    model = regressor(scaling=None).fit(X * factor, y)
    assert np.corrcoef(kernel_outputs(model, NEW[0] * factor)[:, 0], NEW[1])[0, 1] > 0.9


def test_torchs_default_dtype_has_no_say(fitted):
    torch.set_default_dtype(torch.float64)
    try:
        predictions = regressor().fit(*ripples()).predict(NEW[0])
    finally:
        torch.set_default_dtype(torch.float32)
    assert_same(predictions, fitted.predict(NEW[0]))


# Further training


@pytest.mark.parametrize("way", ["partial_fit", "warm_start"])
def test_it_does_not_hold_the_model_back_from_new_rows(fitted, way):
    (X, _), scores = ripples(600, seed=2), []
    for model in copy.deepcopy(fitted), table_reg(n_estimators=2).fit(*ripples()):
        if way == "warm_start":
            model.set_params(warm_start=True).fit(X[:200], X[:200, 2] / 2)
        for rows in np.split(X, 6) if way == "partial_fit" else []:
            model.partial_fit(rows, rows[:, 2] / 2)
        scores.append(r2_score(NEW[0][:, 2] / 2, model.predict(NEW[0])))
    assert scores[0] > max(0.5, scores[1] - 0.05)


def test_a_few_more_rows_leave_it_most_of_its_share(fitted):
    model = copy.deepcopy(fitted).partial_fit(*ripples(10, seed=2))
    assert 0.9 * share(fitted) < share(model) < share(fitted)


def test_a_validated_warm_start_restores_a_share_that_updates_took(fitted):
    model = copy.deepcopy(fitted).partial_fit(*ripples(600, seed=2))
    assert share(model) < 0.05
    model.set_params(warm_start=True).fit(*ripples(400, seed=3), X_val=NEW[0], y_val=NEW[1])
    assert share(model) > 0.2


def test_once_frozen_it_is_not_solved_again(fitted):
    X, y = ripples()
    model = regressor(warm_start=True, callbacks=[Freezer("kernel.*")]).fit(X, y).fit(X, -y)
    assert_same(kernel_outputs(model, X), kernel_outputs(fitted, X))
    assert_kernel_knows(model.set_params(callbacks=None).fit(X, -y), -NEW[1])


# Saved, served and explained


@pytest.fixture(scope="module")
def mixed():
    X, signal = bookings(200, n_hotels=6)
    X.loc[::7, "price"] = np.nan
    return classifier().fit(X, np.digitize(signal, [-0.5, 0.5])), X


def test_it_is_saved_and_pickled(mixed, tmp_path):
    model, X = mixed
    assert share(model) > 0.05
    assert_survives_saving(model, X, tmp_path)
    np.testing.assert_array_equal(outputs(pickle.loads(pickle.dumps(model)), X), outputs(model, X))
    assert_same(outputs(model, X[:1]), outputs(model, X)[:1])


@pytest.mark.slow
def test_onnx_with_text_levels_and_missing_values(mixed, tmp_path):
    model, X = mixed
    assert_onnx_agrees(model, [X[:1], X], tmp_path)


@pytest.mark.exhaustive
def test_onnx_without_a_numeric_column(tmp_path):
    codes = np.random.default_rng(0).integers(4, size=(200, 3))
    X = pd.DataFrame(np.array([*"abcd"])[codes], columns=[*"xyz"])
    model = regressor().fit(X, codes[:, 0] == codes[:, 1])
    assert share(model) > 0.1
    assert_onnx_agrees(model, [X[:1], X.assign(z=X["z"].mask(X.index < 9, "new"))], tmp_path)


def test_explanations_and_importances_include_its_part(fitted, mixed):
    explanation = assert_adds_up(fitted, NEW[0][:30], max_gap=0.01)
    for sizes in np.abs(explanation.values).mean(0), fitted.feature_importances_:
        assert sizes[2] < 0.3 * sizes[:2].min()
    assert_adds_up(mixed[0], mixed[1][:10])


@pytest.mark.slow
def test_its_explanation_is_plotted(fitted):
    display = ExplanationDisplay.from_estimator(fitted, NEW[0][:30])
    assert display.ax_.has_data()
    plt.close(display.figure_)


def test_a_kernel_and_a_line_that_do_not_help_leave_the_model(tmp_path):
    """Each of many steps in one column is a jump for the bins, and noise for a smooth path."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(40, size=(1500, 2)), rng.normal(size=1500)]
    y = rng.normal(size=40)[X[:, :2].astype(int)].sum(1)
    model = NumericEmbedRegressor(n_estimators=4, random_state=0).fit(X[:1200], y[:1200])
    assert model.auto_params_["n_landmarks"] == 0
    assert model.module_.kernel is None
    assert "dense" not in [linear.solver for linear in model.module_.linears]
    assert model.score(X[1200:], y[1200:]) > 0.99
    assert_adds_up(model, X[:3])
    loaded = assert_survives_saving(model, X[:5], tmp_path)
    assert loaded.partial_fit(X[:100], y[:100]).score(X[1200:], y[1200:]) > 0.99
    asked = NumericEmbedRegressor(n_estimators=4, n_landmarks=50, random_state=0)
    assert asked.fit(X[:1200], y[:1200]).auto_params_["n_landmarks"] == 50
