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
from sknumembed._targets.classes import Classes
from sknumembed._targets.labels import Labels
from sknumembed._training.batches import Batch, Blocks, Course, Inputs, Rows, Split
from sknumembed._training.network import Network
from sknumembed._training.optimizers import OptimizerSettings, make_optimizer, used_rows


class _Stop(Exception):
    """Ends the epoch loop. skorch uses KeyboardInterrupt for this, and so swallows Ctrl-C."""


class EmbeddingNet(NeuralNet):
    """Trains a `Network` on a `Split`, passed as `X`.

    A step's `y_pred` is (outputs, paths), and in validation may have a third part: a mask of the
    rows whose outputs do not come from the paths.
    """

    def __init__(
        self,
        module: Network,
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
        self.n_steps_ = 0  # over all calls
        self.lowest_: dict[str, float] = {}
        self._course: Course | None = None
        self._stopping = False

    # skorch pickles the module apart, to move it off a GPU. That would store the weights twice.

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_course": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def get_default_callbacks(self) -> list[Any]:
        return [("epoch_timer", EpochTimer())]

    def initialize_optimizer(self, triggered_directly: bool | None = None) -> "EmbeddingNet":
        self.optimizer_ = make_optimizer(self.module_, self.settings)
        return self

    def get_split_datasets(self, X: Split, y: None = None, **_: Any) -> tuple[Rows, Rows | None]:
        return X.train, X.valid

    def get_iterator(self, dataset: Rows, training: bool = False) -> Course | Blocks:
        return self._course if training and self._course else Blocks(dataset)

    def run(self, split: Split, rounds: Iterable[tuple[Course, int]]) -> None:
        """Train on each course for its number of epochs. Unlike `partial_fit`, let Ctrl-C pass."""
        self._stopping = False
        self.notify("on_train_begin", X=split, y=None)
        with suppress(_Stop):
            for self._course, n_epochs in rounds:
                self.fit_loop(split, epochs=n_epochs)
        self._stopping, self._course = False, None
        self.notify("on_train_end", X=split, y=None)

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

    def infer(self, x: Inputs, **_: Any) -> tuple[Tensor, ...]:
        network, tensors = self.module_, [tensor.to(self.device) for tensor in x.tensors]
        paths = ((x.lesson and x.lesson.paths) or network.paths)(*tensors)
        if x.is_shared:
            paths = paths.unflatten(0, (network.n_members, -1)).mean(0)
        outputs = network.mix.mean(0).to(paths.dtype) @ paths.detach()
        outputs += network.offsets.mean(0)
        if network.training or (overrides := network.overrides(*tensors)) is None:
            return outputs, paths
        return torch.where(overrides[0], overrides[1], outputs).to(paths.dtype), paths, overrides[0]

    def get_loss(self, y_pred: Any, y_true: Tensor, X: Any = None, training: bool = False) -> Any:
        if X.lesson is None:
            return self._mean(self.target.loss(y_pred[0], y_true.to(self.device)), X)
        paths, targets = y_pred[1].unbind(1), y_true.to(self.device)
        first, *others = (loss(paths[path], targets) for path, loss in X.lesson.losses.items())
        return self._mean(sum(others, first), X)

    def _mean(self, losses: Tensor, inputs: Inputs) -> Tensor:
        return (losses * inputs.weights.to(self.device)).mean()

    def train_step(self, batch: Batch, **_: Any) -> dict[str, Any]:
        """Take one step, without the closure and the bookkeeping of skorch's own."""
        if not self.module_.training:
            self.module_.train()
        inputs, targets = batch
        assert inputs.lesson is not None
        y_pred = self.infer(inputs)
        loss = self.get_loss(y_pred, targets, inputs, training=True)
        if loss.requires_grad:  # a callback may have frozen every weight
            (loss * self.module_.n_members).backward()  # each member learns as it would alone
        gradients = TeeGenerator(self._with_dense_gradients())
        self.notify("on_grad_computed", named_parameters=gradients, batch=batch, training=True)
        self.optimizer_.step(factor=inputs.lesson.schedule.advance())
        self.n_steps_ += 1
        if y_pred[1].shape[1] > 1:  # report the loss of the mix, to compare with validation
            loss = self._mean(self.target.loss(y_pred[0], targets.to(self.device)), inputs)
        return {"loss": loss.detach(), "y_pred": y_pred}

    def _with_dense_gradients(self) -> Iterator[tuple[str, Tensor]]:
        """Show a table as the rows in use, since `clip_grad_norm_` refuses sparse gradients."""
        for name, parameter in self.module_.named_parameters():
            if parameter in self.optimizer_.bags:
                gradients = self.optimizer_.bags[parameter].pending()
                parts = [(torch.zeros_like(gradient), gradient) for gradient in gradients]
            elif parameter.grad is not None and parameter.grad.is_sparse:
                rows, gradient = used_rows(parameter)
                parts = [(parameter.detach()[rows], gradient)]
            else:
                yield name, parameter
                continue
            for stand_in, gradient in parts:
                stand_in.grad = gradient
                yield name, stand_in

    # What follows lets skorch's scoring callbacks treat the net as a scikit-learn estimator.

    @property
    def classes_(self) -> np.ndarray:
        if not isinstance(self.target, Classes | Labels):
            raise AttributeError("A regression net has no classes.")
        return np.arange(len(self.target.classes))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Answer for a dataset of this fit, or for input as the estimator takes it."""
        if isinstance(X, Rows):  # under the present mix, which is newer than the batches
            mix, offsets = self.module_.mix.mean(0), self.module_.offsets.mean(0)
            outputs = torch.cat(
                [mixed(y_pred, mix, offsets) for y_pred in self.forward_iter(X)]
            ).cpu()
        else:
            self.module_.eval()
            outputs = torch.from_numpy(self.predict_raw(X))
        return self.target.for_callbacks(outputs.detach()).numpy()

    def predict(self, X: Any) -> np.ndarray:
        outputs = self.predict_proba(X)
        return self.target.decide(outputs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier" if self.target.is_discrete else "regressor"
        return tags


def mixed(y_pred: Iterable[Tensor], mix: Tensor, offsets: Tensor) -> Tensor:
    """Return a step's outputs in float64, as they would be under another `mix` of the paths."""
    outputs, paths, *is_overridden = y_pred
    result = mix.to(paths.device) @ paths.double() + offsets.to(paths.device)
    return torch.where(is_overridden[0], outputs, result) if is_overridden else result
