"""Place the table estimators among the results that TabArena has published.

The folder holds one parquet file for each set, with `target` and `split`; `sources.csv`, with each
`dataset` and its `task`; and `published.csv`, with the `error` of each `method` on each `dataset`.
Our errors are kept in the output folder, so that a run can be resumed and both efforts drawn.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import OURS, seconds, use_threads
from matplotlib.figure import Figure
from scipy.stats import gmean
from sklearn import metrics

from sknumembed import NumericEmbedClassifier, NumericEmbedRegressor

PEER, ANCHOR = "CAT (default)", "RF (default)"
SHOWN = {
    "TA-TABPFN-3 (default)": "TabPFN-3 (pretrained, GPU)",
    "REALMLP_GPU (tuned + ensemble)": "RealMLP, tuned and ensembled (GPU)",
    "AutoGluon 1.4 (best, 4h)": "AutoGluon 1.4, four hours",
    "GBM (tuned + ensemble)": "LightGBM, tuned and ensembled",
    "CAT (tuned + ensemble)": "CatBoost, tuned and ensembled",
    PEER: "CatBoost, default",
    "TABM_GPU (default)": "TabM, default (GPU)",
    "GBM (default)": "LightGBM, default",
}


def measure(path, task, effort, seed):
    """Return TabArena's error, which is 1 - AUC, log loss or RMSE, and the fit time."""
    data = pd.read_parquet(path)
    is_test, target = data.pop("split").eq("test").to_numpy(), data.pop("target")
    strings = data.select_dtypes(exclude=["number", "bool", "datetime"])
    X = data.astype(dict.fromkeys(strings, "category"))
    y = target.to_numpy(float) if task == "regression" else pd.factorize(target, sort=True)[0]
    kind = NumericEmbedRegressor if task == "regression" else NumericEmbedClassifier
    model = kind(effort=effort, random_state=seed)
    time = seconds(lambda: model.fit(X[~is_test], y[~is_test]))
    X, y = X[is_test], y[is_test]
    if task == "regression":
        return metrics.root_mean_squared_error(y, model.predict(X)), time
    if task == "binary":
        return 1 - metrics.roc_auc_score(y, model.predict_proba(X)[:, 1]), time
    return metrics.log_loss(y, model.predict_proba(X), labels=model.classes_), time


def elo(errors):
    """Rate the columns by a Bradley-Terry model of who wins on each row. The anchor has 1000."""
    errors = errors.dropna(axis=1, thresh=int(0.6 * len(errors)) + 1)
    wins = np.zeros((errors.shape[1],) * 2)
    for row in errors.to_numpy():
        wins += np.less.outer(row, row) + np.equal.outer(row, row) / 2
    np.fill_diagonal(wins, 0)
    games, strengths = wins + wins.T, np.ones(len(wins))
    for _ in range(300):  # Zermelo's iteration
        strengths = wins.sum(1) / (games / (strengths[:, None] + strengths)).sum(1)
    ratings = pd.Series(400 * np.log10(strengths), errors.columns)
    return ratings + 1000 - ratings[ANCHOR]


def standings(published, results):
    """Rate each of our runs alone among the published methods, and average over the seeds."""
    table = pd.DataFrame({"Elo": elo(published)})
    table["error"] = published.div(published[PEER], axis=0).apply(lambda x: gmean(x.dropna()))
    for effort, runs in results.groupby("effort"):
        errors = runs.pivot(index="set", columns="seed", values="error").reindex(published.index)
        if (errors := errors.dropna(axis=1)).empty:  # no seed has finished all the sets
            continue
        ratings = [elo(published.assign(ours=errors[seed]))["ours"] for seed in errors]
        ratio = gmean(errors.div(published[PEER], axis=0), axis=None)
        table.loc[f"{OURS}, {effort}"] = np.mean(ratings), ratio
        time = runs.groupby("set")["fit time"].mean()
        print(f"{effort}: Elo by seed {np.round(ratings)}, {time.sum():.0f} s for all sets")
    return table.sort_values("Elo", ascending=False)


def draw(table, n_sets, path):
    table = table[table.index.isin(SHOWN) | table.index.str.startswith(OURS)].rename(SHOWN)[::-1]
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    ax = figure.subplots()
    colors = np.where(table.index.str.startswith(OURS), "tab:red", "lightgrey")
    bars = ax.barh(table.index, table["Elo"] - 1000, left=1000, color=colors)
    ax.bar_label(bars, [f"{rating:.0f}" for rating in table["Elo"]], padding=3)
    ax.set_xlabel(f"Elo on {n_sets} TabArena sets; a random forest has 1000")
    ax.spines[["top", "right"]].set_visible(False)
    ax.margins(x=0.1)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--effort", default="standard", choices=["standard", "thorough"])
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path(".benchmarks"))
    arguments = parser.parse_args()
    use_threads(1)
    warnings.simplefilter("ignore")
    tasks = pd.read_csv(arguments.folder / "sources.csv", index_col="dataset")["task"]
    runs = arguments.out / "arena"
    runs.mkdir(parents=True, exist_ok=True)
    for seed in arguments.seeds:
        for name, task in tasks.items():
            if not (path := runs / f"{name}-{arguments.effort}-{seed}.csv").exists():
                result = measure(arguments.folder / f"{name}.parquet", task, arguments.effort, seed)
                row = {"set": name, "effort": arguments.effort, "seed": seed}
                row["error"], row["fit time"] = result
                pd.DataFrame([row]).to_csv(path, index=False)
                print(row, flush=True)
    published = pd.read_csv(arguments.folder / "published.csv")
    published = published.pivot(index="dataset", columns="method", values="error")
    table = standings(published, pd.concat(map(pd.read_csv, runs.glob("*.csv"))))
    print(table.round({"Elo": 0, "error": 3}).to_string())
    draw(table, len(tasks), arguments.out / "arena.png")


if __name__ == "__main__":
    main()
