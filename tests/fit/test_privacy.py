"""A fitted model holds nothing that only one row has, in a saved file, a pickle or an ONNX file."""

import json
import os
import pickle
import stat

import numpy as np
import pandas as pd
import pytest
from helpers import numbers, sequence_clf, sequence_reg, table_clf, table_reg, texts
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file
from scipy import sparse

from sknumembed import NumericEmbedClassifier, TokenSequenceClassifier, export_onnx, save_model
from sknumembed._fit.split import Holdout, _places
from sknumembed._paths.kernel.landmarks import mean_landmarks
from sknumembed.encoding._blurring import blurred
from sknumembed.encoding._sources import Sources

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the planted cells are odd

WORDS = ["late", "parcel", "came", "broken", "thanks", "again", "quick", "help"]
SECRETS = st.text("bcdfghjkqvwxz", min_size=12, max_size=12)
ROUTES = ["fit", "two passes", "update", "warm start"]
HOLDERS = ["one row", "two copies", "one group"]


def table_with(secret, n_rows, seed, is_odd=True):
    """The last row has the secret in every kind of column that can spell one."""
    rng = np.random.default_rng(seed)

    def column(draw, planted):
        return [draw() for _ in range(n_rows - 1)] + [planted]

    def words(n):
        return rng.choice(WORDS, n).tolist()

    grades = column(lambda: rng.choice(["a", "b", "c"]), secret)
    return pd.DataFrame(
        {
            "level": column(lambda: rng.choice(["flu", "cold"]), secret),
            "id": column(lambda: f"p{rng.integers(n_rows)}@x", f"{secret}@x"),
            "grade": pd.Categorical(grades, ordered=True),
            "text": column(lambda: " ".join(words(8)), f"card {secret} came late"),
            "tags": column(lambda: words(2), [secret, "late"]),
            "events": column(lambda: words(3), ["help", secret]),
            "amount": column(lambda: f"{rng.normal():.5f}", secret if is_odd else "1"),
            "size": rng.normal(size=n_rows),
        }
    )


def trained(model, X, route, holder):
    """Train with the last row of `X` held as `holder` says."""
    rows = np.r_[: len(X), [len(X) - 1] * {"two copies": 1, "one group": 3}.get(holder, 0)].astype(
        int
    )
    X, y = X.iloc[rows], rows % 2
    groups = None
    if holder == "one group":
        groups, y[-3:] = rows, [0, 1, 0]
    classes = {"classes": [0, 1]} if hasattr(model, "predict_proba") else {}
    if route == "fit" or groups is not None:
        return model.fit(X, y, groups=groups)
    if route == "two passes":
        return model.partial_fit(X, y, **classes).partial_fit(X, y)
    model.fit(X[:-4], y[:-4])
    if route == "update":
        return model.partial_fit(X[-6:], y[-6:])
    return model.set_params(warm_start=True).fit(X, y)


def contents(model, folder):
    save_model(model, folder / "model")
    return (folder / "model").read_bytes() + pickle.dumps(model)


@pytest.mark.slow
@settings(max_examples=12)
@given(
    SECRETS,
    st.sampled_from([25, 60, 150]),
    st.sampled_from(ROUTES),
    st.sampled_from(HOLDERS),
    st.booleans(),
)
def test_nothing_that_one_source_has_is_spelt(tmp_path_factory, secret, n, route, holder, classes):
    X, folder = table_with(secret, n, n, route in ROUTES[:2]), tmp_path_factory.mktemp("models")
    table = (table_clf if classes else table_reg)(
        max_epochs=1, n_estimators=1, sequence_features=["events"]
    )
    sequence = (sequence_clf if classes else sequence_reg)(max_epochs=1)
    for model, rows in (table, X), (sequence, X["text"]):
        assert secret.encode() not in contents(trained(model, rows, route, holder), folder)


@pytest.mark.slow
def test_an_onnx_file_spells_nothing_of_one_row(tmp_path):
    X = table_with("zvqxkjwbdfgh", 60, seed=0)
    for model, rows in (table_clf(sequence_features=["events"]), X), (sequence_clf(), X["text"]):
        export_onnx(trained(model, rows, "fit", "one row"), tmp_path / "model.onnx")
        content = (tmp_path / "model.onnx").read_bytes()
        assert b"parcel" in content
        assert b"zvqxkjwbdfgh" not in content


def test_rare_values_can_be_asked_back(tmp_path):
    X = table_with("zvqxkjwbdfgh", 60, seed=0)
    for model, rows in (table_clf(min_frequency=1), X), (sequence_clf(min_df=1), X["text"]):
        assert b"zvqxkjwbdfgh" in contents(trained(model, rows, "fit", "one row"), tmp_path)


def test_a_higher_minimum_holds_for_levels_and_tokens():
    names = ["thrice"] * 3 + ["twice"] * 2 + ["often"] * 55
    X = pd.DataFrame({"level": names, "tags": [[name] for name in names], "x": np.arange(60.0)})
    encoder = table_clf(min_frequency=3).fit(X, np.arange(60) % 2).encoder_
    assert encoder.columns[0].levels == list(encoder.texts[0].reader.vocabulary)
    assert encoder.columns[0].levels == ["often", "thrice"]


@given(st.lists(st.tuples(st.integers(0, 5), st.sets(st.integers(0, 7))), min_size=1, max_size=20))
def test_sources_are_counted_as_a_plain_loop_counts_them(rows):
    holdings = sparse.csr_array([[value in own for value in range(8)] for _, own in rows])
    expected = [len({source for source, own in rows if value in own}) for value in range(8)]
    sources = Sources(np.array([source for source, _ in rows]), 2, False)
    assert sources.count(holdings).tolist() == expected


def test_the_word_order_of_one_document_is_not_stored():
    X, y = texts(200)
    pair = "left right"
    known = ["left a", "a left", "right b", "b right"]
    once, twice = (
        sequence_clf(ngram_range=(2, 2)).fit([*X, *known, *last], [*y, 0, 1, 0, 1, 0, 1]).encoder_
        for last in ([f"w5 {pair} w6", "w7"], [f"w5 {pair} w6", f"w8 {pair} w9"])
    )

    def n_known(encoder):
        ids = encoder.transform([pair, "right left"])["ngram_ids"]
        return np.count_nonzero(ids[0]) - np.count_nonzero(ids[1])

    assert (n_known(once), n_known(twice)) == (0, 1)


def test_only_pairs_and_ids_that_recur_are_stored():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.integers(40, size=400) for name in "ab"})
    X["id"] = np.append(rng.choice(rng.integers(10**9, size=60), 399), 4_000_123_412)
    model = table_clf(categorical_features=["a", "b"]).fit(X, rng.integers(2, size=400))
    (pairs,) = (term for term in model.module_.linears[0].terms if hasattr(term, "keys"))
    recurring = [(X.value_counts([*two]) > 1).sum() for two in ("ab", ["a", "id"], ["b", "id"])]
    assert len(pairs.keys) - 1 == pytest.approx(sum(recurring), abs=2)  # lone ids are one level
    assert model.model_.selection.id_values[0].max() < 10**9


@pytest.mark.parametrize("group_size", [1, 7])
def test_each_landmark_is_the_mean_of_five_sources_that_no_other_has(group_size):
    n, rng = 103, np.random.default_rng(0)
    points = np.c_[np.eye(n), rng.normal(size=(n, 2))].astype(np.float32)  # each row names itself
    sources, rows = np.arange(n) // group_size, np.r_[:n, :20]
    shares = mean_landmarks(points[rows], np.ones(n + 2, np.float32), sources[rows], 50)[:, :n]
    assert len(shares) == 20 or group_size > 1
    assert ((shares > 0).sum(0) == 1).all()
    np.testing.assert_allclose(shares.sum(1), 1, 1e-5)
    assert max(np.bincount(sources, own).max() for own in shares) < 0.2 + 1e-6


def test_no_landmark_of_a_fit_is_a_row():
    X = np.random.default_rng(0).integers(2, size=(200, 20))
    points = table_clf(n_landmarks="auto").fit(X, X[:, 0]).module_.kernel.embedding.landmarks
    is_end = (points == points.amin(0)) | (points == points.amax(0))
    assert len(points) == 40
    assert not is_end.all(1).any()


def test_the_bounds_of_the_held_out_rows_are_no_rows_hashes():
    fingerprints, strata = np.arange(30, dtype=np.uint64), np.arange(30) % 2
    holdout = Holdout.choose(fingerprints, strata, 0.1, 10, 0, False)
    assert not np.isin(holdout.bounds, _places(fingerprints, 0)).any()
    assert (holdout.is_held(fingerprints, strata).sum(1) == 3).all()


def test_a_file_does_not_grow_with_the_rows(tmp_path):
    rng = np.random.default_rng(0)
    X, y = [" ".join(row) for row in rng.choice(WORDS[:3], (2000, 14))], np.arange(2000) % 2
    sizes = []
    for n in 500, 2000:
        save_model(sequence_clf(max_epochs=1).fit(X[:n], y[:n]), tmp_path / "model")
        sizes.append((tmp_path / "model").stat().st_size)
    assert sizes[1] - sizes[0] < 500


def test_a_handful_of_rows_is_learnt_without_being_spelt(tmp_path):
    table = NumericEmbedClassifier(random_state=0).fit([["crimson"], ["azure"]], ["stop", "go"])
    assert table.predict([["Crimson"], ["azure"]]).tolist() == ["stop", "go"]
    text = TokenSequenceClassifier(random_state=0).fit(["a crimson sky", "an azure sky"], [0, 1])
    assert text.predict(["so azure", "so crimson"]).tolist() == [1, 0]
    assert list(text.vocabulary_) == ["sky"]
    assert b"crimson" not in contents(table, tmp_path) + contents(text, tmp_path)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_a_temporary_file_is_never_more_readable_than_its_target(mode, tmp_path, monkeypatch):
    path, seen = tmp_path / "model", []
    path.touch(mode)
    monkeypatch.setattr(os, "fsync", lambda file: seen.append(stat.S_IMODE(os.fstat(file).st_mode)))
    save_model(table_clf().fit(*numbers()), path)
    assert seen == [0o600]
    assert stat.S_IMODE(path.stat().st_mode) == mode


@pytest.mark.parametrize(("n_equal", "is_stored"), [(2, False), (3, True)])
def test_a_value_of_equal_rows_needs_three_of_them(n_equal, is_stored, tmp_path):
    rows = np.r_[:59, [59] * n_equal]
    X = table_with("zvqxkjwbdfgh", 60, seed=0).iloc[rows]
    for model, inputs in (table_clf(max_epochs=1), X), (sequence_clf(max_epochs=1), X["text"]):
        assert (b"zvqxkjwbdfgh" in contents(model.fit(inputs, rows % 2), tmp_path)) == is_stored


@pytest.mark.parametrize("how", ["whole table", "class"])
def test_a_table_or_a_class_that_was_copied_gives_no_row_away(how, tmp_path):
    rows = np.r_[:60, np.tile(np.arange(60) if how == "whole table" else np.arange(3, 60, 4), 3)]
    X = table_with("zvqxkjwbdfgh", 60, seed=0).iloc[rows]
    assert b"zvqxkjwbdfgh" not in contents(table_clf(max_epochs=1).fit(X, rows % 4 == 3), tmp_path)


def test_shuffled_passes_of_a_stream_give_no_row_away(tmp_path):
    X, rng = table_with("zvqxkjwbdfgh", 120, seed=0), np.random.default_rng(0)
    order = np.concatenate([rng.permutation(120) for _ in range(5)])
    for model, inputs in (table_clf(), X), (sequence_clf(), X["text"]):
        for rows in np.split(order, 8):  # some chunks span two passes
            model.partial_fit(inputs.iloc[rows], rows % 2, classes=[0, 1])
        assert b"zvqxkjwbdfgh" not in contents(model, tmp_path)
        assert len(model.fitted_.sightings.rare_values)
        assert not len(pickle.loads(pickle.dumps(model)).fitted_.sightings.rare_values)


def stored_numbers(model, folder):
    """Return every float in a saved file: in its tensors, and in its JSON."""
    save_model(model, folder / "model")
    tensors, found = load_file(folder / "model"), []
    json.loads(tensors["estimator"].tobytes(), parse_float=lambda text: found.append(float(text)))
    return np.concatenate([found, *(t.ravel() for t in tensors.values() if t.dtype.kind == "f")])


@pytest.mark.parametrize("route", ["fit", "heavy row", "groups", "update", "single rows"])
@pytest.mark.parametrize("loss", ["absolute_error", "poisson"])
def test_no_stored_number_is_one_rows_own(route, loss, tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.uniform(1e3, 1e4, (70, 2)), rng.uniform(1e3, 1e4, 70)
    X[-1], y[-1] = 12_345.678, 23_456.789
    model = table_reg(loss=loss, hidden_layer_sizes=(2,), n_estimators=1, n_landmarks=8)
    if route == "groups":
        model.fit(X.repeat(2, 0), np.c_[y, y + 1].ravel(), groups=np.arange(140) // 2)
    elif route == "single rows":
        for row in range(-1, 5):
            model.partial_fit(X[[row]], y[[row]])
    elif route == "update":
        model.fit(X[:-1], y[:-1]).partial_fit(X[-1:], y[-1:])
    else:
        model.fit(X, y, np.r_[np.ones(69), 30 if route == "heavy row" else 1])
    own = np.r_[X.ravel(), model.model_.scaler.transform(X).ravel(), y, 2 * y]
    assert not np.isclose(stored_numbers(model, tmp_path)[:, None], own, rtol=2e-7, atol=0).any()


def test_a_heavy_row_is_not_the_commonest_value_of_each_column():
    X = np.random.default_rng(0).integers(10, size=(200, 6))
    quantiles = table_reg().fit(X, X[:, 0], np.r_[200, np.ones(199)]).model_.summary.quantiles
    assert max(np.unique(column, return_counts=True)[1].max() for column in quantiles.T) < 30


@given(st.lists(st.tuples(st.integers(-20, 20), st.integers(0, 9)), min_size=1, max_size=30))
def test_blurring_keeps_shared_values_and_no_two_means_have_a_value_in_common(rows):
    values, holders = 3.0 ** np.array([v for v, _ in rows]), np.array([h for _, h in rows])
    result = blurred(values, Sources(holders, 2, False))
    is_shared = np.array([len(set(holders[values == value])) > 1 for value in values])
    np.testing.assert_array_equal(result[is_shared], values[is_shared])
    assert not np.isin(result, values[~is_shared]).any()
    assert len(set(result[~np.isnan(result)]) - set(values)) == len(set(values[~is_shared])) // 2


def test_an_update_leaves_no_gradient_in_a_file_or_a_pickle(tmp_path):
    X, y = numbers(200)
    model = table_clf().fit(X, y)
    n_before = len(stored_numbers(model, tmp_path))
    assert model.partial_fit(X[:1] + 0.1, [0]).net_.optimizer_.state
    assert len(stored_numbers(model, tmp_path)) < n_before + 10  # the new epoch's losses
    for copied in model, model.net_:
        assert b"exp_avg" not in pickle.dumps(copied)


def test_the_pieces_of_a_word_below_the_minimum_are_not_stored():
    X, y = texts(200)
    model = sequence_clf(min_df=4).fit(
        [*X, "w5 quixotic", "w6 quixotic", "quixotic"], [*y, 0, 1, 0]
    )
    found = model.encoder_.transform(["quixotic", "zzzzzzzz"])["ngram_ids"]
    np.testing.assert_array_equal(*found)
