"""The two ways to train a model: fit it, or update it with further rows."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from sknumembed import _limits
from sknumembed._fit.call import Call, Fitted
from sknumembed._fit.epochs import Epochs
from sknumembed._fit.model import PathInputs
from sknumembed._fit.plan import Job
from sknumembed._fit.validation import validation_rows
from sknumembed._training.device import one_thread


def train(call: Call) -> Fitted:
    """Read the rows, plan, and then fit or update. A failure leaves an earlier model whole."""
    job = Job.of(call, call.read())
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
