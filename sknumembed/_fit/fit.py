"""A whole fit: read, plan, lay out, solve, train and finish."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from sknumembed import _limits
from sknumembed._fit.call import Call, Fitted
from sknumembed._fit.epochs import Epochs
from sknumembed._fit.left_out import LeftOut
from sknumembed._fit.plan import Job
from sknumembed._fit.stages import Reading, Solved
from sknumembed._fit.validation import validation_rows
from sknumembed._training.device import one_thread
from sknumembed._training.net import EmbeddingNet


def fit(call: Call, read: Callable[[Call], Reading]) -> Fitted:
    """Fit a model, or train an earlier one further. A failure leaves the earlier one whole."""
    reading = read(call)
    job = Job.of(call, reading.rows, reading.defaults)
    with _undone_on_failure(call), one_thread(len(job.y) < _limits.THREADED_ROWS), torch.no_grad():
        solved = reading.lay_out(job).solve(job)
        net, best_epochs, n_epochs = _train_networks(call, job, solved)
        model, used = solved.finish(job)
    auto = job.plan.auto | used | {"max_epochs": max(job.plan.auto["max_epochs"], n_epochs)}
    counts, holdout = (job.weight_scale, _count_given_rows(call, job)), job.plan.split.holdout
    left_out = _left_out(call, job)
    return Fitted(model, net, best_epochs, auto, *counts, holdout, None, call.sightings, left_out)


def _left_out(call: Call, job: Job) -> LeftOut:
    if not job.left_out:
        return LeftOut()
    places = np.full(call.examples.user_rows.max() + 1, -1)
    places[call.examples.user_rows] = job.sample.places
    return LeftOut(job.left_out, places)


def _count_given_rows(call: Call, job: Job) -> int:
    n_earlier = call.earlier.n_given_rows if call.earlier and call.mode.adds_rows else 0
    return n_earlier if job.sample.is_further_pass else n_earlier + call.examples.data.n_rows


def _train_networks(call: Call, job: Job, solved: Solved) -> tuple[EmbeddingNet, np.ndarray, int]:
    """Run skorch, blend all paths after each epoch, keep the best, and match the totals."""
    epochs = Epochs(call, job, solved, *validation_rows(call, job, solved))
    with one_thread(solved.rows.feed.n_values < _limits.THREADED_VALUES), torch.enable_grad():
        return epochs.run()


@contextmanager
def _undone_on_failure(call: Call) -> Iterator[None]:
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
