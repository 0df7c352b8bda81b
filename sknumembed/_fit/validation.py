"""The rows on which a fit is validated: the user's, or those that each member holds out."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sknumembed._fit.blend import Score
from sknumembed._fit.call import Call
from sknumembed._fit.examples import Examples
from sknumembed._fit.model import Model
from sknumembed._fit.plan import Job
from sknumembed._fit.split import member_rows
from sknumembed._fit.stages import Solved
from sknumembed._targets.correction import encode_targets, output_units
from sknumembed._training.batches import Rows
from sknumembed._warnings import warn


def validation_rows(call: Call, job: Job, solved: Solved) -> tuple[Rows | None, Score | None]:
    """Return the validation rows, and the user's score of them if `scoring` names one."""
    if call.validation:
        given = _given_rows(call, call.validation, job, solved)
        return given, _score(call, solved.model, call.validation, given)
    if not job.plan.is_validated:
        return None, None
    held_out = solved.rows.with_rows(member_rows(job.plan.split.is_held))
    if not call.scorer:
        return held_out, None
    in_order = replace(call.examples.take(job.sample.order), weights=job.sample.weights)
    return held_out, _score(call, solved.model, in_order, held_out)


def _given_rows(call: Call, given: Examples, job: Job, solved: Solved) -> Rows:
    y = call.target.as_numbers(given.y, "y_val")
    if not call.target.is_discrete and job.baseline is None:  # a baseline may lead anywhere
        pairs = zip(job.y.reshape(len(job.y), -1).T, y.reshape(len(y), -1).T, strict=True)
        warn_of_other_scale("y_val", (("the target", *pair) for pair in pairs))
    shares, baseline = given.weights / given.weights.max(), solved.model.baseline_of(given.data)
    scales = solved.model.scales_of(given.data)
    targets, weights = encode_targets(call.target, y, shares, baseline, scales)
    weights = np.asarray(weights / (weights.mean() or 1), np.float32)
    feed = solved.feed(given.data, job)
    baseline = None if baseline is None else baseline / output_units(call.target)
    return Rows(feed, job.target, targets, weights, solved.rows.rows, baseline).shared()


def _score(call: Call, model: Model, examples: Examples, validation: Rows) -> Score | None:
    if not (scorer := call.scorer):
        return None
    scales = model.scales_of(examples.data)

    def score(rows: np.ndarray, outputs: np.ndarray) -> float:
        if validation.baseline is not None:
            outputs = outputs + validation.baseline[rows]
        outputs = outputs if scales is None else outputs * scales[rows]
        return scorer(model, examples.take(rows), outputs)

    return score


_MIN_VALUES = 10  # fewer say little about a spread


def warn_of_other_scale(name: str, columns: Iterable[tuple[str, np.ndarray, np.ndarray]]) -> None:
    """Warn if most columns are on another scale in validation, or one is very far off.

    Each is given as (label, training values, validation values). One column a little outside the
    training range is usual: it may be a year or a counter.
    """
    found = []
    for label, *both in columns:
        train, valid = (values[~np.isnan(values)].astype(np.float64) for values in both)
        if len(train) >= _MIN_VALUES and len(valid) and train.min() < train.max():
            found.append((_mismatch(train, valid), label, train, valid))
    levels = np.array([entry[0] for entry in found])
    if (levels > 4).any() or (levels > 1).sum() > len(levels) / 2:
        _, label, train, valid = found[levels.argmax()]
        warn_of_unlike(
            name,
            f"{label} runs from {valid.min():.4g} to {valid.max():.4g} there, but from "
            f"{train.min():.4g} to {train.max():.4g} in training",
        )


def warn_of_unlike(name: str, symptom: str) -> None:
    warn(
        f"{name} is unlike the training data: {symptom}. If the training data went through a "
        f'transformer, {name} must too; a Pipeline does that with transform_input=["X_val"].'
    )


def _mismatch(train: np.ndarray, valid: np.ndarray) -> float:
    """Measure how unlike two samples are.

    The result is above 1 if the median of `valid` is outside the range of `train`, or if the
    spreads differ fourfold.
    """
    low, high, median = train.min() / 2, train.max() / 2, np.median(valid / 2)
    offset = abs(median - (low + high) / 2) / (high - low) * 2
    spread, valid_spread = (np.ptp(np.quantile(v / 2, [0.1, 0.9])) for v in (train, valid))
    if len(valid) < _MIN_VALUES or not spread or not valid_spread:
        return float(offset)
    # A narrow stretch at the end of the range is the future of a time series, not another unit.
    narrower = spread / valid_spread if offset < 0.8 else 0
    return float(max(offset, valid_spread / spread / 4, narrower / 4))
