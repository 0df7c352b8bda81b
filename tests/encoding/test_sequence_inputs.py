"""Documents in every container and script."""

import unicodedata
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from helpers import assert_same, id_lists, sequence_clf, texts
from scipy import sparse

from sknumembed import TokenSequenceRegressor
from sknumembed.encoding._tokenizer import split_characters, split_words


def pad(rows, front=False, value=0, width=12):
    fill = [[value] * (width - len(row)) for row in rows]
    return np.array([f + row if front else row + f for f, row in zip(fill, rows, strict=True)])


def fit(data):
    X, y = data()
    clf = sequence_clf().fit(X, y)
    return clf, X, y, clf.predict_proba(X)


@pytest.fixture(scope="module")
def on_ids():
    return fit(id_lists)


@pytest.fixture(scope="module")
def on_text():
    return fit(texts)


def check_same(fitted, form):
    clf, _, y, expected = fitted
    assert_same(clf.predict_proba(form), expected)
    assert_same(sequence_clf().fit(form, y).predict_proba(form), expected)


@pytest.mark.parametrize(
    "convert",
    [
        pad,
        lambda X: pad(X, front=True, width=30).astype(np.uint8),
        lambda X: pad(X).astype(float),
        lambda X: pad(X).tolist(),
        lambda X: torch.tensor(pad(X)),
        lambda X: pd.DataFrame(pad(X)),
        lambda X: pd.DataFrame(pad(X, value=np.nan)),
        lambda X: [torch.tensor(row) for row in X],
        lambda X: np.array([np.array(row) for row in X], dtype=object),
        pd.Series,
        pl.Series,
        pa.array,
        lambda X: pl.DataFrame({"ids": X}),
        lambda X: pd.DataFrame({"ids": X}),
    ],
)
def test_ids_are_the_same_in_every_form(on_ids, convert):
    _, X, y, expected = on_ids
    form = convert(X)
    clf = sequence_clf().fit(form, y)
    assert_same(clf.predict_proba(form), expected)
    assert len(clf.module_.embedding.weight) == 2 + 29


def test_ids_may_be_huge_or_negative(on_ids):
    _, X, y, expected = on_ids
    renamed = [[(i - 15) * 10**12 + 1 for i in row] for row in X]
    clf = sequence_clf().fit(renamed, y)
    assert len(clf.module_.embedding.weight) == 2 + 29
    # Rows are ordered by a hash of their ids, so other ids act like another seed.
    np.testing.assert_allclose(clf.predict_proba(renamed), expected, atol=0.02)


def test_padding_and_neighbours_do_not_matter(on_ids):
    clf, X, y, expected = on_ids
    assert_same(clf.predict_proba(pad(X, front=True)), expected)
    assert_same(clf.predict_proba([X[0], list(range(500))])[0], expected[0])
    assert_same(clf.predict_proba(X[:1]), expected[:1])
    assert_same(sequence_clf(padding_idx=-1).fit(pad(X, value=-1), y).predict_proba(X), expected)
    assert 0 in sequence_clf(padding_idx=None).fit(pad(X), y).vocabulary_


@pytest.mark.parametrize(
    "convert",
    [
        tuple,
        np.array,
        lambda X: np.array(X)[:, None],
        lambda X: pd.Series(X, index=range(len(X), 0, -1)),
        lambda X: pd.Series(X, dtype="category"),
        lambda X: pd.DataFrame({"text": X}),
        pl.Series,
        lambda X: pl.DataFrame({"text": X}),
        pa.array,
        lambda X: pa.table({"text": X}),
        lambda X: [[text] for text in X],
        lambda X: [text.encode() for text in X],
        lambda X: [text.upper().split() for text in X],
        lambda X: [text.replace(" ", "\r\n\t\u00a0") for text in X],
        lambda X: ["\ufeff" + text.replace("'", "’") for text in X],
        lambda X: [unicodedata.normalize("NFD", text) for text in X],
    ],
)
def test_text_is_the_same_in_every_form(on_text, convert):
    check_same(on_text, convert(on_text[1]))


def test_a_callable_analyzer(on_text):
    _, X, y, expected = on_text
    joined = [text.replace(" ", "|") for text in X]
    clf = sequence_clf(analyzer=lambda text: text.split("|")).fit(joined, y)
    assert_same(clf.predict_proba(joined), expected)
    with pytest.raises(TypeError, match="analyzer must return a list"):
        sequence_clf(analyzer=str.lower).fit(X, y)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("It’s GREAT, no?!", ["it's", "great", ",", "no", "?", "!"]),
        ("很好吃ok", ["很", "好", "吃", "ok"]),
        ("すごいﾋﾞｰﾙ", ["す", "ご", "い", "ビ", "ー", "ル"]),
        ("ดีมาก", ["ดี", "ม", "า", "ก"]),
        ("हिन्दी किताबें", ["हिन्दी", "किताबें"]),
        ("좋은 영화", ["좋은", "영화"]),
        ("wow👍🏽👨‍👩‍👧🇫🇷❤️", ["wow", "👍🏽", "👨‍👩‍👧", "🇫🇷", "❤"]),
    ],
)
def test_words_in_any_script(text, tokens):
    assert split_words(text, lowercase=True) == tokens


def test_characters_keep_their_marks():
    assert split_characters(" Ae\u0301\n\tकि ", lowercase=False) == ["A", "é", " ", "कि"]
    assert set(
        sequence_clf(analyzer="char", min_df=1).fit(["ACG", "TTA"], [0, 1]).vocabulary_
    ) == set("acgt")


def test_vocabulary_limits():
    X, y = ["a b c", "a b", "a D D D"], [0, 1, 0]
    assert sequence_clf(lowercase=False, min_df=1).fit(X, y).vocabulary_ == {
        "a": 2,
        "b": 3,
        "D": 4,
        "c": 5,
    }
    assert list(sequence_clf().fit(X, y).vocabulary_) == ["a", "b"]
    assert list(sequence_clf(max_features=1).fit(X, y).vocabulary_) == ["a"]


@pytest.mark.parametrize(("n_rare", "min_df"), [(1, 10), (2, 5), (4, 2)])
def test_a_large_corpus_drops_rare_tokens_while_they_are_a_small_share(n_rare, min_df, monkeypatch):
    """Of a document's 50 tokens, `n_rare` are in no other document and one is in five."""
    rows = np.arange(100)[:, None]
    X = np.hstack(
        [1000 + 10 * rows + np.arange(n_rare), 100 + rows // 5, np.ones((100, 49 - n_rare))]
    )
    assert sequence_clf(max_epochs=1).fit(X, rows[:, 0] % 2).auto_params_["min_df"] == 2
    monkeypatch.setattr("sknumembed._text.recipe.MANY_TOKENS", 1000)
    clf = sequence_clf(max_epochs=1).fit(X, rows[:, 0] % 2)
    assert clf.auto_params_["min_df"] == min_df
    assert (1000 in clf.vocabulary_, 100 in clf.vocabulary_) == (False, min_df <= 5)


def test_ngram_counts_match_a_plain_count():
    X, y = id_lists(60)
    encoder = sequence_clf(ngram_range=(1, 2), min_df=1).fit(X, y).encoder_
    inputs = encoder.transform(X)
    counters = [Counter(row) + Counter(zip(["^", *row], [*row, "$"], strict=True)) for row in X]
    frequencies = Counter(gram for counter in counters for gram in counter)
    assert not inputs["ngram_weights"][:, 0].any()  # the document's length has a term of its own
    inputs = {name: values[:, 1:] for name, values in inputs.items()}
    rows, uses = np.unique(inputs["ngram_ids"], return_counts=True)
    assert sorted(uses[rows > 0]) == sorted(frequencies.values())
    for counter, ids, weights in zip(
        counters, inputs["ngram_ids"], inputs["ngram_weights"], strict=True
    ):
        assert np.linalg.norm(weights) == pytest.approx(1)
        actual = np.sort(weights[ids > 0] / encoder.ngrams.weights[ids[ids > 0] - 1])
        expected = np.sort(1 + np.log(list(counter.values())))
        np.testing.assert_allclose(actual / actual[0], expected / expected[0], rtol=1e-5)


def test_a_documents_length_is_learnt():
    rng = np.random.default_rng(0)
    lengths = rng.integers(10, 80, 800)
    X = [rng.integers(1, 5000, n).tolist() for n in lengths]
    reg = TokenSequenceRegressor(random_state=0).fit(X[:600], np.log(lengths[:600]))
    assert reg.score(X[600:], np.log(lengths[600:])) > 0.96


def test_ngram_blocks_leave_no_trace(on_text, monkeypatch):
    monkeypatch.setattr("sknumembed.encoding._ngrams._BLOCK_TOKENS", 20)
    check_same(on_text, on_text[1])


def test_unseen_tokens_share_a_trained_row(on_ids):
    clf, X, y, _ = on_ids
    assert_same(clf.predict_proba([[2, 777]]), clf.predict_proba([[2, -888]]))
    untrained = sequence_clf(token_dropout=0.0).fit(X, y)
    assert not torch.allclose(
        clf.module_.embedding.weight[1], untrained.module_.embedding.weight[1]
    )


def test_word_pieces_carry_over_to_unseen_words():
    X = [f"{stem}{i}" for i in range(50) for stem in ("wonder", "dread")]
    clf = sequence_clf().fit(X, ["good", "bad"] * 50)
    assert clf.predict(["wondering", "dreading"]).tolist() == ["good", "bad"]


def test_empty_documents_get_the_prior(on_text, on_ids):
    for (clf, _, y, _), empty in (on_text, ["", " ", None, np.nan, pd.NA]), (on_ids, [[], [0, 0]]):
        for X in empty, empty[:1], [None]:
            np.testing.assert_allclose(clf.predict_proba(X)[:, 1], y.mean(), atol=1e-3)
    _, X, y, _ = on_text
    assert sequence_clf().fit([None, "", *X[2:]], y).score(X, y) > 0.9


@pytest.mark.parametrize("analyzer", ["word", "char"])
def test_only_the_lstm_reads_a_long_document_cut(analyzer):
    X, y = texts(30)
    huge = "good bad " * 12_000
    clf = sequence_clf(analyzer=analyzer, max_length=50).fit([huge, *X[1:]], y)
    assert clf.encoder_.transform([huge])["token_ids"].shape == (1, 50)
    good, bad = clf.decision_function([huge[:300] + end * 500 for end in ("good ", "bad ")])
    assert good > bad
    with pytest.raises(ValueError, match="more than 1,000,000 tokens"):
        clf.predict([huge * 100])


def test_measurements_warn():
    with pytest.warns(UserWarning, match="use NumericEmbedClassifier"):
        sequence_clf().fit(np.array([[0.5, 1], [1.5, 2]]), [0, 1])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ("ab", "single string"),
        ([], "0 sample"),
        ([3, 4], "Reshape your data"),
        (["", " "], "empty vocabulary"),
        (np.zeros((2, 3)), "empty vocabulary"),
        (["text", [1, 2]], "Row 1 of X holds .* among strings"),
        ([[1, 2], [3, "a"]], "Row 1 of X holds 'a'"),
        ([[1], [np.inf]], "Row 1 of X holds inf"),
        ([[[1], [3]], [[2]]], "flatten nested"),
        (np.ones((2, 2, 2)), "3 dimensions"),
        (sparse.eye(2), "sparse"),
        (pd.DataFrame({"title": ["a b", "c"], "body": ["d", "e"]}), "2 columns of text"),
    ],
)
def test_bad_documents_are_refused(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sequence_clf().fit(X, [0, 1])


def test_text_and_ids_do_not_mix(on_text, on_ids):
    with pytest.raises(ValueError, match="fitted on text, but X holds ids"):
        on_text[0].predict([[1, 2]])
    with pytest.raises(ValueError, match="fitted on ids, but X holds text"):
        on_ids[0].predict(["1 2"])


def test_fit_decides_whether_a_list_of_one_string_is_text():
    tokens = sequence_clf(min_df=1).fit([["new york", "a"], ["b"]], [0, 1]).encoder_
    assert tokens.transform([["new york"]])["token_ids"].tolist() == [[4]]
    text = sequence_clf(min_df=1).fit([["好吃"], ["难吃"]], [0, 1]).encoder_
    assert text.transform([["吃!"]])["token_ids"].tolist() == [[2, 1]]


def test_large_ids_stay_apart_in_a_frame_with_nulls():
    X = pl.DataFrame({"a": [2**60 + 1, 2**60 + 2], "b": [5, None]})
    assert list(sequence_clf(min_df=1).fit(X, [0, 1]).vocabulary_) == [5, 2**60 + 1, 2**60 + 2]
