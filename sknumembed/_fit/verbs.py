"""The two ways to train a model: fit it, or update it with further rows."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from sknumembed import _limits
from sknumembed._fit.call import Call, Fitted
from sknumembed._fit.epochs import Epochs
from sknumembed._fit.model import PathInputs
from sknumembed._fit.plan import Job, count_earlier_rows
from sknumembed._fit.rows import TrainingSet, arrange_rows
from sknumembed._fit.validation import validation_rows
from sknumembed._targets.calibration import best_constant
from sknumembed._targets.correction import encode_targets, learn_target, output_units
from sknumembed._training.device import one_thread
from sknumembed.encoding._hashing import hash_rows


def train(call: Call) -> Fitted:
    """Read the rows, plan, and then fit or update. A failure leaves an earlier model whole."""
    data, n_earlier = read(call)
    job = Job.of(call, data, n_earlier)
    with _resumed(call), one_thread(len(job.y) < _limits.THREADED_ROWS), torch.no_grad():
        return update(call, job) if job.plan.is_update else fit(call, job)


def fit(call: Call, job: Job) -> Fitted:
    """Solve the linear and kernel paths afresh, so that each row gets outputs out of fold."""
    inputs = call.model.build(call.params, job)
    for path in call.model.solved_paths(inputs, job):
        inputs.sums.append(path.fit(inputs, job))
    return finish(call, job, inputs)


def update(call: Call, job: Job) -> Fitted:
    """Move the solved paths by the new rows, each of which is scored before it is learnt."""
    inputs = call.model.build(call.params, job)
    for path in call.model.solved_paths(inputs, job):
        inputs.sums.append(path.update(inputs, job))
    return finish(call, job, inputs)


def finish(call: Call, job: Job, inputs: PathInputs) -> Fitted:
    """Train the networks, blend all paths after each epoch, keep the best, and match the totals."""
    rows = call.model.training_rows(call.params, inputs, job)
    epochs = Epochs(call, job, rows, *validation_rows(call, job, rows))
    with one_thread(rows.source.n_values < _limits.THREADED_VALUES), torch.enable_grad():
        net, best_epochs, n_epochs = epochs.run()
    call.model.finish(inputs, job)
    auto = job.plan.auto | {"max_epochs": max(job.plan.auto["max_epochs"], n_epochs)}
    return Fitted(net, best_epochs, auto, job.weight_scale, job.plan.split.holdout)


def read(call: Call) -> tuple[TrainingSet, int]:
    """Encode the rows and their targets, in order. Also count the earlier rows that they add to."""
    model, target, examples = call.model, call.target, call.examples
    y = target.as_numbers(examples.y, "y")
    shares = examples.weights / examples.weights.max()
    encoded, keys = model.learn(call.params, examples.data, shares, target, call.is_streaming)
    target_key = y.reshape(-1) if y.size == len(y) else hash_rows(y)
    has_classes = target.is_discrete and y.ndim == 1
    by_row = keys, target_key, examples.weights, examples.groups
    sample = arrange_rows(*by_row, has_classes, model.coincidence(encoded))
    model.settle(examples, encoded, sample, y, target)
    baseline = model.baseline_of(examples.data)
    y, baseline = y[sample.order], None if baseline is None else baseline[sample.order]
    trained = learn_target(target, y, sample.weights, baseline)
    targets, weights = encode_targets(target, y, sample.weights, baseline)

    # The chunks of a stream share one scale of weights, so that a heavy chunk counts for more.
    n_earlier = count_earlier_rows(call, len(y))
    mean, n_rows = float((weights / len(y)).sum()), n_earlier + len(y)
    if call.earlier and call.is_streaming:
        mean += (call.earlier.weight_scale[0] - mean) * (n_earlier / n_rows)
    weights = np.asarray(weights / mean, np.float32)
    constant = best_constant(trained, targets, weights)
    baseline = None if baseline is None else baseline / output_units(target)
    arrays = targets, weights, baseline, constant
    return TrainingSet(encoded, sample, y, trained, *arrays, (mean, n_rows)), n_earlier


@contextmanager
def _resumed(call: Call) -> Iterator[None]:
    """Further training changes the weights and the history in place. Undo that if it fails."""
    if not call.earlier:
        yield
        return
    net = call.earlier.net
    if not call.params.callbacks:  # unfreeze the weights that earlier callbacks froze
        net.module_.requires_grad_()
    n_epochs, state = len(net.history), net.module_.state_dict()
    backup = {name: tensor.clone() for name, tensor in state.items()}
    try:
        yield
    except BaseException:
        net.module_.cpu().eval().zero_grad()
        net.module_.load_state_dict(backup)
        del net.history[n_epochs:]
        raise
