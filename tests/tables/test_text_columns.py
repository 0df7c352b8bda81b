"""Free text, dirty names and codes among the columns of a table."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import (
    assert_onnx_agrees,
    assert_same,
    assert_survives_saving,
    run_code,
    table_clf,
    table_reg,
)
from sklearn.metrics import log_loss

from sknumembed.encoding import _texts

FILLER = [
    "the",
    "parcel",
    "came",
    "on",
    "monday",
    "with",
    "our",
    "order",
    "box",
    "and",
    "it",
    "was",
]


def sentences(keywords, rng):
    return [" ".join(rng.permutation([*rng.choice(FILLER, 7), word])) for word in keywords]


def remarks(n=200, seed=0, words=("broken", "lovely")):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    columns = {
        "amount": rng.normal(size=n),
        "remark": sentences(np.array(words)[y], rng),
        "shop": rng.choice(["north", "south"], n),
    }
    return pd.DataFrame(columns), y


def read_as_words(model):
    return [model.encoder_.columns[text.column].name for text in model.encoder_.texts]


@pytest.fixture(scope="module")
def fitted():
    X, y = remarks()
    X["title"] = sentences(["hello"] * len(X), np.random.default_rng(1))
    X.loc[::20, "title"] = None
    return table_clf().fit(X, y), X


def test_text_is_found_and_other_strings_are_not():
    rng, n = np.random.default_rng(0), 200
    X, y = remarks(n)
    X["chinese"] = ["".join(rng.choice(list("今天的饭很好吃送得太慢了"), 9)) for _ in range(n)]
    X["code"] = [f"AB-{i}x" for i in rng.integers(60, size=n)]
    X["user"] = [f"user {i}" for i in rng.integers(60, size=n)]
    X["answer"] = rng.choice(["I agree with this very much indeed, thank you", "Not at all"], n)
    X["declared"] = X["remark"].str[:8].astype("category")
    clf = table_clf(max_epochs=1).fit(X, y)
    assert [name for name, kind in clf.column_kinds_.items() if kind == "text"] == [
        "remark",
        "chinese",
    ]
    assert read_as_words(clf) == ["remark", "chinese"]


@pytest.mark.parametrize(
    "choice", [["shop"], [2], [False, False, True], np.array([2]), pd.Index(["shop"])]
)
def test_text_features_overrides_the_choice(choice):
    X, y = remarks(40)
    X["remark"] = X["remark"].str[:3]
    clf = table_clf(max_epochs=1, text_features=choice).fit(X, y)
    assert clf.column_kinds_ == {"amount": "numeric", "remark": "categorical", "shop": "text"}


def test_without_text_features_sentences_are_levels():
    X, y = remarks()
    with pytest.warns(UserWarning, match="'remark'.*identifier"):
        clf = table_clf(max_epochs=1, text_features=None).fit(X, y)
    assert clf.column_kinds_["remark"] == "categorical"
    assert clf.encoder_.transform(X).shape == X.shape


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"text_features": ["remarks"]}, "text_features holds 'remarks'"),
        ({"text_features": "remark"}, "text_features"),
        ({"text_features": [True]}, "needs 3 entries"),
        ({"text_features": [1], "categorical_features": [1]}, "'remark' is in both"),
    ],
)
def test_bad_text_features(params, message):
    with pytest.raises(ValueError, match=message):
        table_clf(**params).fit(*remarks(20))


@pytest.mark.parametrize("backbone", ["mlp", "transformer"])
def test_a_keyword_interacts_with_a_number(backbone):
    X, is_lovely = remarks(900)
    y = is_lovely ^ (X["amount"] > 0)
    clf = table_clf(backbone=backbone, max_epochs=15, n_estimators=2).fit(X[:600], y[:600])
    assert clf.score(X[600:], y[600:]) > 0.9


def test_an_unseen_spelling_lands_near_its_kin():
    rng = np.random.default_rng(0)
    pay = {"engineer": 90, "cleaner": 30, "accountant": 60}
    grades = [f"{a} {b}" for a in ("senior", "junior", "chief") for b in FILLER[:5]]
    jobs = rng.choice(list(pay), 400)
    X = pd.DataFrame({"title": [f"{rng.choice(grades)} {job}" for job in jobs]})
    reg = table_reg(max_epochs=15).fit(X, [pay[job] + rng.normal() for job in jobs])
    assert reg.column_kinds_ == {"title": "categorical"}
    new = pd.DataFrame({"title": ["senior enginer", "Cleaners", "chief acountant"]})
    # An unknown level would get the mean, 60. "enginer" keeps four of its kin's seven pieces.
    engineer, cleaner, accountant = reg.predict(new)
    assert 70 < engineer < 100
    assert 15 < cleaner < 45
    assert 55 < accountant < 65


@pytest.mark.filterwarnings("ignore:.*looks like an identifier")
def test_codes_identifiers_and_idle_text_do_no_harm():
    rng, n = np.random.default_rng(0), 2000
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    y = X["a"] + X["b"] + rng.logistic(size=n) / 2 > 0
    noisy = X.assign(
        key=[f"K{rng.bytes(8).hex()}" for _ in range(n)],
        code=[f"N{i}X" for i in rng.integers(300, size=n)],
        remark=sentences(["hello"] * n, rng),
    )
    plain, with_noise = (
        log_loss(y[800:], table_clf(max_epochs=10).fit(T[:800], y[:800]).predict_proba(T[800:]))
        for T in (X, noisy)
    )
    assert with_noise < 1.06 * plain


def test_missing_and_empty_cells():
    X, y = remarks()
    X.loc[:39, "remark"], y[:40] = [None, "", "  ", np.nan] * 10, 1
    clf = table_clf(max_epochs=10).fit(X, y)
    assert clf.predict(X[:4]).tolist() == [1] * 4
    for blank in None, np.nan, "", pd.NA:
        assert_same(clf.predict_proba(X[:1].assign(remark=blank)), clf.predict_proba(X[:1]))
    for odd in "?!", "never seen", "\ud800", 7:
        assert np.isfinite(
            clf.predict_proba(X[:2].assign(remark=pd.Series([odd] * 2, dtype=object)))
        ).all()


def test_a_text_column_that_starts_empty():
    X, y = remarks()
    clf = table_clf(text_features=["remark"]).partial_fit(X.assign(remark=None), y, classes=[0, 1])
    for _ in range(15):
        clf.partial_fit(X, y)
    assert clf.score(*remarks(seed=1)) > 0.9


def test_a_stream_finds_text_in_its_first_row():
    assert table_clf().partial_fit(*remarks(1), [0, 1]).column_kinds_["remark"] == "text"


def test_rows_of_weight_zero_leave_no_trace():
    (X, y), (other, wrong) = remarks(100), remarks(50, 1, ("lovely", "dreadful"))
    weights = np.repeat([1, 0], [100, 50])
    both = table_clf().fit(pd.concat([X, other]), np.r_[y, wrong], weights)
    assert_same(both.predict_proba(other), table_clf().fit(X, y).predict_proba(other))


def test_weights_decide_between_rows_that_disagree():
    X, y = remarks(400)
    is_heavy = np.arange(400) % 2 == 0
    clf = table_clf(max_epochs=10).fit(X, np.where(is_heavy, y, 1 - y), np.where(is_heavy, 1, 0.03))
    assert clf.score(*remarks(seed=1)) > 0.9


def test_partial_fit_learns_new_words_and_keeps_the_old(tmp_path):
    clf, new_words = table_clf(), ("faulty", "superb")
    for seed in range(12):
        clf.partial_fit(*remarks(100, seed, new_words) if seed > 5 else remarks(100, seed), [0, 1])
        if seed == 5:
            clf = assert_survives_saving(clf, remarks()[0], tmp_path)
    assert clf.score(*remarks(seed=20, words=new_words)) > 0.9
    assert clf.score(*remarks(seed=20)) > 0.9


def test_transform_names_each_column_of_a_text(fitted):
    clf, X = fitted
    names, vectors = clf.get_feature_names_out(), clf.transform(X)
    assert len(set(names)) == vectors.shape[1]
    assert list(dict.fromkeys(name.split("_")[0] for name in names)) == list(X)
    changed = (clf.transform(X.assign(remark="lovely box")) != vectors).any(0)
    # Scores come from the copy of the linear path that the whole row chooses.
    assert {name.split("_")[0] for name in names[changed] if "_score" not in name} == {"remark"}


def test_a_row_does_not_depend_on_its_neighbours(fitted):
    clf, X = fitted
    np.testing.assert_array_equal(clf.predict_proba(X[3:4]), clf.predict_proba(X[::-1])[-4:-3])


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda X: X[::-1]])
def test_containers_and_row_order_give_the_same_model(convert):
    X, y = remarks(80)
    X.loc[::9, "remark"] = None
    other = convert(X)
    clf = table_clf().fit(other, y[::-1] if isinstance(other, pd.DataFrame) else y)
    expected = table_clf().fit(X, y)
    assert_same(clf.predict_proba(other), expected.predict_proba(other))
    assert_same(clf.predict_proba(X), expected.predict_proba(X))


def test_saving(fitted, tmp_path):
    clf, X = fitted
    loaded = assert_survives_saving(clf, X.assign(title="unseen words"), tmp_path)
    assert loaded.column_kinds_ == clf.column_kinds_
    assert_same(loaded.transform(X), clf.transform(X))


@pytest.mark.slow
def test_onnx_at_any_shape_and_without_torch(fitted, tmp_path):
    clf, X = fitted
    batches = [X, X[:1], X[:2].assign(remark=None, title=""), X[:3].assign(title=" ".join(FILLER))]
    assert_onnx_agrees(clf, batches, tmp_path)
    code = """
        import json, sys
        import onnxruntime
        from sknumembed.encoding import TableEncoder
        session = onnxruntime.InferenceSession("model.onnx")
        metadata = session.get_modelmeta().custom_metadata_map
        encoder = TableEncoder.from_dict(json.loads(metadata["encoder"]))
        proba = session.run(None, {"X": encoder.transform(json.loads(sys.argv[1]))})[0]
        print(json.dumps([proba.tolist(), "torch" in sys.modules]))
    """
    proba, used_torch = json.loads(run_code(code, X[:5].to_json(orient="records"), cwd=tmp_path))
    np.testing.assert_allclose(proba, clf.predict_proba(X[:5]), atol=1e-4)
    assert not used_torch


@pytest.mark.exhaustive
def test_onnx_of_a_transformer_after_new_words(tmp_path):
    clf = table_clf(backbone="transformer").fit(*remarks())
    X, y = remarks(words=("faulty", "superb"))
    assert_onnx_agrees(clf.partial_fit(X, y), [X, X[:1]], tmp_path)


def test_limits_name_the_column(fitted, monkeypatch):
    clf, X = fitted
    long = X[:20].assign(remark=[*X["remark"][:19], "a " * 500_001])
    with pytest.raises(ValueError, match="cell in column 'remark' is 1,000,00.*limit"):
        clf.predict(long)
    with pytest.raises(ValueError, match="cell in column 'remark'"):
        table_clf().fit(long, np.arange(20) % 2)
    monkeypatch.setattr(_texts, "MAX_TEXT_CHARACTERS", 1000)
    with pytest.raises(ValueError, match="characters in column 'remark'.*partial_fit"):
        table_clf().fit(*remarks())
