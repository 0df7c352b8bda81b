"""The pretrained path, with a tiny encoder made here, and with a public one where it can be had."""

import json
import shutil
import sys
from collections import OrderedDict
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from helpers import (
    assert_adds_up,
    assert_onnx_agrees,
    assert_same,
    assert_survives_saving,
    id_lists,
    sequence_clf,
)
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from sknumembed import (
    NumericEmbedClassifier,
    TokenSequenceClassifier,
    explain,
    export_onnx,
    load_model,
    save_model,
)
from sknumembed.encoding import TableEncoder, _pretrained
from sknumembed.encoding._containers import Table
from sknumembed.encoding._features import Feature, Role
from sknumembed.encoding._ngrams import Weighting
from sknumembed.encoding._pretrained import PretrainedEncoder
from sknumembed.encoding._sources import Sources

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
    loaded.encoder_.pretrained.name = moved
    save_model(loaded.partial_fit(X, Y), tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert loaded.partial_fit(X, Y).score(X, Y) > 0.9
    with pytest.raises(ValueError, match="gives other vectors"):
        loaded.set_params(pretrained=write_encoder(tmp_path / "other", 2)).partial_fit(X, Y)
    again = moved.rename(tmp_path / "again")
    assert loaded.set_params(pretrained=again).partial_fit(X, Y).score(X, Y) > 0.9


def table_encoder(rows, source, text_features=(0,)):
    table = Table.read(rows)
    columns = TableEncoder.from_table(table, None, list(text_features))
    columns.use_pretrained(source, table)
    sources = Sources(np.arange(len(rows)), 1, False)
    columns.learn_shared(columns.encode_cells(table), sources, 0, [], 1000, Weighting(1, 1, 1))
    return columns


def test_a_tables_text_gains_vectors_and_its_tokens_do_not(encoder):
    rows = [[word, [word], 1.5] for word in [*WORDS, None]]
    columns = table_encoder(rows, encoder)
    assert columns.features[3:] == [Feature(0, Role.DIMENSION, i, f"dim{i}") for i in range(6)]
    values = columns.transform(rows)[:, 3:9]
    assert np.isnan(values[-1]).all()
    assert ((values[:-1, 0] > 0) == Y).all()
    assert values[:-1].var(axis=0).mean() == pytest.approx(1)
    loaded = TableEncoder.from_dict(json.loads(json.dumps(columns.to_dict())))
    loaded.pretrained.name = encoder.rename(encoder.with_name("moved"))
    np.testing.assert_array_equal(loaded.transform(rows)[:, 3:9], values)


def test_a_stream_scales_a_tables_vectors_by_the_first_texts_that_differ(encoder):
    first = table_encoder([[None]], encoder)
    later, found = first.copy(), []
    for chunk in [["a0"], ["b0"]], [["a1"], ["b1"]]:
        later.use_pretrained(encoder, Table.read(chunk))
        found.append(later.transform([["a5"]])[0, 1:7])
    assert found[0].all()
    np.testing.assert_array_equal(*found)
    assert not first.transform([["a5"]])[0, 1:7].any()


def test_a_table_without_text_is_told_that_the_encoder_is_idle(encoder):
    with pytest.warns(UserWarning, match="pretrained has no effect.*text_features"):
        assert table_encoder([[1.5], [2.5]], encoder, ()).pretrained is None


@pytest.fixture
def hub(encoder, tmp_path, monkeypatch):
    """Stand in for the hub, whose latest commit is `commits[-1]`, and note what is asked of it."""
    library, cache = sys.modules["sentence_transformers"], tmp_path / "cache"
    real, repository = library.SentenceTransformer, cache / "models--org--mini"
    state = SimpleNamespace(commits=[encoder], requests=[])

    def load(name, revision, **options):
        if Path(name).is_dir():
            return real(name, **options)
        state.requests.append((name, revision))
        commit = revision or str(len(state.commits) - 1) * 40
        snapshot = repository / "snapshots" / commit
        shutil.copytree(state.commits[int(commit[0])], snapshot, dirs_exist_ok=True)
        if not revision:
            (repository / "refs").mkdir(exist_ok=True)
            (repository / "refs" / "main").write_text(commit)
        return real(str(snapshot), **options)

    def publish(seed):
        with monkeypatch.context() as patch:
            patch.setattr(library, "SentenceTransformer", real)
            state.commits.append(write_encoder(tmp_path / f"commit{seed}", seed))
        _pretrained._LOADED.clear()

    state.publish = publish
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(cache))
    monkeypatch.setattr(library, "SentenceTransformer", load)
    monkeypatch.setattr(_pretrained, "_LOADED", OrderedDict())
    return state


def test_a_missing_folder_is_not_sought_on_the_hub(hub, encoder):
    shutil.copytree(encoder, "org/mini")
    save_model(sequence_clf(pretrained="org/mini").fit(X, Y), "model")
    shutil.rmtree("org")
    loaded = load_model("model")
    for call in loaded.predict, lambda X: loaded.partial_fit(X, Y):
        with pytest.raises(FileNotFoundError, match="'org/mini': there is no such folder"):
            call(X)
    assert not hub.requests
    loaded.encoder_.pretrained.name = "org/mini"  # now it is meant as a name on the hub
    assert loaded.score(X, Y) > 0.9


def test_a_hub_model_stays_at_its_revision(hub):
    clf = sequence_clf(pretrained="org/mini").fit(X, Y)
    expected = clf.predict_proba(X)
    save_model(clf, "model")
    hub.publish(seed=1)
    assert_same(load_model("model").predict_proba(X), expected)
    assert hub.requests == [("org/mini", None), ("org/mini", "0" * 40)]


@pytest.fixture
def transformer(tmp_path):
    """A tiny BERT that is stored in half precision and reads 32 pieces."""
    library = pytest.importorskip("sentence_transformers", reason="needs the pretrained extra")
    import transformers

    folder = str(tmp_path / "bert")
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(pieces), num_hidden_layers=1, **sizes)
    transformers.BertModel(config).bfloat16().save_pretrained(folder)
    transformers.BertTokenizer({p: i for i, p in enumerate(pieces)}).save_pretrained(folder)
    model = library.SentenceTransformer(folder, device="cpu")
    model.max_seq_length = 32
    model.save(str(tmp_path / "encoder"))
    return tmp_path / "encoder"


def test_weights_are_loaded_as_float32(transformer):
    record = PretrainedEncoder.find(transformer)
    assert str(record._load().model.dtype) == "torch.float32"
    assert str(replace(record, as_float32=False)._load().model.dtype) == "torch.bfloat16"


def test_another_max_seq_length_is_refused(transformer):
    record, path = PretrainedEncoder.find(transformer), transformer / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"model_max_length": 24}))
    with pytest.raises(ValueError, match="max_seq_length=24, but 32 at fit"):
        record.encode(["a1"])


@pytest.mark.parametrize(("side", "kept"), [("right", WORDS[:30]), ("left", WORDS[-30:])])
def test_the_encoders_own_limit_cuts_the_same_side(transformer, side, kept):
    clf = sequence_clf(pretrained=transformer, truncation_side=side).fit(X, Y)
    assert_same(*clf.encoder_.transform([" ".join(WORDS), " ".join(kept)])["vectors"])


@pytest.mark.parametrize(("side", "kept"), [("right", "a1 a2"), ("left", "a2 b3")])
def test_the_encoder_sees_what_max_length_keeps(encoder, side, kept):
    clf = sequence_clf(pretrained=encoder, max_length=2, truncation_side=side).fit(X, Y)
    vectors = clf.encoder_.transform(["a1 a2 b3", ["a1", "a2", "b3"], kept])["vectors"]
    assert_same(vectors, [PretrainedEncoder.find(encoder).encode([kept])[0]] * 3)


def test_an_encoder_that_would_open_files_is_refused(encoder, monkeypatch):
    kind = sys.modules["sentence_transformers"].SentenceTransformer
    monkeypatch.setattr(kind, "modalities", ["text", "image"])
    monkeypatch.setattr(kind, "encode", None)
    with pytest.raises(ValueError, match="also reads 'image' input"):
        sequence_clf(pretrained=encoder).fit(X, Y)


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


def test_a_table_learns_unseen_words_through_the_encoder(encoder, tmp_path):
    rows = [{"word": word, "n": number % 7} for number, word in enumerate(WORDS)]
    clf = NumericEmbedClassifier(pretrained=encoder, text_features=["word"], random_state=0)
    assert clf.fit(rows[::4], Y[::4]).score(rows[1::4], Y[1::4]) > 0.95
    assert assert_adds_up(clf, rows[:3]).values.shape == (3, 2)
    clf.partial_fit(rows[2::4], Y[2::4])
    assert_survives_saving(clf, rows, tmp_path)
    assert_onnx_agrees(clf, [rows[:5]], tmp_path)


def test_one_example_of_each_class_is_enough(encoder):
    clf = TokenSequenceClassifier(pretrained=encoder, random_state=0).fit(["a1", "b2"], [0, 1])
    assert clf.score(X, Y) > 0.85
    assert clf.transform(X).shape[1] == 1 + 16 + 6  # the score, the topics and the encoder's vector


def test_a_few_examples_do_as_well_as_logistic_regression_on_the_vectors(encoder, tmp_path):
    few, vectors = slice(None, None, 100), PretrainedEncoder.find(encoder).encode(X)
    clf = TokenSequenceClassifier(pretrained=encoder, random_state=0).fit(X[few], Y[few])
    plain = LogisticRegression(C=100).fit(vectors[few], Y[few]).score(vectors, Y)
    assert clf.score(X, Y) > plain - 0.02
    features = clf.transform(X)
    assert LogisticRegression(C=100).fit(features[few], Y[few]).score(features, Y) > plain - 0.02
    assert_adds_up(clf, X[:3])
    assert_survives_saving(clf.partial_fit(X[1::50], Y[1::50]), X, tmp_path)
    assert_onnx_agrees(clf, [X[:3]], tmp_path)
