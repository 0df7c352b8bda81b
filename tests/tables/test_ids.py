"""Whole numbers that are ids are also levels. Counts and ages are not."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_adds_up, assert_same, assert_survives_saving, table_clf, table_reg
from scipy import sparse


def id_columns(X, y, make=table_reg, groups=None, **params):
    model = make(max_epochs=1, n_estimators=1, **params).fit(X, y, groups=groups)
    return [own.name for own in model.encoder_.ids]


def orders(n=1200, n_shops=80, seed=0):
    """Each shop has an effect of its own, and an age has a curved one."""
    effects, rng = np.random.default_rng(1).normal(size=500), np.random.default_rng(seed)
    shop, age = rng.integers(n_shops, size=n), rng.integers(18, 80, n)
    X = pd.DataFrame({"shop": 1000 + shop, "age": age, "visits": rng.poisson(4, n)})
    return X, effects[shop] + np.sin(age / 8) + (X["visits"] == 0) + rng.normal(0, 0.3, n)


@pytest.fixture(scope="module")
def fitted():
    X, y = orders()
    X.loc[0, "shop"] = 987_654_321
    return table_reg().fit(X, y), X, y


@pytest.mark.parametrize("n_shops", [16, 300])
def test_an_id_is_told_from_an_age_and_a_count(n_shops):
    X, y = orders(n_shops=n_shops)
    assert id_columns(X, y) == id_columns(X, pd.qcut(y, 3, labels=False), table_clf) == ["shop"]


def test_ids_that_matter_only_together_are_found_and_such_amounts_are_not():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"user": rng.integers(100, size=3000), "item": rng.integers(20, size=3000)})
    tastes, traits = rng.normal(size=100), rng.normal(size=20)
    noise = rng.normal(0, 0.3, 3000)
    y = (tastes - tastes.mean())[X["user"]] * (traits - traits.mean())[X["item"]] + noise
    assert id_columns(X, y) == ["user", "item"]
    assert id_columns(X, np.sin(X["user"] / 10) * (X["item"] - 9.5) + noise) == []


def test_what_the_user_says_of_a_column_holds():
    X, y = orders()
    assert id_columns(X, y, monotonic_cst={"shop": 1}) == id_columns(X, y, scaling=None) == []
    assert id_columns(X, y, groups=X["shop"]) == []


def test_the_keys_are_the_ids_and_none_is_a_single_rows(fitted):
    model, X, _ = fitted
    shops = model.get_embeddings("shop")
    assert sorted(shops.keys) == list(range(1000, 1080))
    assert {type(key) for key in shops.keys} == {int}
    assert_same(shops["1003"], shops[1003.0])
    assert "987654321" not in str(model.encoder_.to_dict())
    assert model.column_kinds_["shop"] == "numeric"
    np.testing.assert_array_equal(model.encoder_.transform(X), X)  # as an ONNX graph takes it


@pytest.mark.parametrize("keys", [[2**60 + 1, -3], [0.5, 2], ["7", "08"]])
def test_a_declared_columns_keys_keep_their_type(keys):
    X = pd.DataFrame({"c": pd.Series(keys * 10, dtype=object)})
    found = table_reg(max_epochs=1, categorical_features=["c"]).fit(X, np.arange(20))
    assert set(found.get_embeddings("c").keys) == set(keys)


def test_an_id_gives_the_same_answer_in_any_container(fitted, tmp_path):
    model, X, _ = fitted
    expected = model.predict(X[:9])
    assert_same(model.predict(X[:9].astype(str)), expected)
    assert_same(model.predict(X[:9].to_dict("records")[1]), expected[1])
    encode, rows = model.model_.encode, X[:9].to_numpy()
    dense, wide = (encode(model.model_.wrap(own)) for own in (rows, sparse.csr_array(rows)))
    np.testing.assert_array_equal(dense.matrix, wide.matrix)
    assert_adds_up(assert_survives_saving(model, X, tmp_path), X[:5])


def test_a_stream_brings_new_ids():
    X, y = orders()
    model = table_reg().partial_fit(X, y)
    later, later_y = orders(n_shops=100, seed=2)
    later["shop"] = later["shop"].where(later.index > 1, 1000.5)
    model.partial_fit(later, later_y)
    assert sorted(model.get_embeddings("shop").keys) == list(range(1000, 1100))
    new, new_y = orders(n_shops=100, seed=3)
    is_late = new["shop"] >= 1080
    assert np.corrcoef(model.predict(new[is_late]), new_y[is_late])[0, 1] > 0.7
