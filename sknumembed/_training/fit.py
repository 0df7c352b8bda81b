"""One fit: arrange the rows, split them, build the ensemble and train it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from sklearn.utils import check_random_state

from sknumembed import _limits
from sknumembed._targets.base import Target
from sknumembed._targets.calibration import best_constant
from sknumembed._targets.correction import encode_targets, learn_target, output_units
from sknumembed._training import recipe
from sknumembed._training.batches import Rows
from sknumembed._training.device import one_thread
from sknumembed._training.examples import Examples
from sknumembed._training.holdout import Holdout, holds_a_whole_class, member_rows, tell_apart
from sknumembed._training.model import Job, Model
from sknumembed._training.net import EmbeddingNet
from sknumembed._training.parameters import AutoParams, TrainingParameters
from sknumembed._training.rows import Sample, arrange_rows
from sknumembed._training.run import Run
from sknumembed._training.validation import Score
from sknumembed.encoding._drift import warn_of_other_scale
from sknumembed.encoding._hashing import hash_rows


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
    is_trial: bool = False  # see `Job`

    def run(self, examples: Examples, validation: Examples | None) -> Fitted:
        params, model, target, earlier = self.params, self.model, self.target, self.earlier

        # Read the rows, and put them in order.
        examples = examples.weighted()
        y = target.as_numbers(examples.y, "y")
        shares = examples.weights / examples.weights.max()
        encoded, keys = model.learn(params, examples.data, shares, target, self.is_streaming)
        target_key = y.reshape(-1) if y.size == len(y) else hash_rows(y)
        has_classes = target.is_discrete and y.ndim == 1
        sample = arrange_rows(keys, target_key, examples.weights, examples.groups, has_classes)
        baseline = model.learn_baseline(examples.data, encoded, y, shares, target, self.is_trial)
        data = y[sample.order], sample.weights, None if baseline is None else baseline[sample.order]
        trained = learn_target(target, *data)
        targets, weights = encode_targets(target, *data)
        n_earlier = self._count_earlier_rows(len(targets))
        weight_scale = self._weight_scale(weights, n_earlier)
        weights = np.asarray(weights / weight_scale[0], np.float32)

        # Choose the settings, and the rows that each member holds out.
        holds_out = validation is None and self._can_hold_out(examples)
        is_validated = bool(validation) or (
            holds_out and len(targets) >= recipe.MIN_ROWS_TO_HOLD_OUT
        )
        summary = recipe.DataSummary(
            len(targets),
            target.n_outputs,
            target.is_discrete,
            self.is_streaming,
            is_validated,
            len(targets) - (int(np.bincount(targets).max()) if targets.ndim == 1 else 0),
        )
        auto = model.resolve(params, encoded, sample.order, summary)
        if earlier:  # an ensemble that is trained further keeps its shape
            auto |= {name: v for name, v in earlier.auto.items() if name in model.architecture}
        seed = check_random_state(params.random_state).randint(2**31)
        holdout, is_held = None, np.zeros((auto.get("n_estimators", 1), len(targets)), bool)
        if auto["early_stopping"] and not validation:
            hashes = keys[0] if examples.groups is None else examples.groups
            holdout, is_held = self._split(sample, hashes[sample.order], data[0], is_held, seed)
            auto["early_stopping"] = holdout is not None

        n_before = len(earlier.net.history) if earlier else 0
        rng = np.random.default_rng([seed, 1 + n_before])
        job = Job(
            encoded=encoded,
            sample=sample,
            target=trained,
            targets=targets,
            weights=weights,
            constant=best_constant(trained, targets, weights),
            is_held=is_held,
            auto=auto,
            seed=seed,
            generator=torch.Generator().manual_seed(int(rng.integers(2**62))),
            deadline=self.deadline,
            is_streaming=self.is_streaming,
            n_earlier=n_earlier,
            is_trial=self.is_trial,
        )
        with _restored_on_error(earlier.net) if earlier else nullcontext():
            if (
                earlier and not params.callbacks
            ):  # what they froze stays so only while they are there
                model.network.requires_grad_()
            with one_thread(len(targets) < recipe.THREADED_ROWS), torch.no_grad():
                rows = model.build(params, job)
                valid, score = self._validation(examples, validation, y, job, rows)
            _check_batch(rows, auto["batch_size"])
            run = Run(params, model, job, rows, valid, score, earlier.net if earlier else None, rng)
            with one_thread(rows.source.n_values < recipe.THREADED_VALUES):
                net, best_epochs = run.train()
                model.finish(job)
        auto["max_epochs"] = max(auto["max_epochs"], len(net.history) - n_before)
        return Fitted(net, best_epochs, auto, weight_scale, holdout)

    def _count_earlier_rows(self, n_rows: int) -> int:
        """Count the earlier rows that these add to.

        A warm start on half as many rows or more may well include them, and stands for them.
        """
        n_earlier = self.earlier.weight_scale[1] if self.earlier else 0
        return n_earlier if self.is_streaming or 2 * n_rows < n_earlier else 0

    def _weight_scale(self, weights: np.ndarray, n_earlier: int) -> tuple[float, int]:
        """Return the mean weight, in a stream that of all its chunks, and the number of rows."""
        mean, total = float((weights / len(weights)).sum()), n_earlier + len(weights)
        if self.earlier and self.is_streaming:
            mean += (self.earlier.weight_scale[0] - mean) * (n_earlier / total)
        return mean, total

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

    def _split(
        self, sample: Sample, hashes: np.ndarray, targets: np.ndarray, none: np.ndarray, seed: int
    ) -> tuple[Holdout | None, np.ndarray]:
        """Return the split, and a mask like `none` of each member's validation rows."""
        first = np.unique(sample.units, return_index=True)[1]
        is_stratified = self.target.is_discrete and targets.ndim == 1 and len(first) == len(targets)
        strata = targets if is_stratified and not sample.is_grouped else np.zeros_like(first)
        hashes = tell_apart(hashes[first], strata)
        if sample.is_grouped and self.target.is_discrete:  # alone in its stratum, a unit is kept
            is_needed = holds_a_whole_class(sample.units, targets)
            strata = is_needed * is_needed.cumsum()
        holdout = self.earlier.holdout if self.earlier else None
        if holdout is None or holdout.is_grouped != sample.is_grouped:
            affordable = _limits.HELD_OUT_VALUES / (none.size * self.target.n_outputs)
            fraction = min(self.params.validation_fraction, affordable)
            holdout = Holdout.choose(hashes, strata, fraction, len(none), seed, sample.is_grouped)
        is_held = holdout.is_held(hashes, strata)[:, sample.units]
        if is_held.any(1).all() and not is_held.all(1).any():
            if sample.is_totals:
                warnings.warn(
                    "The rows look like totals: for each input, one weighted row for each class. "
                    "Whole inputs are held out, so the model is chosen for inputs that it has not "
                    "seen. To learn each input's own rate, set early_stopping=False.",
                    stacklevel=5,
                )
            return holdout, is_held
        if self.params.early_stopping != "auto" and not self.earlier:
            raise ValueError(
                f"There are too few {'groups' if sample.is_grouped else 'rows'} to hold any out. "
                "Set early_stopping=False."
            )
        return None, none

    def _validation(
        self, examples: Examples, given: Examples | None, y: np.ndarray, job: Job, rows: Rows
    ) -> tuple[Rows | None, Score | None]:
        """Return the validation rows, and the user's score of them if there is one."""
        if given:
            scored = given.weighted()
            y_val = self.target.as_numbers(scored.y, "y_val")
            if not (self.target.is_discrete or self.is_trial):
                pairs = zip(y.reshape(len(y), -1).T, y_val.reshape(len(y_val), -1).T, strict=True)
                warn_of_other_scale("y_val", (("the target", *pair) for pair in pairs))
            shares, baseline = (
                scored.weights / scored.weights.max(),
                self.model.baseline_of(scored.data),
            )
            targets, weights = encode_targets(self.target, y_val, shares, baseline)
            weights = np.asarray(weights / (weights.mean() or 1), np.float32)
            source = self.model.source(scored.data, job)
            valid = Rows(source, job.target, targets, weights, rows.rows).shared()
        elif job.is_held.any():
            valid = rows.with_rows(member_rows(job.is_held))
            if self.scorer:
                scored = replace(examples.take(job.sample.order), weights=job.sample.weights)
        else:
            return None, None
        return valid, self.scorer and partial(self._score, scored)

    def _score(self, examples: Examples, rows: np.ndarray, outputs: np.ndarray) -> float:
        assert self.scorer
        chosen = examples.take(rows)
        if (baseline := self.model.baseline_of(chosen.data)) is not None:
            outputs = outputs + baseline / output_units(self.target)
        return self.scorer(chosen, outputs)


def _check_batch(rows: Rows, batch_size: int) -> None:
    batch_size = min(batch_size, len(rows))
    _limits.check_limit(
        "The number of activations in a batch",
        batch_size * rows.source.values_per_row,
        _limits.MAX_BATCH_VALUES,
        f"Lower batch_size (now {batch_size}), shorten documents with max_length, or make the "
        "network smaller.",
    )


@contextmanager
def _restored_on_error(net: EmbeddingNet) -> Iterator[None]:
    """Undo further training if it fails. It changes the weights and the history in place."""
    n_epochs, state = len(net.history), net.module_.state_dict()
    backup = {name: tensor.clone() for name, tensor in state.items()}
    try:
        yield
    except BaseException:
        net.module_.cpu().eval().zero_grad()
        net.module_.load_state_dict(backup)
        del net.history[n_epochs:]
        raise
