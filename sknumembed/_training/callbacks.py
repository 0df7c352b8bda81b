"""The skorch callbacks that watch the training loss and show progress."""

import math
from collections.abc import Callable
from typing import Any

import torch
from skorch.callbacks import Callback
from torch import Tensor
from tqdm.auto import tqdm

from sknumembed._training import recipe
from sknumembed._training.net import EmbeddingNet

# A loss of this many times its first value has diverged, even if bounded activations keep it
# finite.
_MAX_LOSS_GROWTH = 1000


class RunCallback(Callback):
    """Base of the library's own callbacks. Their state stays out of a pickle of the net."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Callback, ()


class TrainingMonitor(RunCallback):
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
            raise net.diverged(f"the loss is {loss}")
        if self.ceiling == math.inf:
            self.ceiling = _MAX_LOSS_GROWTH * max(1, loss)
        self.total += loss * len(batch[0])
        self.n_rows += len(batch[0])

    def on_epoch_end(self, net: EmbeddingNet, **kwargs: Any) -> None:
        loss = self.total / self.n_rows
        if loss > self.ceiling:
            raise net.diverged(f"the loss grew to {loss:.3g}")
        net.record_loss("train_loss", loss)

    def on_train_end(self, net: EmbeddingNet, **kwargs: Any) -> None:
        # No loss has been computed since the last step, so check the weights themselves. If their
        # squares overflow, a prediction would too.
        if not all(p.detach().norm().isfinite() for p in net.module_.parameters()):
            raise net.diverged("the weights have overflowed")


class WeightAverage(RunCallback):
    """Validates and keeps a running average of the weights, while training goes on from the latest.

    At a high learning rate the weights jitter, which would hide that an early epoch is the best.
    """

    def on_train_begin(self, net: EmbeddingNet, **kwargs: Any) -> None:
        # Sparse lookup tables are not averaged: every step would have to visit all their rows.
        layers = (layer for layer in net.module_.modules() if not getattr(layer, "sparse", False))
        trained = set(net.trained_weights)
        self.weights = [w.data for own in layers for w in own.parameters(False) if w in trained]
        self.averages, self.n_steps = [weight.clone() for weight in self.weights], 0
        self.latest: list[Tensor] = []  # the trained weights, while their averages are validated

    def on_batch_begin(
        self, net: EmbeddingNet, batch: Any = None, training: Any = None, **kwargs: Any
    ) -> None:
        if training and self.latest:
            torch._foreach_copy_(self.weights, self.latest)
            self.latest = []
        elif not training and not self.latest:
            self.latest = [weight.clone() for weight in self.weights]
            torch._foreach_copy_(self.weights, self.averages)

    def on_batch_end(
        self, net: EmbeddingNet, batch: Any = None, training: Any = None, **step: Any
    ) -> None:
        if training:
            share = recipe.AVERAGING / (recipe.AVERAGING + self.n_steps)
            share /= max(share, batch[0].rate)  # a low rate leaves little jitter to average out
            torch._foreach_lerp_(self.averages, self.weights, share)
            self.n_steps += 1


class AtTrainEnd(RunCallback):
    """Calls a function when training ends, before a callback of the user's stores the weights."""

    def __init__(self, function: Callable[[], None]) -> None:
        self.function = function

    def on_train_end(self, net: EmbeddingNet, **kwargs: Any) -> None:
        self.function()


class Progress(RunCallback):
    """A progress bar over the batches, with the losses and the time left."""

    bar: Any = None  # only while training is shown

    def on_train_begin(self, net: EmbeddingNet, **kwargs: Any) -> None:
        self.bar = tqdm(total=0, unit="batch")

    def on_batch_end(
        self, net: EmbeddingNet, batch: Any = None, training: Any = None, **step: Any
    ) -> None:
        if training:
            self.bar.update()

    def on_epoch_end(self, net: EmbeddingNet, **kwargs: Any) -> None:
        epoch = net.history[-1]
        status = f"epoch {epoch['epoch']}, loss {epoch['train_loss']:.4f}"
        if "valid_score" in epoch:
            status += f", validation score {epoch['valid_score']:.4f}"
        self.bar.set_postfix_str(status, refresh=False)

    def expect(self, n_steps: int) -> None:
        if self.bar is not None:
            self.bar.total += n_steps

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
