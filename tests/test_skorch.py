"""skorch's callbacks, and the net outside a fit."""

import copy
import pickle

import numpy as np
import pytest
import torch
from helpers import CLASSIFIERS, ESTIMATORS, assert_same, outputs
from sklearn.metrics import log_loss
from skorch import callbacks

each_estimator = pytest.mark.parametrize(("make", "data"), ESTIMATORS)
each_classifier = pytest.mark.parametrize(("make", "data"), CLASSIFIERS)


class Snapshots(callbacks.Callback):
    """Keeps each epoch's state, and records a score that peaks at a chosen epoch."""

    def __init__(self, peak=0):
        self.peak, self.states = peak, []

    def on_epoch_end(self, net, **kwargs):
        self.states.append(copy.deepcopy(net.module_.state_dict()))
        net.history.record("distance", abs(len(net.history) - self.peak))
        net.history.record("distance_best", len(net.history) <= self.peak)


@each_estimator
@pytest.mark.parametrize("peak", [2, 6])
@pytest.mark.parametrize("kind", ["EarlyStopping", "Checkpoint"])
def test_load_best_gives_that_epoch_with_its_calibration(make, data, peak, kind, tmp_path):
    spy, loader = Snapshots(peak), callbacks.EarlyStopping("distance", load_best=True)
    if kind == "Checkpoint":
        loader = callbacks.Checkpoint("distance_best", dirname=tmp_path, load_best=True)
    model = make(max_epochs=6, callbacks=[spy, loader]).fit(*data())
    assert set(model.best_epochs_) == {peak}
    final = model.module_.state_dict()
    torch.testing.assert_close(final, {name: spy.states[peak - 1][name] for name in final})


@each_classifier
def test_epoch_scoring_scores_what_predict_proba_gives(make, data):
    (X, y), (X_val, y_val) = data(), data(seed=1)

    def own_rows(net, *_):
        return log_loss(y[:9], net.predict_proba(X[:9]), labels=[0, 1])

    scorers = [callbacks.EpochScoring("neg_log_loss"), callbacks.EpochScoring(own_rows)]
    clf = make(early_stopping=False, callbacks=scorers).fit(X, y, X_val=X_val, y_val=y_val)
    expected = -log_loss(y_val, clf.predict_proba(X_val)), own_rows(clf)
    assert clf.net_.history[-1, ("neg_log_loss", "own_rows")] == pytest.approx(expected, abs=1e-5)
    assert_same(clf.net_.predict(X), clf.predict(X))


@each_estimator
def test_a_scheduler_reaches_every_weight(make, data):
    spy, stop = Snapshots(), callbacks.LRScheduler("StepLR", step_size=1, gamma=0)
    make(callbacks=[spy, stop], early_stopping=False).fit(*data())
    torch.testing.assert_close(spy.states[0], spy.states[-1], rtol=0, atol=0)


@each_classifier
def test_schedulers_and_freezers_go_on_in_a_stream(make, data):
    halving = callbacks.LRScheduler("LambdaLR", lr_lambda=lambda epoch: 0.5**epoch)
    cycle = callbacks.LRScheduler(
        torch.optim.lr_scheduler.OneCycleLR, max_lr=0.05, total_steps=99, step_every="batch"
    )
    halved = make(callbacks=[halving], learning_rate=0.08)
    spy = Snapshots()
    frozen = make(callbacks=[cycle, callbacks.Freezer("*weight*"), spy])
    for _ in range(3):
        halved.partial_fit(*data(), classes=[0, 1])
        frozen.partial_fit(*data(), classes=[0, 1])
    assert halved.net_.history[:, "event_lr"] == pytest.approx([0.08, 0.04, 0.02])
    moved = {n for n, t in spy.states[0].items() if not torch.equal(t, spy.states[-1][n])}
    assert moved and not any("weight" in name for name in moved)


@each_classifier
def test_a_checkpoint_pickles_the_net_under_verbose_and_scoring(make, data, tmp_path):
    checkpoint = callbacks.Checkpoint(None, f_pickle="net.pkl", dirname=tmp_path)
    X, y = data()
    make(verbose=True, scoring="f1", callbacks=[checkpoint]).fit(X, y)
    assert np.mean(pickle.loads((tmp_path / "net.pkl").read_bytes()).predict(X) == y) > 0.7


@each_estimator
def test_the_default_device_has_no_say(make, data):
    X, y = data()
    with torch.device("meta"):
        actual = outputs(make().fit(X, y), X)
    np.testing.assert_array_equal(actual, outputs(make().fit(X, y), X))
