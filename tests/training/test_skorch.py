"""skorch's callbacks, and the net outside a fit."""

import copy
import pickle

import numpy as np
import pytest
import torch
from helpers import CLASSIFIERS, ESTIMATORS, assert_same, numbers, outputs, table_clf, table_reg
from sklearn.metrics import log_loss, r2_score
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
    final.pop("target_directions", None)  # these are measured on the chosen epoch, afterwards
    for name, value in final.items():  # the level is corrected once more, which moves it a little
        tolerance = 3e-3 if name == "offsets" else 0
        torch.testing.assert_close(value, spy.states[peak - 1][name], rtol=0, atol=tolerance)


@each_classifier
def test_epoch_scoring_scores_what_predict_proba_gives(make, data):
    (X, y), (X_val, y_val) = data(), data(seed=1)

    def own_rows(net, *_):
        return log_loss(y[:9], net.predict_proba(X[:9]), labels=[0, 1])

    scorers = [callbacks.EpochScoring("neg_log_loss"), callbacks.EpochScoring(own_rows)]
    clf = make(early_stopping=False, callbacks=scorers).fit(X, y, X_val=X_val, y_val=y_val)
    expected = -log_loss(y_val, clf.predict_proba(X_val)), own_rows(clf)
    assert clf.net_.history[-1, ("neg_log_loss", "own_rows")] == pytest.approx(expected, abs=2e-4)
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


def weights_of(state):
    return {name: tensor for name, tensor in state.items() if name not in ("blend", "offsets")}


@each_classifier
@pytest.mark.parametrize("use_caching", [True, False])
@pytest.mark.parametrize("on_train", [True, False])
def test_batch_scoring(make, data, on_train, use_caching):
    (X, y), (X_val, y_val) = data(200), data(seed=1)
    scoring = callbacks.BatchScoring("accuracy", False, on_train, use_caching=use_caching)
    clf = make(callbacks=[scoring], max_epochs=8, early_stopping=False)
    history = clf.fit(X, y, X_val=X_val, y_val=y_val).net_.history
    expected = clf.score(X, y) if on_train else clf.score(X_val, y_val)
    assert history[-1, "accuracy"] == pytest.approx(expected, abs=0.04)
    assert (
        len(history[-1, "batches", :, "accuracy"])
        == history[-1, "train_batch_count" if on_train else "valid_batch_count"]
    )


def test_scoring_callbacks_of_a_regressor():
    (X, _), (X_val, _) = numbers(), numbers(seed=1)
    scorers = [
        callbacks.EpochScoring("r2", False),
        callbacks.BatchScoring("r2", False, name="by_batch"),
    ]
    reg = table_reg(callbacks=scorers, early_stopping=False)
    reg.fit(X, 50 + 9 * X[:, 0] ** 3, X_val=X_val, y_val=50 + 9 * X_val[:, 0] ** 3)
    expected = r2_score(50 + 9 * X_val[:, 0] ** 3, reg.predict(X_val))
    assert reg.net_.history[-1, "r2"] == pytest.approx(expected, abs=1e-4)
    assert reg.net_.history[-1, "by_batch"] == pytest.approx(expected, abs=0.05)


@each_estimator
def test_a_checkpoint_loads_after_the_fit(make, data, tmp_path):
    (X, y), seen = data(), []

    class Predictions(callbacks.Callback):
        def on_epoch_end(self, net, **kwargs):
            seen.append(net.predict_proba(X))

    checkpoint = callbacks.Checkpoint("distance_best", dirname=tmp_path)
    model = make(callbacks=[Snapshots(peak=2), Predictions(), checkpoint], max_epochs=5).fit(X, y)
    assert not np.allclose(seen[1], seen[-1])
    model.net_.load_params(checkpoint=checkpoint)
    assert_same(model.net_.predict_proba(X), seen[1])
    assert model.n_iter_ == 2
    assert model.set_params(callbacks=None).partial_fit(X, y).score(X, y) > 0.5


@each_estimator
def test_a_checkpoint_at_the_end_holds_the_fitted_model(make, data, tmp_path):
    X, y = data()
    end = callbacks.TrainEndCheckpoint(dirname=tmp_path)
    model = make(callbacks=[end]).fit(X, y)
    expected = outputs(model, X)
    model.set_params(callbacks=None).partial_fit(X, 1 - y)
    model.net_.load_params(checkpoint=end.checkpoint_)
    assert_same(outputs(model, X), expected)


@each_estimator
def test_load_init_state_resumes_from_a_checkpoint(make, data, tmp_path):
    checkpoint = callbacks.Checkpoint(None, dirname=tmp_path)
    first = make(callbacks=[checkpoint]).fit(*data())
    second = make(callbacks=[callbacks.LoadInitState(checkpoint)]).fit(*data())
    assert second.loss_curve_[: first.n_iter_] == first.loss_curve_
    assert second.n_iter_ == 2 * first.n_iter_
    assert second.loss_curve_[first.n_iter_] < first.loss_curve_[0]


@each_estimator
def test_a_scheduler_that_watches_the_validation_loss(make, data):
    plateau = callbacks.LRScheduler(
        "ReduceLROnPlateau", "valid_loss", patience=0, factor=0.5, threshold=0.999
    )
    model = make(callbacks=[plateau], learning_rate=0.08, max_epochs=4).fit(*data())
    assert {group["lr"] for group in model.net_.optimizer_.param_groups} == {0.01}


@each_estimator
def test_weights_stay_frozen_until_they_are_unfrozen(make, data):
    spy, thaw = Snapshots(), [callbacks.Freezer("*"), callbacks.Unfreezer("*", at=3)]
    make(callbacks=[*thaw, spy], max_epochs=3).fit(*data())
    first, second, third = map(weights_of, spy.states)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert not all(torch.equal(second[name], third[name]) for name in third)


@each_estimator
def test_an_initializer_sets_the_weights(make, data):
    ones = callbacks.Initializer("*bias", torch.nn.init.ones_)
    model = make(callbacks=[ones, callbacks.Freezer("*bias")]).fit(*data())
    biases = [weight for name, weight in model.module_.named_parameters() if name.endswith("bias")]
    assert biases and all((bias == 1).all() for bias in biases)


@each_estimator
def test_callbacks_that_report(make, data, capsys):
    class Tally(callbacks.Callback):
        def on_batch_end(self, net, **kwargs):
            if kwargs["training"]:
                net.history.record_batch("seven", 7)

    lines = []
    reporters = [Tally(), callbacks.PassthroughScoring("seven", on_train=True)]
    reporters += [("log", callbacks.PrintLog(sink=lines.append)), callbacks.ProgressBar()]
    model = make(callbacks=reporters).fit(*data())
    assert model.net_.history[:, "seven"] == [7] * model.n_iter_
    assert {"epoch", "train_loss", "valid_loss", "seven"} <= set(lines[0].split())
    assert f"{model.loss_curve_[-1]:.4f}" in lines[-1]
    assert "%|" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["EarlyStopping", "Checkpoint"])
def test_in_time_callbacks_see_one_fit_and_load_its_best_epoch(kind, tmp_path):
    spy, loader = Snapshots(2), callbacks.EarlyStopping("distance", load_best=True)
    if kind == "Checkpoint":
        loader = callbacks.Checkpoint("distance_best", dirname=tmp_path, load_best=True)
    scorer = callbacks.EpochScoring("accuracy", lower_is_better=False)
    given = [spy, scorer, loader, ("timer", callbacks.EpochTimer)]
    model = table_clf(time_feature=2, callbacks=given).fit(*numbers())
    assert len(spy.states) == 4
    assert model.net_.history[1, "accuracy"] > 0.8
    for name, weight in model.module_.named_parameters():
        torch.testing.assert_close(weight, spy.states[1][name], rtol=0, atol=0)


@pytest.mark.parametrize(
    "params",
    [{"offset_feature": 0}, {"offset_feature": 0, "loss": "poisson"}, {"time_feature": 0}],
    ids=str,
)
def test_a_scoring_callback_sees_the_offset_and_the_trend(params):
    X = np.exp(numbers()[0] + [3, 0, 0]).clip(max=80)
    y, scorer = X[:, 0] + X[:, 1], callbacks.EpochScoring("r2", lower_is_better=False)
    model = table_reg(early_stopping=False, callbacks=[scorer], **params)
    model.fit(X, y, X_val=X[:50], y_val=y[:50])
    expected = r2_score(y[:50], model.predict(X[:50]))
    assert 1 - model.net_.history[-1, "r2"] == pytest.approx(1 - expected, rel=0.02)
