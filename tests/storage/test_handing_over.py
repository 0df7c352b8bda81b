"""A model works inside wrappers and the caller's settings, and its files say what is wrong."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import numbers, table_clf, table_reg
from matplotlib.figure import Figure
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sknumembed import explain, export_onnx, load_model, save_model
from sknumembed.plot import ExplanationDisplay, LossCurveDisplay

X, Y = numbers(60)


@pytest.fixture(scope="module")
def wrapped():
    """A threshold around a search around a Pipeline."""
    pipeline = make_pipeline(StandardScaler(), table_clf(max_epochs=1))
    search = GridSearchCV(pipeline, {}, cv=ShuffleSplit(1, random_state=0))
    return FixedThresholdClassifier(search, threshold=0.2).fit(9 * X, Y)


def test_the_estimator_inside_wrappers_is_explained(wrapped):
    scaler, model = wrapped.estimator_.best_estimator_
    expected = explain(model, scaler.transform(X[:2])).values
    prefit = FixedThresholdClassifier(FrozenEstimator(wrapped.estimator_))
    for outer in wrapped, wrapped.estimator_, prefit:
        np.testing.assert_array_equal(explain(outer, X[:2]).values, expected)
    LossCurveDisplay.from_estimator(wrapped, ax=Figure().subplots())
    ExplanationDisplay.from_estimator(wrapped, X[:2], row=0, ax=Figure().subplots())


@pytest.mark.parametrize("write", [save_model, export_onnx])
def test_a_refused_wrapper_is_told_what_to_pass_and_what_it_loses(wrapped, write, tmp_path):
    advice = r"estimator\.estimator_\.best_estimator_\[-1\], .* threshold .* the earlier steps"
    with pytest.raises(TypeError, match=advice):
        write(wrapped, tmp_path / "model")


def test_a_wrapper_that_changes_the_outputs_is_not_explained():
    model = TransformedTargetRegressor(table_reg(max_epochs=1), transformer=StandardScaler())
    with pytest.raises(TypeError, match=r"estimator\.regressor_, .* the transformation of y"):
        explain(model.fit(X, X[:, 0]), X)


def test_a_warning_points_at_the_users_call():
    pipeline = make_pipeline("passthrough", table_clf(max_epochs=1))
    with pytest.warns(UserWarning, match="two ways") as caught:
        pipeline.fit([["1,200"], ["3,400"]], [0, 1])
    assert [warning.filename for warning in caught] == [__file__]


def test_the_callers_autocast_changes_nothing():
    def run():
        model = table_clf(max_epochs=1, n_landmarks=8).fit(X, Y)
        return model.predict_proba(X), explain(model, X[:1]).values

    with torch.autocast("cpu"):
        found = run()
        assert torch.is_autocast_enabled("cpu")
    np.testing.assert_equal(found, run())


def test_a_file_that_is_replaced_while_it_is_loaded_gives_the_old_model(tmp_path, monkeypatch):
    old, new = (table_clf(max_epochs=1).fit(X, y) for y in (Y, 1 - Y))
    save_model(old, path := tmp_path / "model")
    read_bytes = Path.read_bytes

    def read_and_replace(self):
        content = read_bytes(self)
        save_model(new, path)
        return content

    monkeypatch.setattr(Path, "read_bytes", read_and_replace)
    np.testing.assert_array_equal(load_model(path).predict_proba(X), old.predict_proba(X))
