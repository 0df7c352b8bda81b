"""The steps of `fit` and of prediction that do not depend on the kind of input or target."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sknumembed._batches.base import Rows, Source
from sknumembed._estimators.parameters import check_parameters, resolve
from sknumembed._limits import MAX_BATCH_VALUES, check_limit
from sknumembed._networks.base import Network
from sknumembed._training.holdout import hold_out
from sknumembed._training.losses import Loss
from sknumembed._training.net import EmbeddingNet
from sknumembed._training.optimizers import OptimizerSettings
from sknumembed._training.run import Plan, train
from sknumembed.encoding._rows import canonical_rows, read_weights, row_counts

_MIN_ROWS_TO_HOLD_OUT = 50
_ARCHITECTURE = "embed_dim", "hidden_size", "n_bins", "n_estimators"


@dataclass
class Job:
    """One call's training data. Row `i` of the arrays is row `order[i]` of `encoded`."""

    encoded: Any
    order: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    train_rows: np.ndarray  # (members, rows)
    generator: torch.Generator
    earlier: Any  # the network to go on from, or None
    is_streaming: bool


class EmbedEstimator(TransformerMixin, BaseEstimator):
    """Base of all estimators. A subclass for the input and a mixin for the target complete it."""

    module_: Network
    net_: EmbeddingNet

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train the model. If this raises, the estimator is left as it was.

        Parameters
        ----------
        X : table or documents
            Training input, in any form that the class accepts.
        y : array-like of shape (n_samples,)
            Labels or targets. The regressor also takes shape (n_samples, n_targets).
        sample_weight : array-like of shape (n_samples,), default=None
            Weight 0 equals removing a row, and a whole weight equals repeating it.
        X_val, y_val : default=None
            Validation data, used in place of held-out rows.

        Returns
        -------
        self
        """
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        return self._atomically(
            lambda model: model._train(X, y, sample_weight, X_val=X_val, y_val=y_val),
            resume=bool(self.warm_start),
        )

    def transform(self, X: Any) -> np.ndarray:
        """Return the learnt embeddings.

        Parameters
        ----------
        X : table or documents
            Input in the form used at fit.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            For a table, each column's embedding in the first network of the ensemble; for
            documents, the LSTM's pooled vector. `get_feature_names_out` names the columns.
        """
        return self._evaluate(X, self._embeddings)

    @property
    def n_iter_(self) -> int:
        return len(self.net_.history)

    @property
    def loss_curve_(self) -> list[float]:
        return [epoch["train_loss"] for epoch in self.net_.history]

    @property
    def validation_scores_(self) -> list[float] | None:
        scores = [-epoch.get("valid_loss", np.nan) for epoch in self.net_.history]
        return None if np.isnan(scores).all() else scores

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "module_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments, unchanged, as attributes of the same names."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def _atomically(self, work: Callable[[Self], None], resume: bool) -> Self:
        """Let `work` train a shallow copy, and take its state only if it succeeds."""
        check_parameters(self, self._optimizers)
        model = copy.copy(self)
        if not resume:
            for name in [name for name in vars(model) if name[-1] == "_" and name[:2] != "__"]:
                delattr(model, name)
        with torch.inference_mode(False), torch.enable_grad():
            work(model)
        self.__dict__ = model.__dict__
        return self

    def _train(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        *,
        X_val: Any = None,
        y_val: Any = None,
        classes: Any = None,
        is_streaming: bool = False,
    ) -> None:
        earlier = getattr(self, "net_", None)
        data = self._read(X, reset=earlier is None)
        y = self._read_y(y, data.n_rows, "y")
        weights = read_weights(sample_weight, data.n_rows)
        if not weights.all():
            kept = np.flatnonzero(weights)
            data, y, weights = data.take(kept), y[kept], weights[kept]
        targets = self._encode_y(y, classes)
        encoded, keys = self._learn_input(data, row_counts(weights))
        keys = chain(keys, targets.reshape(len(y), -1).T)
        order, weights = canonical_rows(keys, weights, partial(self._match_chance, encoded))
        targets, weights = self._learn_targets(targets[order], weights)
        weights = self._relative_weights(weights, is_streaming)
        self.auto_params_ = self._resolve_auto(encoded, order, X_val is not None, is_streaming)

        # Later calls hold out the same rows of the same data, but draw other numbers to train.
        seed = check_random_state(self.random_state).randint(2**31)
        train_rows, held_rows = self._split(targets, X_val is not None, seed)
        rng = np.random.default_rng([seed, 1 + len(earlier.history) if earlier else 1])
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        network = earlier.module_ if earlier else None
        job = Job(encoded, order, targets, weights, train_rows, generator, network, is_streaming)
        self.module_, rows = self._build(job)
        validation = None if held_rows is None else rows.with_rows(held_rows)
        if X_val is not None:
            validation = self._validation_rows(X_val, y_val, job)
        plan = self._plan(rows, is_streaming)
        self.net_, self.best_epochs_ = train(self.module_, rows, validation, plan, rng, earlier)
        if held_rows is not None:
            self._use_held_out_rows(rows, plan, rng)

    def _relative_weights(self, weights: np.ndarray, is_streaming: bool) -> np.ndarray:
        """Divide by the mean weight; in a stream, by that of all its chunks so far."""
        mean, n_rows = getattr(self, "weight_scale_", (0.0, 0)) if is_streaming else (0.0, 0)
        total = n_rows + len(weights)
        self.weight_scale_ = mean * (n_rows / total) + float((weights / total).sum()), total
        return np.asarray(weights / self.weight_scale_[0], dtype=np.float32)

    def _split(
        self, targets: np.ndarray, has_validation: bool, seed: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return each member's training rows, and its held-out rows if there are any."""
        n_members = self.auto_params_.get("n_estimators", 1)
        if has_validation or not self.auto_params_["early_stopping"]:
            return np.broadcast_to(np.arange(len(targets)), (n_members, len(targets))), None
        rng = np.random.default_rng(seed)
        kept, held = hold_out(self._strata(targets), self.validation_fraction, n_members, rng)
        if not held.size:
            raise ValueError("There are too few rows to hold any out. Set early_stopping=False.")
        return kept, held

    def _resolve_auto(
        self, encoded: Any, order: np.ndarray, has_validation: bool, is_streaming: bool
    ) -> dict[str, Any]:
        params, n_rows = self._automatic(encoded, order, is_streaming), len(order)
        params["early_stopping"] = has_validation or n_rows >= _MIN_ROWS_TO_HOLD_OUT
        if self.optimizer in ("adam", "sgd"):
            params["weight_decay"] = 0.0  # AdamW's values would crush a model as an L2 penalty
        if self.optimizer == "sgd":
            params["learning_rate"] = 0.1
        n_steps = params.pop("n_steps")
        params = {name: resolve(getattr(self, name), value) for name, value in params.items()}
        n_batches = -(-n_rows // params["batch_size"])
        params["max_epochs"] = resolve(self.max_epochs, max(2, round(n_steps / n_batches)))
        params["n_iter_no_change"] = resolve(
            self.n_iter_no_change, max(5, params["max_epochs"] // 2)
        )
        if is_streaming:
            params.update(max_epochs=1, early_stopping=False)
        # A network that is trained further keeps its shape.
        fitted = getattr(self, "auto_params_", {})
        return params | {n: fitted[n] for n in _ARCHITECTURE if n in fitted}

    def _plan(self, rows: Rows, is_streaming: bool) -> Plan:
        auto = self.auto_params_
        batch_size = min(auto["batch_size"], len(rows))
        check_limit(
            "The number of activations in a batch",
            batch_size * self._values_per_row(rows),
            MAX_BATCH_VALUES,
            f"Lower batch_size (now {batch_size}), {self._size_parameters}.",
        )
        return Plan(
            losses=self._losses(),
            n_classes=self._n_classes(),
            optimizer=OptimizerSettings(
                self.optimizer, auto["learning_rate"], auto["weight_decay"]
            ),
            lr_schedule=self.lr_schedule,
            batch_size=batch_size,
            max_epochs=auto["max_epochs"],
            patience=auto["n_iter_no_change"] if auto["early_stopping"] else None,
            is_streaming=is_streaming,
            callbacks=self.callbacks or [],
            device=self.device,
            verbose=bool(self.verbose),
        )

    def _validation_rows(self, X_val: Any, y_val: Any, job: Job) -> Rows:
        data = self._read(X_val, reset=False)
        targets, weights = self._validation_targets(self._read_y(y_val, data.n_rows, "y_val"))
        rows = np.broadcast_to(np.arange(data.n_rows), (len(job.train_rows), data.n_rows))
        return Rows(self._source(data), targets, weights.astype(np.float32), rows)

    def _evaluate(self, X: Any, compute: Callable[[Any], np.ndarray]) -> np.ndarray:
        """Apply `compute` chunk by chunk, so that working memory does not grow with the rows."""
        check_is_fitted(self)
        data = self._read(X, reset=False)
        result, start = np.empty(0), 0
        with torch.inference_mode():
            for chunk in self._chunks(data):
                part = compute(chunk)
                if not np.isfinite(part).all():
                    raise ValueError(
                        "The model's output is not finite: X is far outside the training range "
                        "with scaling off, or training diverged."
                    )
                if not start:
                    result = np.empty((data.n_rows, *part.shape[1:]), dtype=part.dtype)
                result[start : start + len(part)] = part
                start += len(part)
        return result

    def _input_names(self, input_features: Any) -> list[str]:
        """Check `input_features` against fit, by scikit-learn's rules, and return the names."""
        check_is_fitted(self)
        if not hasattr(self, "n_features_in_"):
            return []
        return list(OneToOneFeatureMixin.get_feature_names_out(self, input_features))

    # For the subclass that knows the input.

    _optimizers: tuple[str, ...]
    _size_parameters: str

    def _read(self, X: Any, reset: bool) -> Any:
        """Return a `Table` or a `Corpus`, after checking its columns against those of fit."""
        raise NotImplementedError

    def _learn_input(self, data: Any, counts: np.ndarray) -> tuple[Any, Iterable[np.ndarray]]:
        """Return the encoded rows, and keys that order them by content."""
        raise NotImplementedError

    def _match_chance(self, encoded: Any, rows: np.ndarray) -> float:
        """Estimate the chance that two inputs are equal, were their parts independent."""
        raise NotImplementedError

    def _automatic(self, encoded: Any, order: np.ndarray, is_streaming: bool) -> dict[str, Any]:
        """Return the values that "auto" stands for, and the budget `n_steps`."""
        raise NotImplementedError

    def _build(self, job: Job) -> tuple[Network, Rows]:
        """Return the network, grown from `job.earlier` if there is one, and its training rows."""
        raise NotImplementedError

    def _source(self, data: Any) -> Source:
        raise NotImplementedError

    def _values_per_row(self, rows: Rows) -> int:
        raise NotImplementedError

    def _use_held_out_rows(self, rows: Rows, plan: Plan, rng: np.random.Generator) -> None:
        """Learn from the validation rows, once they have done their job."""

    def _chunks(self, data: Any) -> Iterator[Any]:
        raise NotImplementedError

    def _outputs(self, chunk: Any) -> np.ndarray:
        raise NotImplementedError

    def _embeddings(self, chunk: Any) -> np.ndarray:
        raise NotImplementedError

    # For the mixin that knows the target.

    def _read_y(self, y: Any, n_rows: int, name: str) -> np.ndarray:
        raise NotImplementedError

    def _encode_y(self, y: np.ndarray, classes: Any) -> np.ndarray:
        """Return numbers by which the rows can be ordered."""
        raise NotImplementedError

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets and weights that the network trains on."""
        raise NotImplementedError

    def _validation_targets(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def _strata(self, targets: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _n_classes(self) -> int | None:
        raise NotImplementedError

    def _n_outputs(self) -> int:
        raise NotImplementedError

    def _losses(self) -> list[Loss]:
        raise NotImplementedError
