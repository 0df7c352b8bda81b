"""Totals, monotone effects, offsets and forecasts, beside HistGradientBoosting.

The folder holds the folders `tabular`, `tabular_binary`, `counts` and `series`.
"""

from functools import partial

import numpy as np
import pandas as pd
from harness import Task, run_measurements, seconds, split_rows
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss, mean_absolute_error, mean_poisson_deviance
from tables import as_categories
from targets import BENCHMARKS, poisson_trees, without_postcode

from sknumembed import NumericEmbedClassifier, NumericEmbedRegressor

SEEDS = range(3)
SEASONS = {"australia_arrivals": 4, "life_expectancy": 1, "texas_housing": 12, "us_births": 364}
# The direction of each effect on the second class.
SIGNS = {
    "tabular/credit_g": {"duration": -1, "installment_commitment": -1, "age": 1},
    "tabular/tiny_pima": {"plas": 1, "mass": 1, "pedi": 1, "preg": 1},
    "tabular/telco_churn": {"tenure": -1, "MonthlyCharges": 1},
    "tabular_binary/heloc": {
        "ExternalRiskEstimate": 1,
        "AverageMInFile": 1,
        "NumSatisfactoryTrades": 1,
        "PercentTradesNeverDelq": 1,
        "NumInqLast6M": -1,
        "NetFractionRevolvingBurden": -1,
    },
}


def classification_task(data):
    parts = split_rows(data, validation=False, stratify=True)
    targets = [part.pop("target") for part in parts]
    return Task("", None, *parts, *targets)


def count_totals(folder):
    """Predicted over observed claims."""
    for task in BENCHMARKS["counts"].tasks(folder, validation=False):
        ys, weights = (task.y_train, task.y_test), (*task.fit_params.values(), task.test_weights)
        ours = NumericEmbedRegressor(loss="poisson", random_state=0), (task.X_train, task.X_test)
        for model, Xs in ours, (poisson_trees(task), without_postcode(task)):
            model.fit(Xs[0], ys[0], weights[0])
            train, test = (
                model.predict(X) @ w / (y @ w) for X, y, w in zip(Xs, ys, weights, strict=True)
            )
            print(f"{task.name}, {type(model).__name__}: training {train:.3f}, test {test:.3f}")


def rare_totals(folder):
    """Predicted over observed events, with the rarer class thinned to 0.5% of the rows."""
    for name in "tabular/adult", "tabular/electricity", "tabular_binary/bank_marketing":
        data = pd.read_parquet(folder / f"{name}.parquet")
        data["target"] = data["target"] == data["target"].value_counts().idxmin()
        common = data[~data["target"]]
        rare = data[data["target"]].sample(round(len(common) / 199), random_state=0)
        task = classification_task(pd.concat([common, rare]))
        ours = NumericEmbedClassifier(random_state=0), (task.X_train, task.X_test)
        for model, Xs in (
            ours,
            (HistGradientBoostingClassifier(random_state=0), as_categories(task)),
        ):
            model.fit(Xs[0], task.y_train)
            train, test = (model.predict_proba(X)[:, 1] for X in Xs)
            print(
                f"{name}, {type(model).__name__}: training {train.sum() / task.y_train.sum():.3f}, "
                f"test {test.sum() / task.y_test.sum():.3f} of {task.y_test.sum()} events, "
                f"log loss {log_loss(task.y_test, test):.4f}"
            )


def monotone(folder):
    """Test log loss, as a mean over three seeds."""
    losses = {}
    for name, signs in SIGNS.items():
        task = classification_task(pd.read_parquet(folder / f"{name}.parquet"))
        listed, raw = [signs.get(c, 0) for c in task.X_train], (task.X_train, task.X_test)
        trees = partial(HistGradientBoostingClassifier, monotonic_cst=listed)
        models = {
            "constrained": (partial(NumericEmbedClassifier, monotonic_cst=signs), raw),
            "free": (NumericEmbedClassifier, raw),
            "HistGB, constrained": (trees, as_categories(task)),
            "HistGB, stopped early": (partial(trees, early_stopping=True), as_categories(task)),
        }
        losses[name] = {}
        for label, (make, (X, X_test)) in models.items():
            fits = (make(random_state=seed).fit(X, task.y_train) for seed in SEEDS)
            losses[name][label] = np.mean(
                [log_loss(task.y_test, m.predict_proba(X_test)) for m in fits]
            )
    table = pd.DataFrame(losses).T
    table.loc["geometric mean"] = gmean(table)
    print(table.round(4).to_string())


def exposure(folder):
    """Poisson deviance of the test claims, as a mean over three seeds."""
    for path in sorted((folder / "counts").glob("*.parquet")):
        X, X_test = split_rows(pd.read_parquet(path), validation=False, stratify=False)
        y, y_test, losses = X.pop("target"), X_test.pop("target"), []
        for seed in SEEDS:
            make = partial(NumericEmbedRegressor, loss="poisson", random_state=seed)
            claims = make(offset_feature="exposure").fit(X, y).predict(X_test)
            rates = make().fit(X.drop(columns="exposure"), y / X["exposure"], X["exposure"])
            weighted = rates.predict(X_test.drop(columns="exposure")) * X_test["exposure"]
            losses.append([mean_poisson_deviance(y_test, p) for p in (claims, weighted)])
        print("{}: offset {:.4f}, rates with weights {:.4f}".format(path.stem, *np.mean(losses, 0)))


def naive_forecast(X, y, X_test, season):
    """Repeat each series' last `season` steps, as often as the test rows reach."""
    both = pd.concat([X, X_test])
    steps, series = both["date"].rank(method="dense"), both.get("series", pd.Series(0, both.index))
    known = y.set_axis([series[X.index], steps[X.index]])
    first = steps[X_test.index].min()
    repeated = first - season + (steps[X_test.index] - first) % season
    return known.reindex(list(zip(series[X_test.index], repeated, strict=True))).to_numpy()


def forecasts(folder):
    """Mean absolute error, the coverage of a 90% interval, and fit time; means over three seeds."""
    rows = []
    for path in sorted((folder / "series").glob("*.parquet")):
        X, X_test = split_rows(pd.read_parquet(path), validation=False, stratify=False)
        y, y_test = X.pop("target"), X_test.pop("target")
        naive = np.nanmean(np.abs(naive_forecast(X, y, X_test, SEASONS[path.stem]) - y_test))
        rows.append({"set": path.stem, "time_feature": "naive", "error": naive})
        for column, seed in ((column, seed) for column in (None, "date") for seed in SEEDS):
            make = partial(NumericEmbedRegressor, time_feature=column, random_state=seed)
            model, bands = make(), make(loss="quantile", quantile=[0.05, 0.95]).fit(X, y)
            row = {"set": path.stem, "time_feature": str(column)}
            row["fit time"] = seconds(partial(model.fit, X, y))
            row["error"] = mean_absolute_error(y_test, model.predict(X_test))
            rows.append(row | {"coverage": y_test.between(*bands.predict(X_test).T).mean()})
    print(pd.DataFrame(rows).groupby(["set", "time_feature"]).mean().round(3).to_string())


if __name__ == "__main__":
    run_measurements(__doc__, [count_totals, rare_totals, monotone, exposure, forecasts])
