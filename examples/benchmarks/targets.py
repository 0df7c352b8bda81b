"""Compare default settings on counts, quantiles, several labels, and numbers from text.

The folder holds the folders `counts`, `regression`, `multilabel` and `text_regression`. Labels are
0/1 columns named `target_<name>`. `sknumembed-single` is only there to be timed: it fits one target
in place of three quantiles, and each text's first label as a class in place of all its labels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from harness import OURS, Model, Task, compare, digits, parse_arguments, report, split_rows
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from tables import as_categories
from text import tfidf

import sknumembed

LEVELS = [0.05, 0.5, 0.95]
SINGLE = f"{OURS}-single"


class LightGBMQuantiles:
    def fit(self, X, y):
        from lightgbm import LGBMRegressor

        make = partial(LGBMRegressor, objective="quantile", n_jobs=1, verbose=-1)
        self.models_ = [make(alpha=level).fit(X, y) for level in LEVELS]
        return self

    def predict(self, X):
        return np.column_stack([model.predict(X) for model in self.models_])


class FirstLabel(sknumembed.TokenSequenceClassifier):
    def fit(self, X, y):
        return super().fit(X, y.argmax(1))


def lightgbm_labels(task):
    from lightgbm import LGBMClassifier

    return OneVsRestClassifier(LGBMClassifier(n_jobs=1, verbose=-1))


def poisson_trees(task):
    return HistGradientBoostingRegressor(loss="poisson", early_stopping=True, random_state=0)


def without_postcode(task):
    """HistGB takes no column of more than 255 levels."""
    parts = (X.drop(columns="postcode", errors="ignore") for X in (task.X_train, task.X_test))
    return as_categories(Task(task.name, task.source, *parts, None, None))


def on_tfidf(make):
    return Model("scikit-learn", lambda task: make_pipeline(tfidf(task), make()))


def ours(estimator, **params):
    return Model(OURS, lambda task: estimator(random_state=0, **params))


def deviance(y, predictions, weights):
    return {
        "Poisson deviance": metrics.mean_poisson_deviance(y, predictions, sample_weight=weights)
    }


def pinball(y, predictions, weights):
    pairs = zip(predictions.T, LEVELS, strict=True)
    return {
        "pinball loss": np.mean([metrics.mean_pinball_loss(y, p, alpha=a) for p, a in pairs]),
        "coverage": np.mean((predictions[:, 0] <= y) & (y <= predictions[:, -1])),
    }


def cell_log_loss(y, proba, weights):
    return {"log loss": metrics.log_loss(y.ravel(), proba.ravel())}


def micro_f1(y, predictions, weights):
    return {"1 - micro F1": 1 - metrics.f1_score(y, predictions, average="micro")}


def rmse(y, predictions, weights):
    return {"RMSE": metrics.root_mean_squared_error(y, predictions)}


@dataclass
class Benchmark:
    """The second model is the peer."""

    folder: str
    is_text: bool
    measure: Callable
    models: dict[str, Model]
    method: str = "predict"

    def tasks(self, root, validation):
        for path in sorted((root / self.folder).glob("*.parquet")):
            data = pd.read_parquet(path)
            if ("text" in data) != self.is_text:
                continue
            parts = split_rows(data, validation, stratify=False)
            labels = list(data.filter(regex="^target_")) or "target"
            ys = [part[labels].to_numpy() for part in parts]
            Xs = [p["text"].tolist() if self.is_text else p.drop(columns=labels) for p in parts]
            task = Task(path.stem, path, *Xs, *ys, method=self.method)
            if "exposure" in data:
                weights, task.test_weights = (X.pop("exposure").to_numpy() for X in Xs)
                task.y_train, task.y_test = ys[0] / weights, ys[1] / task.test_weights
                task.fit_params = {"sample_weight": weights}
            yield task

    def score(self, estimator, X_test, task):
        return self.measure(task.y_test, getattr(estimator, self.method)(X_test), task.test_weights)


BENCHMARKS = {
    "counts": Benchmark(
        "counts",
        False,
        deviance,
        {
            OURS: ours(sknumembed.NumericEmbedRegressor, loss="poisson"),
            "HistGB-Poisson": Model("scikit-learn", poisson_trees, without_postcode),
        },
    ),
    "quantiles": Benchmark(
        "regression",
        False,
        pinball,
        {
            OURS: ours(sknumembed.NumericEmbedRegressor, loss="quantile", quantile=LEVELS),
            "LightGBM-quantiles": Model(
                "lightgbm", lambda task: LightGBMQuantiles(), as_categories
            ),
            SINGLE: ours(sknumembed.NumericEmbedRegressor),
        },
    ),
    "multilabel_tables": Benchmark(
        "multilabel",
        False,
        cell_log_loss,
        {
            OURS: ours(sknumembed.NumericEmbedClassifier),
            "LightGBM-labels": Model("lightgbm", lightgbm_labels, as_categories),
        },
        "predict_proba",
    ),
    "multilabel_text": Benchmark(
        "multilabel",
        True,
        micro_f1,
        {
            OURS: ours(sknumembed.TokenSequenceClassifier),
            "SVM-labels": on_tfidf(lambda: OneVsRestClassifier(LinearSVC())),
            SINGLE: ours(FirstLabel),
        },
    ),
    "text_regression": Benchmark(
        "text_regression",
        True,
        rmse,
        {
            OURS: ours(sknumembed.TokenSequenceRegressor),
            "Ridge": on_tfidf(Ridge),
        },
    ),
}


def cell(row):
    coverage = f", covers {row['coverage']:.1%}" if "coverage" in row else ""
    return digits(row.iloc[5]) + coverage


def run(name, benchmark, arguments):
    chosen = {k: v for k, v in benchmark.models.items() if k in (arguments.models or [k])}
    tasks = list(benchmark.tasks(arguments.folder, arguments.validation))
    single = chosen.pop(SINGLE, None)
    results = compare(tasks, chosen, benchmark.score, arguments)
    if results.empty:
        return
    stem = arguments.out / name
    report(results, results.columns[5], list(benchmark.models)[1], stem, cell)
    if single and OURS in chosen:
        times = compare(tasks, {SINGLE: single}, lambda *_: {}, arguments)
        both = pd.concat([results[results["model"] == OURS][times.columns], times])
        report(both, "fit time", SINGLE, stem.with_name(f"{name}-time"), lambda row: "")


def main():
    names = dict.fromkeys(name for benchmark in BENCHMARKS.values() for name in benchmark.models)
    flags = {f"--{name}": "run this task; without such flags, all run" for name in BENCHMARKS}
    arguments = parse_arguments(__doc__, names, flags)
    for name in [name for name in BENCHMARKS if getattr(arguments, name)] or BENCHMARKS:
        run(name, BENCHMARKS[name], arguments)


if __name__ == "__main__":
    main()
