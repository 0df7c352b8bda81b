"""The factorisation of users and items: its solver, what it learns, and its vectors."""

import copy

import numpy as np
import pandas as pd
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
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score, root_mean_squared_error

from sknumembed._paths.factors.company import find_contexts
from sknumembed._paths.factors.meetings import Meetings
from sknumembed._paths.factors.posterior import Errors, Posterior

IDS = ["user", "item"]
USERS, ITEMS = np.random.default_rng(0).normal(size=(2, 80, 2))


def ratings(n_rows=2400, seed=1):
    """80 users and 80 items, whose taste has two dimensions. Return also the noiseless rating."""
    rng = np.random.default_rng(seed)
    user, item = rng.integers(80, size=(2, n_rows))
    truth = (USERS[user] * ITEMS[item]).sum(1) / 2**0.5
    return pd.DataFrame({"user": user, "item": item}), rng.normal(truth, 0.3), truth


NEW, _, NEW_TRUTH = ratings(1000, seed=2)


def regressor(**params):
    return table_reg(**{"categorical_features": IDS, "max_epochs": 2, "n_estimators": 2} | params)


@pytest.fixture(scope="module")
def fitted():
    return regressor().fit(*ratings()[:2])


@pytest.mark.parametrize("n_columns", [2, 3])
def test_steps_reach_each_levels_ridge_regression_on_its_partners(n_columns):
    rng = np.random.default_rng(0)
    meetings = Meetings.of(torch.from_numpy(rng.integers(6, size=(200, n_columns))))
    means = torch.tensor(rng.normal(size=(6 * n_columns, 4)), dtype=torch.float32)
    y, weights = torch.tensor(rng.uniform(0.5, 2, (2, 200)), dtype=torch.float32)
    posterior, side = Posterior(means.clone(), torch.zeros_like(means)), meetings.sides[0]
    errors = Errors(y - posterior.parts(meetings.sides).sum(1), weights)
    for _ in range(60):
        posterior.step(side, errors, posterior.evidence(side, errors), torch.ones(4), torch.ones(4))

    own, others = meetings.levels[:, 0].numpy(), means.numpy()[meetings.levels[:, 1:]]
    vectors = others[..., 1:].sum(1)
    among_others = (np.square(vectors).sum(1) - np.square(others[..., 1:]).sum((1, 2))) / 2
    design, rest = np.c_[np.ones(200), vectors], y.numpy() - others[..., 0].sum(1) - among_others
    for level in range(6):
        x, w = design[own == level], weights.numpy()[own == level]
        expected = np.linalg.solve(x.T * w @ x + np.eye(4), x.T * w @ rest[own == level] + 1)
        np.testing.assert_allclose(posterior.means[level], expected, atol=1e-3)
    np.testing.assert_allclose(
        errors.residuals, y - posterior.parts(meetings.sides).sum(1), atol=1e-4
    )


def test_it_finds_a_taste_and_how_many_dimensions_it_has(fitted):
    assert root_mean_squared_error(NEW_TRUTH, fitted.predict(NEW)) < 0.2
    assert fitted.module_.factors.means[..., 1:].any(0).sum() == 2
    assert fitted.auto_params_["embed_dim"] == fitted.get_embeddings("item").vectors.shape[1] == 16


def test_embed_dim_limits_the_dimensions():
    model = regressor(embed_dim=1).fit(*ratings()[:2])
    assert 0.3 < r2_score(NEW_TRUTH, model.predict(NEW)) < 0.75
    assert model.auto_params_["embed_dim"] == model.get_embeddings("user").vectors.shape[1] == 1


@pytest.mark.parametrize("kind", ["two classes", "three classes", "counts", "median", "gaps"])
def test_it_serves_each_kind_of_target(kind):
    (X, y, truth), rng = ratings(), np.random.default_rng(0)
    if "classes" in kind:
        labels = np.digitize(y, [0] if "two" in kind else [-0.5, 0.5])
        model = table_clf(categorical_features=IDS, max_epochs=2, n_estimators=2).fit(X, labels)
        found = model.predict_proba(NEW) @ model.classes_
    elif kind == "counts":
        exposure = rng.uniform(1, 4, len(y))
        rates = rng.poisson(exposure * np.exp(truth.clip(-2, 2))) / exposure
        found = np.log(regressor(loss="poisson").fit(X, rates, exposure).predict(NEW))
    elif kind == "median":
        found = regressor(loss="absolute_error").fit(X, y).predict(NEW)
    else:
        both = np.c_[y, np.where(rng.random(len(y)) < 0.3, np.nan, -y)]
        found = -regressor().fit(X, both).predict(NEW)[:, 1]
    assert (
        np.corrcoef(found, NEW_TRUTH.clip(-1, 1) if "classes" in kind else NEW_TRUTH)[0, 1] > 0.85
    )


def test_weights_say_which_ratings_count():
    X, y, _ = ratings(3600)
    is_false = np.arange(3600) % 3 == 0
    model = regressor().fit(X, np.where(is_false, -y, y), np.where(is_false, 0.01, 1))
    assert r2_score(NEW_TRUTH, model.predict(NEW)) > 0.9


@pytest.mark.slow
def test_a_third_id_and_other_columns_stand_beside_it(tmp_path):
    (X, y, truth), rng = ratings(6000), np.random.default_rng(0)
    X = X.assign(shop=rng.integers(40, size=6000), x=rng.normal(size=6000))
    X["day"], X.loc[::50, "x"] = rng.choice(["Mon", "Sat"], 6000), np.nan
    rest = USERS[X["user"], 0] * ITEMS[X["shop"], 1] + np.sin(2 * X["x"].fillna(0))
    rest += X["day"] == "Sat"
    model = regressor(categorical_features=[*IDS, "shop"], max_epochs=10)
    model.fit(X[:5000], (y + rest)[:5000])
    assert model.score(X[5000:], (truth + rest)[5000:]) > 0.95
    assert_adds_up(model, X[:20])
    assert_onnx_agrees(model, [X[:1], X[:50].assign(user=999)], tmp_path)


def test_it_is_saved_and_explained(fitted, tmp_path):
    loaded = assert_survives_saving(fitted, NEW, tmp_path)
    assert_same(loaded.get_embeddings("user").vectors, fitted.get_embeddings("user").vectors)
    values = assert_adds_up(fitted, NEW[:50]).values
    assert np.corrcoef(values[:, 0], NEW_TRUTH[:50])[0, 1] > 0.9  # the two share their product


def test_it_is_dropped_where_it_does_not_pay():
    X, y, _ = ratings()
    assert not regressor().fit(X, np.random.default_rng(0).permutation(y)).module_.config.paths
    assert not regressor().fit(X.assign(item=X["item"] % 30), y).module_.config.paths


def test_levels_that_meet_at_random_keep_no_company():
    assert not find_contexts(Meetings.of(torch.tensor(ratings()[0].to_numpy()))).shape[1]


def test_without_a_taste_the_company_decides_the_neighbours_and_not_the_bias():
    rng = np.random.default_rng(0)
    user = rng.integers(120, size=2000)
    item = 4 * rng.integers(20, size=2000) + user % 4
    y = rng.normal(ITEMS[item, 0] + user % 4, 1)
    items = regressor().fit(pd.DataFrame({"user": user, "item": item}), y).get_embeddings("item")
    assert all(near % 4 == key % 4 for key in items.keys for near, _ in items.most_similar(key, 5))


def test_neighbours_have_a_similar_taste_under_any_seed(fitted):
    directions = ITEMS / np.linalg.norm(ITEMS, axis=1, keepdims=True)
    for model in fitted, regressor(random_state=1).fit(*ratings()[:2]):
        items = model.get_embeddings("item")
        cosines = [directions[k] @ directions[items.most_similar(k, 1)[0][0]] for k in items.keys]
        assert np.median(cosines) > 0.98


def test_one_update_learns_a_new_user_and_moves_no_other_level(fitted, tmp_path):
    model, rows = assert_survives_saving(fitted, NEW, tmp_path), pd.DataFrame({"item": range(80)})
    rows, liking = rows.assign(user=999)[IDS], ITEMS @ USERS[7] / 2**0.5
    for _ in range(3):
        model.partial_fit(rows[:20], liking[:20])
        assert r2_score(liking[20:], model.predict(rows[20:])) > 0.9
    assert model.get_embeddings("user").most_similar(999, 1)[0][1] > 0.99
    for column in IDS:
        before = fitted.get_embeddings(column)
        assert_same(model.get_embeddings(column)[list(before.keys)], before.vectors)
    assert np.abs(model.predict(NEW) - fitted.predict(NEW)).mean() < 0.03


def test_further_ratings_improve_the_known_levels():
    X, y, _ = ratings(6000)
    model = regressor().fit(X[:1200], y[:1200])
    before = root_mean_squared_error(NEW_TRUTH, model.predict(NEW))
    for start in range(1200, 6000, 1200):
        model.partial_fit(X[start : start + 1200], y[start : start + 1200])
    assert root_mean_squared_error(NEW_TRUTH, model.predict(NEW)) < 0.7 * before


def test_a_warm_start_keeps_the_users_that_it_lacks(fitted):
    X, y, _ = ratings(seed=3)
    model = copy.deepcopy(fitted).set_params(warm_start=True)
    model.fit(X[X["user"] >= 20], y[X["user"] >= 20])
    is_absent = NEW["user"] < 20
    assert r2_score(NEW_TRUTH[is_absent], model.predict(NEW[is_absent])) > 0.9
    users = model.get_embeddings("user")[list(range(80))]
    assert LinearRegression().fit(users[20:], USERS[20:]).score(users[:20], USERS[:20]) > 0.9


def test_a_single_rare_row_does_not_decide_for_all_unseen_users():
    (X, y, _), answers = ratings(), []
    X.loc[0, "user"] = 555
    for y[0] in -3, 3:
        answers.append(regressor().fit(X, y).predict(X[:1].assign(user=999)))
    assert np.ptp(answers) < 0.3


def test_out_of_time_it_withdraws_whole():
    with pytest.warns(UserWarning, match="max_time"):
        assert not regressor(max_time=1e-3).fit(*ratings()[:2]).module_.config.paths


def test_fit_transform_in_an_update_does_not_know_the_targets(fitted):
    rng, model = np.random.default_rng(0), copy.deepcopy(fitted).set_params(warm_start=True)
    X = pd.DataFrame({"user": 100 + np.arange(600) // 3, "item": rng.integers(80, size=600)})
    features = model.set_output(transform="pandas").fit_transform(X, y := rng.normal(size=600))
    assert features.loc[:, features.std() > 1e-6].corrwith(pd.Series(y)).abs().max() < 0.2


def test_transform_gives_the_vectors_of_get_embeddings():
    X, y, _ = ratings()
    X["day"] = np.resize(["Mon", "Tue", "Sat"], len(X))
    model = regressor(categorical_features=None).fit(X, y + (X["day"] == "Sat"))
    features = model.set_output(transform="pandas").transform(X)
    for column in X:
        expected = model.get_embeddings(column)[X[column].tolist()]
        np.testing.assert_allclose(features.filter(like=f"{column}_embed"), expected, atol=1e-5)


def test_no_column_of_fit_transform_knows_its_own_rows_noise():
    """A next model gets all columns and their products, and must not explain the noise."""
    X, _, truth = ratings()
    noise = np.random.default_rng(5).normal(0, 0.7, len(X))
    model, weights = regressor().set_output(transform="pandas"), np.arange(len(X)) % 20 > 0
    left_out = model.fit_transform(X, truth + noise, sample_weight=weights)
    in_sample = model.transform(X)

    def leak(features):
        users, items = (features.filter(like=f"{name}_embed").to_numpy()[:, :3] for name in IDS)
        products = (users[:, :, None] * items[:, None]).reshape(len(X), -1)
        design = np.c_[np.ones(len(X)), features.filter(regex="factor|effect"), products, truth]
        return np.linalg.lstsq(design, noise)[0] @ design.T @ noise / (noise @ noise)

    assert leak(left_out) < 0.02 < 0.08 < leak(in_sample)
    vectors = [own.filter(like="_embed").to_numpy().ravel() for own in (left_out, in_sample)]
    assert np.corrcoef(vectors)[0, 1] > 0.95  # the copies are on the same axes
