"""The vectors of levels, numbers and tokens: that they are learnt, handed out and safe to reuse."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, assert_survives_saving, sequence_clf, table_clf, table_reg, texts
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.pipeline import make_pipeline

from sknumembed import NumericEmbedClassifier, NumericEmbedRegressor, TokenSequenceClassifier


def curves(n_shops=60, n_weeks=12):
    """Each shop follows one of three curves, which the last digit of its name tells."""
    shop, week = np.divmod(np.arange(n_shops * n_weeks), n_weeks)
    shapes = np.array([week - 5.5, 5.5 - week, np.abs(week - 5.5) * 2 - 6])
    y = shapes[shop % 3, np.arange(len(shop))] + np.random.default_rng(0).normal(0, 0.3, len(shop))
    return pd.DataFrame({"shop": [f"S{i // 3}-{i % 3}" for i in shop], "week": week}), y


@pytest.fixture(scope="module")
def shops():
    X, y = curves()
    return NumericEmbedRegressor(random_state=0).fit(X[X.index % 7 > 0], y[X.index % 7 > 0])


@pytest.fixture(scope="module")
def mixed():
    rng, n = np.random.default_rng(0), 300
    tags = [rng.choice(list("abcdef"), 2, replace=False).tolist() for _ in range(n)]
    X = pd.DataFrame(
        {
            "code": pd.Categorical(rng.integers(4, size=n)),
            "price": rng.uniform(1, 9, n),
            "day": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(20, size=n), "D"),
            "tags": tags,
            "events": [rng.choice(["Pay", "help", "login"], 3).tolist() for _ in range(n)],
            "note": texts(n)[0],
            "flag": rng.random(n) < 0.5,
            "vector": list(rng.normal(size=(n, 3))),
        }
    )
    model = table_reg(sequence_features=["events"], text_features=["note"], n_estimators=2)
    return model.fit(X, X["price"] + ["a" in own for own in tags]), X


def test_each_level_learns_its_own_curve(shops):
    X, y = curves()
    assert shops.score(X[::7], y[::7]) > 0.9


def test_levels_with_the_same_curve_are_neighbours(shops):
    embeddings = shops.get_embeddings("shop")
    assert embeddings.vectors.shape == (60, 16)
    for key in embeddings.keys:
        assert {other[-1] for other, _ in embeddings.most_similar(key, n=5)} == {key[-1]}


def test_similarity_is_the_cosine(shops):
    embeddings = shops.get_embeddings(0)
    cosines = cosine_similarity(embeddings.vectors)[3]
    keys, found = zip(*embeddings.most_similar(embeddings.keys[3], n=1000), strict=True)
    assert list(keys) == [embeddings.keys[row] for row in np.argsort(-cosines)[1:]]
    assert_same(found, np.sort(cosines)[-2::-1])


def test_an_unseen_level_gets_about_the_mean(shops):
    predicted = shops.predict(pd.DataFrame({"shop": "S99-0", "week": range(12)}))
    X, y = curves()
    assert np.abs(predicted - pd.Series(y).groupby(X["week"]).mean()).mean() < 0.35 * y.std()


def test_a_number_holds_for_every_column():
    model = table_reg(embed_dim=3).fit(*curves())
    assert [model.get_embeddings(column).vectors.shape[1] for column in (0, 1)] == [3, 3]


def test_five_rows_give_a_vector_also_in_an_update():
    X, y = curves()
    new = pd.DataFrame({"shop": ["five"] * 5 + ["four"] * 4, "week": range(9)})
    embeddings = table_reg().fit(X, y).partial_fit(new, np.arange(9.0)).get_embeddings("shop")
    assert ("five" in embeddings, "four" in embeddings, len(embeddings)) == (True, False, 61)


@pytest.mark.parametrize(
    ("column", "key", "spelling", "unknown"),
    [
        ("code", 2, "2.0", 7),
        ("tags", "a", " a", "A"),
        ("events", "Pay", "Pay ", "pay"),
        ("note", "good", "GOOD", "good bad"),
    ],
)
def test_keys_are_read_as_predict_reads_them(mixed, column, key, spelling, unknown):
    embeddings = pickle.loads(pickle.dumps(mixed[0].get_embeddings(column)))
    table = pd.DataFrame(embeddings.vectors, index=embeddings.keys)
    np.testing.assert_array_equal(embeddings[spelling], table.loc[key])
    assert not table.duplicated().any()
    with pytest.raises(KeyError, match="has no vector"):
        embeddings[unknown]


def test_a_number_has_a_vector_anywhere_in_its_range(mixed):
    model, X = mixed
    prices, days = model.get_embeddings("price"), model.get_embeddings("day")
    ends = X["price"].min(), X["price"].max()  # each is one row's own, so the keys only come near
    assert 0 < np.abs(np.subtract((prices.keys[0], prices.keys[-1]), ends)).max() < 0.1
    assert_same(prices[np.mean(prices.keys[7:9])], prices.vectors[7:9].mean(0))
    assert_same(prices["99"], prices.vectors[-1])
    assert_same(days["2024-01-01"], days.vectors[0])
    assert "cheap" not in prices


@pytest.mark.parametrize(
    ("spell", "between"),
    [
        (lambda n: pd.to_timedelta(n, "h"), "1 days 00:30:00"),
        (lambda n: [f"{i}%" for i in n], "24.5%"),
        (lambda n: [f"{i},5 %" for i in n], "25 %"),
        (lambda n: pd.Timestamp("2024") + pd.to_timedelta(n, "s"), "2024-01-01T00:00:24"),
    ],
    ids=["durations", "percentages", "decimal commas", "dates"],
)
def test_the_keys_of_a_quantity_are_cells_of_its_column(spell, between):
    numbers = np.arange(100) % 50
    model = table_reg(max_epochs=1).fit(pd.DataFrame({"x": spell(numbers)}), numbers)
    found = model.get_embeddings()
    cells = pd.Series(found.keys)  # pandas gives dates and durations types of its own
    assert_same(found[cells], found.vectors)
    assert all(found.most_similar(cell, 1)[0][0] != cell for cell in cells[::10])
    assert np.isfinite(model.predict(cells.to_frame("x"))).all()
    nearest = np.linalg.norm(found.vectors - found[between], axis=1).argmin()
    assert 0.45 < nearest / len(found) < 0.55
    assert 24 not in found  # hours or seconds, 24% or 2400%?


def test_a_lookup_neither_warns_nor_touches_the_warning_filters(mixed, monkeypatch):
    """The filters belong to the process, so threads that swap them leave them wrong."""
    tables = [mixed[0].get_embeddings(column) for column in mixed[1].columns[:6]]
    odd = ["never seen", "['a', 'b']", "1/2/03", None, np.inf, 2.0**60, 1j, object(), ("a",)]
    with monkeypatch.context() as patch:
        patch.delattr("warnings.catch_warnings")
        found = [[key for key in odd if key in table] for table in tables]
    assert found == [[], [2.0**60], [], [], [], []]


def test_vectors_carry_no_other_part_of_the_model(mixed):
    for column in mixed[1].columns[:6]:
        content = pickle.dumps(mixed[0].get_embeddings(column))
        assert b"torch" not in content and b"NgramIndex" not in content


def test_levels_of_single_groups_are_refused_for_that_reason():
    X, y = curves()
    model = table_reg(max_epochs=1, text_features=None).fit(X, y, groups=X["shop"])
    with pytest.raises(ValueError, match="must be of different groups"):
        model.get_embeddings("shop")


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ("flag", "two values"),
        ("vector", "vectors already"),
        ("other", "neither"),
        (None, "neither"),
    ],
)
def test_a_column_without_vectors_is_refused(mixed, column, cause):
    with pytest.raises(ValueError, match=cause):
        mixed[0].get_embeddings(column)


def test_a_loaded_model_gives_the_same_vectors(mixed, tmp_path):
    model, X = mixed
    loaded = assert_survives_saving(model, X, tmp_path)
    for column in X.columns[:6]:
        assert_same(loaded.get_embeddings(column).vectors, model.get_embeddings(column).vectors)


def test_the_tokens_of_documents_have_the_lstms_vectors():
    with pytest.raises(NotFittedError):
        sequence_clf().get_embeddings()
    model = sequence_clf().fit(*texts())
    words = model.get_embeddings()
    assert words.keys == list(model.vocabulary_)
    assert_same(words["CAFÉ"], model.module_.embedding.weight[model.vocabulary_["café"]].detach())
    with pytest.raises(KeyError, match="purple"):
        words.most_similar("purple")
    with pytest.raises(ValueError, match="no column"):
        model.get_embeddings("text")


def noisy_words(n):
    rng = np.random.default_rng(0)
    ids = rng.zipf(1.2, (n, 12)) % 1500
    y = rng.random(n) < expit(rng.normal(0, 0.5, 1500)[ids].sum(1))
    return pd.Series([" ".join(f"w{i}" for i in row) for row in ids]), y


@pytest.mark.parametrize("route", ["fit", "groups", "passes"])
@pytest.mark.parametrize("kind", ["documents", "text", "levels"])
def test_the_scores_of_training_rows_do_not_know_their_labels(kind, route):
    X, rng = noisy_words(600)[0], np.random.default_rng(1)
    y, model = rng.integers(2, size=600), sequence_clf()
    if kind == "text":
        X, model = X.to_frame("c"), table_clf(text_features=["c"])
    elif kind == "levels":
        X = pd.DataFrame({"c": pd.Categorical(np.arange(600) // 6), "x": rng.normal(size=600)})
        model = table_clf()
    if route == "passes":
        for _ in range(3):
            model.partial_fit(X, y, classes=[0, 1])
    else:
        model.fit(X, y, groups=np.arange(600) % 50 if route == "groups" else None)
    features = model.set_output(transform="pandas").transform(X)
    (scores,) = features.filter(regex="score|effect").T.to_numpy()
    assert roc_auc_score(y, scores) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("kind", ["documents", "levels", "events"])
def test_no_column_of_fit_transform_knows_its_label_where_rows_share_an_input(kind):
    rng = np.random.default_rng(0)
    shop, y = rng.integers(150, size=900), rng.integers(2, size=900)
    lists = rng.integers(1, 300, (150, 5))[shop].tolist()
    X, model = {
        "documents": (lists, sequence_clf()),
        "levels": (pd.DataFrame({"shop": pd.Categorical(shop)}), table_clf()),
        "events": (pd.DataFrame({"log": lists}), table_clf(sequence_features=[0], n_estimators=1)),
    }[kind]
    features = model.set_output(transform="pandas").fit_transform(X, y)
    assert features.filter(regex="embed|lstm").empty
    in_sample = model.transform(X)
    for name in features.filter(regex="score|effect"):
        assert roc_auc_score(y, features[name]) == pytest.approx(0.5, abs=0.06)
        assert roc_auc_score(y, in_sample[name]) > 0.58


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["documents", "text", "levels"])
def test_a_next_step_is_not_misled(kind):
    (X, y), make = noisy_words(3000), NumericEmbedClassifier
    if kind == "documents":
        make = TokenSequenceClassifier
    elif kind == "text":
        X = X.map(lambda text: f"the parcel came with {text} in it").to_frame("note")
        make = partial(make, text_features=["note"])
    else:
        rng = np.random.default_rng(0)
        shop, x = rng.integers(200, size=3000), rng.normal(size=3000)
        X = pd.DataFrame({"shop": pd.Categorical(shop), "x": x})
        y = rng.random(3000) < expit(x + rng.normal(size=200)[shop])
    trees = HistGradientBoostingClassifier(max_depth=2, max_iter=50)
    pipeline = make_pipeline(make(random_state=0), trees).fit(X[:1500], y[:1500])
    piped, alone = (log_loss(y[1500:], m.predict_proba(X[1500:])) for m in (pipeline, pipeline[0]))
    assert piped < 1.08 * alone


def test_a_sequence_estimator_names_its_outputs():
    usual, alone = (sequence_clf(ngram_range=r).fit(*texts()) for r in ((1, 2), None))
    assert usual.get_feature_names_out().tolist() == ["score0", *(f"topic{i}" for i in range(16))]
    assert alone.get_feature_names_out().tolist() == [f"topic{i}" for i in range(16)]
