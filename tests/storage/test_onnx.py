"""The exported graph agrees with the estimator, at other shapes than the one it was traced at.

An export takes seconds, so each model here joins several kinds of input and target.
"""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import (
    assert_survives_saving,
    frame,
    id_lists,
    numbers,
    outputs,
    sequence_clf,
    sequence_reg,
    table_clf,
    table_reg,
    texts,
)

from sknumembed import export_onnx, load_onnx
from sknumembed._storage.onnx_operators import OPSET, TRANSLATIONS
from sknumembed.layers import BagEmbedding, PiecewiseLinearEmbedding

TINY = {"max_epochs": 2, "n_estimators": 1, "hidden_layer_sizes": (8,)}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4, strict=True)


def export(model, folder):
    export_onnx(model, folder / "model.onnx")
    assert [path.name for path in folder.iterdir()] == ["model.onnx"]
    assert onnx.load(folder / "model.onnx").ir_version == 8
    onnx.checker.check_model(folder / "model.onnx")
    return onnxruntime.InferenceSession(folder / "model.onnx")


def assert_agrees(model, batches, folder):
    """Check the documented inputs and `load_onnx`, and return what that gives."""
    session, served = export(model, folder), load_onnx(folder / "model.onnx")
    assert hasattr(served, "predict_proba") == hasattr(model, "predict_proba")
    name = "probabilities" if hasattr(model, "predict_proba") else "predictions"
    for X in batches:
        inputs, expected = model.encoder_.transform(X), outputs(model, X)
        inputs = inputs if isinstance(inputs, dict) else {"X": inputs}
        assert [node.name for node in session.get_inputs()] == list(inputs)
        assert_close(session.run([name], inputs)[0], expected)
        assert_close(outputs(served, X), expected)
    return served


def every_kind(n=120):
    """Return `frame` with an ordered category, text, lists, a vector, a time and an offset."""
    rng = np.random.default_rng(0)
    return frame(n)[0].assign(
        grade=pd.Categorical(rng.choice(list("ABC"), n), list("CAB"), ordered=True),
        note=texts(n)[0],
        events=[[f"e{i}" for i in row] for row in id_lists(n, seed=1)[0]],
        vector=rng.normal(size=(n, 4)).tolist(),
        week=np.arange(n),
        last=rng.uniform(5, 9, n),
    )


def batches_of(X):
    unusual = X[:2].assign(job=["unseen", None], note=[None, "good " * 50], events=[[], ["new"]])
    unusual["grade"] = pd.Categorical([None, "B"], dtype=X["grade"].dtype)
    return [X, X[:1], unusual, unusual[:1]]


@pytest.mark.parametrize(
    "params", [{}, pytest.param({"embedding": "linear", **TINY}, marks=pytest.mark.exhaustive)]
)
def test_numeric_classifier_takes_raw_float64(params, tmp_path):
    X, y = numbers(300)
    X = X * [1, 1e-30, 1] + [1.7e9, 0, 0]
    X[::7, 0] = np.nan
    clf = table_clf(**params).fit(X, y)
    X[::5, 1], X[1, 2] = np.nan, 1e300
    session = export(clf, tmp_path)
    for n in 1, 2, 300:
        assert_close(session.run(["probabilities"], {"X": X[:n]})[0], clf.predict_proba(X[:n]))


@pytest.mark.slow
def test_classes_with_a_monotone_category_beside_text_and_lists(tmp_path):
    X = every_kind()
    params = {"embedding": "periodic", "activation": "gelu", "text_features": ["note"]}
    clf = table_clf(monotonic_cst={"grade": 1, "amount": -1}, **params, **TINY)
    assert_agrees(clf.fit(X, X["visits"] > 4), batches_of(X), tmp_path)


@pytest.mark.slow
def test_quantiles_with_a_time_an_offset_text_and_events(tmp_path):
    X = every_kind()
    roles = {"time_feature": "week", "offset_feature": "last", "sequence_features": ["events"]}
    params = {"loss": "quantile", "quantile": [0.9, 0.1, 0.5], "text_features": ["note"]}
    reg = table_reg(embedding=None, **roles, **params, **TINY)
    served = assert_agrees(reg.fit(X, X["last"] + X["visits"]), batches_of(X), tmp_path)
    with pytest.raises(ValueError, match="row 2.*offset_feature"):
        served.predict(X[:3].assign(last=[1, 2, None]))


@pytest.mark.slow
def test_labels_from_a_transformer(tmp_path):
    X = every_kind().drop(columns=["note", "events", "joined"])
    labels = X[["visits"]].to_numpy() > [2, 4, 6]
    clf = table_clf(backbone="transformer", embedding="linear", scaling=None, **TINY)
    clf.fit(X, labels)
    served = assert_agrees(clf, [X, X[:1]], tmp_path)
    np.testing.assert_array_equal(served.predict(X), clf.predict(X), strict=True)


@pytest.mark.slow
def test_large_targets_from_ids_given_as_numbers(tmp_path):
    rng = np.random.default_rng(0)
    ids = rng.choice(10**9, 50, replace=False)
    X = np.c_[rng.choice(ids, (600, 2)), rng.normal(size=600)]
    reg = table_reg(embedding=None, **TINY).fit(X, 1e9 + X[:, [0, 0]] % [7, 5])
    assert [own.column for own in reg.encoder_.ids] == [0]
    assert reg.model_.selection.id_columns == [1]
    X[0, 0], X[1, 1], X[2, 0], X[3, 1], X[4, 0] = 5, np.nan, np.nan, 5, X[5, 0] + 0.25
    assert_agrees(reg, [X, X[:1]], tmp_path)
    assert_survives_saving(reg, X, tmp_path)


@pytest.mark.slow
def test_a_wide_table_with_text_an_offset_and_a_monotone_category(tmp_path):
    cells = pd.DataFrame(np.eye(120, 600) * np.arange(600)).add_prefix("cell")
    X = pd.concat([cells, every_kind()[["grade", "note", "last", "visits"]]], axis=1)
    roles = {"offset_feature": "last", "monotonic_cst": {"grade": 1}, "text_features": ["note"]}
    reg = table_reg(loss="poisson", embedding=None, **roles, **TINY).fit(X, X["visits"])
    assert reg.model_.selection.cell_scales is not None
    assert_agrees(reg, [X, X[:1], X[:2].assign(cell1=np.nan, cell100=np.nan, note="")], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "params"),
    [
        (sequence_reg, {"pooling": "mean", "n_layers": 2}),
        (sequence_clf, {"pooling": "last", "bidirectional": False, "ngram_range": None}),
    ],
)
def test_sequences_of_any_length(make, params, tmp_path):
    X, y = id_lists()
    batches = [X, X[:1], [[2]], [[]], [[], list(range(300)), [1, 999]]]
    assert_agrees(make(**params).fit(X, y), batches, tmp_path)


class Searches(torch.nn.Module):
    """Searches the first 1, 2, ... columns of `edges`."""

    def forward(self, edges, values):
        starts = (edges[:, :n].contiguous() for n in range(1, edges.shape[1] + 1))
        return torch.stack([torch.searchsorted(start, values) for start in starts])


class OwnModel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.numbers = PiecewiseLinearEmbedding([[0.0, 1.0, 2.0, 4.0], [-1.0, 1.0]], 3)
        self.bags = BagEmbedding(5, 3)

    def forward(self, x, ids):
        return self.numbers(x).sum(1) + self.bags(ids)


def assert_torch_exports(module, inputs, **options):
    program = torch.onnx.export(
        module.eval(), inputs, opset_version=OPSET, verbose=False, **options
    )
    assert_close(program(*inputs)[0].numpy(), module(*inputs).detach().numpy())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_searchsorted_at_every_length():
    edges = torch.tensor([[0.0, 1, 2, 3, 4, 5, 6, 7, 8], [0, 1, 1, 1, 4, 4, 8, 8, 8]])
    values = torch.arange(-1, 10, 0.5).repeat(2, 1)
    assert_torch_exports(Searches(), (edges, values), custom_translation_table=TRANSLATIONS)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_torch_alone_exports_the_public_layers():
    x, ids = torch.tensor([[2.5, 9.0], [-1.0, 0.3]]), torch.tensor([[0, 4, 4], [1, 2, 3]])
    assert_torch_exports(OwnModel(), (x, ids))


def test_the_documented_ngram_encoding():
    def hashes(values, n):
        values = [0, *values, 0] if n > 1 else values
        for start in range(len(values) - n + 1):
            h = 0
            for value in values[start : start + n]:
                h = (h + value + 1) * 0x9E3779B97F4A7C15 % 2**64
                h ^= h >> 29
            yield h * 0x9E3779B97F4A7C15 % 2**64 >> 20

    X, y = texts()
    encoder = sequence_clf().fit(X, y).encoder_
    state, tokens = encoder.to_dict(), [*X[0].split(), "good", "goodness", "café"]
    ids = [state["vocabulary"].index(t) + 2 if t in state["vocabulary"] else 1 for t in tokens]
    counts = Counter(h | n << 44 for n in (1, 2, 3) for h in hashes(ids, n))
    for gap in state["ngrams"]["gaps"]:
        pairs = zip([0, *ids], [*ids, 0][gap:], strict=False)
        counts.update([*hashes([a, 2**32, b], 3)][1] | 3 << 44 for a, b in pairs)
    for n in state["ngrams"]["piece_lengths"]:
        masked = (token.translate(str.maketrans("123456789", "0" * 9)) for token in tokens)
        counts.update(h for token in masked for h in hashes(list(map(ord, token)), n))
    keys, weights = state["ngrams"]["keys"].tolist(), state["ngrams"]["weights"]
    expected = {
        i + 1: (1 + np.log(counts[k])) * weights[i] for i, k in enumerate(keys) if k in counts
    }
    norm = np.linalg.norm(list(expected.values()))
    expected = {row: weight / norm for row, weight in expected.items()}
    mean, spread, gain = state["ngrams"]["length_scale"]
    expected[keys.index(0) + 1] = gain * np.clip((np.log(len(ids)) - mean) / spread, -3, 3)
    inputs = encoder.transform([tokens])
    actual = dict(zip(inputs["ngram_ids"][0], inputs["ngram_weights"][0], strict=True))
    assert actual == pytest.approx(expected, rel=1e-5)
