"""Set up a skorch net for one training run, run it, and let go of the data."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
from skorch.callbacks import Checkpoint, EarlyStopping
from skorch.history import History
from torch import nn

from sknumembed import _limits
from sknumembed._fit import recipe
from sknumembed._fit.blend import BlendFitter, Score
from sknumembed._fit.call import Call
from sknumembed._fit.model import Model
from sknumembed._fit.passes import temper_networks
from sknumembed._fit.plan import Job
from sknumembed._fit.stages import Solved
from sknumembed._fit.totals import can_match_totals, match_totals
from sknumembed._targets.base import Target
from sknumembed._training.batches import Datasets, Rows, Task, TrainingLoader
from sknumembed._training.callbacks import AtTrainEnd, Progress, TrainingMonitor, WeightAverage
from sknumembed._training.net import EmbeddingNet
from sknumembed._training.optimizers import cosine, inverse_root
from sknumembed._training.parameters import OptimizerSettings
from sknumembed._warnings import warn


def make_net(
    model: Model, target: Target, settings: OptimizerSettings, history: History, **options: Any
) -> EmbeddingNet:
    """Return an initialised net that goes on writing to `history`."""
    net = EmbeddingNet(
        model.network,
        criterion=nn.Identity,  # the target holds the loss
        settings=settings,
        target=target,
        predict_raw=model.predict_raw,
        lr=settings.learning_rate,
        train_split=None,
        use_caching=True,  # scoring callbacks can read the batches, but not the datasets
        **options,
    ).initialize()
    net.history = history
    return net


@dataclass
class Epochs:
    """Trains the networks of the model in place, and leaves them on the CPU."""

    call: Call
    job: Job
    solved: Solved
    validation_rows: Rows | None
    score: Score | None  # None chooses the epoch by the loss

    @property
    def rows(self) -> Rows:
        return self.solved.rows

    def run(self) -> tuple[EmbeddingNet, np.ndarray, int]:
        """Return the net, the epoch that each member has kept, and the number of epochs run."""
        _check_batch(self.rows, self.job.plan.auto["batch_size"])
        net = self._make_net()
        others, n_before = net.callbacks_, len(net.history)
        # If a callback of the user's restores its best epoch, ours restores none.
        loaders = [callback for _, callback in others if getattr(callback, "load_best", False)]
        match = self._match_of_totals(net)
        blend, progress = self._blend(match, not loaders), Progress()
        own: list[tuple[str, Any]] = [("training_monitor", TrainingMonitor())]
        own += [("weight_average", WeightAverage())] if blend and blend.restores else []
        own += [("blend", blend)] if blend else []
        if self.job.sample.is_further_pass and (is_held := self.job.plan.split.is_held).any():
            temper = partial(temper_networks, net, self.rows, is_held, self.job.share_of_rows)
            own += [("tempering", AtTrainEnd(temper))]
        own += [("totals", AtTrainEnd(match))] if match else []
        own += [("progress", progress)] if self.call.params.verbose else []
        net.callbacks_ = own + others
        try:
            net.run(Datasets(self.rows, self.validation_rows), self._loaders(net, blend, progress))
        finally:
            progress.close()
        # drop our own, which hold validation rows and copies of the weights
        net.callbacks_ = others
        self._warn_if_untrained(net, n_before)

        epoch = _loaded_epoch(loaders[-1], net) if loaders else None
        epoch = blend.best_epoch if blend and blend.restores else epoch
        epochs = np.full(net.module_.n_members, epoch or len(net.history))
        if match and loaders:
            match()
        self._finish(net)
        return net, epochs, len(net.history) - n_before

    def _make_net(self) -> EmbeddingNet:
        params, auto, earlier = self.call.params, self.job.plan.auto, self.call.earlier
        net = make_net(
            self.solved.model,
            self.job.target,
            OptimizerSettings(auto["optimizer"], auto["learning_rate"], auto["weight_decay"]),
            earlier.net.history if earlier else History(),
            batch_size=min(auto["batch_size"], len(self.rows)),
            max_epochs=auto["max_epochs"],
            callbacks=list(params.callbacks or []),
            device=params.device,
            verbose=int(bool(params.verbose)),
        )
        net.deadline = self.job.plan.deadline
        for name, callback in net.callbacks_ if self.validation_rows is None else []:
            if str(getattr(callback, "monitor", "")).startswith("valid_loss"):
                raise ValueError(
                    f"The callback {name} monitors the validation loss, but no rows are validated. "
                    "Use fit with X_val or early_stopping=True, or monitor the training loss."
                )
        if earlier:
            self._go_on_from(earlier.net, net)
        return net

    def _go_on_from(self, earlier: EmbeddingNet, net: EmbeddingNet) -> None:
        net.rows_seen_, net.lowest_ = earlier.rows_seen_, earlier.lowest_
        old = dict(earlier.module_.named_parameters())
        pairs = [(w, old[name]) for name, w in net.module_.named_parameters() if name in old]
        if self.call.params.callbacks:  # the user's learning-rate schedules continue
            net.optimizer_.inherit_rates(earlier.optimizer_)
        has_moments = bool(earlier.optimizer_.state)  # a loaded model has none, and warms up again
        if self.call.mode.is_stream and earlier.settings.name == net.settings.name and has_moments:
            net.stream_steps_ = earlier.stream_steps_
            for weight, before in pairs:
                net.optimizer_.inherit_state(weight, earlier.optimizer_.state.get(before, {}))

    def _match_of_totals(self, net: EmbeddingNet) -> Callable[[], None] | None:
        """Return the bias correction to run after training, or None to keep the blend's offsets."""
        plan, held_out = self.job.plan, self.validation_rows
        if held_out is None or can_match_totals(self.rows, held_out):
            return partial(match_totals, net, self.rows, held_out, plan.prior_rows)
        return None

    def _blend(self, match: Callable[[], None] | None, restores: bool) -> BlendFitter | None:
        rows, auto = self.validation_rows, self.job.plan.auto
        if rows is None:
            return None
        patience = auto["n_iter_no_change"] if auto["early_stopping"] else None
        # The bias correction costs a pass over the rows, so it runs only at the end, unless the
        # user's validation rows or callbacks see each epoch's predictions.
        is_seen = rows.is_shared or self.call.params.callbacks
        each_epoch = match if is_seen else None
        return BlendFitter(rows, self.job, patience, self.score, restores, each_epoch)

    def _loaders(
        self, net: EmbeddingNet, blend: BlendFitter | None, progress: Progress
    ) -> Iterator[tuple[TrainingLoader, int]]:
        for tasks, n_epochs in self.solved.rounds(self.job, blend):
            progress.expect(n_epochs * sum(task.n_steps for task in tasks))
            rates = [self._schedule(net, task, n_epochs) for task in tasks]
            yield TrainingLoader(self.rows, tasks, rates, self.job.rng), n_epochs

    def _schedule(self, net: EmbeddingNet, task: Task, n_epochs: int) -> Iterator[float]:
        if self.call.params.lr_schedule == "constant":
            return repeat(1.0)
        if self.call.mode.is_stream:
            batch_size = len(self.rows) / task.n_steps
            return inverse_root(batch_size, net.rows_seen_, net.stream_steps_)
        # A warm start on a small share of the rows should move the weights only that far. The rate
        # is scaled by that share twice, since all steps pull towards the same few rows and so add
        # up.
        rates = cosine(n_epochs * task.n_steps, self.job.plan.deadline)
        return (self.job.share_of_rows**2 * rate for rate in rates)

    def _warn_if_untrained(self, net: EmbeddingNet, n_before: int) -> None:
        n_steps = sum(epoch["train_batch_count"] for epoch in net.history[n_before:])
        n_batches = math.ceil(len(self.rows) / net.batch_size)
        if time.monotonic() > net.deadline and n_steps < min(n_batches * net.max_epochs, 20):
            warn(
                f"max_time={self.call.params.max_time} ran out after only {n_steps} training "
                "steps, so the model has learnt little. Raise max_time, or fit on fewer rows."
            )

    def _finish(self, net: EmbeddingNet) -> None:
        net.device = "cpu"
        net.module_.cpu().eval()
        if self.call.mode.is_stream:
            net.rows_seen_ += len(self.rows)
            net.stream_steps_ += math.ceil(len(self.rows) / net.batch_size)
            if len(net.history) > 1:  # keep the history of an endless stream small
                net.history[-2]["batches"] = []
        else:
            net.rows_seen_ += recipe.ANNEALING * net.max_epochs * len(self.rows)
            net.optimizer_.state.clear()  # only a stream continues from its moments
        for state in net.optimizer_.state.values():
            state.update({key: tensor.cpu() for key, tensor in state.items()})


def _check_batch(rows: Rows, batch_size: int) -> None:
    batch_size = min(batch_size, len(rows))
    _limits.check_limit(
        "The number of activations in a batch",
        batch_size * rows.feed.values_per_row,
        _limits.MAX_BATCH_VALUES,
        f"Lower batch_size (now {batch_size}), shorten documents with max_length, or make the "
        "network smaller.",
    )


def _loaded_epoch(callback: object, net: EmbeddingNet) -> int | None:
    if isinstance(callback, EarlyStopping):
        return int(callback.best_epoch_)
    if isinstance(callback, Checkpoint) and callback.monitor is not None:
        return max((row["epoch"] for row in net.history if row.get(callback.event_name)), default=0)
    return None
