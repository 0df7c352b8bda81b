"""One fit: merge the rows, split them, build the network and train it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.utils import check_random_state

from sknumembed import _limits
from sknumembed._targets.base import Target
from sknumembed._training import recipe
from sknumembed._training.batches import Lesson, Rows
from sknumembed._training.device import one_thread
from sknumembed._training.examples import Examples
from sknumembed._training.holdout import Holdout, member_rows, tell_apart
from sknumembed._training.model import Job, Model
from sknumembed._training.net import EmbeddingNet
from sknumembed._training.optimizers import OptimizerSettings
from sknumembed._training.parameters import AutoParams, TrainingParameters
from sknumembed._training.rows import Sample, merge_rows
from sknumembed._training.run import Plan, train
from sknumembed.encoding._hashing import hash_rows

_ARCHITECTURE = "embed_dim", "hidden_size", "n_bins", "n_estimators"


@dataclass
class Fitted:
    """What a fit leaves, beside the model and the target."""

    net: EmbeddingNet
    best_epochs: np.ndarray
    auto: AutoParams
    weight_scale: tuple[float, int]  # the mean weight, and the rows that it is taken over
    holdout: Holdout | None  # None once the model has trained on all its rows
    importances: np.ndarray | None = None  # kept once they have been asked for


@dataclass
class Fit:
    """Trains `model` and `target`, which the caller has copied if they were fitted."""

    params: TrainingParameters
    model: Model
    target: Target
    earlier: Fitted | None
    is_streaming: bool
    deadline: float  # by `time.monotonic`
    scorer: Callable[[Examples, np.ndarray], float] | None  # of raw outputs for these examples

    def run(self, examples: Examples, validation: Examples | None) -> Fitted:
        params, model, target, earlier = self.params, self.model, self.target, self.earlier
        target.begin(examples.y, examples.weights)
        examples = examples.weighted()
        y = target.number(examples.y, "y")
        encoded = model.learn(
            params,
            examples.data,
            examples.weights / examples.weights.max(),
            target,
            self.is_streaming,
        )
        can_hold_out = validation is None and self._can_hold_out(examples)
        sample = self._merge(examples, model.sort_keys(encoded), y, can_hold_out)
        target.learn(y[sample.order], sample.weights)
        targets, weights = target.encode(y[sample.order], sample.weights)
        weight_scale = self._weight_scale(weights)
        weights = np.asarray(weights / weight_scale[0], np.float32)
        auto = self._resolve(encoded, sample, bool(validation), can_hold_out)
        fingerprints = model.settle(params, encoded, sample, auto)

        seed = check_random_state(params.random_state).randint(2**31)
        holdout, is_held = None, np.zeros((auto.get("n_estimators", 1), len(weights)), bool)
        if auto["early_stopping"] and not validation:
            if examples.groups is not None:
                fingerprints = examples.groups[sample.order]
            holdout, is_held = self._split(sample, fingerprints, targets, is_held, seed)
            auto["early_stopping"] = holdout is not None
        n_before = len(earlier.net.history) if earlier else 0
        rng = np.random.default_rng([seed, 1 + n_before])
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        train_rows = member_rows(~is_held)
        job = Job(
            encoded,
            sample,
            target,
            targets,
            weights,
            train_rows,
            auto,
            generator,
            self.is_streaming,
        )
        with one_thread(len(targets) < recipe.THREADED_ROWS):
            rows = model.build(params, job)
        plan = self._plan(auto, rows)
        valid = None
        if validation:
            validation = validation.weighted()
            valid = self._validation_rows(validation, y, job)
        elif holdout:
            valid = rows.with_rows(member_rows(is_held))
            if self.scorer:
                validation = replace(examples.take(sample.order), weights=sample.weights)
        if validation and (scorer := self.scorer):
            plan.score = lambda rows, outputs: scorer(validation.take(rows), outputs)
        with one_thread(rows.source.n_values < recipe.THREADED_VALUES):
            net, best_epochs = train(
                model.network, rows, valid, plan, rng, earlier.net if earlier else None
            )
        auto["max_epochs"] = max(auto["max_epochs"], len(net.history) - n_before)
        return Fitted(net, best_epochs, auto, weight_scale, holdout)

    def _merge(
        self, examples: Examples, input_keys: list[np.ndarray], y: np.ndarray, can_hold_out: bool
    ) -> Sample:
        sample = merge_rows(
            input_keys,
            y if y.ndim == 1 else y[:, 0] if y.shape[1] == 1 else hash_rows(y),
            examples.weights,
            self.target.weight_classes(y),
            examples.groups,
            is_split_by_row=can_hold_out and examples.groups is None,
        )
        sample.is_lookup &= self.target.is_recallable
        return sample

    def _resolve(
        self, encoded: object, sample: Sample, has_validation: bool, can_hold_out: bool
    ) -> AutoParams:
        """Settle every "auto". A network that is trained further keeps its shape."""
        demand = recipe.Demand(
            len(sample.order),
            self.target.n_outputs,
            self.target.is_discrete,
            self.is_streaming,
            has_validation,
            can_hold_out,
        )
        automatic = self.model.automatic(self.params, encoded, sample.order, demand)
        auto = recipe.resolve(self.params, automatic, demand)
        if self.earlier:
            auto |= {name: self.earlier.auto[name] for name in _ARCHITECTURE if name in auto}
        return auto

    def _can_hold_out(self, examples: Examples) -> bool:
        """Tell whether rows may be held out that the model has not trained on."""
        params, earlier = self.params, self.earlier
        if self.is_streaming or not params.early_stopping:
            return False
        is_grouped = examples.groups is not None
        if not earlier or (earlier.holdout and earlier.holdout.is_grouped == is_grouped):
            return True
        if params.early_stopping == "auto" and not params.callbacks:
            return False
        warnings.warn(
            "warm_start holds out rows that the earlier fit may have trained on, so validation "
            "scores may be too good. Pass X_val and y_val, or early_stopping=False.",
            stacklevel=5,
        )
        return True

    def _weight_scale(self, weights: np.ndarray) -> tuple[float, int]:
        """Return the mean weight; in a stream, that of all its chunks so far."""
        mean, n_rows = self.earlier.weight_scale if self.earlier and self.is_streaming else (0, 0)
        total = n_rows + len(weights)
        return mean * (n_rows / total) + float((weights / total).sum()), total

    def _split(
        self,
        sample: Sample,
        fingerprints: np.ndarray,
        targets: np.ndarray,
        none_held: np.ndarray,
        seed: int,
    ) -> tuple[Holdout | None, np.ndarray]:
        """Return the split, and a mask like `none_held` of each member's validation rows."""
        first = np.unique(sample.units, return_index=True)[1]
        strata = np.zeros_like(first) if sample.is_grouped else self.target.strata(targets)
        fingerprints = tell_apart(fingerprints[first], strata)
        holdout = self.earlier.holdout if self.earlier else None
        if holdout is None or holdout.is_grouped != sample.is_grouped:
            affordable = _limits.HELD_OUT_VALUES / (none_held.size * self.target.n_outputs)
            fraction = min(self.params.validation_fraction, affordable)
            holdout = Holdout.choose(
                fingerprints, strata, fraction, len(none_held), seed, sample.is_grouped
            )
        is_held = holdout.is_held(fingerprints, strata)[:, sample.units]
        if is_held.any(1).all() and not is_held.all(1).any():
            return holdout, is_held
        if self.params.early_stopping != "auto" and not self.earlier:
            raise ValueError(
                f"There are too few {'groups' if sample.is_grouped else 'rows'} to hold any out. "
                "Set early_stopping=False."
            )
        return None, none_held

    def _plan(self, auto: AutoParams, rows: Rows) -> Plan:
        params, batch_size = self.params, min(auto["batch_size"], len(rows))
        _limits.check_limit(
            "The number of activations in a batch",
            batch_size * rows.source.values_per_row,
            _limits.MAX_BATCH_VALUES,
            f"Lower batch_size (now {batch_size}), {self.model.size_parameters}.",
        )
        plan = Plan(
            target=self.target,
            optimizer=OptimizerSettings(
                params.optimizer, auto["learning_rate"], auto["weight_decay"]
            ),
            predict_raw=self.model.predict_raw,
            lessons=[Lesson(rows, batch_size, {0: self.target.loss})],
            lr_schedule=params.lr_schedule,
            batch_size=batch_size,
            max_epochs=auto["max_epochs"],
            patience=auto["n_iter_no_change"] if auto["early_stopping"] else None,
            deadline=self.deadline,
            is_streaming=self.is_streaming,
            callbacks=params.callbacks or [],
            device=params.device,
            verbose=bool(params.verbose),
        )
        self.model.adjust(params, plan, rows)
        return plan

    def _validation_rows(self, validation: Examples, y_train: np.ndarray, job: Job) -> Rows:
        y = self.target.number(validation.y, "y_val")
        self.target.compare(y_train, y)
        targets, weights = self.target.encode(y, validation.weights / validation.weights.max())
        weights = np.asarray(weights / (weights.mean() or 1), np.float32)
        rows = np.broadcast_to(np.arange(len(y)), (len(job.train_rows), len(y)))
        return Rows(self.model.source(validation.data, job), targets, weights, rows, is_shared=True)
