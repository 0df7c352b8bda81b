"""Decide once how a call trains: on which rows, with which settings, and whether validated."""

from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch import Tensor

from sknumembed._fit import recipe
from sknumembed._fit.call import Call
from sknumembed._fit.mode import Mode
from sknumembed._fit.passes import held_out_in_a_further_pass
from sknumembed._fit.rows import TrainingSet
from sknumembed._fit.split import Holdout, Split
from sknumembed._targets.base import Target
from sknumembed._training.parameters import AutoParams, TrainingParameters
from sknumembed._training.recipe import SGD_RATE
from sknumembed._warnings import warn

Encoded = TypeVar("Encoded")


@dataclass(frozen=True)
class DataSummary:
    """What a model's recipe knows when it chooses the defaults."""

    n_rows: int
    target: Target
    n_events: int
    is_validated: bool
    is_grouped: bool

    @classmethod
    def of(cls, call: Call, data: TrainingSet) -> "DataSummary":
        # Quantiles that are calibrated on their training rows cover too few new ones, so they are
        # validated even on very few rows.
        fewest = 0 if call.target.has_tails else recipe.MIN_ROWS_TO_HOLD_OUT
        is_validated = bool(call.validation) or (_may_hold_out(call) and len(data.y) >= fewest)
        return cls(len(data.y), call.target, data.n_events, is_validated, data.sample.is_grouped)


@dataclass(frozen=True)
class Defaults:
    """A model's values for the parameters that can be "auto"."""

    values: AutoParams
    n_steps: float  # of a whole fit, from which `max_epochs` follows unless `values` has it
    for_one_pass: AutoParams = field(default_factory=dict)  # for rows that are seen only once
    architecture: tuple[str, ...] = ()  # the parameters that further training cannot change


@dataclass(frozen=True)
class Plan:
    """The decisions that every later step reads. They are made here and nowhere else."""

    auto: AutoParams  # the value of each parameter that can be "auto"
    split: Split
    is_validated: bool  # whether any rows weigh the paths and choose the epoch
    mode: Mode
    prior_rows: int  # the earlier rows that these add to; 0 if these stand for all
    seed: int
    deadline: float  # by `time.monotonic`

    @classmethod
    def of(cls, call: Call, data: TrainingSet, defaults: Defaults) -> "Plan":
        params, earlier = call.params, call.earlier
        auto = _resolve(params, defaults, len(data.y), call.mode.is_stream)
        if earlier:  # an ensemble that is trained further keeps its shape
            auto |= {name: v for name, v in earlier.auto.items() if name in defaults.architecture}
        seed = check_random_state(params.random_state).randint(2**31)
        n_members, holdout = auto.get("n_estimators", 1), None
        if auto["early_stopping"] and not call.validation:
            holdout = _choose_holdout(call, data, auto, seed)
            auto["early_stopping"] = holdout is not None
        is_validated = bool(holdout or call.validation)
        split = Split.of(data, holdout, n_members, seed)
        if data.sample.is_further_pass:
            split = replace(split, is_held=held_out_in_a_further_pass(data.sample, n_members))
        return cls(
            auto=auto,
            split=split,
            is_validated=is_validated,
            mode=call.mode,
            prior_rows=call.prior_rows,
            seed=seed,
            deadline=call.deadline,
        )


@dataclass
class Job(TrainingSet[Encoded], Generic[Encoded]):
    """The training set, with the plan for it and the source of its random weights."""

    plan: Plan
    rng: np.random.Generator
    generator: torch.Generator
    left_out: dict[str, Tensor] | None  # collects the values of a `LeftOut`, if one is wanted

    @property
    def share_of_rows(self) -> float:
        """These rows' share of all that the model will have seen."""
        return len(self.y) / (len(self.y) + self.plan.prior_rows)

    def solve(self, path: Any, inputs: Any) -> list[Tensor]:
        """Fit a `SolvedPath` afresh, or update it, and return the parts of its outputs."""
        parts: list[Tensor] = (path.fit if self.plan.mode.has_all_rows else path.update)(
            inputs, self
        )
        return parts

    def next_share(self, path: Any, share: float) -> float:
        """Return a solved path's share of the blend for further training, given its last one."""
        if self.plan.mode.has_all_rows:
            return float(path.share_after_refit(share))
        n_learnt = len(self.y) * (not self.sample.is_further_pass)
        return float(path.share_after(share, n_learnt))

    @classmethod
    def of(cls, call: Call, data: TrainingSet[Encoded], defaults: Defaults) -> "Job[Encoded]":
        plan = Plan.of(call, data, defaults)
        n_epochs_before = len(call.earlier.net.history) if call.earlier else 0
        rng = np.random.default_rng([plan.seed, 1 + n_epochs_before])
        generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        left_out: dict[str, Tensor] | None = {} if call.keeps_left_out else None
        return cls(**vars(data), plan=plan, rng=rng, generator=generator, left_out=left_out)


def _resolve(
    params: TrainingParameters, defaults: Defaults, n_rows: int, is_stream: bool
) -> AutoParams:
    """Complete a model's `defaults`. Explicit parameters win."""

    def chosen(name: str, value: object) -> object:
        given = getattr(params, name)
        given = given.item() if isinstance(given, np.generic) else given
        return value if isinstance(given, str) and given == "auto" else given

    values: AutoParams = {"validation_fraction": recipe.VALIDATION_FRACTION} | defaults.values
    if is_stream:
        values |= defaults.for_one_pass
    if params.optimizer in ("adam", "sgd"):
        values["weight_decay"] = 0.0  # AdamW's values would crush a model as an L2 penalty
    if params.optimizer == "sgd":
        values["learning_rate"] = SGD_RATE
    n_epochs = values.pop("max_epochs", None)
    values = {name: chosen(name, value) for name, value in values.items()}
    n_batches = -(-n_rows // values["batch_size"])
    n_epochs = n_epochs or max(2, round(defaults.n_steps / n_batches))
    values["max_epochs"] = chosen("max_epochs", n_epochs)
    patience = values.get("n_iter_no_change", max(recipe.MIN_PATIENCE, values["max_epochs"] // 7))
    values["n_iter_no_change"] = chosen("n_iter_no_change", patience)
    if is_stream:
        values.update(max_epochs=1, early_stopping=False)
        values |= {"n_landmarks": 0} if "n_landmarks" in values else {}  # a kernel needs all rows
    return values


def _may_hold_out(call: Call) -> bool:
    """Tell whether there are rows to hold out on which the model has never trained."""
    params, earlier = call.params, call.earlier
    if call.mode.is_stream or not params.early_stopping:
        return False
    is_grouped = call.examples.groups is not None
    if not earlier or (earlier.holdout and earlier.holdout.is_grouped == is_grouped):
        return True
    if params.early_stopping == "auto" and not params.callbacks:
        return False
    warn(
        "warm_start holds out rows that the earlier fit may have trained on, so validation "
        "scores may be too good. Pass X_val and y_val, or early_stopping=False."
    )
    return True


def _choose_holdout(call: Call, data: TrainingSet, auto: AutoParams, seed: int) -> Holdout | None:
    """Keep the earlier hold-out, or choose one. Return None if a member would lack either side."""
    sample, holdout = data.sample, call.earlier.holdout if call.earlier else None
    if holdout is None or holdout.is_grouped != sample.is_grouped:
        holdout = Holdout.for_rows(
            data, auto["validation_fraction"], auto.get("n_estimators", 1), seed
        )
    is_held = holdout.held_rows(data)
    if is_held.any(1).all() and not is_held.all(1).any():
        return holdout
    if call.params.early_stopping != "auto" and not call.earlier:
        raise ValueError(
            f"There are too few {'groups' if sample.is_grouped else 'rows'} to hold any out. "
            "Set early_stopping=False."
        )
    return None
