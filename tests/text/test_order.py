"""Order and position in the sequence estimators, and sequences as columns of a table."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    assert_adds_up,
    assert_onnx_agrees,
    assert_survives_saving,
    table_clf,
    texts,
)
from sklearn.linear_model import LogisticRegression

from sknumembed import NumericEmbedClassifier, TokenSequenceClassifier, explain
from sknumembed._text.order import OrderConfig, OrderFeatures


def events(n, n_kinds=500, lengths=(30, 61)):
    """Events 1 and 2 each occur once. The label tells whether 1 comes first."""
    rng, rows = np.random.default_rng(0), []
    y = rng.integers(2, size=n)
    for label in y:
        row = rng.integers(3, n_kinds, rng.integers(*lengths))
        row[np.sort(rng.choice(len(row), 2, replace=False))] = (1, 2) if label else (2, 1)
        rows.append(row.tolist())
    return rows, y


def held_out_score(model, X, y, n):
    return model.fit(X[:n], y[:n]).score(X[n:], y[n:])


def test_order_features_equal_a_plain_loop():
    rng = np.random.default_rng(0)
    rows = [rng.integers(2, 6, rng.integers(0, 7)).tolist() for _ in range(100)]
    places, pairs = [[0, 1, 3], [1, 0, 4], [1, 5, 2]], [[0, 2, 3], [1, 5, 3]]

    def plain(row):
        sides = row, row[::-1]
        values = [sides[end][at : at + 1] == [token] for end, at, token in places]
        for end, a, b in pairs:
            values.append(
                np.sign(sides[end].index(b) - sides[end].index(a)) if {a, b} <= {*row} else 0
            )
        return values + [np.log1p(row.count(token)) for token in (2, 3, 5)]

    padded = torch.tensor([row + [0] * (6 - len(row)) for row in rows])
    found = OrderFeatures(OrderConfig(places, pairs, [2, 3, 5]))(padded)
    np.testing.assert_allclose(found, list(map(plain, rows)), atol=1e-6)


@pytest.mark.slow
def test_one_event_before_another_is_found_on_few_rows(tmp_path):
    X, y = events(800)
    model = TokenSequenceClassifier(random_state=0)
    assert held_out_score(model, X, y, 500) > 0.97
    explanation = assert_adds_up(model, [[5, 1, 9, 2, 7]])
    assert set(np.argsort(explanation.values[0])[-2:]) == {1, 3}
    assert_onnx_agrees(model, [X[:1], X[1:9], [[], [1]]], tmp_path)
    loaded = assert_survives_saving(model, X, tmp_path)
    assert loaded.partial_fit(X[:50], y[:50]).score(X[500:], y[500:]) > 0.97


def test_order_is_found_beside_counts():
    X, first = events(2000, n_kinds=20, lengths=(15, 30))
    y = 2 * first + np.array([row.count(3) > 1 for row in X])
    assert held_out_score(TokenSequenceClassifier(random_state=0), X, y, 1500) > 0.93


def test_a_motif_at_a_fixed_place_is_found_in_raw_strings():
    rng = np.random.default_rng(0)
    letters, y = rng.choice(list("ACGT"), (1000, 50)), rng.integers(2, size=1000)
    letters[y == 1, 20:24] = list("GTAA")
    X = ["".join(row) for row in letters]
    assert held_out_score(TokenSequenceClassifier(random_state=0), X, y, 700) > 0.96


def test_a_bag_of_words_gets_no_order_path_and_transform_holds_its_ngrams():
    X, y = texts(600)
    model = TokenSequenceClassifier(random_state=0).fit(X[:400], y[:400])
    assert model.module_.order is None
    features = model.transform(X)
    assert features.shape[1] == len(model.get_feature_names_out()) == 1 + 16
    assert held_out_score(LogisticRegression(), features[:, :1], y, 400) > 0.98


def customers(n):
    rows, first = events(n, n_kinds=20, lengths=(6, 12))
    age = np.random.default_rng(1).integers(18, 90, n)
    X = pd.DataFrame({"events": rows, "age": age, "noise": np.arange(n) % 5})
    return X, first ^ (age > 65)


@pytest.mark.slow
def test_the_order_in_a_column_interacts_with_a_number(tmp_path):
    X, y = customers(1500)
    model = NumericEmbedClassifier(sequence_features=["events"], random_state=0)
    assert held_out_score(model, X, y, 1000) > 0.93
    assert model.column_kinds_["events"] == "tokens"
    assert model.feature_importances_.argmin() == 2
    assert np.abs(explain(model, X[:40]).values).mean(0).argmin() == 2
    assert "events_lstm0" not in model.get_feature_names_out()
    loaded = assert_survives_saving(model, X, tmp_path)
    new = X[:30].assign(events=[[*row, 777] for row in X["events"][:30]])
    assert loaded.partial_fit(new, y[:30]).score(X[1000:], y[1000:]) > 0.9


@pytest.mark.exhaustive
@pytest.mark.parametrize("backbone", ["mlp", "transformer"])
def test_every_kind_of_cell_explains_saves_exports_and_streams(backbone, tmp_path):
    X, y = customers(200)
    X["tags"], X["note"] = [["a", "b", "a"][: i % 4] for i in range(200)], texts(200)[0]
    X["vector"] = list(np.random.default_rng(0).normal(size=(200, 5)))
    for name in "events", "tags", "vector":
        X[name] = [None if i % 17 == 3 else cell for i, cell in enumerate(X[name])]
    options = {"embedding": "piecewise_linear", "n_estimators": 2, "backbone": backbone}
    model = table_clf(sequence_features=["events", "note"], **options).fit(X, y)
    assert assert_adds_up(model, X[:6]).values.shape == (6, 6)
    assert model.feature_importances_.shape == (6,)
    np.testing.assert_allclose(model.predict_proba(X[3:4]), model.predict_proba(X)[3:4], atol=1e-5)
    assert_survives_saving(model.partial_fit(X[:40], y[:40]), X, tmp_path)
    assert_onnx_agrees(model, [X[3:4], X[:9]], tmp_path)


@pytest.mark.slow
def test_the_effects_of_tags_add_up():
    rng = np.random.default_rng(0)
    effects, baskets = rng.normal(size=60), [rng.integers(60, size=i % 7) for i in range(1500)]
    y = np.array([effects[basket].sum() > 0 for basket in baskets])
    X = pd.DataFrame({"basket": [basket.tolist() for basket in baskets]})
    assert held_out_score(NumericEmbedClassifier(random_state=0), X, y, 1000) > 0.92


def test_a_vector_column_is_as_good_as_a_linear_model_of_it():
    vectors = np.random.default_rng(0).normal(size=(900, 48))
    X, y = pd.DataFrame({"vector": list(vectors)}), vectors[:, :8].sum(1) > 0
    ours = held_out_score(NumericEmbedClassifier(random_state=0), X, y, 300)
    assert ours > held_out_score(LogisticRegression(), vectors, y, 300) - 0.03
