"""Fit on rows in time: a trial on the earlier rows makes the choices, and a refit uses all rows."""

import copy
import math
import time
from dataclasses import replace

import numpy as np
import torch

from sknumembed._fit.call import Call, Fitted
from sknumembed._fit.examples import Examples
from sknumembed._fit.recipe import MIN_ROWS_TO_HOLD_OUT
from sknumembed._fit.verbs import train
from sknumembed._tables import recipe
from sknumembed._tables.baseline import baseline_inputs
from sknumembed._tables.model import TableModel, Trial
from sknumembed._tables.parameters import TableParameters
from sknumembed._targets.base import Target
from sknumembed._targets.calibration import fit_shift, mean_loss
from sknumembed._targets.quantiles import Quantiles, new_row_quantile


def fit_in_time(fit: Call) -> Fitted:
    """With `validation` rows of the user's, the trial is on all the others and is the model."""
    params, model, examples, validation = fit.params, fit.model, fit.examples, fit.validation
    assert isinstance(params, TableParameters) and isinstance(model, TableModel)
    if validation:
        fitted = train(replace(fit, is_trial=True))
        _carry_over(model, fit.target, model, fit.target, validation.weighted())
        return fitted

    examples, trial_model, trial_target = examples.weighted(), TableModel(), copy.copy(fit.target)
    trial_model.choose_encoder(params, examples.data, examples.weights, is_first_chunk=False)
    is_latest = _latest_rows(trial_model, params, examples)
    refit_params = copy.copy(params)
    refit_params.early_stopping = False
    if not is_latest.any():
        return train(replace(fit, params=refit_params))

    earlier, latest = (examples.take(np.flatnonzero(rows)) for rows in (~is_latest, is_latest))
    deadline = (time.monotonic() + fit.deadline) / 2
    trial_params = copy.copy(params)
    trial_params.n_estimators = recipe.TRIAL_MEMBERS
    trial = replace(
        fit,
        params=trial_params,
        model=trial_model,
        target=trial_target,
        deadline=deadline,
        is_trial=True,
    )
    tried = train(replace(trial, examples=earlier, validation=latest))

    # One window is noisy, so the run is shortened only if the trial was best in its first half.
    share = min(1, 0.5 + tried.best_epochs.max() / tried.auto["max_epochs"])
    model.trial = Trial(trial_model.network, math.ceil(share * tried.auto["max_epochs"]))
    refit_params.callbacks = [c for c in params.callbacks or [] if not _needs_validation(c)]
    fitted = train(replace(fit, params=refit_params))
    model.trial, fitted.auto["early_stopping"] = None, True
    for epoch, in_trial in zip(fitted.net.history, tried.net.history, strict=False):
        epoch.update({name: in_trial[name] for name in ("valid_loss", "valid_score")})
    # The trial's scale and level were fitted to the latest rows, and would hide its errors there.
    trial_model.network.mix /= trial_model.network.mix.sum(1, keepdim=True)
    trial_model.network.offsets.zero_()
    _carry_over(trial_model, trial_target, model, fit.target, latest)
    return fitted


def _latest_rows(model: TableModel, params: TableParameters, examples: Examples) -> np.ndarray:
    """Mark the rows to validate on. Rows of the same time stay together."""
    roles = replace(model.roles, offset=None)
    times = baseline_inputs(examples.data, model.encoder, roles, "identity")[:, 1].numpy()
    if not np.ptp(times):
        raise ValueError("time_feature has the same value in every row, so it gives no order.")
    if not params.early_stopping or len(times) < MIN_ROWS_TO_HOLD_OUT:
        return np.zeros(len(times), bool)
    share = max(recipe.LATEST_SHARE, params.validation_fraction)
    last = min(np.quantile(times, 1 - share, method="lower"), np.unique(times)[-2])
    return np.asarray(times > last)


def _needs_validation(item: object) -> bool:
    callback = item[1] if isinstance(item, tuple | list) else item
    return str(getattr(callback, "monitor", "")).startswith("valid")


def _carry_over(
    trial: TableModel, trial_target: Target, model: TableModel, target: Target, latest: Examples
) -> None:
    """Give `model` the share of the trend, and the width of intervals, that `latest` needed."""
    if not (trial.baseline and model.baseline):
        return
    y = trial_target.as_numbers(latest.y, "y")
    encoded = trial_target.encode(y, latest.weights / latest.weights.max())
    targets, weights = map(torch.from_numpy, encoded)
    inputs = baseline_inputs(latest.data, trial.encoder, trial.roles, trial.baseline.link)
    rest = torch.from_numpy(trial.predict_raw(latest.data.native())) - trial.baseline.outputs(
        inputs
    )
    choices = {
        share: rest + replace(trial.baseline, continuation=share).outputs(inputs)
        for share in (0.0, 0.25, 0.5, 0.75, 1.0)
    }
    best = min(choices, key=lambda share: mean_loss(trial_target, choices[share], targets, weights))
    model.baseline = replace(model.baseline, continuation=best)

    if not isinstance(target, Quantiles) or np.all(np.equal(target.levels, 0.5)):
        return
    # A wider interval falls where its other end rises, which a monotone model must not.
    if np.size(target.levels) == 1 or model.roles.signs:
        shifts = fit_shift(trial_target, choices[best], targets, weights)
        assert isinstance(trial_target, Quantiles)
        scale = np.divide(trial_target.spread, target.spread)
        model.network.offsets += shifts * torch.from_numpy(scale * np.not_equal(target.levels, 0.5))
        return
    outputs = target.predictions(choices[best])
    middle, (low, high) = target.middle(outputs), outputs.aminmax(dim=1, keepdim=True)
    room = torch.where(targets < middle, middle - low, high - middle)
    needed = ((targets - middle).abs() / room.clamp(min=1e-9))[:, 0].numpy()
    lowest, highest = np.min(target.levels), np.max(target.levels)
    # Where all levels lie on one side of the median, the rows on the other side need no room.
    needed[(room[:, 0] == 0).numpy()] = 0
    coverage = (highest if highest > 0.5 else 1) - (lowest if lowest < 0.5 else 0)
    target.widening = max(1.0, new_row_quantile(needed, weights.numpy(), coverage))
