"""The skorch callbacks that every fit runs."""

import math
from typing import Any

import torch
from skorch.callbacks import Callback
from torch import Tensor
from tqdm.auto import tqdm

from sknumembed._training.calibration import fit_mix
from sknumembed._training.losses import Loss, log_loss

# Bounded activations keep a diverged loss finite, but not within this factor of its start.
_MAX_LOSS_GROWTH = 1000


def _record(net: Any, name: str, loss: float) -> None:
    """Record an epoch's loss under the names that skorch's own callbacks look for."""
    best = min((epoch.get(name, math.inf) for epoch in net.history), default=math.inf)
    net.history.record(name, loss)
    net.history.record(f"{name}_best", loss < best)


def _diverged(net: Any, symptom: str) -> ValueError:
    return ValueError(
        f"Training diverged in epoch {len(net.history)}: {symptom}. Lower learning_rate "
        f"(now {net.lr:g}), or scale the input if scaling is off."
    )


class TrainingMonitor(Callback):
    """Records the training loss, and raises if training diverges."""

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.ceiling = math.inf

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        self.total, self.n_rows = 0.0, 0

    def on_batch_end(self, net: Any, batch: Any = None, training: Any = None, **step: Any) -> None:
        if not training:
            return
        loss = step["loss"].item()
        if not math.isfinite(loss):
            raise _diverged(net, f"the loss is {loss}")
        if self.ceiling == math.inf:
            self.ceiling = _MAX_LOSS_GROWTH * max(1, loss)
        self.total += loss * len(batch[0])
        self.n_rows += len(batch[0])

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        loss = self.total / self.n_rows
        if loss > self.ceiling:
            raise _diverged(net, f"the loss grew to {loss:.3g}")
        _record(net, "train_loss", loss)

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        # No loss has seen the last step yet. Squares overflow where later products would.
        if not all(p.detach().norm().isfinite() for p in net.module_.parameters()):
            raise _diverged(net, "the weights have overflowed")


class Validation(Callback):
    """Scores each member after every epoch, keeps its best weights, and calibrates the result.

    A classifier is scored after calibration: a network that merely grows overconfident is still
    improving. With `patience=None` it only scores and calibrates.
    """

    def __init__(self, loss: Loss, patience: int | None) -> None:
        self.loss = loss
        self.patience = patience

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        network = net.module_
        self.mix = network.mix
        self.best_losses = torch.full((network.n_members,), math.inf, dtype=torch.float64)
        self.best_epochs = torch.zeros(network.n_members, dtype=torch.int64)
        self.best_weights = [view.clone() for view, _ in network.member_views()]
        self.best_rows: list[Tensor] = []

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        self.blocks: list[list[Tensor]] = []

    def on_batch_end(self, net: Any, batch: Any = None, training: Any = None, **step: Any) -> None:
        if not training:
            block = step["y_pred"][1], batch[1], batch[0].weights
            shape = net.module_.n_members, -1
            self.blocks.append([t.to(self.mix.device).unflatten(0, shape) for t in block])

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        rows = [torch.cat(parts, dim=1) for parts in zip(*self.blocks, strict=True)]
        paths, targets, weights = rows
        if not paths.isfinite().all():
            raise _diverged(net, "the validation outputs are not finite")
        self._calibrate(net, rows)
        outputs = (paths.double() * self.mix[:, None]).sum(2)
        losses = self.loss(outputs.flatten(0, 1), targets.flatten(0, 1)).view_as(weights)
        losses = ((losses * weights).sum(1) / weights.sum(1).clamp(min=1e-30)).cpu()
        _record(net, "valid_loss", losses.mean().item())

        improved = (losses <= self.best_losses) | (self.patience is None)
        self.best_losses[improved], self.best_epochs[improved] = losses[improved], len(net.history)
        members = improved.nonzero().squeeze(1).to(paths.device)
        self.best_rows = self.best_rows or rows
        for best, now in zip(self.best_rows, rows, strict=True):
            best[members] = now[members]
        for best, (now, axis) in zip(self.best_weights, net.module_.member_views(), strict=True):
            best.index_copy_(axis, members, now.index_select(axis, members))
        if self.patience and len(net.history) - self.best_epochs.max() >= self.patience:
            net.stop_after_epoch()

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        for best, (now, _) in zip(self.best_weights, net.module_.member_views(), strict=True):
            now.copy_(best)
        self._calibrate(net, self.best_rows)
        net.module_.mix.copy_(self.mix)

    def _calibrate(self, net: Any, rows: list[Tensor]) -> None:
        if self.loss is log_loss:
            paths, labels, weights = (tensor.flatten(0, 1) for tensor in rows)
            self.mix = fit_mix(paths, labels, weights, default=net.module_.mix, start=self.mix)


class Progress(Callback):
    """A progress bar over the batches, with the losses and the time left."""

    def __init__(self, n_steps: int) -> None:
        self.n_steps = n_steps

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.bar = tqdm(total=self.n_steps, unit="batch")

    def on_batch_end(self, net: Any, batch: Any = None, training: Any = None, **step: Any) -> None:
        if training:
            self.bar.update()

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        epoch = net.history[-1]
        status = f"epoch {epoch['epoch']}, loss {epoch['train_loss']:.4f}"
        if "valid_loss" in epoch:
            status += f", validation score {-epoch['valid_loss']:.4f}"
        self.bar.set_postfix_str(status, refresh=False)

    def close(self) -> None:
        if hasattr(self, "bar"):
            self.bar.close()
