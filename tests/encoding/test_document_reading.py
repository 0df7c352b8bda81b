"""Spellings, neighbours and sizes that must not change how a document is read."""

import time
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_same, sequence_clf, texts
from hypothesis import given
from hypothesis import strategies as st

from sknumembed.encoding import SequenceEncoder
from sknumembed.encoding._documents import Corpus
from sknumembed.encoding._rules import RULES
from sknumembed.encoding._tokenizer import split_characters, split_words

WALES = "🏴\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f"


def tokens(X, nested_text=True, kind="text", analyzer="word", max_length=50):
    encoder = SequenceEncoder(analyzer, True, max_length, 0, nested_text, {}, kind)
    documents = encoder.read(Corpus.read(X))
    rows = np.split(documents.codes.values, documents.codes.offsets[1:-1])
    return [[documents.symbols[code] for code in row] for row in rows]


@pytest.mark.parametrize(
    ("plain", "variant"),
    [
        ("iyi", "İYİ"),
        ("ışık", "IŞIK"),
        ("straße", "STRASSE"),
        ("οδοσ", "ΟΔΟΣ"),
        ("i\u0323", "İ\u0323"),  # found by fuzzing: another mark is sorted before the dot
        ("i\u17d2", "i\u0307\u17d2"),
        ("میخواهم", "می\u200cخواهم"),
        ("שלום", "\u2067שלום\u2069"),
        ("क्षमा", "क्\u200dषमा"),
        ("ល្អណាស់", "ល្អ\u200bណាស់"),
        ("葛", "葛\U000e0100"),
        ("good", "g\x00o\u2062o\u034fd\u3164"),
    ],
)
@pytest.mark.parametrize("analyzer", ["word", "char"])
def test_variants_give_the_same_tokens(plain, variant, analyzer):
    first, second = tokens([plain, variant], analyzer=analyzer)
    assert first == second != []
    assert tokens([[variant, "x"]]) == tokens([[plain, "x"]])


@pytest.mark.parametrize(
    "characters",
    [
        ["ខ្ញុំ", "ស្រ", "ឡា", "ញ់"],
        ["မ", "င်္ဂ", "လာ"],
        ["क्ष", "मा", " ", "स्त्री"],
        ["🇫🇷", "🇩🇪", WALES, "🏴\u200d☠", "👩🏽\u200d🚀", "👍", "1\u20e3"],
    ],
)
def test_what_counts_as_one_character(characters):
    assert split_characters("".join(characters), lowercase=True) == characters


@given(st.text("aİı ß'.\u0301\u0323\u200d\ufe0f\u17d2ក🇫🏴👍🏽好", max_size=12))
def test_splitting_loses_only_white_space(text):
    for rules in RULES.values():
        visible = "".join(rules.tokenizer.normalize(text, True).split())
        assert "".join(split_words(text, True, None, rules.tokenizer)) == visible
    assert split_words(text.upper(), True) == split_words(text, True)


def test_a_list_of_one_string_is_read_the_same_beside_longer_lists():
    X = [["new york"], ["a b", "c"], [], None]
    assert tokens(X) == [["new", "york"], ["a b", "c"], [], []]
    assert tokens(X, nested_text=False) == [["new york"], ["a b", "c"], [], []]


ROWS = st.sampled_from(["a b", "", None, 7, 7.0, ["a b"], [7], ["a", "b c"], [], [None], b"x y"])


@given(st.lists(ROWS, min_size=2, max_size=5))
def test_a_document_is_read_the_same_alone(X):
    assert tokens(X) == [tokens([row])[0] for row in X]


def test_a_number_among_texts_is_its_text():
    assert tokens(["a", 42, 42.0, 1.5], kind=None) == [["a"], ["42"], ["42"], ["1", ".", "5"]]
    for X in [42], np.array([42.0]), pd.DataFrame({"text": [42]}), pl.Series([42]):
        assert tokens(X) == [["42"]]


def test_a_generator_holds_documents():
    X, y = texts(30)
    clf = sequence_clf().fit((text for text in X), y)
    expected = sequence_clf().fit(X, y).predict_proba(X)
    for form in iter(X), map(str, X), dict(enumerate(X)).values():
        assert_same(clf.predict_proba(form), expected)


@pytest.mark.parametrize("version", RULES)
def test_flags_take_linear_time(version):
    start = time.process_time()
    for split in split_words, split_characters:
        assert split("🇫🇷" * 100_000, True, None, RULES[version].tokenizer) == ["🇫🇷"] * 100_000
    assert time.process_time() - start < 5  # quadratic time would be a minute


def test_a_letter_keeps_30_marks():
    assert split_words("x" + "\u0301\u0323" * 100_000, True) == [
        "x" + "\u0323" * 15 + "\u0301" * 15
    ]


@pytest.mark.parametrize("piece", [".", ". ", "." * 99 + " "])
def test_long_documents_are_cut_before_they_are_held(piece):
    X = [piece * (50_000 // len(piece))] * 50
    tracemalloc.start()
    result = tokens(X, max_length=500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result == [["."] * 500] * 50
    assert peak < 5e6
