"""Which tokens of a document are kept: `max_length`, `truncation_side` and `padding_idx`."""

import numpy as np
import pytest
from helpers import assert_survives_saving, sequence_clf, sequence_reg
from hypothesis import given
from hypothesis import strategies as st

from sknumembed.encoding import SequenceEncoder
from sknumembed.encoding._documents import Corpus, SymbolSettings
from sknumembed.encoding._rules import CURRENT, RULES


def tokens(X, max_length=1000, side="right", analyzer="word"):
    encoder = SequenceEncoder(analyzer, True, max_length, 0, False, {}, truncation_side=side)
    documents = encoder.read(Corpus.read(X))
    rows = np.split(documents.codes.values, documents.codes.offsets[1:-1])
    return [[documents.symbols[code] for code in row] for row in rows]


@pytest.mark.parametrize("analyzer", ["word", "char", str.split])
@given(X=st.lists(st.text("ab ,.'好é", max_size=30), min_size=1, max_size=4), n=st.integers(1, 6))
def test_either_end_of_a_text_is_kept(analyzer, X, n):
    whole = tokens(X, analyzer=analyzer)
    assert tokens(X, n, "right", analyzer) == [row[:n] for row in whole]
    assert tokens(X, n, "left", analyzer) == [row[-n:] for row in whole]


def test_padding_does_not_count_among_the_latest_ids():
    X = [[1, 2, 3, 0, 0], [0, 0, 4, 5, 6], [7, 0, 0, 0, 0], [0] * 5]
    for form in X, np.array(X):
        assert tokens(form, 2, "left") == [[2, 3], [5, 6], [7], []]


def test_the_end_of_a_very_long_text_is_reached():
    assert tokens(["word " * 100_000 + "the end"], 2, "left") == [["the", "end"]]


@pytest.mark.parametrize(
    ("analyzer", "right", "left"),
    [("word", "Oh,  No", "No more!"), ("char", "Oh,", "re!"), (list, "O h ,", "r e !")],
)
def test_a_pretrained_encoder_gets_the_kept_text_as_written(analyzer, right, left):
    for side, expected in ("right", right), ("left", left):
        reading = SymbolSettings(analyzer, True, 3, 0, RULES[CURRENT], side)
        assert Corpus.read(["Oh,  No more!", "Ah", None]).texts(reading) == [expected, "Ah", ""]


@pytest.mark.parametrize("make", [sequence_clf, sequence_reg])
def test_estimators_keep_the_latest_events(make, tmp_path):
    X = np.random.default_rng(0).integers(1, 5, (300, 12))
    model = make(max_length=2, truncation_side="left", max_epochs=10).fit(X, X[:, -1] % 2)
    assert assert_survives_saving(model, X, tmp_path).score(X, X[:, -1] % 2) > 0.8
    with pytest.raises(ValueError, match="'truncation_side' parameter"):
        make(truncation_side="start").fit(X, X[:, -1] % 2)


def test_padding_between_ids_is_told_and_can_be_read():
    X = [[1, 2, 0], [0, 3], [0, None, 2, 0], [4, 0, None, 5]]
    assert 0 not in sequence_clf().fit(X[:3], [0, 1, 0]).vocabulary_
    with pytest.warns(UserWarning, match="Row 3 of X holds 0 between .* padding_idx=None"):
        sequence_clf().fit(X, [0, 1, 0, 1])
    assert 0 in sequence_clf(padding_idx=None).fit(X, [0, 1, 0, 1]).vocabulary_
