"""Pickle, joblib and skops store an estimator as the bytes of its saved file."""

import copy
import io
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
import skops.io
import torch
from helpers import frame, numbers, outputs, sequence_clf, table_clf, texts
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, ShuffleSplit, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import EarlyStopping, LRScheduler

from sknumembed import NumericEmbedClassifier, TokenEmbedder, save_model
from sknumembed._storage.legacy.migrations import FORMAT_VERSION

SPLIT = ShuffleSplit(1, test_size=0.3, random_state=0)


def again(model):
    return pickle.loads(pickle.dumps(model))


def classes_in(content):
    """Return the names of the classes and functions that a pickle refers to."""
    found = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(name)
            return super().find_class(module, name)

    Reader(io.BytesIO(content)).load()
    return found


def test_skops_stores_a_tuned_search_over_a_pipeline_and_trusts_only_our_estimators():
    X, y = texts()
    steps = TokenEmbedder(4, random_state=0), StandardScaler(), table_clf(max_epochs=1)
    search = GridSearchCV(make_pipeline(*steps), {"tokenembedder__embed_dim": [2, 4]}, cv=SPLIT)
    model = TunedThresholdClassifierCV(search, cv=0.3, random_state=0).fit(X, y)
    content = skops.io.dumps(model)
    types = skops.io.get_untrusted_types(data=content)
    ours = [name.split(".")[-1] for name in types if not name.startswith(("sklearn", "numpy"))]
    assert ours == ["TokenEmbedder", "NumericEmbedClassifier"]
    loaded = skops.io.loads(content, trusted=types)
    assert loaded.best_threshold_ == model.best_threshold_
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(("make", "data"), [(table_clf, frame), (sequence_clf, texts)])
def test_a_pickle_names_only_the_estimator_and_is_always_the_same(make, data):
    X, y = data()
    unfitted, model = make(), make().fit(X, y).set_output(transform="pandas")
    for one in unfitted, model:
        assert classes_in(pickle.dumps(one)) == {type(one).__name__}
        assert again(one).get_params() == one.get_params()
        assert vars(again(one)).keys() == vars(one).keys()
    assert again(model).transform(X).equals(model.transform(X))
    assert len({joblib.hash(model) for _ in range(4)}) == 1


class Sceptic(NumericEmbedClassifier):
    def __init__(self, doubt=0.5):
        super().__init__(max_epochs=1, n_estimators=1, n_landmarks=0)
        self.doubt = doubt

    def predict_proba(self, X):
        return super().predict_proba(X) * (1 - self.doubt) + self.doubt / 2


def test_what_a_file_refuses_goes_beside_it():
    X, y = numbers()
    model = table_clf(callbacks=[EarlyStopping(patience=7)], device=torch.device("cpu"))
    model.set_params(random_state=np.random.RandomState(0)).fit(X, y).source = Path("orders")
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(groups=True)
    loaded, sceptic = again(model), Sceptic(0.2).fit(X, y)
    assert (loaded.callbacks[0].patience, loaded.source) == (7, Path("orders"))
    assert loaded.device == model.device
    assert loaded.random_state.random() == model.random_state.random()
    assert loaded.get_metadata_routing().fit.requests["groups"] is True
    for one in model, sceptic:
        assert "Fitted" not in classes_in(pickle.dumps(one))
        np.testing.assert_array_equal(outputs(again(one), X), outputs(one, X))


class Doubling(torch.nn.Module):
    def forward(self, x):
        return 2 * x


def test_a_fit_that_holds_code_is_pickled_as_it_is():
    X, y = texts()
    extended = sequence_clf().fit(X, y)
    extended.module_.extra = Doubling()
    with pytest.raises(ValueError, match="holds a Doubling"):
        save_model(extended, io.BytesIO())
    assert isinstance(again(extended).module_.extra, Doubling)
    model = sequence_clf(analyzer=str.split).fit(X, y).partial_fit(X[:1], y[:1])
    np.testing.assert_array_equal(outputs(again(model), X), outputs(model, X))
    assert b"exp_avg" not in pickle.dumps(model)


def test_a_scheduler_goes_on_after_pickling():
    model = table_clf(callbacks=[LRScheduler("StepLR", step_size=1, gamma=0.5)], learning_rate=0.08)
    for _ in range(3):
        model = again(model.partial_fit(*numbers(), classes=[0, 1]))
        assert b"exp_avg" not in pickle.dumps(model)
    expected = clone(model)
    for _ in range(3):
        expected.partial_fit(*numbers(), classes=[0, 1])
    rates = model.net_.history[:, "event_lr"]
    assert rates == expected.net_.history[:, "event_lr"]
    assert rates[2] < rates[1] < rates[0]


def test_copies_need_no_file_and_keep_what_a_stream_remembers(monkeypatch):
    X, y = texts()
    model = sequence_clf().partial_fit([*X, "a rarity"], [*y, 0], classes=[0, 1])
    monkeypatch.delattr("sknumembed._storage.pickles.to_state")
    assert copy.copy(model).module_ is model.module_
    copied = copy.deepcopy(model)
    assert copied.net_.module_ is copied.module_ is not model.module_
    assert "rarity" in copied.partial_fit(["one more rarity"], [1]).vocabulary_
    assert "rarity" not in model.vocabulary_


def test_a_damaged_or_newer_pickle_says_so():
    content = pickle.dumps(table_clf(max_epochs=1).fit(*numbers()))
    own, newer = (b'"format_version":"%d"' % n for n in (FORMAT_VERSION, FORMAT_VERSION + 1))
    with pytest.raises(ValueError, match="The pickled model is in the newer format"):
        pickle.loads(content.replace(own, newer))
    with pytest.raises(ValueError, match="The pickled model is altered"):
        pickle.loads(content.replace(b'"max_epochs":1', b'"max_epochs":2'))
