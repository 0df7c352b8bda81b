"""The one skorch subclass."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from sklearn.utils import Tags
from skorch import NeuralNet
from skorch.callbacks import EarlyStopping, EpochTimer
from skorch.utils import TeeGenerator
from torch import Tensor

from sknumembed._targets.base import Target
from sknumembed._targets.blend import Blend
from sknumembed._training.batches import (
    Batch,
    Datasets,
    EvaluationLoader,
    Inputs,
    Rows,
    TrainingLoader,
)
from sknumembed._training.network import Ensemble
from sknumembed._training.optimizers import GroupOptimizer, used_rows
from sknumembed._training.parameters import OptimizerSettings


class _Stop(Exception):
    """Ends the epoch loop. skorch uses KeyboardInterrupt for this, and so swallows Ctrl-C."""


class EmbeddingNet(NeuralNet):
    """Trains an `Ensemble` on `Datasets`, passed as `X`.

    A step's `y_pred` is the outputs, the paths (rows, paths, outputs) that they were blended from,
    and the baseline that completes them.
    """

    def __init__(
        self,
        module: Ensemble,
        *,
        settings: OptimizerSettings,
        target: Target,
        predict_raw: Callable[[Any], np.ndarray],
        **kwargs: Any,
    ) -> None:
        super().__init__(module, **kwargs)
        self.settings = settings
        self.target = target
        self.predict_raw = predict_raw
        self.deadline = math.inf
        self.rows_seen_ = 0.0  # rows trained on so far; a stream's learning rate falls with it
        self.stream_steps_ = 0  # since the optimizer's state was last reset
        self.lowest_: dict[str, float] = {}
        self._loader: TrainingLoader | None = None
        self._stopping = False

    # skorch pickles the module separately, to move it off a GPU, which would store the weights
    # twice.

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_loader": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def get_default_callbacks(self) -> list[Any]:
        return [("epoch_timer", EpochTimer())]

    def initialize_optimizer(self, triggered_directly: bool | None = None) -> "EmbeddingNet":
        self.optimizer_ = GroupOptimizer(
            self.module_.parameter_groups(self.settings), self.settings
        )
        return self

    @property
    def trained_weights(self) -> list[Tensor]:
        return [weight for group in self.optimizer_.param_groups for weight in group["params"]]

    def get_split_datasets(self, X: Datasets, y: None = None, **_: Any) -> tuple[Rows, Rows | None]:
        return X.train, X.valid

    def get_iterator(self, dataset: Rows, training: bool = False) -> Iterable[Batch]:
        if training and self._loader:
            return self._loader
        return EvaluationLoader(dataset, self.module_.n_networks)

    def run(self, datasets: Datasets, rounds: Iterable[tuple[TrainingLoader, int]]) -> None:
        """Train on each loader for its number of epochs. Unlike `partial_fit`, let Ctrl-C pass."""
        self._stopping = False
        self.notify("on_train_begin", X=datasets, y=None)
        with suppress(_Stop):
            for self._loader, n_epochs in rounds:
                self.fit_loop(datasets, epochs=n_epochs)
        self._stopping, self._loader = False, None
        self.notify("on_train_end", X=datasets, y=None)

    def run_single_epoch(self, iterator: Any, training: bool, *args: Any, **kwargs: Any) -> None:
        batches = self._in_time(iterator) if training else iterator
        super().run_single_epoch(batches, training, *args, **kwargs)

    def _in_time(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            yield batch
            if time.monotonic() >= self.deadline:
                self.stop_after_epoch()
                return

    def stop_after_epoch(self) -> None:
        self._stopping = True

    def record_loss(self, name: str, loss: float) -> None:
        """Record an epoch's loss under the names that skorch's own callbacks look for."""
        lowest = self.lowest_.get(name, math.inf)
        self.history.record(name, loss)
        self.history.record(f"{name}_best", loss < lowest)
        self.lowest_ = self.lowest_ | {name: min(loss, lowest)}

    def diverged(self, symptom: str) -> ValueError:
        return ValueError(
            f"Training diverged in epoch {len(self.history)}: {symptom}. Lower learning_rate "
            f"(now {self.lr:g}), or scale the input if scaling is off."
        )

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

    @property
    def blend(self) -> Blend:
        return self.module_.get_blend().mean_of_members()

    def infer(self, x: Inputs, **_: Any) -> tuple[Tensor, ...]:
        return self._blended(self._run_networks(x), x)

    def _run_networks(self, x: Inputs) -> list[Tensor]:
        outputs = [
            self.module_.run_network(network, *(tensor.to(self.device) for tensor in tensors))
            for network, tensors in x.tensors.items()
        ]
        if x.is_shared:
            return [own.unflatten(0, (self.module_.n_members, -1)).mean(0) for own in outputs]
        return outputs

    def _blended(self, networks: list[Tensor], x: Inputs) -> tuple[Tensor, ...]:
        paths = torch.stack([*networks, *x.solved.to(self.device).unbind(1)])
        blend = self.blend
        outputs = torch.tensordot(blend.weights.to(paths.dtype), paths, 1).add_(blend.offsets)
        return outputs, paths.transpose(0, 1), x.baseline

    def get_loss(self, y_pred: Any, y_true: Tensor, X: Any = None, training: bool = False) -> Any:
        losses = self.target.loss(y_pred[0], X.targets.to(self.device))
        return (losses * X.weights.to(self.device)).mean()

    def train_step(self, batch: Batch, **_: Any) -> dict[str, Any]:
        """Take one step, without the closure and the bookkeeping of skorch's own."""
        if not self.module_.training:
            self.module_.train()
        inputs, targets = batch
        (outputs,) = self._run_networks(inputs)
        loss = self.get_loss([outputs], targets, inputs, training=True)
        if loss.requires_grad:  # a callback may have frozen every weight
            (loss * self.module_.n_members).backward()  # each member learns as it would alone
        gradients = TeeGenerator(self._with_dense_gradients())
        self.notify("on_grad_computed", named_parameters=gradients, batch=batch, training=True)
        self.optimizer_.step(factor=inputs.rate)

        # Report the blend's loss, to compare with validation. Only one network has run on this
        # batch, so its outputs stand in for those of the others.
        y_pred = self._blended([outputs.detach()] * self.module_.n_networks, inputs)
        return {"loss": self.get_loss(y_pred, targets, inputs), "y_pred": y_pred}

    def _with_dense_gradients(self) -> Iterator[tuple[str, Tensor]]:
        """Give callbacks a lookup table's used rows, as `clip_grad_norm_` needs dense gradients."""
        for name, parameter in self.module_.named_parameters():
            if parameter.grad is not None and parameter.grad.is_sparse:
                rows, gradient = used_rows(parameter)
                parameter = parameter.detach()[rows]
                parameter.grad = gradient
            yield name, parameter

    # What follows lets skorch's scoring callbacks treat the net as a scikit-learn estimator.

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(len(self.target.classes))  # type: ignore[attr-defined]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Answer for a dataset or a batch of this fit, or for input as the estimator takes it."""
        if isinstance(X, Rows | Inputs):  # blend anew, as the blend was refitted after them
            steps = self.forward_iter(X)
            outputs = torch.cat(
                [self.blend(paths).cpu() + baseline for _, paths, baseline in steps]
            )
        else:
            self.module_.eval()
            outputs = torch.from_numpy(self.predict_raw(X))
        return self.target.predictions(outputs.detach()).numpy()

    def predict(self, X: Any) -> np.ndarray:
        outputs = self.predict_proba(X)
        return self.target.decide(outputs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self.target.is_discrete else "regressor"
        return tags
