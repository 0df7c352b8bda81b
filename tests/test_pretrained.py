"""The pretrained path, with a tiny encoder made here, and with a public one where it can be had."""

import sys

import numpy as np
import onnxruntime
import pytest
from helpers import assert_same, id_lists, sequence_clf
from sklearn.model_selection import GridSearchCV

from sknumembed import TokenSequenceClassifier, explain, export_onnx, load_model, save_model

pytestmark = pytest.mark.slow  # the library takes long to import
WORDS = [f"{kind}{i}" for kind in "ab" for i in range(200)]


def write_encoder(folder, seed):
    """Its first dimension tells the a-words from the b-words, which nothing else can."""
    library = pytest.importorskip("sentence_transformers", reason="needs the pretrained extra")
    import tokenizers
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    vocabulary = {word: row for row, word in enumerate(["?", *WORDS])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    table = np.random.default_rng(seed).normal(size=(401, 6)).astype("f4")
    table[1:, 0] = np.repeat([-3, 3], 200)
    model = library.SentenceTransformer(modules=[StaticEmbedding(tokenizer, table)], device="cpu")
    model.save(str(folder))
    return folder


@pytest.fixture
def encoder(tmp_path):
    return write_encoder(tmp_path / "encoder", 0)


X, Y = WORDS, np.repeat([0, 1], 200)


@pytest.mark.parametrize("ngram_range", [(1, 1), None])
def test_vectors_carry_over_to_unseen_words_in_every_form(encoder, ngram_range, tmp_path):
    clf = TokenSequenceClassifier(
        pretrained=encoder,
        ngram_range=ngram_range,
        analyzer=lambda text: [text[1:]],
        random_state=0,
    )
    assert clf.fit(X[::2], Y[::2]).score(X[1::2], Y[1::2]) > 0.95
    clf = sequence_clf(pretrained=encoder, ngram_range=ngram_range).fit(X, Y).partial_fit(X, Y)
    save_model(clf, tmp_path / "model")
    assert_same(load_model(tmp_path / "model").predict_proba(X), clf.predict_proba(X))
    export_onnx(clf, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.get_inputs()[-1].name == "vectors"
    (proba,) = session.run(None, clf.encoder_.transform([*X[:5], ""]))
    np.testing.assert_allclose(proba, clf.predict_proba([*X[:5], ""]), atol=1e-4)


def test_a_search_encodes_each_text_once(encoder, monkeypatch):
    kind, seen = sys.modules["sentence_transformers"].SentenceTransformer, []
    encode = kind.encode
    monkeypatch.setattr(
        kind, "encode", lambda m, texts, **k: seen.extend(texts) or encode(m, texts, **k)
    )
    GridSearchCV(sequence_clf(pretrained=encoder), {"embed_dim": [2, 3]}, cv=2).fit(X, Y)
    assert len(seen) == len(set(seen)) == len(X) + 1  # and the probe


def test_another_encoder_is_refused_and_a_moved_one_is_not(encoder, tmp_path):
    clf = sequence_clf(pretrained=encoder).fit(X, Y)
    save_model(clf, tmp_path / "model")
    moved = encoder.rename(tmp_path / "moved")
    write_encoder(encoder, seed=1)
    loaded = load_model(tmp_path / "model")
    for call in loaded.predict, lambda X: loaded.partial_fit(X, Y):
        with pytest.raises(ValueError, match="gives other vectors"):
            call(X)
    loaded.encoder_.pretrained.name = str(moved)
    assert loaded.score(X, Y) > 0.9


def test_clear_errors(encoder, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="reads text, but X holds ids"):
        sequence_clf(pretrained=encoder).fit(*id_lists())
    with pytest.raises(OSError, match="Could not load the pretrained encoder"):
        sequence_clf(pretrained=tmp_path / "absent").fit(X, Y)
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(ImportError, match="pretrained extra"):
        sequence_clf(pretrained=tmp_path).fit(X, Y)


def test_a_public_encoder_knows_words_that_the_training_set_lacks():
    pytest.importorskip("sentence_transformers", reason="needs the pretrained extra")
    clf = TokenSequenceClassifier(
        pretrained="sentence-transformers/all-MiniLM-L6-v2", random_state=0
    )
    try:
        clf.fit(["dog", "cat", "horse", "cow", "bus", "car", "train", "lorry"], [0] * 4 + [1] * 4)
    except OSError as error:
        pytest.skip(f"the encoder cannot be had: {error}")
    assert clf.predict(["sheep", "tram"]).tolist() == [0, 1]


def test_the_encoders_part_goes_to_the_word_that_it_knows(encoder):
    clf = TokenSequenceClassifier(pretrained=encoder, random_state=0).fit(X[::2], Y[::2])
    documents = ["so b1 then", "a3 and so", ""]
    explanation = explain(clf, documents)
    totals = [values.sum() for values in explanation.values] + explanation.base_values
    assert_same(totals, clf.decision_function(documents))
    assert (explanation.values[0].argmax(), explanation.values[1].argmin()) == (1, 0)
