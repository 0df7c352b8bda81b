"""The vectors that text models read from an encoder, and those that they hand out."""

import re
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import assert_adds_up, assert_survives_saving, sequence_clf, sequence_reg, texts
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import normalize

from sknumembed import TokenSequenceClassifier
from sknumembed._paths.linear.folds import CrossFit
from sknumembed._paths.linear.many_classes import many_classes_path
from sknumembed._targets.classes import Classes
from sknumembed.encoding._pretrained import PretrainedEncoder

CENTRES = np.random.default_rng(0).normal(size=(40, 64))


def encode(documents, verbose=False):
    """A text that starts with "k7" lies near centre 7. Its other words only add noise."""
    rows = []
    for text in documents:
        noise = np.random.default_rng(zlib.crc32(text.encode())).normal(0, 2, 64)
        named = re.match(r"k(\d+)", text)
        rows.append(noise + (CENTRES[int(named[1]) % 40] if named else 0))
    return normalize(rows).astype(np.float32)


@pytest.fixture(autouse=True)
def made_up_encoder(monkeypatch):
    loaded = SimpleNamespace(encode=encode, revision=None, max_seq_length=None)
    monkeypatch.setattr(PretrainedEncoder, "_load", lambda self: loaded)


@pytest.mark.parametrize(("n_classes", "n_rows"), [(4, 40), (40, 160), (40, 400)])
def test_few_labels_do_as_well_as_logistic_regression_on_the_vectors(n_classes, n_rows):
    """No word comes twice, so only the vectors can tell the classes."""
    y = np.arange(n_rows + 1000) % n_classes
    X = np.array([f"k{40 * 7919 * row + label} the" for row, label in enumerate(y)], object)
    model = TokenSequenceClassifier(pretrained="made up", random_state=0)
    plain = LogisticRegression(C=100).fit(encode(X[:n_rows]), y[:n_rows])
    ours = model.fit(X[:n_rows], y[:n_rows]).predict_proba(X[n_rows:])
    theirs = plain.predict_proba(encode(X[n_rows:]))
    assert np.mean(ours.argmax(1) != y[n_rows:]) < np.mean(theirs.argmax(1) != y[n_rows:]) + 0.02
    assert log_loss(y[n_rows:], ours) < 1.1 * log_loss(y[n_rows:], theirs)


def test_the_solver_for_many_small_classes_finds_scikit_learns_solutions():
    y, rng = np.arange(120) % 30, np.random.default_rng(0)
    X, weights = normalize(CENTRES[y] + rng.normal(0, 2, (120, 64))), rng.uniform(0.5, 2, 120)
    target, folds = Classes(np.arange(30), None), np.arange(120) // 30 % 2
    data = torch.from_numpy(y), torch.from_numpy(weights), torch.zeros(30, dtype=torch.float64)
    rows = CrossFit(target, *data, folds, 2, 0, np.inf)
    path = list(many_classes_path(torch.from_numpy(X), rows))
    centred = (X - np.average(X, 0, weights)) * weights[:, None] ** 0.5
    for step in 1, 4:
        penalty = 3 * np.linalg.norm(centred, 2) ** 2 / 30 / 3**step
        for copy in range(3):
            plain = LogisticRegression(C=1 / penalty, tol=1e-8, max_iter=500)
            plain.fit(X, y, weights * (folds != copy))
            coefficients, intercepts = (part[copy] for part in path[step])
            found = (torch.from_numpy(X) @ coefficients + intercepts).softmax(1)
            np.testing.assert_allclose(found, plain.predict_proba(X), atol=0.02)


def test_order_and_vectors_work_side_by_side(tmp_path):
    rng, y = np.random.default_rng(0), np.arange(900) % 4
    words = rng.choice([f"w{i}" for i in range(300)], (900, 16)).astype(object)
    words[:, 0] = [f"k{40 * 7919 * row + label % 2}" for row, label in enumerate(y)]
    for row, label in zip(words, y, strict=True):
        places = rng.integers(1, 5), rng.integers(11, 15)
        row[list(places)] = ("lock", "key") if label > 1 else ("key", "lock")
    X = [" ".join(row) for row in words]
    model = sequence_clf(pretrained="made up", ngram_range=(1, 1)).fit(X[:600], y[:600])
    assert list(model.module_.linears.paths) == ["ngrams", "vectors", "order"]
    assert assert_survives_saving(model, X, tmp_path).score(X[600:], y[600:]) > 0.9
    assert_adds_up(model, X[:2])


@pytest.mark.parametrize(
    "params",
    [{}, {"ngram_range": None}, {"pretrained": "made up"}],
    ids=["ngrams", "lstm", "vectors"],
)
@pytest.mark.parametrize("n_inputs", [400, 130])
def test_no_column_of_fit_transform_knows_its_rows_target(params, n_inputs):
    """The labels are noise, which the LSTM has time to learn by heart."""
    rng = np.random.default_rng(0)
    inputs = [" ".join(row) for row in rng.choice([f"w{i}" for i in range(400)], (n_inputs, 6))]
    X, y = np.resize(np.array(inputs, object), 400), rng.integers(2, size=400)
    model = sequence_clf(max_epochs=8, early_stopping=False, **params)
    columns = model.fit_transform(X, y)
    assert roc_auc_score(y, model.decision_function(X)) > 0.7
    assert columns.shape[1] == len(model.get_feature_names_out())
    assert max(abs(roc_auc_score(y, column) - 0.5) for column in columns.T) < 0.11


def test_without_ngrams_transform_gives_the_main_directions_of_the_tokens():
    labels = dict(zip(*texts(300), strict=True))
    X, y = list(labels), list(labels.values())
    model = sequence_clf(ngram_range=None, max_epochs=1)
    columns = model.fit_transform(X, y)
    assert LogisticRegression().fit(columns[:200], y[:200]).score(columns[200:], y[200:]) > 0.9
    np.testing.assert_array_equal(model.fit_transform(X, y[::-1]), columns)
    assert not model.transform(["", "unheard of"]).any()


@pytest.mark.parametrize("ngram_range", [(1, 2), None])
@pytest.mark.parametrize("make", [sequence_clf, sequence_reg])
def test_a_word_that_first_comes_in_an_update_is_near_those_with_its_target(
    make, ngram_range, tmp_path
):
    X, y = texts(300)
    model = make(ngram_range=ngram_range, embed_dim=32, max_epochs=6).fit(X, y)
    model = assert_survives_saving(model, X, tmp_path)
    later = [text.replace("good", "superb").replace("bad", "awful") for text in X[:30]]
    words = model.partial_fit(later, y[:30]).get_embeddings()
    for new, known in ("superb", "good"), ("awful", "bad"):
        nearest, similarity = words.most_similar(new, 1)[0]
        assert (nearest, similarity > 0.7) == (known, True)
