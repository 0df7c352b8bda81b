"""A list is the same list however a file spells it, at fit and at predict."""

import io
import json
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from encoders import learn_tokens
from encoders import trained as learn
from hypothesis import given
from hypothesis import strategies as st

from sknumembed.encoding import SequenceEncoder
from sknumembed.encoding._containers import Table
from sknumembed.encoding._documents import Corpus
from sknumembed.encoding._spelling import printed_list


def frame(cells):
    return pd.DataFrame({"c": pd.Series(cells, dtype=object), "x": 1.0})


def kind(cells):
    return learn(frame(cells)).columns[0].kind


def through_csv(X):
    return pd.read_csv(io.StringIO(X.to_csv(index=False)))


def through_parquet(X):
    X.to_parquet(buffer := io.BytesIO())
    return pd.read_parquet(buffer)


def each(spell):
    return lambda cells: through_csv(frame([cell and spell(cell) for cell in cells]))


def joined(delimiter):
    return lambda cell: delimiter.join(str(item) for item in cell if item is not None)


def in_a_database(cell):
    items = ("NULL" if item is None else json.dumps(item, ensure_ascii=False) for item in cell)
    return "{" + ",".join(i.strip('"') if i.strip('"').isalnum() else i for i in items) + "}"


SPELLINGS = {
    "lists": frame,
    "csv": lambda cells: through_csv(frame(cells)),
    "parquet": lambda cells: through_parquet(frame(cells)),
    "parquet, then csv": lambda cells: through_csv(through_parquet(frame(cells))),
    "polars": lambda cells: pl.DataFrame({"c": cells, "x": 1.0}, strict=False),
    "json": each(json.dumps),
    "tuples": each(tuple),
    "numpy's scalars": each(lambda cell: list(np.array(cell))),
    "numpy's repr": each(lambda cell: repr(np.array(cell))),
    "postgres": each(in_a_database),
    "spark": each(lambda cell: f"[{joined(', ')(cell)}]"),
    "pipes": each(joined("|")),
    "semicolons": each(joined(";")),
    "commas": each(joined(",")),
    "commas and spaces": each(joined(", ")),
}


def drawn(items, low=1, high=14):
    rng = np.random.default_rng(0)
    picks = (rng.choice(len(items), rng.integers(low, high), replace=False) for _ in range(70))
    return [[items[i] for i in row] for row in picks] + [None]


TAGS = ["new york", "rock 'n' roll", '12" vinyl', "café", "a\\b", "7", "3.1", "007"]
TAGS += [f"tag number {i}" if i % 2 else f"t{i}" for i in range(12)]
COLUMNS = {
    "tags": ("tokens", drawn(TAGS)),
    "few tags": ("tokens", drawn(["a", "b", "c d"], 1, 4)),
    "ids": ("tokens", drawn(range(100, 140), 3, 4)),
    "ids with a null": ("tokens", [[101, None, 103], *drawn(range(100, 140), 3, 4)]),
    "counts as floats": ("vector", (np.random.default_rng(0).poisson(1, (70, 9)) * 1.0).tolist()),
    "floats": (
        "vector",
        [None, *(np.random.default_rng(0).integers(-99, 99, (70, 20)) / 8).tolist()],
    ),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize(("expected_kind", "cells"), COLUMNS.values(), ids=COLUMNS)
def test_every_spelling_is_the_same_list(spell, expected_kind, cells):
    X, spelt = frame(cells), spell(cells)
    expected = learn(X).transform(X)
    for at_fit in X, spelt, through_csv(frame([cell and joined("|")(cell) for cell in cells])):
        encoder = learn(at_fit)
        assert encoder.columns[0].kind == expected_kind
        for later in X, spelt:
            np.testing.assert_array_equal(encoder.transform(later), expected)
    np.testing.assert_array_equal(encoder.transform(spelt[3:4]), encoder.transform(X[3:4]))


@pytest.mark.parametrize("name", [name for name in SPELLINGS if name != "polars"])
@pytest.mark.parametrize("column", ["tags", "ids with a null"])
@pytest.mark.parametrize("take", [lambda X: X["c"], lambda X: X[["c"]]], ids=["series", "frame"])
def test_so_it_is_for_the_sequence_estimators(name, column, take):
    def fitted(X):
        corpus = Corpus.read(X)
        encoder = SequenceEncoder("word", True, 99, 0, corpus.has_single_cells(), {})
        learn_tokens(encoder, corpus)
        return SequenceEncoder.from_dict(json.loads(json.dumps(encoder.to_dict())))

    cells = COLUMNS[column][1]
    spelt, expected = take(SPELLINGS[name](cells)), fitted(cells).transform(cells)["token_ids"]
    for encoder in fitted(cells), fitted(spelt):
        for later in cells, spelt:
            np.testing.assert_array_equal(encoder.transform(later)["token_ids"], expected)


@pytest.mark.parametrize(
    ("at_fit", "later", "tokens"),
    [
        (["some text", "[1, 2]", "more"], "[1]", ["[", "1", "]"]),
        ([["[", "]"], ["["]], ["["], ["["]),
        ([["good", "film"], ["bad"]], "A good film", ["a", "good", "film"]),
    ],
)
def test_other_documents_are_no_lists(at_fit, later, tokens):
    encoder = SequenceEncoder("word", True, 9, 0, Corpus.read(at_fit).has_single_cells(), {})
    learn_tokens(encoder, Corpus.read(at_fit))
    documents = encoder.read(Corpus.read([later]))
    assert [documents.symbols[code] for code in documents.codes.values] == tokens


ITEMS = st.text() | st.integers() | st.floats(allow_nan=False) | st.booleans() | st.none()


@given(st.lists(ITEMS, max_size=5))
def test_what_python_and_json_print_is_read_back(items):
    for text in repr(items), repr(tuple(items)), json.dumps(items), repr(np.array(items, object)):
        assert printed_list(text) == items
    assert set(printed_list(repr(set(items)))) == set(items)


@pytest.mark.parametrize(
    "text", ["(0, 5]", "(5)", "(1,200)", "[deleted]", '{"a": 1}', "[[1], [2]]", "[1] and [2]", ""]
)
def test_other_brackets_are_no_lists(text):
    assert printed_list(text) is None


@pytest.mark.parametrize("piece", ["1", "1,", "1 ", "'", "'a' ", '"\\', " ", "[", "], a="])
def test_a_long_cell_takes_linear_time(piece):
    encoder, start = learn(frame([["a"], ["b"]])), time.process_time()
    for layout in "[{}x]", "array([{}x)":
        try:
            encoder.transform(frame([layout.format(piece * 20_000)]))
        except (TypeError, ValueError):
            continue
    assert time.process_time() - start < 2


def test_records_and_amounts_are_no_lists():
    rng = np.random.default_rng(0)
    assert kind([f"Main Street {i}, Bath, S{i % 3}" for i in range(99)]) != "tokens"
    assert kind([f"the news of day {i} | CNN" for i in range(99)]) != "tokens"
    assert kind(["JFK|LAX", "LAX|JFK", "JFK|SFO"] * 9) == "categorical"
    assert kind([f"{n:,}" for n in rng.integers(10**8, 10**9, 99)]) == "numeric"


def test_delimited_fractions_in_any_number_are_codes():
    cells = ["|".join(cell) for cell in drawn(["3.1", "3.10", "7.5"], 1, 4)[:-1]]
    assert set(learn(frame(cells)).texts[0].reader.vocabulary) == {"3.1", "3.10", "7.5"}


def test_an_empty_list_and_a_blank_cell_stand_for_each_other():
    for at_fit in ["a|b", "a", "b", ""], [["a", "b"], ["a"], []]:
        matrix = learn(frame(at_fit)).transform(frame(["", None, [], "[]", "set()"]))
        assert (matrix == matrix[0]).all() and matrix[0, 0] > 0
    encoder = learn(frame([[0.5, 1], [1.5, 3], []]))
    assert np.isnan(encoder.transform(frame([[], "[]", "", "NA"]))[:, 0]).all()


def test_whole_floats_that_may_be_misread_are_told():
    ids = [[float(i) for i in cell] for cell in drawn(range(40), 3, 4)[:-1]]
    counts = np.random.default_rng(0).poisson(1, (50, 9)).astype(float).tolist()
    assert (kind(counts), kind([*ids, [1.0]])) == ("vector", "tokens")
    with pytest.warns(UserWarning, match="'c' .* read as a vector. If they are ids"):
        assert kind(ids) == "vector"
    with pytest.warns(UserWarning, match="'c' .* read as ids. If they are a vector"):
        assert kind([*counts, [np.nan] * 9]) == "tokens"


def test_an_array_that_numpy_shortened_is_refused():
    cells = [str(np.linspace(0, 1, 1536) + shift) for shift in range(3)]
    with pytest.raises(ValueError, match="(?s)'c' holds .* in row 0: .*left out.*parquet or JSON"):
        kind(cells)


def test_a_delimited_vector_that_is_cut_short_is_refused():
    cells = [*map(joined(";"), COLUMNS["floats"][1][1:]), "0.5;1.25"]
    with pytest.raises(ValueError, match="'c' holds .* in row 70: its length is 2"):
        kind(cells)


def test_a_list_among_categories_is_told():
    with pytest.warns(UserWarning, match="'c' holds the list .* read its cells as categories"):
        learn(frame(["a", "b"])).transform(frame(['["a"]']))


@pytest.mark.parametrize("spell", [list, json.dumps, "|".join, " ".join])
def test_a_long_history_keeps_its_latest_events(spell):
    encoder = learn(frame([spell(["view", "pay", "quit"])]), sequence_features=["c"])
    encoded = encoder.encode(Table.read(frame([spell(["pay", *["view"] * 2500, "quit"])])))
    vocabulary = encoder.texts[0].reader.vocabulary
    assert encoded.sequences[0].values.tolist() == [vocabulary["view"]] * 1999 + [
        vocabulary["quit"]
    ]
