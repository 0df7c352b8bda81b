"""Set up a skorch net for one training run, run it, and let go of the data."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
from skorch.callbacks import Checkpoint, EarlyStopping
from skorch.history import History
from torch import nn

from sknumembed._targets.base import Target
from sknumembed._targets.quantiles import Quantiles
from sknumembed._training import recipe, schedules
from sknumembed._training.batches import Rows, Split, Task, TrainingLoader
from sknumembed._training.callbacks import LevelCorrection, Progress, TrainingMonitor
from sknumembed._training.model import Job, Model
from sknumembed._training.net import EmbeddingNet
from sknumembed._training.parameters import OptimizerSettings, TrainingParameters
from sknumembed._training.validation import Score, Validation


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
class Run:
    """Trains the networks of `model` in place, and leaves them on the CPU."""

    params: TrainingParameters
    model: Model
    job: Job
    rows: Rows
    validation_rows: Rows | None
    score: Score | None  # None chooses the epoch by the loss
    earlier: EmbeddingNet | None
    rng: np.random.Generator

    def train(self) -> tuple[EmbeddingNet, np.ndarray]:
        """Return the net, and the epoch that each member has kept."""
        net = self._make_net()
        others, n_before = net.callbacks_, len(net.history)
        # A callback that loads its best epoch has the last word.
        loaders = [callback for _, callback in others if getattr(callback, "load_best", False)]
        correct_level = self._level_correction(net)
        validation, progress = self._validation(correct_level, not loaders), Progress()
        own: list[tuple[str, Any]] = [("training_monitor", TrainingMonitor())]
        own += [("validation", validation)] if validation else []
        own += [("level", LevelCorrection(correct_level))] if correct_level else []
        own += [("progress", progress)] if self.params.verbose else []
        net.callbacks_ = own + others
        try:
            net.run(
                Split(self.rows, self.validation_rows), self._loaders(net, validation, progress)
            )
        finally:
            progress.close()
        net.callbacks_ = others  # ours hold validation rows and copies of the weights
        self._warn_if_untrained(net, n_before)

        if validation and validation.restores:
            epochs = validation.best_epochs.numpy()
        else:
            epoch = _loaded_epoch(loaders[-1], net) if loaders else None
            epochs = np.full(net.module_.n_members, epoch or len(net.history))
        if correct_level and loaders:
            correct_level()
        self._finish(net)
        return net, epochs

    def _make_net(self) -> EmbeddingNet:
        params, auto, earlier = self.params, self.job.auto, self.earlier
        net = make_net(
            self.model,
            self.job.target,
            OptimizerSettings(auto["optimizer"], auto["learning_rate"], auto["weight_decay"]),
            earlier.history if earlier else History(),
            batch_size=min(auto["batch_size"], len(self.rows)),
            max_epochs=auto["max_epochs"],
            callbacks=list(params.callbacks or []),
            device=params.device,
            verbose=int(bool(params.verbose)),
        )
        net.deadline = self.job.deadline
        for name, callback in net.callbacks_ if self.validation_rows is None else []:
            if str(getattr(callback, "monitor", "")).startswith("valid_loss"):
                raise ValueError(
                    f"The callback {name} monitors the validation loss, but no rows are validated. "
                    "Use fit with X_val or early_stopping=True, or monitor the training loss."
                )
        if earlier:
            self._go_on_from(earlier, net)
        return net

    def _go_on_from(self, earlier: EmbeddingNet, net: EmbeddingNet) -> None:
        net.rows_seen_, net.lowest_ = earlier.rows_seen_, earlier.lowest_
        old = dict(earlier.module_.named_parameters())
        pairs = [(w, old[name]) for name, w in net.module_.named_parameters() if name in old]
        if self.params.callbacks:  # their schedules go on
            net.optimizer_.inherit_rates(earlier.optimizer_)
        if self.job.is_streaming and earlier.settings.name == net.settings.name:
            net.stream_steps_ = earlier.stream_steps_
            for weight, before in pairs:
                net.optimizer_.inherit_state(weight, earlier.optimizer_.state.get(before, {}))

    def _level_correction(self, net: EmbeddingNet) -> Callable[[], None] | None:
        """Return None where the validation rows know the level better than the training rows."""
        weights = self.rows.weights  # if a few outweigh the rest, their errors would set the level
        is_misleading = weights.sum() ** 2 < recipe.MIN_ROWS_TO_HOLD_OUT * (weights @ weights)
        is_misleading |= isinstance(self.job.target, Quantiles) or not self.rows.is_cross_fitted
        if is_misleading and self.validation_rows is not None and not self.job.is_trial:
            return None
        uses_held_out = self.rows.are_memorised and not self.job.n_earlier
        held_out = self.validation_rows if uses_held_out else None
        return partial(net.correct_level, self.rows, self.job.n_earlier, held_out)

    def _validation(
        self, correct_level: Callable[[], None] | None, restores: bool
    ) -> Validation | None:
        rows, auto = self.validation_rows, self.job.auto
        if rows is None:
            return None
        patience = auto["n_iter_no_change"] if auto["early_stopping"] else None
        # The correction costs a pass over the rows, so it waits unless an epoch's answer is seen.
        is_seen = (rows.is_shared or self.params.callbacks) and not self.job.is_trial
        each_epoch = correct_level if is_seen else None
        return Validation(rows, self.job.constant, patience, self.score, restores, each_epoch)

    def _loaders(
        self, net: EmbeddingNet, validation: Validation | None, progress: Progress
    ) -> Iterator[tuple[TrainingLoader, int]]:
        for tasks, n_epochs in self.model.rounds(self.params, self.job, self.rows, validation):
            progress.expect(n_epochs * sum(task.n_steps for task in tasks))
            rates = [self._schedule(net, task, n_epochs) for task in tasks]
            yield TrainingLoader(self.rows, tasks, rates, self.rng), n_epochs

    def _schedule(self, net: EmbeddingNet, task: Task, n_epochs: int) -> Iterator[float]:
        if self.params.lr_schedule == "constant":
            return repeat(1.0)
        if self.job.is_streaming:
            batch_size = len(self.rows) / task.n_steps
            return schedules.inverse_root(batch_size, net.rows_seen_, net.stream_steps_)
        # A warm start on a small share of the rows moves the weights only that far.
        share = len(self.rows) / (len(self.rows) + self.job.n_earlier)
        rates = schedules.cosine(n_epochs * task.n_steps, self.job.deadline)
        return (share * rate for rate in rates)

    def _warn_if_untrained(self, net: EmbeddingNet, n_before: int) -> None:
        n_steps = sum(epoch["train_batch_count"] for epoch in net.history[n_before:])
        n_batches = math.ceil(len(self.rows) / net.batch_size)
        if time.monotonic() > net.deadline and n_steps < min(n_batches * net.max_epochs, 20):
            warnings.warn(
                f"max_time={self.params.max_time} ran out after only {n_steps} training steps, so "
                "the model has learnt little. Raise max_time, or fit on fewer rows.",
                stacklevel=2,
            )

    def _finish(self, net: EmbeddingNet) -> None:
        net.device = "cpu"
        net.module_.cpu().eval()
        if self.job.is_streaming:
            net.rows_seen_ += len(self.rows)
            net.stream_steps_ += math.ceil(len(self.rows) / net.batch_size)
            if len(net.history) > 1:  # a stream may be endless
                net.history[-2]["batches"] = []
        else:
            net.rows_seen_ += recipe.ANNEALING * net.max_epochs * len(self.rows)
            net.optimizer_.state.clear()  # only a stream has a use for it
        for state in net.optimizer_.state.values():
            state.update({key: tensor.cpu() for key, tensor in state.items()})


def _loaded_epoch(callback: object, net: EmbeddingNet) -> int | None:
    if isinstance(callback, EarlyStopping):
        return int(callback.best_epoch_)
    if isinstance(callback, Checkpoint) and callback.monitor is not None:
        return max((row["epoch"] for row in net.history if row.get(callback.event_name)), default=0)
    return None
