"""The rows on which a fit is validated: the user's, or those that each member holds out."""

from dataclasses import replace

import numpy as np

from sknumembed._fit.blend import Score
from sknumembed._fit.call import Call
from sknumembed._fit.examples import Examples
from sknumembed._fit.mismatch import warn_of_other_scale
from sknumembed._fit.model import Model
from sknumembed._fit.plan import Job
from sknumembed._fit.split import member_rows
from sknumembed._fit.stages import Solved
from sknumembed._targets.correction import encode_targets, output_units
from sknumembed._training.batches import Rows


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
