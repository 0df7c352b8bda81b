"""`Embeddings` as an object of its own, built from any table."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_same
from sklearn.neighbors import NearestNeighbors

from sknumembed import Embeddings

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)), index=np.arange(30)[::-1] * 7)


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Index, pl.Series])
def test_several_keys_give_a_matrix(container):
    embeddings = pickle.loads(pickle.dumps(Embeddings(container(TABLE.index.tolist()), TABLE)))
    assert {type(key) for key in embeddings.keys} == {int}
    assert_same(embeddings[container([14, 0, 14])], TABLE.loc[[14, 0, 14]])
    assert embeddings[container([])].shape == (0, 4)
    with pytest.raises(KeyError, match="has no vector"):
        embeddings[container([14, 1])]


def test_keys_keep_their_type_and_spelling():
    day = np.datetime64("2024-01-01", "ns")
    embeddings = Embeddings([1, "1", "A", ("a", 2), None, day], np.eye(6, dtype=np.float32))
    assert [embeddings[key].argmax() for key in embeddings] == list(range(6))
    assert (embeddings.keys[-1], embeddings[1].dtype) == (day, np.float32)
    assert "a" not in embeddings and [1] not in embeddings


def test_the_neighbours_of_a_vector_are_those_of_an_index():
    query = TABLE.loc[[7, 21]].mean().to_numpy()
    distances, rows = NearestNeighbors(metric="cosine").fit(TABLE.to_numpy()).kneighbors([query])
    for vector in query, query.tolist(), query[None]:
        found = Embeddings(TABLE.index, TABLE).most_similar(vector, n=5)
        assert [key for key, _ in found] == TABLE.index[rows[0]].tolist()
        assert_same([similarity for _, similarity in found], 1 - distances[0])


def test_a_vector_of_zeros_is_similar_to_nothing():
    embeddings = Embeddings("abc", [[0, 0], [1, 0], [-1, 0]])
    assert embeddings.most_similar("b") == [("a", 0), ("c", -1)]


def test_changing_a_result_leaves_the_table_alone():
    embeddings = Embeddings("ab", np.eye(2))
    embeddings["a"][:] = 9
    assert embeddings["a"].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("keys", "vectors", "cause"),
    [
        ("ab", [[1.0]], "2 keys, but 1 vectors"),
        ("aba", np.eye(3), "'a' occurs 2 times"),
        ("ab", [1.0, 2.0], "2D"),
        ("ab", [[1.0], [np.nan]], "NaN"),
    ],
)
def test_a_bad_table_is_refused(keys, vectors, cause):
    with pytest.raises(ValueError, match=cause):
        Embeddings(keys, vectors)


@pytest.mark.parametrize("query", [["a", "b"], [1.0], [1.0, np.nan]])
def test_a_bad_vector_is_refused(query):
    with pytest.raises(ValueError, match="a vector of 2 finite numbers"):
        Embeddings("ab", np.eye(2)).most_similar(query)
