"""The training core: skorch, stopping, weights, seeds and failures."""

import copy
import pickle
import random
import signal

import joblib
import numpy as np
import pytest
import skorch
import torch
from helpers import CLASSIFIERS, ESTIMATORS, assert_same, numbers, outputs, table_clf, table_reg
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss
from skorch import callbacks

from sknumembed._fit.split import Holdout
from sknumembed._targets.blend import Blend
from sknumembed._targets.calibration import fit_blend
from sknumembed._training.optimizers import GroupOptimizer
from sknumembed._training.parameters import OptimizerSettings
from sknumembed.layers import TokenEmbedding

each_estimator = pytest.mark.parametrize(("make", "data"), ESTIMATORS)
each_classifier = pytest.mark.parametrize(("make", "data"), CLASSIFIERS)


class Spy(callbacks.Callback):
    def on_train_begin(self, net, **kwargs):
        self.start, self.batches, self.epochs = copy.deepcopy(net.module_.state_dict()), [], []

    def on_batch_begin(self, net, batch=None, training=None, **kwargs):
        if training:
            self.batches.append(batch)

    def on_epoch_end(self, net, **kwargs):
        self.epochs.append(copy.deepcopy(net.module_.state_dict()))


@pytest.mark.parametrize("name", ["sgd", "adam", "adamw"])
def test_training_equals_a_plain_torch_loop(name):
    X, y = numbers()
    spy = Spy()
    clf = table_clf(
        embedding=None,
        hidden_layer_sizes=(),
        n_estimators=1,
        optimizer=name,
        learning_rate=0.05,
        weight_decay=0.1,
        lr_schedule="constant",
        early_stopping=False,
        callbacks=[spy],
    ).fit(X, y)
    weight, bias = (
        spy.start[f"networks.0.layers.0.{n}"].flatten().requires_grad_() for n in ("weight", "bias")
    )
    groups = [{"params": weight, "weight_decay": 0.1}, {"params": bias, "weight_decay": 0}]
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[name]
    optimizer = kind(groups, lr=0.05, **({} if name == "sgd" else {"betas": (0.9, 0.95)}))
    batches = [(x.tensors[0][0], labels) for x, labels in spy.batches if 0 in x.tensors]
    for inputs, labels in batches:
        optimizer.zero_grad()
        torch.nn.BCEWithLogitsLoss()(inputs @ weight + bias, labels.float()).backward()
        optimizer.step()
    assert sum(len(labels) for _, labels in batches) == 4 * len(X)
    torch.testing.assert_close(clf.module_.networks[0].layers[0].weight.flatten(), weight)


def test_row_optimizer_equals_adamw_without_momentum_on_the_rows_used():
    torch.manual_seed(0)
    table = TokenEmbedding(5, 1, sparse=True)
    start = table.weight.detach().clone()
    reference = start[:3].clone().requires_grad_()
    ours = GroupOptimizer([{"params": table.weight}], OptimizerSettings("adamw", 0.1, 0.2))
    stock = torch.optim.AdamW([reference], lr=0.1, betas=(0.0, 0.99), weight_decay=0.2)
    for target in torch.randn(6, 3, 1):
        for optimizer, rows in (ours, table(torch.arange(3))), (stock, reference):
            optimizer.zero_grad()
            (rows - target).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(table.weight, torch.cat([reference, start[3:]]))


def test_calibration_recovers_the_true_mix():
    torch.manual_seed(0)
    paths, truth = torch.randn(20_000, 2, 3), torch.tensor([0.4, 2.5])
    labels = torch.multinomial((truth @ paths).softmax(1), 1)[:, 0]
    prior = Blend.of({"first": 1.0, "second": 1.0}, 3)
    target = table_clf(max_epochs=1).fit(numbers()[0], np.arange(120) % 3).target_
    mix = fit_blend(target, paths, labels, torch.ones(20_000), prior.offsets, prior)
    np.testing.assert_allclose(mix.weights, truth, 0.06)
    np.testing.assert_allclose(mix.offsets, 0, atol=0.06)


@given(
    st.lists(st.integers(0, 4), min_size=6, max_size=80), st.floats(0.01, 0.99), st.integers(1, 9)
)
def test_hold_out_takes_its_share_and_keeps_every_class(labels, fraction, n_members):
    labels, fingerprints = np.array(labels), np.arange(len(labels), dtype=np.uint64)
    holdout = Holdout.choose(fingerprints, labels, fraction, n_members, 0, False)
    n_held = min(len(labels) - len(set(labels)), max(1, round(fraction * len(labels))))
    for is_held in holdout.is_held(fingerprints, labels):
        assert is_held.sum() == n_held
        assert set(labels[~is_held]) == set(labels)


@each_estimator
def test_net_is_the_skorch_net_that_trained(make, data, capfd):
    spy = Spy()
    model = make(callbacks=[spy]).fit(*data())
    assert isinstance(model.net_, skorch.NeuralNet)
    assert model.net_.module_ is model.module_
    assert model.net_.history[:, "train_loss"] == model.loss_curve_
    assert model.n_iter_ == len(spy.epochs) == len(model.validation_scores_) == model.max_epochs
    assert model.loss_curve_[-1] < model.loss_curve_[0]
    assert model.callbacks == [spy]
    assert capfd.readouterr() == ("", "")


@each_estimator
def test_verbose_shows_progress(make, data, capsys):
    model = make(verbose=True).fit(*data())
    last = capsys.readouterr().err.split("\r")[-1]
    assert f"loss {model.loss_curve_[-1]:.4f}" in last
    assert f"validation score {model.validation_scores_[-1]:.4f}" in last
    assert "<00:00" in last


@each_classifier
def test_stock_callbacks_work(make, data, tmp_path):
    stock = [
        callbacks.EpochScoring("accuracy", lower_is_better=False, use_caching=False),
        callbacks.EpochScoring("roc_auc", lower_is_better=False, on_train=True),
        callbacks.LRScheduler("StepLR", step_size=1, gamma=0.9),
        callbacks.Checkpoint(dirname=tmp_path),
    ]
    clf = make(callbacks=stock, max_epochs=12, learning_rate=0.02).fit(*data())
    assert min(clf.net_.history[-1, ("accuracy", "roc_auc")]) > 0.7
    assert clf.net_.history[2, "event_lr"] == pytest.approx(0.02 * 0.9**2)
    assert (tmp_path / "params.pt").exists()
    assert clf.set_params(warm_start=True, max_epochs=1).fit(*data()).n_iter_ > 1


@each_estimator
def test_gradient_clipping_reaches_every_weight(make, data):
    spy = Spy()
    make(optimizer="sgd", callbacks=[callbacks.GradientNormClipping(1e-12), spy]).fit(*data())
    calibration = {"blend": 0, "offsets": 0}
    torch.testing.assert_close(spy.epochs[-1] | calibration, spy.start | calibration)


def test_early_stopping_restores_the_best_epoch():
    X, _ = numbers(200)
    noise = np.random.default_rng(1).normal(size=200)
    reg = table_reg(n_estimators=1, max_epochs=200, n_iter_no_change=4, lr_schedule="constant")
    reg.fit(X[:100], noise[:100], X_val=X[100:], y_val=noise[100:])
    best = np.argmax(reg.validation_scores_)
    assert reg.n_iter_ == best + 1 + 4
    assert reg.best_epochs_.tolist() == [best + 1]
    error = np.mean((reg.predict(X[100:]) - noise[100:]) ** 2) / noise[:100].var()
    assert error == pytest.approx(-reg.validation_scores_[best], rel=1e-5)


def test_the_members_keep_the_weights_that_were_validated_best():
    X, y = numbers(200)
    X = np.c_[X, y * np.arange(200) % 3]
    y = np.where(np.arange(200) % 4, y, 1 - y)
    spy = Spy()
    clf = table_clf(max_epochs=40, n_estimators=10, categorical_features=[3], callbacks=[spy])
    (epoch,) = set(clf.fit(X, y).best_epochs_)
    assert epoch == 1 + np.argmax(clf.validation_scores_) < clf.n_iter_
    for name, weight in clf.module_.networks.named_parameters("networks"):
        assert torch.equal(weight, spy.epochs[epoch - 1][name])


def test_validation_sees_a_running_mean_of_the_weights_and_training_goes_on_without_it():
    class Steps(callbacks.Callback):
        def on_train_begin(self, net, **kwargs):
            self.weight = net.module_.networks[0].layers[0].weight
            self.trained, self.validated = [], []

        def on_batch_end(self, net, training, **kwargs):
            (self.trained if training else self.validated).append(self.weight.detach().clone())

    averaged, plain = Steps(), Steps()
    X, y = numbers(200)
    for spy, stops in (averaged, True), (plain, False):
        clf = table_clf(callbacks=[spy], early_stopping=stops, lr_schedule="constant")
        clf.fit(X, y, X_val=X[:50], y_val=y[:50])
    assert torch.equal(torch.stack(averaged.trained), torch.stack(plain.trained))
    shares = np.arange(1, len(plain.trained) + 1) * np.arange(2, len(plain.trained) + 2)
    expected = np.average(torch.stack(plain.trained), 0, shares)
    np.testing.assert_allclose(averaged.validated[-1], expected, atol=1e-5)


@each_classifier
def test_validation_score_is_the_negative_log_loss_of_the_model(make, data):
    (X, y), (X_val, y_val) = data(), data(seed=1)
    y_val[::7] ^= 1
    clf = make(**({"n_estimators": 1} if make is table_clf else {}))
    clf.fit(X, y, X_val=X_val, y_val=y_val)
    loss = log_loss(y_val, clf.predict_proba(X_val))
    assert loss == pytest.approx(-max(clf.validation_scores_), rel=0.01)


@each_estimator
def test_a_users_early_stopping_only_stops(make, data):
    stopper = callbacks.EarlyStopping(patience=2, threshold=1e9, threshold_mode="abs")
    assert make(max_epochs=20, callbacks=[stopper]).fit(*data()).n_iter_ == 3


@each_estimator
@pytest.mark.parametrize("resume", [False, True])
def test_ctrl_c_reaches_the_caller_and_leaves_the_model(make, data, resume):
    class CtrlC(callbacks.Callback):
        def on_epoch_end(self, net, **kwargs):
            signal.raise_signal(signal.SIGINT)  # on Windows, os.kill would end the process

    X, y = data()
    model = make().fit(X, y)
    before = outputs(model, X), model.loss_curve_
    model.set_params(callbacks=[callbacks.EarlyStopping(), CtrlC()], warm_start=resume)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(*data(seed=1))
    finally:
        signal.signal(signal.SIGINT, previous)
    np.testing.assert_equal((outputs(model, X), model.loss_curve_), before)


@each_estimator
@pytest.mark.parametrize("optimizer", ["adamw", "adam", "sgd"])
@pytest.mark.parametrize("learning_rate", [1e6, 1e30])
def test_divergence_is_an_error(make, data, optimizer, learning_rate):
    with pytest.raises(ValueError, match="Training diverged.*Lower learning_rate"):
        make(optimizer=optimizer, learning_rate=learning_rate).fit(*data())


@each_estimator
@pytest.mark.parametrize("scale", [1 / 120, 1e6, 1e300])
def test_the_scale_of_weights_does_not_matter(make, data, scale):
    X, y = data()
    weights = np.random.default_rng(0).choice([0.5, 1.0, 2.0], len(y))
    assert_same(
        outputs(make().fit(X, y, scale * weights), X), outputs(make().fit(X, y, weights), X)
    )


@each_classifier
def test_class_weights_set_the_odds(make, data):
    X, y = data()[0][[0] * 1000], np.arange(1000) % 4 == 0
    for class_weight, expected in (None, 0.25), ("balanced", 0.5), ({True: 9}, 0.75):
        clf = make(class_weight=class_weight, max_epochs=8).fit(X, y)
        assert clf.predict_proba(X[:1])[0, 1] == pytest.approx(expected, abs=0.02)
    with pytest.raises(ValueError, match="class_weight has the keys"):
        make(class_weight={"yes": 2}).fit(X, y)


@each_estimator
@pytest.mark.parametrize("weight", [-1.0, np.nan, np.inf])
def test_bad_weights_are_refused(make, data, weight):
    with pytest.raises(ValueError, match=f"sample_weight is {weight} in row 3"):
        make().fit(*data(), sample_weight=np.where(np.arange(120) == 3, weight, 1))
    with pytest.raises(ValueError, match="Every sample_weight is zero"):
        make().fit(*data(), sample_weight=np.zeros(120))


@each_estimator
def test_every_parameter_is_checked(make, data):
    for name in make().get_params():
        allowed = -1 if name == "padding_idx" else "nonsense" * name.endswith(("ained", "_feature"))
        for bad in {"nonsense", np.nan, object(), -1} - {allowed}:
            with pytest.raises(ValueError, match=f"The '{name}' parameter of"):
                make(**{name: bad}).fit(*data(10))
    with pytest.raises(ValueError, match="'device' parameter"):
        make(device="cuda:99").fit(*data(10))


@each_estimator
def test_refit_and_set_params(make, data):
    X, y = data()
    model = make().fit(*data(60, seed=1)).fit(X, y)
    expected = outputs(make().fit(X, y), X)
    np.testing.assert_array_equal(outputs(model, X), expected)
    model.set_params(**dict.fromkeys(model.get_params(), "changed"))
    np.testing.assert_array_equal(outputs(model, X), expected)


@each_estimator
@pytest.mark.slow
def test_seeds_are_private(make, data):
    X, y = data()

    def fit_and_predict(seed):
        return outputs(make(dropout=0.2, random_state=seed).fit(X, y), X)

    def global_state():
        generators = random.getstate(), pickle.dumps(np.random.get_state())  # noqa: NPY002
        return generators, torch.get_rng_state().tolist(), torch.get_num_threads()

    before = global_state()
    expected = fit_and_predict(0)
    assert global_state() == before
    assert not np.array_equal(fit_and_predict(1), expected)
    for backend in "threading", "loky":
        for result in joblib.Parallel(2, backend)(
            joblib.delayed(fit_and_predict)(0) for _ in "abc"
        ):
            assert_same(result, expected)


@each_estimator
def test_torch_modes_have_no_say(make, data):
    X, y = data()
    expected = outputs(make().fit(X, y), X)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            np.testing.assert_array_equal(outputs(make().fit(X, y), X), expected)
    torch.set_default_dtype(torch.float64)
    try:
        np.testing.assert_array_equal(outputs(make().fit(X, y), X), expected)
    finally:
        torch.set_default_dtype(torch.float32)


@each_estimator
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_model_trained_on_a_gpu_lives_on_the_cpu(make, data):
    X, y = data()
    model = make(device="cuda", max_epochs=20).fit(X, y)
    assert {tensor.device.type for tensor in model.module_.state_dict().values()} == {"cpu"}
    assert pickle.loads(pickle.dumps(model)).score(X, y) > 0.6


@each_estimator
def test_a_weighted_row_is_not_validated_against_itself(make, data):
    X, y = data()
    noise = np.random.default_rng(0).permutation(y)
    model = make(max_epochs=15).fit(X, noise, sample_weight=1 + np.arange(120) % 7)
    assert -max(model.validation_scores_) > 0.5


def test_a_callback_that_needs_validation_rows_says_so():
    with pytest.raises(ValueError, match="EarlyStopping monitors the validation loss"):
        table_clf(callbacks=[callbacks.EarlyStopping()]).fit(*numbers(9))


def test_a_wide_table_gets_smaller_batches_for_as_many_epochs():
    class Planned(Exception):
        pass

    class StopAtOnce(callbacks.Callback):
        def on_train_begin(self, net, **kwargs):
            raise Planned(net.batch_size, net.max_epochs)

    plans = []
    for n_columns in 4, 64:
        clf = table_clf(max_epochs="auto", embedding=None, callbacks=[StopAtOnce()])
        X = np.random.default_rng(0).normal(size=(20_480, n_columns))
        with pytest.raises(Planned) as planned:
            clf.fit(X, X[:, 0] > 0)
        plans.append(planned.value.args)
    assert plans == [(858, 27), (512, 27)]
