"""What all estimators share: one `fit`, which joins a model of `X` to a target for `y`."""

import copy
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from sknumembed._estimators.checks import check_parameters
from sknumembed._limits import MAX_BATCH_VALUES, check_limit
from sknumembed._targets.base import Target
from sknumembed._training import recipe
from sknumembed._training.batches import Rows
from sknumembed._training.holdout import hold_out
from sknumembed._training.model import Job, Model
from sknumembed._training.network import Network
from sknumembed._training.optimizers import OptimizerSettings
from sknumembed._training.parameters import TrainingParameters
from sknumembed._training.rows import canonical_rows, read_weights, row_counts
from sknumembed._training.run import Plan, train
from sknumembed.encoding._containers import Table
from sknumembed.encoding._documents import Corpus

_ARCHITECTURE = "embed_dim", "hidden_size", "n_bins", "n_estimators"


class EmbedEstimator(TransformerMixin, BaseEstimator, TrainingParameters):
    """Base of all estimators. One subclass names the input, and another the target."""

    model_: Model
    target_: Target
    _model_type: type[Model]

    def _read(self, X: Any, reset: bool) -> Table | Corpus:
        """Wrap `X`, after checking its columns against those of fit."""
        raise NotImplementedError

    def _next_target(self, classes: Collection | None) -> Target:
        """Return a new target or a copy of the fitted one, under the present parameters."""
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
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
        with self._draft(resume=bool(self.warm_start)) as draft:
            draft._train(X, y, sample_weight, X_val=X_val, y_val=y_val)
        return self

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
        return self._evaluate(X, lambda chunk: self.model_.embeddings(chunk))

    @property
    def module_(self) -> Network:
        return self.model_.network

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
        return hasattr(self, "net_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @contextmanager
    def _draft(self, resume: bool) -> Iterator[Self]:
        """Lend a shallow copy to train, and take its state only if that succeeds."""
        check_parameters(self)
        draft = copy.copy(self)
        if not resume:
            for name in [name for name in vars(draft) if name[-1] == "_" and name[:2] != "__"]:
                delattr(draft, name)
        with torch.inference_mode(False), torch.enable_grad():
            yield draft
        self.__dict__ = draft.__dict__

    def _train(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        *,
        X_val: Any = None,
        y_val: Any = None,
        classes: Collection | None = None,
        is_streaming: bool = False,
    ) -> None:
        earlier = getattr(self, "net_", None)
        data = self._read(X, reset=earlier is None)
        self.model_ = model = copy.copy(self.model_) if earlier else self._model_type()
        self.target_ = target = self._next_target(classes)
        y = target.read(y, data.n_rows, "y")
        weights = read_weights(sample_weight, data.n_rows)
        if not weights.all():
            kept = np.flatnonzero(weights)
            data, y, weights = data.take(kept), y[kept], weights[kept]
        y = target.number(y, "y")
        encoded = model.learn(self, data, row_counts(weights))
        keys = chain(model.sort_keys(encoded), y.reshape(len(y), -1).T)
        order, weights = canonical_rows(keys, weights, partial(model.match_chance, encoded))
        target.learn(y[order], weights)
        targets, weights = target.encode(y[order], weights)
        weights = self._relative_weights(weights, is_streaming)
        demand = recipe.Demand(len(order), target.is_discrete, is_streaming, X_val is not None)
        auto = recipe.resolve(self, model.automatic(self, encoded, order, demand), demand)
        # A network that is trained further keeps its shape.
        fitted = getattr(self, "auto_params_", {})
        self.auto_params_ = auto = auto | {n: fitted[n] for n in _ARCHITECTURE if n in fitted}

        # Later calls hold out the same rows of the same data, but draw other numbers to train.
        seed = check_random_state(self.random_state).randint(2**31)
        train_rows, held_rows = self._split(targets, X_val is not None, seed)
        rng = np.random.default_rng([seed, 1 + len(earlier.history) if earlier else 1])
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        job = Job(
            encoded, order, target, targets, weights, train_rows, auto, generator, is_streaming
        )
        rows = model.build(self, job)
        validation = None if held_rows is None else rows.with_rows(held_rows)
        if X_val is not None:
            validation = self._validation_rows(X_val, y_val, job)
        plan = self._plan(rows, is_streaming)
        self.net_, self.best_epochs_ = train(self.module_, rows, validation, plan, rng, earlier)
        if held_rows is not None:
            model.use_held_out_rows(rows, plan, rng)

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
        kept, held = hold_out(
            self.target_.strata(targets), self.validation_fraction, n_members, rng
        )
        if not held.size:
            raise ValueError("There are too few rows to hold any out. Set early_stopping=False.")
        return kept, held

    def _plan(self, rows: Rows, is_streaming: bool) -> Plan:
        auto = self.auto_params_
        batch_size = min(auto["batch_size"], len(rows))
        check_limit(
            "The number of activations in a batch",
            batch_size * rows.source.values_per_row,
            MAX_BATCH_VALUES,
            f"Lower batch_size (now {batch_size}), {self.model_.size_parameters}.",
        )
        plan = Plan(
            target=self.target_,
            losses=[self.target_.loss],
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
        self.model_.adjust(plan, rows)
        return plan

    def _validation_rows(self, X_val: Any, y_val: Any, job: Job) -> Rows:
        data = self._read(X_val, reset=False)
        y = job.target.number(job.target.read(y_val, data.n_rows, "y_val"), "y_val")
        targets, weights = job.target.encode(y, np.ones(len(y)))
        weights = weights / (weights.mean() or 1)
        rows = np.broadcast_to(np.arange(data.n_rows), (len(job.train_rows), data.n_rows))
        return Rows(self.model_.source(data), targets, weights.astype(np.float32), rows)

    def _predict(self, X: Any, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply `finish` to the network's raw outputs."""
        return self._evaluate(X, lambda chunk: finish(self.model_.outputs(chunk)))

    def _inverse_link(self, outputs: np.ndarray) -> np.ndarray:
        return self.target_.inverse_link(torch.from_numpy(outputs)).numpy()

    def _evaluate(self, X: Any, compute: Callable[[Any], np.ndarray]) -> np.ndarray:
        """Apply `compute` chunk by chunk, so that working memory does not grow with the rows."""
        check_is_fitted(self)
        data = self._read(X, reset=False)
        result, start = np.empty(0), 0
        with torch.inference_mode():
            for chunk in self.model_.chunks(data):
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
