"""The batched networks against plain ones."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import assert_same, id_lists, numbers, sequence_clf, table_clf
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score
from sknumembed._text.lessons import _further_rounds

from sknumembed import NumericEmbedClassifier, NumericEmbedRegressor, TokenSequenceClassifier


@pytest.mark.parametrize("pooling", ["max", "mean", "last"])
@pytest.mark.parametrize(("n_layers", "bidirectional"), [(1, False), (1, True), (2, True)])
def test_pooled_vector_matches_a_stock_lstm_on_each_row(pooling, n_layers, bidirectional):
    X, y = id_lists(30)
    clf = sequence_clf(pooling=pooling, n_layers=n_layers, bidirectional=bidirectional).fit(X, y)
    stock = torch.nn.LSTM(8, 8, n_layers, bidirectional=bidirectional).requires_grad_(False)
    ours = [lstm.all_weights[0] for layer in clf.module_.layers for lstm in layer]
    for targets, sources in zip(stock.all_weights, ours, strict=True):
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source.detach())
    for row, actual in zip(X, clf.transform(X), strict=True):
        states, (last, _) = stock(
            clf.module_.embedding.weight.detach()[[clf.vocabulary_[i] for i in row]]
        )
        pooled = {"max": states.amax(0), "mean": states.mean(0), "last": last[-1 - bidirectional :]}
        assert_same(actual, pooled[pooling].flatten())


def test_ensemble_matches_a_numpy_formula():
    X, y = numbers()
    clf = table_clf(
        scaling=None, hidden_layer_sizes=(5,), n_estimators=3, early_stopping=False
    ).fit(X, y)
    state = {name: tensor.numpy() for name, tensor in clf.module_.state_dict().items()}
    logits = []
    for k in range(3):
        inputs = list(X.T)
        for j, edges in enumerate(clf.module_.spec.columns.bin_edges):
            steps = (
                state["columns.numeric.weight"][k, j] * state["columns.numeric.step_scale"][k, j]
            )
            for table in steps.cumsum(1):
                centre = table @ state["columns.numeric.edge_share"][j, 0]
                inputs.append(np.interp(X[:, j], edges, table[: len(edges)]) - centre)
        hidden = np.maximum(0, state["layers.0.weight"][k] @ inputs + state["layers.0.bias"][k])
        logits.append(state["layers.1.weight"][k] @ hidden + state["layers.1.bias"][k])
    expected = 1 / (1 + np.exp(-np.mean(state["mix"] * np.concatenate(logits), axis=0)))
    assert_same(clf.predict_proba(X)[:, 1], expected)


@pytest.mark.parametrize("backbone", ["mlp", "transformer"])
@pytest.mark.parametrize("embedding", ["piecewise_linear", "periodic", "linear", None])
def test_every_embedding_learns_under_every_backbone(backbone, embedding):
    X, y = numbers(300)
    clf = table_clf(backbone=backbone, embedding=embedding, dropout=0.1, max_epochs=8).fit(X, y)
    assert clf.score(*numbers(seed=1)) > 0.9


def test_iris_accuracy():
    X, y = load_iris(return_X_y=True)
    assert cross_val_score(NumericEmbedClassifier(random_state=0), X, y, cv=5).mean() >= 0.95


def test_embedding_learns_what_the_bare_value_cannot():
    x = np.random.default_rng(0).uniform(0, 30, (4000, 1))
    y = x[:, 0].astype(int) % 2
    scores = [
        table_clf(embedding=embedding, max_epochs=10)
        .fit(x[:3000], y[:3000])
        .score(x[3000:], y[3000:])
        for embedding in ("piecewise_linear", None)
    ]
    assert scores[0] > 0.9 > 0.7 > scores[1]


def test_regressor_learns_several_targets_at_any_scale():
    X, _ = numbers(400)
    y = np.c_[1e-30 * X[:, 0], 1.7e9 + X[:, 1] ** 2, 1e200 * X[:, 2], np.full(400, 7.0)]
    predicted = NumericEmbedRegressor(random_state=0).fit(X, y).predict(X)
    errors = (predicted - y)[:, :3] / [1e-30, 1, 1e200]
    assert (errors.std(0) < 0.2).all()
    assert (np.abs(errors.mean(0)) < 0.05).all()
    assert (predicted[:, 3] == 7).all()


def test_defaults_learn_long_range_order():
    rng = np.random.default_rng(0)
    X, y = rng.integers(3, 50, (2000, 60)), rng.integers(2, size=2000)
    X[np.arange(2000), rng.integers(3, 20, 2000)] = 1 + y
    X[np.arange(2000), rng.integers(40, 57, 2000)] = 2 - y
    clf = TokenSequenceClassifier(random_state=0).fit(X[:1500], y[:1500])
    assert clf.score(X[1500:], y[1500:]) > 0.95


def test_ngram_table_is_bounded_by_the_number_of_classes(monkeypatch):
    monkeypatch.setattr("sknumembed._limits.NGRAM_SCORES", 1000)
    X, _ = id_lists(200)
    clf = sequence_clf().fit(X, np.arange(200) % 20)
    assert clf.module_.quick.ngram_table.weight.shape == (51, 20)


@pytest.mark.parametrize(
    ("quick", "mixed", "steps"),
    [
        (0.5, [0.49], []),  # the LSTM adds little
        (0.5, [0.45, 0.44], [5]),  # it adds, and then no more
        (0.5, [0.45, 0.38, 0.37], [5, 10]),
        (1.0, [1.0] * 9, [5, 10, 20, 40, 40]),  # nothing is learnt yet: the whole budget
    ],
)
def test_the_lstm_gets_more_rounds_only_where_they_may_pay(quick, mixed, steps, monkeypatch):
    monkeypatch.setattr("sknumembed._text.recipe.longest_budget", lambda n_rows: 470)
    losses = iter(mixed)
    evidence = SimpleNamespace(
        loss=lambda paths: quick if paths.start else next(losses), constant_loss=lambda: 1
    )
    rounds = _further_rounds(SimpleNamespace(rows=[]), 10, lambda: evidence)
    assert [lesson.steps_per_epoch for (lesson,), _ in rounds] == steps


def test_explicit_epochs_and_batches_are_obeyed_by_every_path():
    X, y = id_lists(1500)
    fixed = TokenSequenceClassifier(max_epochs=2, batch_size=50, random_state=0).fit(X, y)
    # The LSTM and the rehearsal pass over the training rows, and the n-grams over all.
    n_rows = fixed.fitted_.weight_scale[1]
    assert (
        fixed.net_.history[:, "train_batch_count"]
        == [2 * np.ceil(0.9 * n_rows / 50) + np.ceil(n_rows / 50)] * 2
    )


def test_held_out_documents_are_learnt_too():
    X, y = [[i] for i in range(1, 201)], np.random.default_rng(0).integers(2, size=200)
    network = TokenSequenceClassifier(random_state=0, early_stopping=True).fit(X, y).module_
    assert network.rehearsal is None
    assert network.quick.ngram_table.weight[2:].all()  # after the padding and the length
