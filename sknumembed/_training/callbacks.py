"""The skorch callbacks that every fit runs."""

import math
from typing import Any

import torch
from skorch.callbacks import Callback
from torch import Tensor
from tqdm.auto import tqdm

from sknumembed._training import recipe
from sknumembed._training.net import EmbeddingNet

# Bounded activations keep a diverged loss finite, but not within this factor of its start.
_MAX_LOSS_GROWTH = 1000


def _record(net: EmbeddingNet, name: str, loss: float) -> None:
    """Record an epoch's loss under the names that skorch's own callbacks look for."""
    best = min((epoch.get(name, math.inf) for epoch in net.history), default=math.inf)
    net.history.record(name, loss)
    net.history.record(f"{name}_best", loss < best)


def _diverged(net: EmbeddingNet, symptom: str) -> ValueError:
    return ValueError(
        f"Training diverged in epoch {len(net.history)}: {symptom}. Lower learning_rate "
        f"(now {net.lr:g}), or scale the input if scaling is off."
    )


class TrainingMonitor(Callback):
    """Records the training loss, and raises if training diverges."""

    def on_train_begin(self, net: EmbeddingNet, **kwargs: Any) -> None:
        self.ceiling = math.inf

    def on_epoch_begin(self, net: EmbeddingNet, **kwargs: Any) -> None:
        self.total, self.n_rows = 0.0, 0

    def on_batch_end(
        self, net: EmbeddingNet, batch: Any = None, training: Any = None, **step: Any
    ) -> None:
        if not training:
            return
        loss = step["loss"].item()
        if not math.isfinite(loss):
            raise _diverged(net, f"the loss is {loss}")
        if self.ceiling == math.inf:
            self.ceiling = _MAX_LOSS_GROWTH * max(1, loss)
        self.total += loss * len(batch[0])
        self.n_rows += len(batch[0])

    def on_epoch_end(self, net: EmbeddingNet, **kwargs: Any) -> None:
        loss = self.total / self.n_rows
        if loss > self.ceiling:
            raise _diverged(net, f"the loss grew to {loss:.3g}")
        _record(net, "train_loss", loss)

    def on_train_end(self, net: EmbeddingNet, **kwargs: Any) -> None:
        # No loss has seen the last step yet. Squares overflow where later products would.
        if not all(p.detach().norm().isfinite() for p in net.module_.parameters()):
            raise _diverged(net, "the weights have overflowed")


class Validation(Callback):
    """Scores the members after every epoch, and keeps each one's best weights and their mix.

    A classifier is scored after calibration: a network that merely grows overconfident is still
    improving. With `patience=None` the last epoch is kept.
    """

    def __init__(self, patience: int | None) -> None:
        self.patience = patience

    def on_train_begin(self, net: EmbeddingNet, **kwargs: Any) -> None:
        network = net.module_
        self.mix = self.default_mix = network.mix.new_tensor(network.default_mix)
        self.best_mix = network.mix.clone()
        self.best_scores = torch.full((network.n_members,), math.inf, dtype=torch.float64)
        self.best_epochs = torch.zeros(network.n_members, dtype=torch.int64)
        self.best_weights = [view.clone() for view, _ in network.member_views()]
        self.results: list[Tensor] = []  # paths, targets and weights of (members, rows, ...)

    def on_epoch_begin(self, net: EmbeddingNet, dataset_valid: Any = None, **kwargs: Any) -> None:
        self.n_rows, self.n_filled = len(dataset_valid), 0

    def on_batch_end(
        self, net: EmbeddingNet, batch: Any = None, training: Any = None, **step: Any
    ) -> None:
        if training:
            return
        n_members = net.module_.n_members
        block = step["y_pred"][1], batch[1], batch[0].weights
        # Keeping the small blocks themselves would fragment the heap: 400 MB at a million rows.
        self.results = self.results or [
            part.new_empty((n_members, self.n_rows, *part.shape[1:]), device=self.mix.device)
            for part in block
        ]
        start, self.n_filled = self.n_filled, self.n_filled + len(batch[1]) // n_members
        for whole, part in zip(self.results, block, strict=True):
            whole[:, start : self.n_filled] = part.unflatten(0, (n_members, -1))

    def on_epoch_end(self, net: EmbeddingNet, **kwargs: Any) -> None:
        losses = self._member_losses(net)
        _record(net, "valid_loss", losses.mean().item())
        scores = losses + recipe.PEER_WEIGHT * losses.mean()
        improved = (scores <= self.best_scores) | (self.patience is None)
        self.best_scores[improved], self.best_epochs[improved] = scores[improved], len(net.history)
        members = improved.nonzero().squeeze(1).to(self.mix.device)
        self.best_mix[members] = self.mix
        for best, (now, axis) in zip(self.best_weights, net.module_.member_views(), strict=True):
            best.index_copy_(axis, members, now.index_select(axis, members))
        if self.patience and len(net.history) - self.best_epochs.max() >= self.patience:
            net.stop_after_epoch()

    def on_train_end(self, net: EmbeddingNet, **kwargs: Any) -> None:
        for best, (now, _) in zip(self.best_weights, net.module_.member_views(), strict=True):
            now.copy_(best)
        net.module_.mix.copy_(self.best_mix)

    def _member_losses(self, net: EmbeddingNet) -> Tensor:
        """Fit one mix to all members' rows, and return each member's loss under it."""
        paths, targets, weights = (whole.flatten(0, 1) for whole in self.results)
        if not paths.isfinite().all():
            raise _diverged(net, "the validation outputs are not finite")
        self.mix = net.target.calibrate(paths, targets, weights, self.default_mix, self.mix)
        losses = net.target.loss((paths.double() * self.mix[:, None]).sum(1), targets) * weights
        shape = net.module_.n_members, -1
        return (losses.view(shape).sum(1) / weights.view(shape).sum(1).clamp(min=1e-30)).cpu()


class Progress(Callback):
    """A progress bar over the batches, with the losses and the time left."""

    def __init__(self, n_steps: int) -> None:
        self.n_steps = n_steps

    def on_train_begin(self, net: EmbeddingNet, **kwargs: Any) -> None:
        self.bar = tqdm(total=self.n_steps, unit="batch")

    def on_batch_end(
        self, net: EmbeddingNet, batch: Any = None, training: Any = None, **step: Any
    ) -> None:
        if training:
            self.bar.update()

    def on_epoch_end(self, net: EmbeddingNet, **kwargs: Any) -> None:
        epoch = net.history[-1]
        status = f"epoch {epoch['epoch']}, loss {epoch['train_loss']:.4f}"
        if "valid_loss" in epoch:
            status += f", validation score {-epoch['valid_loss']:.4f}"
        self.bar.set_postfix_str(status, refresh=False)

    def close(self) -> None:
        if hasattr(self, "bar"):
            self.bar.close()
