"""The batched networks against plain ones."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import assert_same, id_lists, numbers, sequence_clf, table_clf
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score

from sknumembed import NumericEmbedClassifier, NumericEmbedRegressor, TokenSequenceClassifier
from sknumembed._text.solving import adaptive_rounds
from sknumembed._training.batches import Task


@pytest.mark.parametrize("pooling", ["max", "mean", "last"])
@pytest.mark.parametrize(("n_layers", "bidirectional"), [(1, False), (1, True), (2, True)])
def test_pooled_vector_matches_a_stock_lstm_on_each_row(pooling, n_layers, bidirectional):
    X, y = id_lists(30)
    shape = {"pooling": pooling, "n_layers": n_layers, "bidirectional": bidirectional}
    clf = sequence_clf(ngram_range=None, min_df=1, **shape).fit(X, y)
    stock = torch.nn.LSTM(8, 8, n_layers, bidirectional=bidirectional).requires_grad_(False)
    ours = [
        part.all_weights[0] for part in clf.module_.modules() if isinstance(part, torch.nn.LSTM)
    ]
    for targets, sources in zip(stock.all_weights, ours, strict=True):
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source.detach())
    ids = torch.from_numpy(clf.encoder_.transform(X)["token_ids"])
    for row, actual in zip(X, clf.module_.pool(ids).detach(), strict=True):
        states, (last, _) = stock(
            clf.module_.embedding.weight.detach()[[clf.vocabulary_[i] for i in row]]
        )
        pooled = {"max": states.amax(0), "mean": states.mean(0), "last": last[-1 - bidirectional :]}
        assert_same(actual, pooled[pooling].flatten())


def test_a_network_matches_a_numpy_formula():
    X, y = numbers()
    clf = table_clf(scaling=None, hidden_layer_sizes=(5,), n_estimators=3).fit(X, y)
    mix, network = clf.module_.blend, clf.module_.networks[0]
    mix[:, 0], mix[:, 1:] = 0.7, 0
    state = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    block = "blocks.numeric"
    all_edges = clf.module_.config.networks[0].blocks["numeric"].bin_edges
    logits = []
    for k in range(3):
        inputs = list(X.T)
        for j, edges in enumerate(all_edges):
            steps = state[f"{block}.layer.weight"][k, j] * state[f"{block}.step_scale"][k, j]
            for table in steps.cumsum(1):
                centre = table @ state[f"{block}.edge_share"][j, 0]
                inputs.append(np.interp(X[:, j], edges, table[: len(edges)]) - centre)
        gates = state["gates"][k, 0]
        inputs = np.r_[gates, gates.repeat(4)][:, None] * inputs
        hidden = np.maximum(0, state["layers.0.weight"][k] @ inputs + state["layers.0.bias"][k])
        logits.append(state["layers.1.weight"][k] @ hidden + state["layers.1.bias"][k])
    logit = 0.7 * np.concatenate(logits).mean(0) + clf.module_.offsets.mean().item()
    assert_same(clf.predict_proba(X)[:, 1], 1 / (1 + np.exp(-logit)))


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
    assert len(clf.encoder_.ngrams.keys) == 1000 / 20


@pytest.mark.parametrize(
    ("quick", "mixed", "steps"),
    [
        (0.5, [0.49], []),  # the LSTM adds little
        (0.5, [0.45, 0.44], [18]),  # it adds, and then no more
        (0.5, [0.45, 0.38, 0.37], [18, 36]),
        (1.0, [1.0] * 9, [18, 36, 72]),  # nothing is learnt yet: the whole budget
    ],
)
def test_the_lstm_gets_more_rounds_only_where_they_may_pay(quick, mixed, steps, monkeypatch):
    monkeypatch.setattr("sknumembed._text.recipe.longest_budget", lambda n_rows: 300)
    losses = iter(mixed)

    def loss_without(names):
        return quick if names == ["lstm"] else next(losses)

    blend = SimpleNamespace(loss_without=loss_without, constant_loss=lambda: 1)
    rounds = adaptive_rounds([Task(0, 32, 20)], 640, 1, blend)
    assert [task.n_steps for (task,), _ in rounds] == [9, *steps]


def test_explicit_epochs_and_batches_are_obeyed():
    X, y = id_lists(1500)
    X = [[*row, 30 + number] for number, row in enumerate(X)]  # equal rows would be merged
    clf = TokenSequenceClassifier(max_epochs=2, batch_size=50, random_state=0).fit(X, y)
    assert clf.net_.history[:, "train_batch_count"] == [0.9 * 1500 / 50] * 2


def test_held_out_documents_are_learnt_too():
    """One group is held out, and each has words of its own."""
    groups, y = np.arange(400) // 40, np.arange(400) % 2
    X = [[1 + label, 10 + 2 * group + label] for group, label in zip(groups, y, strict=True)]
    clf = sequence_clf(early_stopping=True, min_df=1).fit(X, y, groups=groups)
    scores = clf.decision_function([[token] for token in range(10, 30)])
    differences = scores[1::2] - scores[::2]
    assert differences.min() > 0.1 * differences.max() > 0
