"""Mixes of features in which every pair occurs, and data with a known truth for each mix."""

import random
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax
from scipy.stats import norm

CLASS_TASKS = ["two_classes", "three_classes", "labels"]
LOG_TASKS = ["poisson", "gamma", "tweedie"]
QUANTILES = [0.1, 0.5, 0.9]
KINDS = ["ids", "text", "tags", "vector", "dates", "missing"]
ROLES = ["constraint", "offset", "time", "events"]
SWITCHES = ["documents", *KINDS, *ROLES, "weights", "groups"]
FACTORS = {
    "task": [*CLASS_TASKS, "squared_error", "absolute_error", "quantile", *LOG_TASKS],
    "size": [60, 250, 1000],
    "noise": ["ids", "text", "events"],  # the kind of the column that tells nothing
    **dict.fromkeys(SWITCHES, (False, True)),
}
REFUSED = [
    {("task", "three_classes"), ("constraint", True)},
    {("task", "three_classes"), ("offset", True)},
    {("task", "labels"), ("offset", True)},
    # Documents go to the sequence estimators, which take no columns.
    *({("documents", True), (name, True)} for name in KINDS + ROLES),
    *({("documents", True), ("noise", kind)} for kind in ("ids", "events")),
]
N_UPDATE, N_FRESH = 20, 1500
WORDS = np.array([a + b for a in "bdfgklmn" for b in ("ar", "el", "im", "on", "us")])


def pairs_of(mix):
    return {frozenset(pair) for pair in combinations(mix.items(), 2)}


def is_allowed(mix):
    return not any(pair <= mix.items() for pair in REFUSED)


def covering(seed):
    """Add mixes until every allowed pair occurs, each time the best of some random ones."""
    rng, mixes = random.Random(seed), []
    open_pairs = [
        frozenset(pair)
        for a, b in combinations(FACTORS, 2)
        for values in product(FACTORS[a], FACTORS[b])
        if is_allowed(dict(pair := list(zip((a, b), values, strict=True))))
    ]

    def complete(pair):
        mix = dict(pair)
        for name, values in FACTORS.items():
            allowed = [value for value in values if is_allowed(mix | {name: value})]
            # Most switches stay off, since a table with everything at once hides each part.
            odds = [0.4 if value is True else 1 for value in allowed]
            mix.setdefault(name, rng.choices(allowed, odds)[0])
        return {name: mix[name] for name in FACTORS}

    while open_pairs:
        candidates, wanted = [complete(open_pairs[0]) for _ in range(30)], set(open_pairs)
        mixes.append(max(candidates, key=lambda mix: len(pairs_of(mix) & wanted)))
        covered = pairs_of(mixes[-1])
        open_pairs = [pair for pair in open_pairs if pair not in covered]
    return mixes


def name_of(mix):
    return "-".join([mix["task"], str(mix["size"]), *(name for name in SWITCHES if mix[name])])


@dataclass
class Rows:
    X: pd.DataFrame
    y: np.ndarray
    truth: np.ndarray  # what a perfect model would predict
    weights: np.ndarray
    groups: np.ndarray

    def __getitem__(self, rows):
        return Rows(*(part[rows] for part in vars(self).values()))


def draw_column(kind, n, rng):
    """Return the cells, and an effect for each with a spread of about 1."""
    if kind == "ids":
        ids = rng.integers(40, size=n)
        return [f"S{i}" for i in ids], rng.normal(size=40)[ids]
    if kind == "text":
        words, tone = rng.choice(WORDS, (n, 7)).astype(object), rng.integers(4, size=(n, 2))
        words[:, :2] = np.array(["awful", "poor", "fine", "superb"])[tone]
        return [" ".join(row) for row in rng.permuted(words, axis=1)], (tone.sum(1) - 3) / 1.6
    if kind == "tags":
        worths = rng.normal(0, 0.7, 12)
        tags = [rng.choice(12, rng.integers(5), replace=False) for _ in range(n)]
        cells = [[f"t{tag}" for tag in row] for row in tags]
        return cells, np.array([(worths - worths.mean())[row].sum() for row in tags])
    if kind == "vector":
        vectors = rng.normal(size=(n, 6))
        return list(vectors), vectors[:, :4].sum(1) / 2
    if kind == "dates":
        days = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(700, size=n), "D")
        return days, np.where(days.day_of_week > 4, 1.6, -0.64)
    pages, signs = rng.integers(8, size=(n, 6)), rng.choice([-1, 1], n)
    cells = [[f"page{page}" for page in row] for row in pages]
    for cell, sign in zip(cells, signs, strict=True):  # only the order of two events tells
        first, second = np.sort(rng.choice(6, 2, replace=False))
        cell[first], cell[second] = ["refund", "complaint"][::sign]
    return cells, signs


def draw_table(mix, n, rng):
    """Return the columns and their joint effect. It is nearly linear, so few rows can learn it."""
    if mix["documents"]:
        cells, effect = draw_column("text", n, rng)
        return pd.DataFrame({"text": cells}), 1.3 * effect
    price, age = rng.uniform(-1.7, 1.7, (2, n))
    colour = rng.choice(["red", "green", "blue"], n)
    if mix["missing"]:
        age[rng.random(n) < 0.15] = np.nan
        colour = np.where(rng.random(n) < 0.15, None, colour)
    X = pd.DataFrame({"price": 100 + 20 * price, "age": 45 + 10 * age, "colour": colour})
    signal = 1.1 * price + 0.5 * np.sin(1.5 * np.nan_to_num(age)) + 0.6 * (colour == "red")
    for kind in "ids", "text", "tags", "vector", "dates", "events":
        if mix[kind]:
            X[kind], effect = draw_column(kind, n, rng)
            signal += 0.35 * effect
    if mix["time"]:  # the fresh rows lie in the two months after the others
        n_past = n - N_FRESH
        days = np.r_[np.sort(rng.integers(365, size=n_past)), rng.integers(365, 425, N_FRESH)]
        X["time"] = pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D")
        signal += days / 365 - 0.5
    return X, signal


def draw_target(task, signal, shift, rng):
    """Return `y`, the truth, and the first prediction that an offset column would hold."""
    n = len(signal)
    if task == "two_classes":
        truth = expit(2 * signal + shift - 0.5)
        return (rng.random(n) < truth).astype(int), truth, expit(shift)
    if task == "three_classes":
        logits = np.outer(signal, [-2, 0, 2]) + np.array([0, 1, 0])
        return (logits + rng.gumbel(size=(n, 3))).argmax(1), softmax(logits, 1), None
    if task == "labels":
        truth = expit(np.c_[2.5 * signal - 1, 1.5 * signal + 0.5])
        return (rng.random((n, 2)) < truth).astype(int), truth, None
    if task in LOG_TASKS:
        mean = np.exp(1 + 0.6 * signal + shift)
        y = {
            "poisson": rng.poisson(mean),
            "gamma": rng.gamma(6, mean / 6),
            "tweedie": rng.gamma(rng.poisson(3 * mean**0.5), mean**0.5 / 3),
        }[task]
        return y.astype(float), mean, np.exp(shift)
    middle = 20 + 3 * (signal + shift)
    noise = rng.laplace(0, 1, n) if task == "absolute_error" else rng.normal(0, 1.5, n)
    truth = middle[:, None] + 1.5 * norm.ppf(QUANTILES) if task == "quantile" else middle
    return middle + noise, truth, 20 + 3 * shift


def on_the_links_scale(task, values):
    return np.log(values) if task in LOG_TASKS else logit(values) if task in CLASS_TASKS else values


def draw_rows(mix, seed):
    """Return rows to fit, a few for an update, and fresh ones. All have a column "noise"."""
    rng, size = np.random.default_rng(seed), mix["size"]
    n = size + N_UPDATE + N_FRESH
    X, signal = draw_table(mix, n, rng)
    groups, weights = np.arange(n) // 5, np.ones(n)  # no group lies in two of the three parts
    if mix["groups"]:
        signal += rng.normal(0, 0.25, n)[groups]
        site = [f"site{group}" for group in groups]
        X = X.assign(text=X["text"] + " " + site) if mix["documents"] else X.assign(site=site)
    if mix["weights"]:  # the lightest rows mislead a fit that ignores the weights
        is_light = (rng.random(n) < 0.12) & (np.arange(n) < size)
        weights = np.where(is_light, 0.01, rng.uniform(0.5, 2, n))
        signal[is_light] *= -1
    shift = rng.normal(0, 0.7, n) * mix["offset"]
    y, truth, offset = draw_target(mix["task"], signal, shift, rng)
    if mix["offset"]:
        X["offset"] = offset
    X["noise"] = draw_column(mix["noise"], n, rng)[0]
    if mix["documents"]:
        X["noise"] = [" ".join(row) for row in rng.choice(WORDS, (n, 5)) + "o"]
    rows = Rows(X, y, truth, weights, groups)
    return rows[:size], rows[size:-N_FRESH], rows[-N_FRESH:]
