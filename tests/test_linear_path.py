"""The linear model beside a table's network: where it wins, its solver, and what it may see."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_onnx_agrees, assert_same, assert_survives_saving, table_clf
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sknumembed._tables.ridge import Design, Ridge

from sknumembed import NumericEmbedClassifier, NumericEmbedRegressor
from sknumembed._tables import recipe, scores


def assert_ranks_like_logistic_regression(model, X, y, n):
    ours, linear = (
        roc_auc_score(y[n:], m.decision_function(X[n:]))
        for m in (model, LogisticRegression().fit(X[:n], y[:n]))
    )
    assert ours > linear - 0.05


def test_a_rare_class():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(23_000, 8)), np.arange(23_000) % 300 == 0
    X[y, :3] += 1.5
    clf = NumericEmbedClassifier(random_state=0).fit(X[:3000], y[:3000])
    assert_ranks_like_logistic_regression(clf, X, y, 3000)


def test_an_exactly_linear_target():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 80))
    y = X @ rng.normal(size=80)
    assert NumericEmbedRegressor(random_state=0).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.9


@pytest.fixture(scope="module")
def one_hot():
    rng, n, n_levels = np.random.default_rng(0), 1500, 300
    columns = (rng.zipf(1.3, (n, 10)) - 1) % n_levels + n_levels * np.arange(10)
    X = sparse.csr_array((np.ones(10 * n), columns.ravel(), 10 * np.arange(n + 1)), (n, 3000))
    total = X @ rng.normal(size=3000)
    y = total > np.median(total)
    return NumericEmbedClassifier(random_state=0, n_estimators=2).fit(X[:600], y[:600]), X, y


def test_wide_one_hot_input(one_hot):
    assert_ranks_like_logistic_regression(*one_hot, 600)


def test_wide_input_in_any_form(one_hot):
    clf, X, _ = one_hot
    for same in X[:20].toarray(), sparse.csc_matrix(X[:20]), X[:20].astype(np.int8):
        assert_same(clf.predict_proba(same), clf.predict_proba(X[:20]))
    assert clf.transform(X[:20]).shape == (20, len(clf.get_feature_names_out()))


def test_wide_input_is_saved_and_trained_on(one_hot, tmp_path):
    clf, X, y = one_hot
    loaded = assert_survives_saving(clf, X, tmp_path).partial_fit(X[600:900], y[600:900])
    assert loaded.score(X[900:], y[900:]) > clf.score(X[900:], y[900:]) - 0.03


@pytest.mark.slow
def test_wide_input_in_onnx(one_hot, tmp_path):
    clf, X, _ = one_hot
    assert_onnx_agrees(clf, [X[:50], -3 * X[:1], 0 * X[:2]], tmp_path)


def test_the_solver_agrees_with_the_normal_equations():
    rng = np.random.default_rng(0)
    dense, targets = rng.normal(size=(2, 60, 3)).astype("f")
    rest = sparse.csr_array((rng.random((60, 12)) * (rng.random((60, 12)) < 0.2)).astype("f"))
    shares = (rng.random((60, 2)) * (rng.random((60, 2)) < 0.7)).astype("f")
    penalty = rng.uniform(0.5, 2, (15, 2, 1)).astype("f")
    ridge = Ridge(Design(torch.tensor(dense), rest), torch.tensor(targets), torch.tensor(shares))
    ridge.refine(10 * torch.tensor(penalty), 3)  # it must go on from another penalty's solution
    ridge.refine(torch.tensor(penalty), 20)
    A = np.hstack([dense, rest.toarray()]).astype(float)
    for head, weights in enumerate(shares.T):
        expected = np.linalg.solve(
            A.T * weights @ A + np.diag(penalty[:, head, 0]), A.T * weights @ targets
        )
        np.testing.assert_allclose(ridge.weights[:, head], expected, atol=1e-4)
        np.testing.assert_allclose(ridge.errors[:, head], targets - A @ expected, atol=1e-4)


def noise(n, seed=0):
    """Rare words and levels, by which a linear model can learn random labels by heart."""
    rng = np.random.default_rng(seed)
    words = np.array(["".join(letters) for letters in rng.choice(list("abcdefgh"), (400, 5))])
    columns = {
        "text": [" ".join(row) for row in rng.choice(words, (n, 8))],
        "code": [f"N{i}" for i in rng.integers(80, size=n)],
        "side": rng.choice(["left", "right"], n),
        "size": rng.normal(size=n),
    }
    return pd.DataFrame(columns), rng.integers(2, size=n)


@pytest.mark.parametrize("n_members", [1, 3, 8])
def test_scores_never_depend_on_labels_that_they_must_not_see(n_members, monkeypatch):
    # The penalty is one number that all rows choose, and so are the targets' mean and spread.
    monkeypatch.setattr(recipe, "PENALTIES", [1.0])
    calls, fit = [], scores.fit
    monkeypatch.setattr(scores, "fit", lambda *a, **k: calls.append(a[:4]) or fit(*a, **k))
    table_clf(max_epochs=1, n_estimators=n_members).fit(*noise(200))
    *inputs, job = calls[0]

    def members_scores(targets):
        outputs, folds = fit(*inputs, replace(job, targets=targets), is_new=False)
        return outputs[folds].numpy()

    before = members_scores(job.targets)
    for member, train_rows in enumerate(job.train_rows):
        held = np.setdiff1d(np.arange(200), train_rows)
        targets = job.targets.copy()
        targets[held] = np.random.default_rng(0).permutation(targets[held])
        after = members_scores(targets)
        np.testing.assert_allclose(after[member], before[member], atol=1e-4)
        # Other members train on these rows, and must not be shown their labels.
        np.testing.assert_allclose(after[:, held], before[:, held], atol=1e-4)
    assert np.abs(members_scores(np.roll(job.targets, 1)) - before).max() > 0.1


@pytest.mark.parametrize("params", [{}, {"early_stopping": False}, {"validation_fraction": 0.4}])
def test_random_labels_give_no_confidence(params):
    X, y = noise(900)
    clf = table_clf(**params).fit(X[:400], y[:400])
    assert log_loss(y[400:], clf.predict_proba(X[400:])) < 0.76
    assert not clf.validation_scores_ or -max(clf.validation_scores_) > 0.65
