"""The networks of each effort, and the dense path on small tables."""

import numpy as np
import pytest
from helpers import assert_adds_up, assert_survives_saving, frame, numbers, table_clf
from sklearn.linear_model import LassoCV, LinearRegression

from sknumembed import NumericEmbedRegressor

THOROUGH = {"effort": "thorough", "embedding": "auto"}


def networks(model):
    return model.module_.config.networks


def numeric_blocks(model):
    return [network.blocks["numeric"] for network in networks(model)]


def test_only_a_thorough_model_gets_a_periodic_network_too():
    for effort, n_periodic in ("standard", 0), ("thorough", 1):
        blocks = numeric_blocks(table_clf(effort=effort).fit(*numbers()))
        assert [block.kind for block in blocks].count("periodic") == n_periodic


@pytest.mark.parametrize("effort", ["standard", "thorough"])
def test_an_explicit_parameter_holds_for_every_network(effort):
    given = {"embedding": "periodic", "embed_dim": 3, "hidden_layer_sizes": 5, "dropout": 0.3}
    model = table_clf(effort=effort, optimizer="adam", max_epochs=1, **given).fit(*numbers())
    assert {(block.kind, block.embed_dim) for block in numeric_blocks(model)} == {("periodic", 3)}
    assert {(*n.hidden_layer_sizes, n.dropout) for n in networks(model)} == {(5, 0.3)}
    assert {group["rule"] for group in model.net_.optimizer_.param_groups} == {"adam"}


def test_a_thorough_model_is_a_model_like_any_other(tmp_path, capsys):
    X, y = frame(300)
    model = table_clf(effort="thorough", n_estimators=2, max_epochs=8, verbose=True).fit(X, y)
    assert len(networks(model)) == 3
    assert "epoch" in capsys.readouterr().err
    assert_adds_up(model, X[:5])
    assert assert_survives_saving(model, X, tmp_path).partial_fit(X, y).score(X, y) > 0.85


def test_passing_the_chosen_values_back_gives_the_same_model():
    X, y = frame(200)
    chosen = table_clf(max_epochs="auto").fit(X, y)
    again = table_clf(**chosen.auto_params_).fit(X, y)
    np.testing.assert_array_equal(again.predict_proba(X), chosen.predict_proba(X))
    assert len(chosen.best_epochs_) == chosen.auto_params_["n_estimators"]


@pytest.mark.slow
def test_five_columns_are_found_among_hundreds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 400))
    y = X[:, :5].sum(1) + rng.normal(0, 0.5, 600)
    models = NumericEmbedRegressor(random_state=0), LassoCV(cv=3)
    ours, lasso = (np.std(m.fit(X[:100], y[:100]).predict(X[100:]) - y[100:]) for m in models)
    assert ours < 1.2 * lasso


def test_a_nearly_exact_law_is_met():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 5))
    y = X @ rng.normal(size=5) + rng.normal(0, 0.01, 700)
    models = NumericEmbedRegressor(random_state=0), LinearRegression()
    ours, line = (np.std(m.fit(X[:200], y[:200]).predict(X[200:]) - y[200:]) for m in models)
    assert ours < 1.2 * line
