"""Every pair of features meets in some mix, and every mix must meet the same plain demands.

A model's skill is the share that it gains of what the truth gains over a constant, on fresh rows.
To run one mix or one demand: `pytest tests/test_combinations.py -k "gamma-60 and totals"`.
"""

import copy
from functools import cached_property, lru_cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers import assert_adds_up, assert_survives_saving, known_fault, outputs
from mixes import (
    CLASS_TASKS,
    FACTORS,
    LOG_TASKS,
    QUANTILES,
    REFUSED,
    SWITCHES,
    covering,
    draw_rows,
    name_of,
    on_the_links_scale,
)
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, RidgeCV, TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

from sknumembed import (
    NumericEmbedClassifier,
    NumericEmbedRegressor,
    TokenSequenceClassifier,
    TokenSequenceRegressor,
    export_onnx,
    load_onnx,
)

SEED = 0
MIXES = covering(SEED)
# The positions of the mixes that `.ci/run` tries. Between them, every switch is on.
QUICK, QUICK_EXPORTS = [1, 3, 7, 9, 13, 15, 20], [15, 20]

# For each mix and demand that fails, the likely cause.
ACCURACY = ["near_a_linear_model", "far_better_than_a_constant"]
IDLE_PAIRS = "only single words matter here, and the pairs and pieces of the others add noise"
BY_HEART = "totals are matched for new rows, and the n-grams know the training rows by heart"
KNOWN_FAULTS = {
    (mix, demand): cause
    for cause, mix, demands in [
        ("60 rows mislead the dense path", "two_classes-60-tags-constraint-events", ACCURACY),
        (
            "60 rows of a few groups mislead the blend",
            "three_classes-60-tags-vector-dates-weights-groups",
            ["near_a_linear_model"],
        ),
        (
            "the n-grams of a group's own words are judged on rows of that same group",
            "three_classes-1000-documents-groups",
            ["more_passes_do_no_harm"],
        ),
        (
            "a few rows shift the highest quantile",
            "quantile-250-text-tags-dates-constraint-time-events",
            ["a_small_warm_start_does_no_harm"],
        ),
        (IDLE_PAIRS, "two_classes-1000-documents-weights", ["near_a_linear_model"]),
        (IDLE_PAIRS, "tweedie-60-documents-weights-groups", ["near_a_linear_model"]),
        (BY_HEART, "gamma-60-documents", ["totals_add_up"]),
        (BY_HEART, "poisson-60-documents", ["totals_add_up"]),
        (BY_HEART, "tweedie-60-documents-weights-groups", ["totals_add_up"]),
        (
            "these noisy rows show only half of the true trend",
            "absolute_error-250-text-tags-dates-missing-time-groups",
            ["quantiles_cover"],
        ),
    ]
    for demand in demands
}

# By the number of rows: the least skill, and how much of it may be lost against a like model.
LEAST_SKILL = {60: 0.2, 250: 0.5, 1000: 0.65}
MARGIN = {60: 0.25, 250: 0.12, 1000: 0.06}
POWERS = {"squared_error": 0, "poisson": 1, "tweedie": 1.5, "gamma": 2}
MEDIAN_TASKS = {"absolute_error": [0.5], "quantile": QUANTILES}

# Fresh rows come from new sites on purpose, and among 60 rows most ids occur once.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Column '(site|ids|noise)'.*(identifier|unseen|not see|hardly any row matches)"
)


class Case:
    """A mix with its rows, and the fit that its demands share."""

    def __init__(self, position):
        self.mix = MIXES[position]
        self.task, self.size = self.mix["task"], self.mix["size"]
        self.train, self.update, self.fresh = draw_rows(self.mix, [SEED, position])

    def inputs(self, rows, with_noise=False):
        if self.mix["documents"]:
            return (
                rows.X["text"] + " " + rows.X["noise"] if with_noise else rows.X["text"]
            ).tolist()
        return rows.X if with_noise else rows.X.drop(columns="noise")

    def estimator(self, with_noise=False):
        mix, is_classifier, params = self.mix, self.task in CLASS_TASKS, {"random_state": 0}
        if not is_classifier:
            params |= {
                "loss": self.task,
                "quantile": QUANTILES if self.task == "quantile" else None,
            }
        if mix["documents"]:
            return (TokenSequenceClassifier if is_classifier else TokenSequenceRegressor)(**params)
        events = ["events"] * mix["events"] + ["noise"] * (with_noise and mix["noise"] == "events")
        return (NumericEmbedClassifier if is_classifier else NumericEmbedRegressor)(
            monotonic_cst={"price": 1} if mix["constraint"] else None,
            offset_feature="offset" if mix["offset"] else None,
            time_feature="time" if mix["time"] else None,
            sequence_features=events or None,
            **params,
        )

    def weights(self, rows):
        return rows.weights if self.mix["weights"] else None

    def fit(self, model, rows, with_noise=False):
        groups = rows.groups if self.mix["groups"] else None
        return model.fit(self.inputs(rows, with_noise), rows.y, self.weights(rows), groups=groups)

    @cached_property
    def model(self):
        return self.fit(self.estimator(), self.train)

    def predict(self, model, rows, with_noise=False):
        """Answer in the shape of the truth."""
        predicted = outputs(model, self.inputs(rows, with_noise))
        return predicted[:, 1] if self.task == "two_classes" else predicted

    @cached_property
    def predicted(self):
        return self.predict(self.model, self.fresh)

    def observed(self, rows):
        return np.eye(3)[rows.y] if self.task == "three_classes" else rows.y

    def loss(self, predicted):
        y = self.observed(self.fresh)
        if self.task in POWERS:
            return mean_tweedie_deviance(y, predicted, power=POWERS[self.task])
        if self.task in MEDIAN_TASKS:
            errors = y[:, None] - predicted.reshape(len(y), -1)
            return np.mean(errors * (np.array(MEDIAN_TASKS[self.task]) - (errors < 0)))
        chances = predicted[y == 1] if self.task == "three_classes" else np.abs(1 - y - predicted)
        return -np.log(chances.clip(1e-15)).mean()

    def skill(self, predicted):
        y, truth = self.observed(self.fresh), self.fresh.truth
        best = np.quantile(y, MEDIAN_TASKS[self.task]) if self.task in MEDIAN_TASKS else y.mean(0)
        constant = self.loss(np.broadcast_to(best, truth.shape))
        return (constant - self.loss(predicted)) / (constant - self.loss(truth))


def plain_features(case):
    """Return numbers, one-hot levels and counts of words, for the training and the fresh rows."""
    X, parts = pd.concat([case.train.X, case.fresh.X]).drop(columns="noise"), []
    for name, column in X.items():
        if name == "vector":
            parts.append(np.stack(column) / 2)
        elif name in ("price", "age", "offset", "time"):
            values = pd.to_numeric(column).to_numpy(float)
            values = on_the_links_scale(case.task, values) if name == "offset" else values
            known = values[: case.size]
            parts.append(np.nan_to_num((values - np.nanmean(known)) / np.nanstd(known))[:, None])
        else:
            cells = column.dt.day_name() if name == "dates" else column.fillna("none").map(str)
            parts.append(CountVectorizer().fit_transform(cells).toarray() / 2)
    return np.split(np.hstack(parts), [case.size])


def linear_predictions(case):
    (X, X_fresh), y, weights = plain_features(case), case.train.y, case.train.weights
    if case.task in CLASS_TASKS:
        models = [LogisticRegression().fit(X, one, weights) for one in y.reshape(len(y), -1).T]
        proba = np.hstack([model.predict_proba(X_fresh) for model in models])
        return proba if case.task == "three_classes" else proba[:, 1::2].squeeze()
    if case.task in LOG_TASKS:
        model = TweedieRegressor(power=POWERS[case.task], alpha=2 / len(y), max_iter=1000)
        return model.fit(X, y, weights).predict(X_fresh)
    model = RidgeCV(np.logspace(-1, 2, 7)).fit(X, y, weights)
    if case.task != "quantile":
        return model.predict(X_fresh)
    shifts = np.quantile(y - model.predict(X), QUANTILES, weights=weights, method="inverted_cdf")
    return model.predict(X_fresh)[:, None] + shifts


def coverage_misses(case, predicted):
    """Return how far each quantile, and their interval, is from its claim, and how far it may be.

    That is three standard errors of so few training rows, and twice as much for the future.
    """
    is_below = case.fresh.y[:, None] < predicted.reshape(len(predicted), -1)
    shares, claimed = is_below.mean(0), np.array(MEDIAN_TASKS[case.task])
    if case.task == "quantile":
        shares, claimed = (np.r_[part, part[-1] - part[0]] for part in (shares, claimed))
    errors = np.sqrt(claimed * (1 - claimed) / case.size)
    return np.abs(shares - claimed), 0.03 + 3 * errors * (2 if case.mix["time"] else 1)


def assert_not_spoilt(case, model):
    predicted = case.predict(model, case.fresh)
    assert case.skill(predicted) > case.skill(case.predicted) - MARGIN[case.size]
    if case.task == "quantile":  # what the fit itself missed is no fault of the update
        (before, allowed), (after, _) = (
            coverage_misses(case, p) for p in (case.predicted, predicted)
        )
        np.testing.assert_array_less(after, np.maximum(allowed, before + 0.05))


def near_a_linear_model(case, _):
    assert case.skill(case.predicted) > case.skill(linear_predictions(case)) - MARGIN[case.size]


def far_better_than_a_constant(case, _):
    assert case.skill(case.predicted) > LEAST_SKILL[case.size]


def totals_add_up(case, _):
    train, y = case.train, case.observed(case.train)
    scale = y.std() if case.task == "squared_error" else y.mean(0)
    gap = np.average(case.predict(case.model, train) - y, 0, train.weights)
    # Words and rare levels are summed as if each row were new, and a forecast aims at the future.
    loose = ["documents", "ids", "text", "tags", "events", "groups", "time"]
    assert np.abs(gap / scale).max() < (0.1 if any(case.mix[name] for name in loose) else 0.02)
    gap = (case.predicted - case.fresh.truth).mean(0)
    luck = 3 * y.std(0) / case.size**0.5 * (2 if case.mix["time"] else 1)
    assert (np.abs(gap) < 0.1 * scale + luck).all(), f"off by {gap / scale} on fresh rows"


def quantiles_cover(case, _):
    np.testing.assert_array_less(*coverage_misses(case, case.predicted))


def the_constraint_holds(case, _):
    rows = case.inputs(case.fresh)[:20]
    curves = np.array([outputs(case.model, rows.assign(price=p)) for p in range(0, 201, 20)])
    curves = curves[..., 1] if case.task == "two_classes" else curves
    assert np.diff(curves, axis=0).min() > -1e-5 * (1 + np.abs(curves).max())


def noise_costs_little(case, _):
    model = case.fit(case.estimator(with_noise=True), case.train, with_noise=True)
    predicted = case.predict(model, case.fresh, with_noise=True)
    assert case.skill(predicted) > case.skill(case.predicted) - MARGIN[case.size]


def saving_changes_nothing(case, folder):
    assert_survives_saving(case.model, case.inputs(case.fresh[:100]), folder)


def onnx_agrees(case, folder):
    export_onnx(case.model, folder / "model.onnx")
    served = load_onnx(folder / "model.onnx")
    for X in case.inputs(case.fresh[:1]), case.inputs(case.fresh[:100]):
        np.testing.assert_allclose(outputs(served, X), outputs(case.model, X), 1e-3, 1e-4)


def explanations_add_up(case, _):
    # Sorting quantiles and keeping them within the targets' range is no column's doing.
    max_gap = 0.15 if case.task in MEDIAN_TASKS else 0.05
    assert_adds_up(case.model, case.inputs(case.fresh[:4]), max_gap)


def more_passes_do_no_harm(case, _):
    model, rows = copy.deepcopy(case.model), case.train
    for _ in range(3):
        model.partial_fit(case.inputs(rows), rows.y, sample_weight=case.weights(rows))
    assert_not_spoilt(case, model)


def a_small_partial_fit_does_no_harm(case, _):
    model, rows = copy.deepcopy(case.model), case.update
    model.partial_fit(case.inputs(rows), rows.y, sample_weight=case.weights(rows))
    assert_not_spoilt(case, model)


def a_small_warm_start_does_no_harm(case, _):
    model = copy.deepcopy(case.model).set_params(warm_start=True)
    assert_not_spoilt(case, case.fit(model, case.update))


def demands_on(mix):
    return [
        near_a_linear_model,
        far_better_than_a_constant,
        quantiles_cover if mix["task"] in MEDIAN_TASKS else totals_add_up,
        *[the_constraint_holds] * mix["constraint"],
        noise_costs_little,
        saving_changes_nothing,
        onnx_agrees,
        explanations_add_up,
        more_passes_do_no_harm,
        a_small_partial_fit_does_no_harm,
        a_small_warm_start_does_no_harm,
    ]


def with_marks(position, demand):
    cause = KNOWN_FAULTS.get(key := (name_of(MIXES[position]), demand.__name__))
    is_quick = cause or position in (QUICK_EXPORTS if demand is onnx_agrees else QUICK)
    marks = [pytest.mark.slow if is_quick else pytest.mark.exhaustive]
    if cause:
        marks.append(known_fault(cause))
    return pytest.param(position, demand, marks=marks, id=":".join(key))


DEMANDS = [with_marks(i, demand) for i, mix in enumerate(MIXES) for demand in demands_on(mix)]
latest_case = lru_cache(maxsize=1)(Case)  # a mix's demands follow each other


@pytest.mark.parametrize(("position", "demand"), DEMANDS)
def test_mix(position, demand, tmp_path):
    demand(latest_case(position), tmp_path)


def test_every_pair_occurs_unless_it_is_refused():
    choices = [(name, value) for name, values in FACTORS.items() for value in values]
    for a, b in combinations(choices, 2):
        occurs = any({a, b} <= mix.items() for mix in MIXES)
        assert occurs == (a[0] != b[0] and {a, b} not in REFUSED), (a, b)


def test_the_quick_sample_has_every_switch_and_size():
    assert [name for name in SWITCHES if not any(MIXES[i][name] for i in QUICK)] == []
    assert {MIXES[i]["size"] for i in QUICK} == set(FACTORS["size"])


def test_each_known_fault_names_one_test():
    ids = [demand.id for demand in DEMANDS]
    assert len(set(ids)) == len(ids)
    assert {":".join(key) for key in KNOWN_FAULTS} <= set(ids)


@pytest.mark.exhaustive
@pytest.mark.parametrize("position", range(len(MIXES)), ids=list(map(name_of, MIXES)))
def test_a_linear_model_has_the_least_skill_that_is_demanded(position):
    case = Case(position)
    assert LEAST_SKILL[case.size] < case.skill(linear_predictions(case)) < 1.02
