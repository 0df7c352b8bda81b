"""`TokenEmbedder`: vectors and recommendations from nothing but which tokens occur together."""

import io
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

from sknumembed import TokenEmbedder, _limits, explain, export_onnx, load_model, save_model
from sknumembed._unlabelled.model import bags_of
from sknumembed._unlabelled.ranking import Queries
from sknumembed._unlabelled.svd import main_directions
from sknumembed._unlabelled.whole_rows import Settings, _vectors
from sknumembed._unlabelled.windows import _count_pairs
from sknumembed.encoding._ragged import Ragged
from sknumembed.plot import EmbeddingDisplay, LossCurveDisplay

ROWS = st.lists(st.lists(st.integers(1, 9), max_size=7), min_size=1, max_size=25)


def embedder(embed_dim=8, **params):
    return TokenEmbedder(embed_dim, **{"random_state": 0, **params})


def baskets(n=400, seed=0):
    """Each basket takes five of the 60 items, all from one of six aisles: its id modulo 6."""
    rng = np.random.default_rng(seed)
    return [(6 * rng.permutation(10)[:5] + aisle).tolist() for aisle in rng.integers(6, size=n)]


def documents(n=400, seed=0):
    return [" the ".join(f"Word{item}" for item in row) for row in baskets(n, seed)]


def ragged(rows):
    values = np.array([value for row in rows for value in row], np.int32)
    return Ragged.from_lengths(values, np.array(list(map(len, rows))))


@pytest.fixture(scope="module")
def fitted():
    return embedder().fit(baskets())


def test_items_of_one_aisle_are_neighbours_and_are_recommended(fitted):
    items = fitted.get_embeddings()
    assert sorted(items.keys) == list(range(60))  # 0 is an item, and no padding
    assert all(near % 6 == key % 6 for key in items for near, _ in items.most_similar(key, 5))
    new = baskets(20, seed=1)
    for row, found in zip(new, fitted.recommend(new, 5), strict=True):
        assert set(dict(found)) == set(range(row[0] % 6, 60, 6)) - set(row)
        assert list(dict(found).values()) == sorted(dict(found).values(), reverse=True)
        assert items.most_similar(fitted.transform([row])[0], 1)[0][0] % 6 == row[0] % 6


def test_a_few_labels_suffice_for_documents_without_a_word_in_common():
    model = embedder().fit(documents())
    assert model.auto_params_ == {"window": 10, "lowercase": True, "padding_idx": None}
    first, others = ([f"word{i}" for i in items] for items in (range(6), range(6, 60)))
    classifier = LogisticRegression().fit(model.transform(first), range(6))
    assert classifier.score(model.transform(others), np.arange(54) % 6) == 1
    assert "WORD7" in model.get_embeddings()


def test_a_window_reaches_no_further_than_it_says():
    rows = [a + b for a, b in zip(baskets(), baskets(seed=1), strict=True)]
    pairs = _count_pairs(ragged(rows), 60, 3, False).toarray()
    expected = np.zeros((60, 60))
    for row in rows:
        for i, token in enumerate(row):
            np.add.at(expected[token], row[max(0, i - 3) : i + 4], 1)
    np.testing.assert_array_equal(pairs, expected)


@pytest.mark.parametrize("shape", [(90, 40), (40, 90)])
def test_the_decomposition_is_numpys(shape):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(shape[0], 5)) * [9, 7, 5, 3, 2] @ rng.normal(size=(5, shape[1]))
    matrix += rng.normal(size=shape)
    directions, values = main_directions(sparse.csr_array(matrix, dtype=np.float32), 5, rng)
    _, expected, axes = np.linalg.svd(matrix)
    np.testing.assert_allclose(values, expected[:5], rtol=1e-3)
    np.testing.assert_allclose(abs(axes[:5] @ directions), np.eye(5), atol=1e-2)


def test_at_full_rank_the_scores_are_a_ridge_regression_of_each_token_on_the_others():
    held = (np.random.default_rng(0).random((80, 12)) < 0.3).astype(np.float32)
    _, values, axes = np.linalg.svd(held, full_matrices=False)
    vectors = _vectors(axes.T, values, held.sum(0), Settings(0, halved_rank=4, popularity=0))
    inverse = np.linalg.inv(held.T @ held + values[3] ** 2 * np.eye(12))
    expected = -held[:1] @ inverse / np.diag(inverse)
    ids, scores = (part[0] for part in vectors.best_tokens(sparse.csr_array(held[:1]), 4))
    np.testing.assert_allclose(normalize([scores]), normalize(expected[:, ids]), atol=1e-3)


def test_the_score_is_scikit_learns_ndcg(fitted):
    rng = np.random.default_rng(0)
    rows = [rng.permutation(60)[:12] + 2 for _ in range(30)]
    queries = Queries.hide(bags_of(ragged(rows), 62), rng)
    assert (queries.hidden.sum(1) == 4).all() and (queries.shown.sum(1) == 8).all()
    scores = next(fitted.model_._score_blocks(queries.shown)).numpy().clip(-9)
    expected = ndcg_score(queries.hidden.toarray(), scores, k=10)
    assert queries.ndcg(fitted.model_).mean() == pytest.approx(expected)


def test_a_search_needs_no_labels():
    search = GridSearchCV(embedder(), {"embed_dim": [1, 6]}, cv=2).fit(baskets())
    narrow, wide = search.cv_results_["mean_test_score"]
    assert wide > 2 * narrow
    assert search.score([[900, 901, 902]]) == 0


def test_neither_the_order_of_the_rows_nor_their_container_matters(fitted):
    rows = baskets()
    padded = np.pad(rows, [(0, 0), (0, 2)], constant_values=-1)
    for X in rows[::-1], pd.Series(rows), np.array(rows), list(map(set, rows)), iter(rows):
        np.testing.assert_allclose(embedder().fit(X).model_.table, fitted.model_.table, atol=1e-5)
    np.testing.assert_array_equal(
        embedder(padding_idx=-1).fit_transform(padded), fitted.transform(rows)
    )
    assert 0 not in embedder().fit(padded + 1).vocabulary_


def test_a_row_that_says_nothing_gets_zeros_and_the_commonest_tokens():
    model = embedder().fit([[*row, 99] for row in baskets(50)] + [[98, n] for n in range(20)])
    assert not model.transform([[], [1234], None]).any()
    assert [list(dict(found)) for found in model.recommend([[], [1234]], 2)] == [[99, 98]] * 2
    assert len(model.recommend([[99]], 1000)[0]) == len(model.vocabulary_) - 1
    assert model.recommend([[99]], 0) == [[]]
    with pytest.warns(UndefinedMetricWarning, match="none can be hidden"):
        assert model.score([[1], []]) == 0


def test_rows_without_a_shared_token_say_why_nothing_is_learnt():
    with pytest.warns(UserWarning, match="No token is in min_df=2 different rows"):
        model = embedder().fit([["a", "b"], ["c"]])
    assert not model.transform([["a"]]).any()
    assert model.recommend([["a"]]) == [[]]
    with pytest.raises(ValueError, match="no token occurs in enough rows"):
        model.get_embeddings()
    with pytest.raises(ValueError, match="X has no tokens"):
        embedder().fit([[], []])


@pytest.mark.filterwarnings("ignore:No token is in min_df")
@given(ROWS.filter(any), st.sampled_from([None, 1, 10]), st.sampled_from([1, 3, 128]))
def test_any_rows_give_unit_vectors_or_zeros_and_only_new_tokens(rows, window, embed_dim):
    model = embedder(embed_dim, window=window).fit(rows)
    vectors = model.transform(rows)
    assert vectors.shape == (len(rows), embed_dim)
    assert set(np.linalg.norm(vectors, axis=1).round(4)) <= {0, 1}
    for row, found in zip(rows, model.recommend(rows), strict=True):
        assert set(dict(found)) == set(model.vocabulary_) - set(row)
        assert np.isfinite(list(dict(found).values())).all()


@pytest.mark.parametrize(
    "params", [{"embed_dim": 0}, {"embed_dim": "auto"}, {"window": 0}, {"min_df": True}]
)
def test_a_wrong_parameter_is_named(params):
    with pytest.raises(ValueError, match=f"'{next(iter(params))}' parameter"):
        embedder(**params).fit(baskets(9))


def test_recommend_scores_in_blocks(fitted, monkeypatch):
    model, rows = embedder().fit(np.arange(8000).reshape(-1, 4) % 3001), [[5, 6]] * 2000
    expected = fitted.recommend(baskets(9), 5)
    monkeypatch.setattr(_limits, "RANKED_SCORES", 30_000)
    tracemalloc.start()
    model.recommend(rows, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(rows) * len(model.vocabulary_) / 10
    monkeypatch.setattr(_limits, "RANKED_SCORES", 100)
    for found, whole in zip(fitted.recommend(baskets(9), 5), expected, strict=True):
        assert dict(found) == pytest.approx(dict(whole), abs=1e-5)


@pytest.mark.parametrize("data", [baskets, documents])
def test_it_is_saved_whole(data):
    X, buffer = data(), io.BytesIO()
    model = embedder().fit(X).set_output(transform="pandas")
    save_model(model, buffer)
    for loaded in load_model(io.BytesIO(buffer.getvalue())), pickle.loads(pickle.dumps(model)):
        assert (repr(loaded), loaded.auto_params_) == (repr(model), model.auto_params_)
        assert vars(loaded).keys() == vars(model).keys()
        assert loaded.transform(X).equals(model.transform(X))
        assert loaded.recommend(X) == model.recommend(X)


@pytest.mark.parametrize("n_rows", [5, 400])
@pytest.mark.parametrize("n_copies", [1, 2])
def test_it_holds_no_token_of_a_single_row(n_rows, n_copies):
    X = documents(n_rows) + ["word1 zvqxkjw zvqxkjw"] * n_copies
    assert b"zvqxkjw" not in pickle.dumps(embedder().fit(X))
    assert b"zvqxkjw" in pickle.dumps(embedder().fit([*X, "word2 zvqxkjw"]))


def test_its_vectors_do_not_span_the_rows():
    """With a dimension for each row, a guess could be confirmed by lying within the span."""
    held = np.random.default_rng(0).random((40, 200)) < 0.2
    model = embedder(128).fit([np.flatnonzero(row).tolist() for row in held])
    assert np.linalg.matrix_rank(model.model_.table) == 10


def test_it_is_drawn_but_neither_explained_nor_exported(fitted, tmp_path):
    pipeline = make_pipeline(fitted)
    display = EmbeddingDisplay.from_estimator(pipeline, keys=[0, 6, 1], ax=Figure().subplots())
    assert [text.get_text() for text in display.ax_.texts] == ["0", "6", "1"]
    zero, six, one = display.ax_.collections[0].get_offsets()
    assert np.linalg.norm(zero - six) < np.linalg.norm(zero - one)
    for refuse in lambda model: explain(model, [[1]]), LossCurveDisplay.from_estimator:
        with pytest.raises(TypeError, match="TokenEmbedder has no target"):
            refuse(pipeline)
    with pytest.raises(TypeError, match="no ONNX graph"):
        export_onnx(fitted, tmp_path / "model")


@pytest.mark.parametrize("data", [baskets, documents])
def test_only_verbose_shows_progress(data, capsys):
    embedder().fit(data())
    assert capsys.readouterr() == ("", "")
    embedder(verbose=True).fit(data())
    assert "Solving: 100%" in capsys.readouterr().err
