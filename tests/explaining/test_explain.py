"""Explanations and importances, against brute force and against what the data was made from."""

import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    assert_adds_up,
    explained_output,
    frame,
    id_lists,
    numbers,
    sequence_clf,
    sequence_reg,
    table_clf,
    table_reg,
    texts,
)
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel

from sknumembed import explain, load_model, save_model


def shapley(worth, n_players):
    """From the definition. `worth` maps a tuple of 0 and 1 to one number for each row."""
    known = {joined: worth(joined) for joined in product([0, 1], repeat=n_players)}
    values = [0] * n_players
    for (joined, without), j in product(known.items(), range(n_players)):
        if not joined[j]:
            gain = known[(*joined[:j], 1, *joined[j + 1 :])] - without
            values[j] += gain / n_players / math.comb(n_players - 1, sum(joined))
    return np.transpose(values)


def exact_values(model, X, background):
    rows = X.iloc[np.arange(len(X)).repeat(len(background))].reset_index(drop=True)
    others = pd.concat([background] * len(X), ignore_index=True)

    def worth(joined):
        mixed = others.assign(**{c: rows[c] for c, j in zip(X, joined, strict=True) if j})
        return explained_output(model, mixed).reshape(len(X), -1).mean(1)

    return shapley(worth, X.shape[1])


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def mixed_table(n=400):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-2, 2, (n, 4)), columns=["a", "b", "gappy", "noise"])
    X.loc[::4, "gappy"] = np.nan
    words = rng.choice([f"word{letter}" for letter in "abcdefghij"], (n, 6))
    return X.assign(
        kind=rng.choice(["x", "y", "z"], n),
        code=rng.choice([f"K{i}" for i in range(35)], n),
        note=[" ".join([*row, rng.choice(["great", "awful"])]) for row in words],
        day=pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 700, n), "D"),
    )


EFFECTS = {
    "a b": lambda X: X.a**2 + X.b,
    "b a kind": lambda X: X.a * X.b + X.b * (X.kind == "x"),
    "gappy kind": lambda X: X.gappy.fillna(3) + 2 * (X.kind == "y"),
    "note day": lambda X: X.note.str.contains("great") + 1.0 * (X.day.dt.day_of_week > 4),
    "code kind": lambda X: X.code.str[1:].astype(int) % 3 + (X.kind == "x"),
}


@pytest.mark.parametrize("columns", EFFECTS)
def test_values_are_near_exact_shapley_values(columns):
    X = mixed_table()[[*columns.split(), "noise"]]
    reg = table_reg(max_epochs=30, n_estimators=2).fit(X, 100 * EFFECTS[columns](X))
    explanation = assert_adds_up(reg, X[:12])
    assert explanation.feature_names == list(X)
    assert distance(explanation.values, exact_values(reg, X[:12], X)) < 0.15
    assert abs(explanation.base_values[0] - reg.predict(X).mean()) < 0.15 * reg.predict(X).std()
    sizes = np.abs(explain(reg, X).values).mean(0)
    assert sizes[-1] < 0.05 * sizes.sum()
    np.testing.assert_allclose(reg.feature_importances_, sizes / sizes.sum(), atol=0.08)


@pytest.mark.parametrize("n_columns", [1, 4, 40])
def test_a_linear_model_gives_slope_times_distance_from_the_mean(n_columns):
    X = np.random.default_rng(0).normal(size=(240, n_columns))
    linear = {"embedding": None, "scaling": None, "hidden_layer_sizes": ()}
    reg = table_reg(**linear).fit(X, X @ np.arange(1, 1 + n_columns))
    slopes = reg.predict(np.eye(n_columns)) - reg.predict(X[:1] * 0)
    assert distance(explain(reg, X).values, (X - X.mean(0)) * slopes) < 0.02


def test_a_column_without_weights_gets_nothing():
    X, y = numbers()
    clf = table_clf(embedding=None, early_stopping=False).fit(X, y)
    clf.module_.networks[0].layers[0].weight.data[:, :, 1] = 0
    clf.module_.blend[:, 1:] = 0
    assert np.abs(explain(clf, X).values[:, 1]).max() < 1e-5


def test_the_cells_of_a_wide_sparse_table_get_their_own_values():
    rng = np.random.default_rng(0)
    X = (rng.random((600, 600)) < np.r_[[0.1] * 70, [0.005] * 529, 0.05]).astype(float)
    reg = table_reg(max_epochs=10).fit(sparse.csr_array(X), 5 * X[:, -1])
    assert 599 not in reg.model_.selection.kept
    values = assert_adds_up(reg, sparse.csr_array(X[:200])).values
    effects = reg.predict(X[:200]) - reg.predict(X[:200] * (np.arange(600) < 599))
    assert distance(values[:, -1], effects) < 0.2
    assert reg.feature_importances_.argmax() == 599


TARGETS = {
    "two classes": ({}, lambda z: z > 0),
    "three classes": ({}, lambda z: np.digitize(z, [-0.5, 0.5])),
    "labels": ({}, lambda z: np.c_[z > 0, z > 1].astype(int)),
    "column": ({"loss": "squared_error"}, lambda z: z[:, None]),
    "outputs": ({"loss": "absolute_error"}, lambda z: np.c_[1e6 * z, -z, 0 * z]),
    "quantiles": ({"loss": "quantile", "quantile": [0.51, 0.5, 0.9]}, lambda z: 50 + 9 * z),
    "poisson": ({"loss": "poisson"}, lambda z: 20 * np.exp(z)),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", ["table", "documents"])
def test_values_add_up_for_every_target(kind, target):
    params, make = TARGETS[target]
    X = mixed_table(80) if kind == "table" else [*texts(78)[0], "", None]
    models = (table_clf, table_reg) if kind == "table" else (sequence_clf, sequence_reg)
    model = models[bool(params)](max_epochs=1, **params)
    model.fit(X, make(np.random.default_rng(0).normal(size=80)))
    # Quantiles that are hardly trained cross, and sorting them leaves a gap.
    values = assert_adds_up(model, X, 0.15 if target == "quantiles" else 0.05).values
    assert values[0].shape[1:] == explained_output(model, X).shape[1:]


def wide_numbers():
    X = np.random.default_rng(0).normal(size=(80, 20))
    return X, X[:, 0] > 0


def recurring_rows():
    X = np.random.default_rng(0).normal(size=(60, 3))
    return np.tile(X, (5, 1)), np.tile(np.arange(60) % 2, 5)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (table_clf(), frame),
        (table_clf(), recurring_rows),
        (table_clf(embedding="periodic"), wide_numbers),
        (table_clf(backbone="transformer", max_epochs=1), frame),
        (table_clf(backbone="transformer", max_epochs=1), wide_numbers),
        (sequence_clf(), texts),
        (sequence_clf(analyzer="char"), texts),
        (sequence_clf(ngram_range=None), id_lists),
    ],
)
def test_values_depend_on_nothing_but_the_row_and_the_model(model, data, tmp_path):
    X, y = data()
    values = assert_adds_up(model.fit(X, y), X[:40]).values
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    with torch.inference_mode():
        np.testing.assert_allclose(explain(loaded, X[7:8]).values[0], values[7], atol=1e-5)
    assert all(map(np.array_equal, explain(loaded, X[:40]).values, values))
    if hasattr(model, "column_kinds_"):
        assert loaded.feature_importances_.tolist() == model.feature_importances_.tolist()


@pytest.mark.parametrize("ngram_range", [(1, 3), None])
def test_tokens_are_near_exact_shapley_values(ngram_range):
    clf = sequence_clf(ngram_range=ngram_range, max_epochs=20).fit(*texts(300))
    for tokens in ["w7", "good", "w9", "w12"], ["bad", "w5", "w20", "w6", "w8"]:

        def worth(joined, tokens=tokens):
            return explained_output(clf, [" ".join(np.compress(joined, tokens))])[0]

        explanation = explain(clf, [" ".join(tokens).upper()])
        assert explanation.tokens == [tokens]
        assert distance(explanation.values[0], shapley(worth, len(tokens))) < 0.3


def test_located_ngrams_are_the_counted_ones():
    clf = sequence_clf(ngram_range=(1, 4)).fit(*texts())
    encoder, documents = clf.encoder_, clf.encoder_.read(clf._read_input(["", *texts()[0]]))
    inputs = encoder.ids(documents), encoder.ngrams.pieces_of(documents.symbols), documents.codes
    by_row = np.eye(121)[:, inputs[0].row_of_values()] @ encoder.ngrams.locate(*inputs)
    np.testing.assert_allclose(by_row, encoder.ngrams.count(*inputs).toarray())


def test_the_telling_token_of_a_long_document_stands_out():
    clf = sequence_clf().fit(*texts(300))
    tokens = [f"w{5 + i % 25}" for i in range(200)]
    tokens[123] = "good"
    assert assert_adds_up(clf, [tokens, []]).values[0].argmax() == 123


def test_importances_serve_feature_selection():
    X, y = numbers(300)
    assert RFE(table_clf(), n_features_to_select=2).fit(X, y).support_.tolist() == [1, 1, 0]
    assert SelectFromModel(table_clf()).fit(X, y).get_support().tolist() == [1, 1, 0]
    assert table_reg().fit(X, 0 * y).feature_importances_.sum() == pytest.approx(1)


def test_a_stream_is_described_by_all_its_chunks():
    X = np.random.default_rng(0).normal(size=(600, 2))
    X = X[X[:, 0].argsort()]
    reg = table_reg(embedding=None, scaling=None, hidden_layer_sizes=())
    shares = [reg.partial_fit(c, c[:, 0]).feature_importances_[0] for c in np.split(X, 3)]
    assert len(set(shares)) == 3
    assert abs(explain(reg, X).base_values[0] - reg.predict(X).mean()) < 0.05 * reg.predict(X).std()


def test_misuse_is_named():
    X, y = frame()
    with pytest.raises(NotFittedError):
        explain(table_clf(), X)
    assert not hasattr(table_clf(), "feature_importances_")
    with pytest.raises(TypeError, match="a Pipeline that ends in one"):
        explain(object(), X)
    with pytest.raises(ValueError, match="job"):
        explain(table_clf().fit(X, y), X.drop(columns="job"))


def test_ids_given_as_numbers_get_their_own_effects():
    rng = np.random.default_rng(0)
    X, effects = (
        np.c_[rng.integers(60, size=(3000, 2)) * 977, rng.normal(size=3000)],
        rng.normal(size=60),
    )
    truth = np.c_[effects[X[:, 0].astype(int) // 977], np.zeros(3000), X[:, 2]]
    X[:, :2] = rng.choice(10**6, 60, replace=False)[X[:, :2].astype(int) // 977]
    reg = table_reg(max_epochs=16).fit(X, truth.sum(1))
    assert [own.column for own in reg.encoder_.ids] == [0]
    assert reg.model_.selection.id_columns == [1]
    assert np.abs(explain(reg, X[:200]).values - (truth - truth.mean(0))[:200]).mean() < 0.1
