"""The one skorch subclass."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping, EpochTimer
from skorch.utils import TeeGenerator
from torch import Tensor

from sknumembed._targets.base import Target
from sknumembed._targets.classes import Classes
from sknumembed._training.batches import Inputs, Rows
from sknumembed._training.optimizers import OptimizerSettings, make_optimizers, used_rows
from sknumembed._training.schedules import Schedule


class _Stop(Exception):
    """Ends the epoch loop. skorch uses KeyboardInterrupt for this, and so swallows Ctrl-C."""


class EmbeddingNet(NeuralNet):
    """Trains a `Network` on a `Split`, passed as `X`."""

    def __init__(
        self,
        module: Any,
        *,
        settings: OptimizerSettings,
        schedule: Schedule,
        target: Target,
        **kwargs: Any,
    ) -> None:
        super().__init__(module, **kwargs)
        self.settings = settings
        self.schedule = schedule
        self.target = target
        self._stopping = False

    # skorch pickles the module apart, to move it off a GPU. That would store the weights twice.

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def get_default_callbacks(self) -> list[Any]:
        return [("epoch_timer", EpochTimer())]

    def initialize_optimizer(self, triggered_directly: Any = None) -> "EmbeddingNet":
        self.optimizer_, table_optimizer = make_optimizers(self.module_, self.settings)
        if table_optimizer is not None:
            self.table_optimizer_ = table_optimizer
        for group in self.optimizer_.param_groups:
            group["initial_lr"] = group["lr"]  # an LRScheduler needs it when there is a history
        return self

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [getattr(self, f"{name}_") for name in self._optimizers]

    def get_split_datasets(self, X: Any, y: Any = None, **kwargs: Any) -> tuple[Rows, Rows | None]:
        return X.train, X.valid

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, **kwargs: Any) -> Any:
        self._stopping = False
        self.notify("on_train_begin", X=X, y=y)
        try:
            self.fit_loop(X, y)
        except _Stop:
            self._stopping = False
        self.notify("on_train_end", X=X, y=y)
        return self

    def stop_after_epoch(self) -> None:
        self._stopping = True

    def notify(self, method_name: str, **kwargs: Any) -> None:
        getattr(self, method_name)(self, **kwargs)
        for _, callback in self.callbacks_:
            try:
                getattr(callback, method_name)(self, **kwargs)
            except KeyboardInterrupt:
                if not isinstance(callback, EarlyStopping) or callback.misses_ < callback.patience:
                    raise
                self.stop_after_epoch()
        if self._stopping and method_name == "on_epoch_end":
            raise _Stop

    def infer(self, x: Inputs, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """Return the mixed outputs, and the paths that they come from."""
        paths = self.module_.paths(*(tensor.to(self.device) for tensor in x.tensors))
        mix = self.module_.mix.mean(0).to(paths.dtype)
        return mix @ paths.detach(), paths

    def get_loss(self, y_pred: Any, y_true: Tensor, X: Any = None, training: bool = False) -> Any:
        return self.criterion_(y_pred[1], y_true.to(self.device), X.weights.to(self.device))

    def train_step(self, batch: tuple[Inputs, Tensor], **kwargs: Any) -> dict[str, Any]:
        """Run forward and backward once; skorch's own step does so for each optimizer."""
        if not self.module_.training:
            self.module_.train()
        inputs, targets = batch
        y_pred = self.infer(inputs)
        loss = self.get_loss(y_pred, targets, inputs, training=True)
        if loss.requires_grad:  # a callback may have frozen every weight
            (loss * self.module_.n_members).backward()  # each member learns as it would alone
        gradients = TeeGenerator(self._with_dense_gradients())
        self.notify("on_grad_computed", named_parameters=gradients, batch=batch, training=True)
        factor = self.schedule.advance()
        for optimizer in self.optimizers():
            # The factor is lent for one step only, so a user's LRScheduler combines with it.
            rates = [group["lr"] for group in optimizer.param_groups]
            for group in optimizer.param_groups:
                group["lr"] *= factor
            optimizer.step()
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate
                for parameter in group["params"]:
                    parameter.grad = None
        return {"loss": self._reported_loss(loss, y_pred[0], batch), "y_pred": y_pred}

    def _reported_loss(self, loss: Tensor, outputs: Tensor, batch: Any) -> Tensor:
        """With several paths, report the loss of their mix, to compare with validation."""
        if len(self.criterion_.losses) == 1:
            return loss.detach()
        losses = self.criterion_.losses[0](outputs, batch[1].to(self.device))
        mean: Tensor = (losses * batch[0].weights.to(self.device)).mean()
        return mean

    def _with_dense_gradients(self) -> Iterator[tuple[str, Tensor]]:
        """Show a table as the rows in use, since `clip_grad_norm_` refuses sparse gradients."""
        for name, parameter in self.module_.named_parameters():
            if parameter.grad is None or not parameter.grad.is_sparse:
                yield name, parameter
                continue
            rows, gradient = used_rows(parameter)
            stand_in = parameter.detach()[rows]
            stand_in.grad = gradient
            yield name, stand_in

    # What follows lets skorch's scoring callbacks treat the net as a scikit-learn estimator.

    @property
    def classes_(self) -> np.ndarray:
        if not isinstance(self.target, Classes):
            raise AttributeError("A regression net has no classes.")
        return np.arange(len(self.target.classes))

    def _get_predict_nonlinearity(self) -> Any:
        return self.target.inverse_link if self.target.is_discrete else lambda x: x

    def predict(self, X: Any) -> Any:
        outputs = self.predict_proba(X)
        return outputs.argmax(1) if self.target.is_discrete else outputs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self.target.is_discrete else "regressor"
        return tags
