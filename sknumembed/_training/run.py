"""Set up a skorch net for one training run, run it, and let go of the data."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Checkpoint, EarlyStopping
from skorch.history import History
from torch import nn

from sknumembed._targets.base import Target
from sknumembed._training.batches import Course, Lesson, Rows, Split
from sknumembed._training.callbacks import Progress, TrainingMonitor
from sknumembed._training.net import EmbeddingNet
from sknumembed._training.network import Network
from sknumembed._training.optimizers import OptimizerSettings
from sknumembed._training.parameters import ScheduleName
from sknumembed._training.schedules import Schedule
from sknumembed._training.validation import Evidence, Score, Validation

Round = tuple[list[Lesson], int]


@dataclass
class Plan:
    """One training run, with every "auto" resolved."""

    target: Target
    optimizer: OptimizerSettings
    predict_raw: Callable[[Any], np.ndarray]
    lessons: list[Lesson] = field(default_factory=list)
    # Yields further rounds of lessons and epochs, as the evidence of each one suggests.
    go_on: Callable[[Callable[[], Evidence]], Iterator[Round]] = lambda evidence: iter(())
    lr_schedule: ScheduleName = "cosine"
    batch_size: int = 1
    max_epochs: int = 1
    patience: int | None = None  # None keeps the last epoch, not the best
    first_kept: int = 1  # with held-out rows, no earlier epoch of this run is kept
    score: Score | None = None  # None chooses the epoch by the loss
    deadline: float = math.inf
    is_streaming: bool = False
    callbacks: Sequence[Any] = field(default_factory=list)
    device: str | torch.device = "cpu"
    verbose: bool = False


def make_net(network: Network, plan: Plan, epochs: Sequence[dict[str, Any]]) -> EmbeddingNet:
    """Return an initialised net whose history starts with `epochs`."""
    net = EmbeddingNet(
        network,
        criterion=nn.Identity,  # the target and the lessons hold the losses
        settings=plan.optimizer,
        target=plan.target,
        predict_raw=plan.predict_raw,
        lr=plan.optimizer.learning_rate,
        batch_size=plan.batch_size,
        max_epochs=plan.max_epochs,
        train_split=None,
        use_caching=True,  # scoring callbacks can read the batches, but not the datasets
        callbacks=list(plan.callbacks),
        device=plan.device,
        verbose=int(plan.verbose),
    ).initialize()
    net.history, net.deadline = History(list(epochs)), plan.deadline
    return net


def train(
    network: Network,
    rows: Rows,
    validation_rows: Rows | None,
    plan: Plan,
    rng: np.random.Generator,
    earlier: EmbeddingNet | None = None,
) -> tuple[EmbeddingNet, np.ndarray]:
    """Train `network` in place and leave it on the CPU; return the net and the epochs kept."""
    net = make_net(network, plan, earlier.history if earlier else [])
    for name, callback in net.callbacks_ if validation_rows is None else []:
        if str(getattr(callback, "monitor", "")).startswith("valid_loss"):
            raise ValueError(
                f"The callback {name} monitors the validation loss, but no rows are validated. Use "
                "fit with X_val or early_stopping=True, or monitor the training loss."
            )
    if earlier is not None:
        _go_on_from(earlier, net, plan)

    # A callback that loads its best epoch has the last word.
    loaders = [callback for _, callback in net.callbacks_ if getattr(callback, "load_best", False)]
    validation, progress = None, Progress()
    if validation_rows is not None:
        validation = Validation(validation_rows, plan.patience, plan.score, restores=not loaders)
        validation.first_kept = len(net.history) + (
            1 if validation_rows.is_shared else plan.first_kept
        )
    own: list[tuple[str, Any]] = [("training_monitor", TrainingMonitor())]
    own += [("validation", validation)] if validation else []
    own += [("progress", progress)] if plan.verbose else []
    others = net.callbacks_
    net.callbacks_ = own + others

    def rounds() -> Iterator[tuple[Course, int]]:
        later = plan.go_on(lambda: validation.evidence) if validation else []
        for lessons, n_epochs in chain([(plan.lessons, plan.max_epochs)], later):
            for lesson in lessons:
                lesson.schedule = Schedule(
                    plan.lr_schedule, n_epochs * len(lesson), 0, plan.deadline
                )
                if plan.is_streaming:  # each lesson has had its share of the steps so far
                    done = net.n_steps_ * len(lesson) // sum(map(len, lessons))
                    lesson.schedule = Schedule(plan.lr_schedule, None, done)
            progress.expect(n_epochs * sum(map(len, lessons)))
            yield Course(lessons, rng), n_epochs

    try:
        net.run(Split(rows, validation_rows), rounds())
    finally:
        progress.close()

    net.callbacks_ = others  # ours hold validation rows and copies of the weights
    net.device = "cpu"
    network.cpu().eval().finish()
    net.settings = OptimizerSettings(plan.optimizer.name, net.lr, plan.optimizer.weight_decay)
    net.optimizer_.keep_only(network.parameters())
    if not plan.is_streaming:  # only the next partial_fit has a use for it
        net.optimizer_.state.clear()
    for state in net.optimizer_.state.values():
        state.update({key: tensor.cpu() for key, tensor in state.items()})
    if validation and validation.restores:
        return net, validation.best_epochs.numpy()
    epoch = _loaded_epoch(loaders[-1], net) if loaders else None
    return net, np.full(network.n_members, epoch or len(net.history))


def _go_on_from(earlier: EmbeddingNet, net: EmbeddingNet, plan: Plan) -> None:
    net.n_steps_, net.lowest_ = earlier.n_steps_, earlier.lowest_
    by_name = dict(earlier.module_.named_parameters())
    old_weights = {
        w: by_name[name] for name, w in net.module_.named_parameters() if name in by_name
    }
    if plan.callbacks:  # what they froze stays frozen, and their schedules go on
        net.optimizer_.inherit_rates(earlier.optimizer_)
        for weight, old in old_weights.items():
            weight.requires_grad_(old.requires_grad)
    if plan.is_streaming:
        net.history[-1] = earlier.history[-1] | {"batches": []}  # a stream may be endless
        if earlier.settings.name == plan.optimizer.name:
            net.optimizer_.inherit_state(earlier.optimizer_, old_weights)


def _loaded_epoch(callback: object, net: EmbeddingNet) -> int | None:
    if isinstance(callback, EarlyStopping):
        return int(callback.best_epoch_)
    if isinstance(callback, Checkpoint) and callback.monitor is not None:
        return max((row["epoch"] for row in net.history if row.get(callback.event_name)), default=0)
    return None
