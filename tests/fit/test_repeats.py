"""A row is one observation, and its weight says how much it counts."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    CLASSIFIERS,
    ESTIMATORS,
    assert_same,
    known_fault,
    numbers,
    outputs,
    sequence_reg,
    table_clf,
    table_reg,
)
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, r2_score

from sknumembed import (
    NumericEmbedClassifier,
    NumericEmbedRegressor,
    TokenSequenceClassifier,
    TokenSequenceRegressor,
    load_model,
    save_model,
)

each_estimator = pytest.mark.parametrize(("make", "data"), ESTIMATORS)
each_classifier = pytest.mark.parametrize(("make", "data"), CLASSIFIERS)


def noisy_labels(n, seed=0, level=-1.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    return X, (rng.random(n) < expit(1.2 * X[:, 0] + level)).astype(int)


@each_estimator
def test_rounding_the_weights_hardly_changes_the_model(make, data):
    X, y = data(200)
    weights = np.random.default_rng(0).uniform(1, 3, 200)
    exact, rounded = (outputs(make().fit(X, y, w), X) for w in (weights, weights.round(2)))
    assert np.abs(exact - rounded).mean() < 0.01


@pytest.mark.parametrize("choices", [[1.0, 1.1], np.arange(70, 130) / 100, [1, 2, 3]])
def test_round_weights_do_not_make_random_labels_learnable(choices):
    rng = np.random.default_rng(0)
    X, y = rng.random((240, 4)), rng.integers(2, size=240)
    clf = NumericEmbedClassifier(random_state=0).fit(X, y, rng.choice(choices, 240))
    assert clf.score(X, y) < 0.8


@each_estimator
def test_rows_of_weight_zero_are_removed(make, data):
    X, y = data(160)
    weights = np.random.default_rng(0).integers(0, 4, 160)
    kept = np.random.default_rng(1).permutation(np.flatnonzero(weights))
    np.testing.assert_array_equal(
        outputs(make().fit(X, np.where(weights, y, 1 - y), weights), X),
        outputs(make().fit(X[kept], y[kept], weights[kept]), X),
    )


@pytest.mark.parametrize("factor", [2, 10.5, 1e-3])
@pytest.mark.parametrize("weights", [1, [1, 2, 5], [0.3, 1.7, np.pi]])
def test_a_common_factor_changes_nothing_where_rows_and_levels_repeat(factor, weights):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.integers(2, size=300), "b": pd.Categorical(rng.zipf(1.5, 300))})
    y, weights = rng.integers(2, size=300), np.resize(weights, 300)
    assert_same(*(table_clf().fit(X, y, f * weights).predict_proba(X) for f in (1, factor)))


@each_estimator
def test_among_few_rows_whole_weights_equal_copies(make, data):
    X, y = data(16)
    counts = np.arange(16) % 4
    rows = np.random.default_rng(0).permutation(np.arange(16).repeat(counts))
    assert_same(outputs(make().fit(X, y, counts), X), outputs(make().fit(X[rows], y[rows]), X))


def whole_weights(kind, y, rng):
    """Return weights that say nothing about new rows, unless they are a class's."""
    return {
        "small": rng.integers(1, 8, len(y)),
        "large": rng.integers(50, 500, len(y)),
        "bootstrap": rng.poisson(1, len(y)),
        "class": 1 + 13 * y,
        "one heavy": np.r_[40, np.ones(len(y) - 1, int)],
    }[kind]


def loss_over_a_peers(kind, as_copies, with_id, peer=LogisticRegression):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3500, 4))
    y = (rng.random(3500) < expit(1.2 * x[:, 0] - 1.5)).astype(int)
    X, weights = pd.DataFrame(x).rename(columns=str), whole_weights(kind, y[:500], rng)
    if with_id:
        X["id"] = [f"u{i}" for i in range(3500)]
    rows = np.arange(500).repeat(weights if as_copies else 1)
    ours = NumericEmbedClassifier(random_state=0)
    ours.fit(X.iloc[rows], y[rows], None if as_copies else weights)
    plain = peer().fit(x[:500], y[:500], weights)
    loss, plain_loss = (
        log_loss(y[500:], proba, sample_weight=1 + 13 * y[500:] * (kind == "class"))
        for proba in (ours.predict_proba(X[500:]), plain.predict_proba(x[500:]))
    )
    return loss / plain_loss


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*looks like an identifier")
@pytest.mark.parametrize(
    ("kind", "with_id"),
    [
        ("small", False),
        ("large", True),
        ("bootstrap", True),
        ("class", False),
        ("one heavy", False),
    ],
)
def test_whole_weights_are_near_weighted_logistic_regression(kind, with_id):
    assert loss_over_a_peers(kind, False, with_id) < 1.15


@pytest.mark.parametrize(
    ("kind", "with_id"), [("small", False), ("class", True), ("one heavy", False)]
)
@pytest.mark.filterwarnings("ignore:.*looks like an identifier")
def test_copied_rows_are_near_logistic_regression(kind, with_id):
    assert loss_over_a_peers(kind, True, with_id) < 1.15


@pytest.mark.parametrize(
    ("kind", "with_id"),
    [
        pytest.param(
            "large",
            False,
            marks=[
                pytest.mark.exhaustive,
                known_fault(
                    "hundreds of copies of a row outweigh the inputs that are held out whole"
                ),
            ],
        ),
        ("bootstrap", False),
        ("bootstrap", True),
    ],
)
@pytest.mark.filterwarnings("ignore:.*looks like an identifier")
def test_copies_that_look_like_repeats_do_less_harm_than_to_boosted_trees(kind, with_id):
    assert loss_over_a_peers(kind, True, with_id, HistGradientBoostingClassifier) < 1


def test_a_weighted_questionnaire_is_near_logistic_regression():
    rng = np.random.default_rng(2)
    answers = rng.random((3500, 10)) < np.linspace(0.3, 0.7, 10)
    y = rng.random(3500) < expit(answers[:, :3] @ [1.6, -1.2, 0.8] - 0.4)
    stands_for = rng.integers(20, 900, 500)
    ours, plain = (
        log_loss(y[500:], m.fit(answers[:500], y[:500], stands_for).predict_proba(answers[500:]))
        for m in (NumericEmbedClassifier(random_state=0), LogisticRegression())
    )
    assert ours < plain + 0.04


@pytest.mark.parametrize("make", [table_clf, table_reg])
def test_an_input_that_was_seen_gets_the_answer_of_its_neighbour(make):
    X, y = noisy_labels(60)
    model = make().fit(X.repeat(6, 0), y.repeat(6))
    np.testing.assert_allclose(outputs(model, X), outputs(model, X + 1e-6), atol=0.01)


@pytest.mark.parametrize("levels", [None, [0.2, 0.5, 0.9]])
@pytest.mark.slow
def test_inputs_that_recur_get_their_median_and_quantiles(levels):
    rng = np.random.default_rng(0)
    route, typical = rng.integers(12, size=3000), np.linspace(5, 30, 12)
    minutes = typical[route] * rng.lognormal(0, 1, 3000)  # the mean is 1.65 times the median
    X = pd.DataFrame({"route": pd.Categorical(route)})
    loss = {"loss": "quantile", "quantile": levels} if levels else {"loss": "absolute_error"}
    reg = NumericEmbedRegressor(random_state=0, **loss).fit(X, minutes)
    expected = [np.quantile(minutes[route == r], levels or 0.5) for r in range(12)]
    errors = np.log(reg.predict(X) / np.array(expected)[route])
    assert np.abs(errors).mean(0).max() < 0.15


@pytest.mark.parametrize("is_noisy", [False, True])
@pytest.mark.parametrize(
    ("n_shops", "n_each", "columns"),
    [
        (15, 60, ["lat", "lon"]),
        (80, 30, ["lat", "lon"]),
        (80, 30, ["shop", "lat"]),
        (300, 8, ["shop"]),
        (300, 8, ["shop", "lat"]),
    ],
)
@pytest.mark.exhaustive
def test_a_label_that_the_shop_decides_is_learnt(n_shops, n_each, columns, is_noisy):
    rng, n = np.random.default_rng(0), n_shops * n_each
    shops = pd.DataFrame(rng.normal(size=(n_shops, 2)), columns=["lat", "lon"])
    shops["shop"], effect = [f"s{i}" for i in range(n_shops)], 1.5 * rng.normal(size=n_shops)
    shop = rng.permutation(2 * n) % n_shops
    X, y = shops[columns].iloc[shop], effect[shop] + is_noisy * rng.logistic(size=2 * n) > 0
    shares = pd.Series(y[:n]).groupby(shop[:n]).mean().reindex(shop[n:], fill_value=0.5)
    ours = NumericEmbedClassifier(random_state=0).fit(X[:n], y[:n]).score(X[n:], y[n:])
    assert ours > np.mean((shares > 0.5) == y[n:]) - (0.04 if "shop" in columns else 0.07)


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.slow
def test_a_number_that_the_shop_decides_is_learnt(noise):
    rng = np.random.default_rng(0)
    shop, effect = rng.integers(60, size=4000), rng.normal(size=60)
    X = pd.DataFrame({"shop": pd.Categorical(shop), "size": rng.random(60)[shop]})
    y = effect[shop] + noise * rng.normal(size=4000)
    score = NumericEmbedRegressor(random_state=0).fit(X[:2000], y[:2000]).score(X[2000:], y[2000:])
    assert score > r2_score(y[2000:], effect[shop[2000:]]) - 0.04


@pytest.fixture(scope="module", params=["one-hot", "text"])
def chance_of_each_shops_label(request, tmp_path_factory):
    """Only a bag of features tells the 700 shops apart. Training sees the first 600."""
    shops = sparse.eye_array(700, format="csr")
    if request.param == "text":
        shops = np.array([[f"the shop at number {i} of the high street"] for i in range(700)], "O")
    labels, rows = np.random.default_rng(0).integers(0, 2, 700), np.arange(600).repeat(10)
    path = tmp_path_factory.mktemp("shops") / "model"
    save_model(table_clf(embedding="auto").fit(shops[rows], labels[rows]), path)
    return load_model(path).predict_proba(shops)[np.arange(700), labels]


def test_shops_that_only_a_bag_tells_apart_are_learnt(chance_of_each_shops_label):
    assert chance_of_each_shops_label[:600].min() > 0.95


def test_unseen_shops_get_about_the_base_rate(chance_of_each_shops_label):
    assert chance_of_each_shops_label[600:] == pytest.approx(0.5, abs=0.25)


def test_equal_rows_are_validated_unless_groups_keep_them_together():
    shop = np.arange(50).repeat(12)
    X, y = pd.DataFrame({"shop": pd.Categorical(shop)}), np.random.default_rng(0).random(50) < 0.5
    by_row, by_shop = (table_clf().fit(X, y[shop], groups=groups) for groups in (None, shop))
    assert -max(by_row.validation_scores_) < 0.2
    assert -max(by_shop.validation_scores_) > 0.6


@each_classifier
def test_three_ways_to_weigh_a_class_give_one_model(make, data):
    X, y = data()
    expected = make(class_weight={1: 14}).fit(X, y).predict_proba(X)
    rows = np.arange(len(y)).repeat(1 + 13 * y)
    assert_same(make().fit(X, y, 1 + 13 * y).predict_proba(X), expected)
    assert np.abs(make().fit(X[rows], y[rows]).predict_proba(X) - expected).mean() < 0.05
    halves = make(class_weight={1: 14.5}).fit(X, y), make().fit(X, y, 1 + 13.5 * y)
    assert_same(*(clf.predict_proba(X) for clf in halves))


def test_a_class_that_was_drawn_again_at_random_is_not_learnt_by_heart():
    (X, y), (X_new, y_new) = noisy_labels(900, level=-3), noisy_labels(6000, 1, level=-3)
    drawn = np.random.default_rng(0).choice(np.flatnonzero(y), 900 - 2 * y.sum())
    rows, worth = np.r_[:900, drawn], np.where(y_new, 1 / y.mean() - 1, 1)
    ours, plain = (
        log_loss(y_new, model.fit(X[rows], y[rows]).predict_proba(X_new), sample_weight=worth)
        for model in (NumericEmbedClassifier(random_state=0), LogisticRegression())
    )
    assert ours < 1.1 * plain


@pytest.mark.exhaustive
@pytest.mark.parametrize("n_rows", [10, 20, 35, 49, 50])
def test_few_rows_are_near_logistic_regression(n_rows):
    losses = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(1000, 5))
        y = np.r_[0, 1, rng.random(998) < expit(2 * X[2:, 0] + 2 * X[2:, 1])]
        models = NumericEmbedClassifier(random_state=0), LogisticRegression()
        probas = (m.fit(X[:n_rows], y[:n_rows]).predict_proba(X[50:]) for m in models)
        losses.append([log_loss(y[50:], proba) for proba in probas])
    ours, plain = np.mean(losses, axis=0)
    assert ours < 1.15 * plain


def test_bagging_with_a_class_of_one_row():
    X, _ = numbers(30)
    bagging = BaggingClassifier(table_clf(), n_estimators=6, random_state=0)
    assert bagging.fit(X, np.arange(30) == 7).predict_proba(X)[:, 1].mean() < 0.3


def test_blank_forms_with_both_answers_are_observations_and_no_copies():
    """Merged, they would be two heavy rows that contradict each other, and decide every epoch."""
    X, y = numbers(1300)
    X[:60], y[:60] = -9, np.arange(60) % 3 == 0
    model = table_clf(max_epochs="auto").fit(X[:1000], y[:1000])
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(1 / 3, abs=0.1)
    assert log_loss(y[1000:], model.predict_proba(X[1000:])) < 0.1


def catalogue(kind, n, rng):
    """Return `n` different inputs, of which nothing tells the target but the input itself."""
    if kind == "answers":
        return rng.random((n, 25)) < 0.4
    if kind == "products":
        return np.array([[f"P-{i}", rng.integers(500) / 10] for i in range(n)], object)
    return np.array([" ".join(f"w{i}" for i in row) for row in rng.integers(700, size=(n, 4))])


@pytest.mark.parametrize(
    ("kind", "estimator"),
    [
        ("products", NumericEmbedRegressor),
        ("answers", NumericEmbedClassifier),
        ("messages", TokenSequenceClassifier),
        pytest.param("messages", TokenSequenceRegressor, marks=pytest.mark.slow),
    ],
)
def test_rows_that_recur_with_their_target_are_learnt(kind, estimator):
    rng = np.random.default_rng(0)
    X, y = catalogue(kind, 120, rng), rng.integers(4, size=120)
    past, future = rng.integers(120, size=(2, 1200))
    assert estimator(random_state=0).fit(X[past], y[past]).score(X[future], y[future]) > 0.9


@pytest.mark.parametrize("kind", ["levels", "tags", "documents"])
@pytest.mark.parametrize("noise", [0, 0.2])
def test_a_stream_learns_what_comes_once_in_each_chunk(kind, noise):
    rng = np.random.default_rng(0)
    names, effects = np.array([f"n{i}x" for i in range(150)]), rng.normal(size=150)
    X = names if kind == "documents" else pd.DataFrame({"name": pd.Categorical(names)})
    X = pd.DataFrame({"name": [[name] for name in names]}) if kind == "tags" else X
    model = sequence_reg() if kind == "documents" else table_reg()
    for _ in range(30):
        rows = rng.choice(150, 60, replace=False)
        chunk = X[rows] if kind == "documents" else X.iloc[rows]
        model.partial_fit(chunk, effects[rows] + noise * rng.normal(size=60))
    assert model.score(X, effects) > 0.6
