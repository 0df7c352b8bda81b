import json
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import frame, id_lists, numbers, run_code, sequence_clf, table_clf, table_reg, texts

from sknumembed import export_onnx, load_model, save_model


def export(model, folder):
    export_onnx(model, folder / "model.onnx")
    assert [path.name for path in folder.iterdir()] == ["model.onnx"]
    assert onnx.load(folder / "model.onnx").ir_version == 8
    onnx.checker.check_model(folder / "model.onnx")
    return onnxruntime.InferenceSession(folder / "model.onnx")


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    "params", [{}, {"embedding": "periodic", "activation": "gelu"}, {"embedding": "linear"}]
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


@pytest.mark.exhaustive
@pytest.mark.parametrize("n_targets", [1, 2])
def test_regressor(n_targets, tmp_path):
    X, _ = numbers()
    reg = table_reg(scaling=None).fit(X, 1e9 + X[:, :n_targets].squeeze())
    assert_close(export(reg, tmp_path).run(["predictions"], {"X": X})[0], reg.predict(X))


@pytest.mark.parametrize("backbone", ["mlp", "transformer"])
@pytest.mark.slow
def test_mixed_columns(backbone, tmp_path):
    X, _ = frame()
    clf = table_clf(backbone=backbone).fit(X, X["visits"] % 3)
    X.loc[0, "job"], X.loc[1, "job"] = "unseen", None
    session = export(clf, tmp_path)
    for n in 1, 120:
        inputs = {"X": clf.encoder_.transform(X[:n])}
        assert_close(session.run(None, inputs)[0], clf.predict_proba(X[:n]))


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"pooling": "mean", "n_layers": 2},
        {"pooling": "last", "bidirectional": False, "ngram_range": None},
    ],
)
@pytest.mark.slow
def test_sequences_of_any_length(params, tmp_path):
    X, y = id_lists()
    clf = sequence_clf(**params).fit(X, y)
    session = export(clf, tmp_path)
    for batch in X, X[:1], [[2]], [[]], [[], list(range(300)), [1, 999]]:
        assert_close(session.run(None, clf.encoder_.transform(batch))[0], clf.predict_proba(batch))


@pytest.mark.exhaustive
def test_serving_needs_no_torch(tmp_path):
    X, y = texts()
    clf = sequence_clf().fit(X, np.array(["neg", "pos"])[y])
    export(clf, tmp_path)
    code = """
        import json, sys
        import onnxruntime
        from sknumembed.encoding import SequenceEncoder
        session = onnxruntime.InferenceSession("model.onnx")
        metadata = session.get_modelmeta().custom_metadata_map
        encoder = SequenceEncoder.from_dict(json.loads(metadata["encoder"]))
        proba = session.run(None, encoder.transform(sys.argv[1:]))[0]
        print(json.dumps([proba.tolist(), json.loads(metadata["classes"]), "torch" in sys.modules]))
    """
    proba, classes, used_torch = json.loads(run_code(code, *X[:3], cwd=tmp_path))
    assert_close(np.array(proba), clf.predict_proba(X[:3]))
    assert (classes, used_torch) == (["neg", "pos"], False)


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


@pytest.mark.exhaustive
@pytest.mark.parametrize("X", [numbers(80)[0], np.eye(80, 600)], ids=["narrow", "wide"])
def test_recalled_inputs(X, tmp_path):
    y = np.arange(80) % 3
    clf = table_clf().fit(X[:60].repeat(9, axis=0), y[:60].repeat(9))
    assert clf.score(X[:60], y[:60]) == 1
    assert_close(export(clf, tmp_path).run(None, {"X": X})[0], clf.predict_proba(X))


@pytest.mark.exhaustive
def test_ids_given_as_numbers(tmp_path):
    rng = np.random.default_rng(0)
    ids = rng.choice(10**9, 50, replace=False)
    X = np.c_[rng.choice(ids, (600, 2)), rng.normal(size=600)]
    reg = table_reg().fit(X, X[:, 0] % 7)
    assert list(reg.model_.selection.id_columns) == [0, 1]
    X[0, 0], X[1, 1] = 5, np.nan
    assert_close(export(reg, tmp_path).run(None, {"X": X})[0], reg.predict(X))
    save_model(reg, tmp_path / "model")
    np.testing.assert_array_equal(load_model(tmp_path / "model").predict(X), reg.predict(X))
