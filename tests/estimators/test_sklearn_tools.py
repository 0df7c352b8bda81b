"""The estimators inside scikit-learn's tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import (
    CLASSIFIERS,
    ESTIMATORS,
    assert_same,
    frame,
    id_lists,
    numbers,
    outputs,
    sequence_clf,
    table_clf,
    texts,
)
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

each_classifier = pytest.mark.parametrize(("make", "data"), CLASSIFIERS)


@pytest.mark.exhaustive
@each_classifier
def test_cross_validation_and_parallel_search(make, data):
    X, y = data()
    assert cross_val_score(make(), X, y, cv=3).mean() > 0.8
    grid = {"embed_dim": [2, 5]}
    serial, parallel = (GridSearchCV(make(), grid, cv=2, n_jobs=n).fit(X, y) for n in (1, 2))
    assert_same(parallel.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"])
    assert serial.best_estimator_.auto_params_["embed_dim"] == serial.best_params_["embed_dim"]


@each_classifier
def test_meta_estimators_and_embeddings_as_features(make, data):
    models = [
        CalibratedClassifierCV(make(), cv=2),
        StackingClassifier([("ours", make())], cv=2),
        make_pipeline(make(max_epochs=30), LogisticRegression()),
    ]
    for model in models:
        assert model.fit(*data()).score(*data(seed=1)) > 0.8


def test_behind_a_column_transformer():
    X, y = frame(400)
    X["note"], words_y = texts(400)
    one_hot = make_column_transformer(
        (OneHotEncoder(), ["job", "visits"]), ("passthrough", ["amount"]), sparse_threshold=1
    )
    assert make_pipeline(one_hot, table_clf(max_epochs=10)).fit(X, y).score(X, y) > 0.85
    pick = make_column_transformer(("passthrough", ["note"]))
    assert make_pipeline(pick, sequence_clf()).fit(X, words_y).score(X, words_y) > 0.9


def test_inside_a_column_transformer():
    X, _ = frame()
    X["note"], y = texts()
    both = make_column_transformer((sequence_clf(), "note"), (table_clf(), ["job", "amount"]))
    features = both.set_output(transform="pandas").fit_transform(X, y)
    embed = [f"embed{i}" for i in range(4)]
    assert [name.split("__")[1] for name in features] == [
        "score0",
        *(f"topic{i}" for i in range(16)),
        *(f"job_{part}" for part in embed),
        *(f"amount_{part}" for part in ["value", *embed, "missing"]),
    ]
    assert features.iloc[:, -1].tolist() == X["amount"].isna().tolist()
    assert len(features.iloc[:, 17:21].drop_duplicates()) == 3


@pytest.mark.parametrize("make", [table_clf, sequence_clf])
def test_inspection(make):
    X = pd.DataFrame(
        {"signal": np.resize([1.0, 2.0, 6.0, 7.0], 120), "noise": np.resize([3.0, 4.0, 5.0], 120)}
    )
    y = X["signal"] > 2
    clf = make(max_epochs=10).fit(X, y)
    signal, noise = permutation_importance(clf, X, y, random_state=0).importances_mean
    assert signal > 0.3 > 0.01 > noise
    low, *_, high = partial_dependence(clf, X, ["signal"])["average"][0]
    assert low < 0.2 < 0.8 < high


@pytest.mark.parametrize(("make", "data"), ESTIMATORS)
def test_metadata_routing_of_weights(make, data):
    X, y = data()
    weights, train = np.arange(120) % 3, np.arange(80)
    with sklearn.config_context(enable_metadata_routing=True):
        model = make().set_fit_request(sample_weight=True)
        result = cross_validate(
            make_pipeline(FunctionTransformer(), model),
            X,
            y,
            cv=[(train, np.arange(80, 120))],
            scoring=get_scorer("r2").set_score_request(sample_weight=True),
            params={"sample_weight": weights},
            return_estimator=True,
        )
    direct = make().fit(X[train], y[train], weights[train])
    assert_same(outputs(result["estimator"][0], X), outputs(direct, X))


@pytest.mark.parametrize(("make", "data"), ESTIMATORS)
def test_clone_and_pickle(make, data):
    X, y = data()
    model = make().fit(X, y)
    assert not hasattr(clone(model), "n_iter_")
    unpickled = pickle.loads(pickle.dumps(model))
    assert unpickled.net_.module_ is unpickled.module_
    for copy in clone(model).fit(X, y), unpickled:
        np.testing.assert_array_equal(outputs(copy, X), outputs(model, X))


@pytest.mark.parametrize(("make", "data"), [(table_clf, numbers), (sequence_clf, id_lists)])
def test_a_pickle_holds_no_rows(make, data):
    sizes = []
    for n in 3000, 12_000:
        params = {"n_bins": 8} if make is table_clf else {"ngram_range": (1, 1)}
        model = make(max_epochs=1, batch_size=n // 4, **params).fit(*data(n))
        sizes.append(len(pickle.dumps(model)))
    assert sizes[1] - sizes[0] < 500


@pytest.mark.parametrize(("make", "data"), ESTIMATORS)
@pytest.mark.parametrize("request_", ["unset", False, True, "site"])
def test_groups_reach_fit_only_if_it_asks_for_them(make, data, request_):
    (X, y), groups = data(), np.arange(120) % 12
    params = {"groups": groups} | ({"site": groups // 2} if request_ == "site" else {})
    with sklearn.config_context(enable_metadata_routing=True):
        model = make() if request_ == "unset" else make().set_fit_request(groups=request_)
        result = cross_validate(
            model, X, y, cv=GroupKFold(2), params=params, return_estimator=True, return_indices=True
        )
    train = result["indices"]["train"][0]
    given = {True: groups[train], "site": groups[train] // 2}.get(request_)
    direct = make().fit(X[train], y[train], groups=given)
    assert_same(outputs(result["estimator"][0], X), outputs(direct, X))


@each_classifier
@pytest.mark.parametrize("is_routed", [False, True])
def test_a_search_takes_groups_for_its_splitter_and_weights_for_fit(make, data, is_routed):
    (X, y), groups, weights = data(), np.arange(120) % 12, 1 + np.arange(120) % 5
    with sklearn.config_context(enable_metadata_routing=is_routed):
        model = make()
        if is_routed:
            model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        search = GridSearchCV(model, {"max_epochs": [2]}, cv=GroupKFold(2), error_score="raise")
        search.fit(X, y, groups=groups, sample_weight=weights)
    assert_same(search.predict_proba(X), make(max_epochs=2).fit(X, y, weights).predict_proba(X))


@each_classifier
def test_a_pipeline_routes_and_transforms_the_validation_data(make, data):
    (X, y), (X_val, y_val), weights = data(), data(40, seed=1), 1 + np.arange(40) % 3
    validation = {"X_val": X_val, "y_val": y_val, "sample_weight_val": weights}
    with sklearn.config_context(enable_metadata_routing=True):
        model = make().set_fit_request(**dict.fromkeys(validation, True))
        tripled = FunctionTransformer(lambda X: 3 * X if X.ndim == 2 else X + " end")
        pipeline = make_pipeline(tripled, model, transform_input=["X_val"]).fit(X, y, **validation)
    direct = make().fit(tripled.transform(X), y, **validation | {"X_val": tripled.transform(X_val)})
    assert pipeline[-1].validation_scores_ == direct.validation_scores_


@each_classifier
def test_a_meta_estimator_routes_weights_to_partial_fit(make, data):
    (X, y), weights = data(), 1 + np.arange(120) % 5
    with sklearn.config_context(enable_metadata_routing=True):
        wrapper = OneVsRestClassifier(make().set_partial_fit_request(sample_weight=True))
        wrapper.partial_fit(X, y, classes=[0, 1], sample_weight=weights)
    direct = make().partial_fit(X, y, classes=[0, 1], sample_weight=weights)
    assert_same(wrapper.predict_proba(X), direct.predict_proba(X))
