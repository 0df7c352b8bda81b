"""Measure each series' lead: how far its latest rows lie above what the model says of them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from sknumembed._fit.examples import Examples
from sknumembed._tables import recipe
from sknumembed._tables.baseline import Baseline, series_keys
from sknumembed._tables.model import TableModel
from sknumembed._targets.base import Target
from sknumembed._targets.quantiles import Quantiles


@dataclass
class Residuals:
    """Rows in time, with their encoded targets and the model's raw outputs without any lead."""

    target: Target
    inputs: Tensor  # of the baseline
    outputs: Tensor
    targets: Tensor
    weights: np.ndarray

    @classmethod
    def of(cls, model: TableModel, target: Target, examples: Examples) -> "Residuals":
        y, shares = target.as_numbers(examples.y, "y"), examples.weights / examples.weights.max()
        targets, weights = target.encode(y, shares)
        inputs = model.baseline_inputs(examples.data)
        outputs = torch.from_numpy(model.evaluate(examples.data, model.outputs))
        if baseline := model.baseline:
            outputs = outputs - baseline.parts(inputs)[:, 2] / torch.tensor(baseline.units)
        return cls(target, inputs, outputs, torch.from_numpy(targets), weights / weights.mean())

    @property
    def times(self) -> np.ndarray:
        return self.inputs[:, 1].numpy()

    def take(self, rows: np.ndarray) -> "Residuals":
        inputs, outputs, targets = (x[rows] for x in (self.inputs, self.outputs, self.targets))
        return Residuals(self.target, inputs, outputs, targets, self.weights[rows])

    def leads(self, series: np.ndarray, n_series: int, memory: float) -> np.ndarray:
        """Return (series, targets) in the units of the raw outputs; 0 for a series without rows."""
        target, predicted = self.target, self.target.predictions(self.outputs).numpy()
        observed = self.targets.numpy().reshape(len(series), -1)
        if target.is_discrete:
            predicted = predicted[:, 1:]
        elif isinstance(target, Quantiles):  # a quantile lies off the mean on purpose
            predicted = predicted.reshape(*observed.shape, -1).mean(2)
            predicted = predicted + np.nanmean(observed - predicted, 0)
        age = last_times(series, n_series, self.times)[series] - self.times
        says = (self.weights * np.exp(-age / max(memory, 1e-200)))[:, None] * ~np.isnan(observed)
        sums = np.zeros((3, n_series, observed.shape[1]))
        for total, values in zip(sums, (1, np.nan_to_num(observed), predicted), strict=True):
            np.add.at(total, series, says * values)
        if target.link == "identity":
            return np.asarray((sums[1] - sums[2]) / sums[0].clip(1e-200))
        # A little of an average row keeps the lead finite where the latest targets are all 0.
        typical = recipe.LEAD_PRIOR * predicted.mean(0)
        means = (sums[1:] + typical) / (sums[0] + recipe.LEAD_PRIOR)
        seen, expected = np.log(means) if target.link == "log" else logit(means)
        return np.asarray(seen - expected)


def last_times(series: np.ndarray, n_series: int, times: np.ndarray) -> np.ndarray:
    latest = np.full(n_series, -np.inf)
    np.maximum.at(latest, series, times)
    return latest


def with_leads(baseline: Baseline, rows: Residuals, model: TableModel) -> Baseline:
    """Move each series on to where `rows` leave it."""
    columns: list[Any] = [model.encoder.columns[index] for index in model.roles.series]
    is_named = (rows.inputs[:, 2:].numpy() != [c.unknown_code for c in columns]).all(1)
    # A lead begins with a jump, which could go against a constraint on the time.
    if not is_named.any() or model.roles.time in model.roles.constrained:
        return baseline
    rows = rows.take(np.flatnonzero(is_named))
    keys = np.union1d(baseline.keys, series_keys(rows.inputs).numpy())
    old = np.searchsorted(baseline.keys, keys) * np.isin(keys, baseline.keys)
    own_slopes, leads, ends = (
        baseline.own_slopes[old],
        baseline.leads[old],
        baseline.last_times[old],
    )
    baseline = replace(baseline, keys=keys, own_slopes=own_slopes)
    series = baseline.find_series(rows.inputs).numpy()
    found = rows.leads(series, len(keys), baseline.memory) * baseline.units

    # The earlier lead keeps the say that its rows would have had: less, the longer ago they were.
    last, first = (sign * last_times(series, len(keys), sign * rows.times) for sign in (1, -1))
    is_moved, kept = (last >= ends) & np.isfinite(last), np.ones(len(keys))
    covered = last[is_moved] - np.minimum(first, ends)[is_moved]
    kept[is_moved] = np.exp(-covered / max(baseline.memory, 1e-200))
    leads = kept[:, None] * leads + (1 - kept[:, None]) * found
    return replace(baseline, leads=leads, last_times=np.maximum(last, ends))
