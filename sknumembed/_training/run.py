"""Set up a skorch net for one training run, run it, and let go of the data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from skorch.history import History

from sknumembed._targets.base import Target
from sknumembed._targets.losses import Loss, PathLosses
from sknumembed._training.batches import Batches, Rows, Split
from sknumembed._training.callbacks import Progress, TrainingMonitor, Validation
from sknumembed._training.net import EmbeddingNet
from sknumembed._training.network import Network
from sknumembed._training.optimizers import OptimizerSettings, inherit_state, state_by_name
from sknumembed._training.parameters import ScheduleName
from sknumembed._training.schedules import Schedule


@dataclass
class Plan:
    """One training run, with every "auto" resolved."""

    target: Target
    losses: list[Loss]  # one for each path
    optimizer: OptimizerSettings
    lr_schedule: ScheduleName = "cosine"
    batch_size: int = 1
    max_epochs: int = 1
    patience: int | None = None  # None keeps the last epoch, not the best
    is_streaming: bool = False
    callbacks: Sequence[Any] = field(default_factory=list)
    device: str | torch.device = "cpu"
    verbose: bool = False


def make_net(network: Network, plan: Plan, epochs: Sequence[dict[str, Any]]) -> EmbeddingNet:
    """Return an initialised net whose history starts with `epochs`."""
    net = EmbeddingNet(
        network,
        criterion=PathLosses(plan.losses),
        settings=plan.optimizer,
        schedule=Schedule(plan.lr_schedule, None),
        target=plan.target,
        lr=plan.optimizer.learning_rate,
        batch_size=plan.batch_size,
        max_epochs=plan.max_epochs,
        iterator_train=Batches,
        iterator_valid=Batches,
        train_split=None,
        use_caching=True,  # scoring callbacks can read the batches, but not the datasets
        callbacks=list(plan.callbacks),
        device=plan.device,
        verbose=int(plan.verbose),
    ).initialize()
    net.history = History(list(epochs))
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
    n_steps = plan.max_epochs * -(-len(rows) // plan.batch_size)
    if not plan.is_streaming:
        net.schedule.n_steps = n_steps
    elif earlier is not None:
        net.schedule.step = sum(epoch["train_batch_count"] for epoch in earlier.history)
        if earlier.settings.name == plan.optimizer.name:
            states = state_by_name(earlier.module_, earlier.optimizers())
            inherit_state(network, net.optimizers(), states)

    validation, progress = Validation(plan.patience), Progress(n_steps)
    own: list[tuple[str, Any]] = [("training_monitor", TrainingMonitor())]
    own += [("validation", validation)] if validation_rows is not None else []
    own += [("progress", progress)] if plan.verbose else []
    others = net.callbacks_
    net.callbacks_ = own + others
    net.iterator_train__rng = rng
    try:
        net.partial_fit(Split(rows, validation_rows))
    finally:
        progress.close()

    net.callbacks_ = others  # ours hold validation rows and copies of the weights
    net.device = "cpu"
    network.cpu().eval()
    for optimizer in net.optimizers():
        if not plan.is_streaming:  # only the next partial_fit has a use for it
            optimizer.state.clear()
        for state in optimizer.state.values():
            state.update({key: tensor.cpu() for key, tensor in state.items()})
    if validation_rows is None:
        return net, np.full(network.n_members, len(net.history))
    return net, validation.best_epochs.numpy()
