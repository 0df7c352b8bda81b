"""Single measurements for tables: published marks, latency, arithmetic rate, growth, threads."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from harness import in_new_process, run_measurements, seconds, use_threads
from sklearn.datasets import load_iris
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split

from sknumembed import NumericEmbedClassifier

ours = partial(NumericEmbedClassifier, random_state=0)


def read(folder, name):
    X = pd.read_parquet(folder / f"{name}.parquet")
    return X.drop(columns="target"), X["target"]


def split(X, y, test_size=0.25, seed=0):
    return train_test_split(X, y, test_size=test_size, stratify=y, random_state=seed)


def generate(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    return X, X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2]) + X[:, 3] > 0.3 * rng.normal(size=n_rows)


def published(folder):
    X, y = read(folder, "adult")
    n = 32_561
    print(f"Adult, official split: {ours().fit(X[:n], y[:n]).score(X[n:], y[n:]):.4f}")
    splits = [split(*read(folder, "churn_modelling"), 0.2, seed) for seed in range(3)]
    scores = [ours().fit(X, y).score(X_test, y_test) for X, X_test, y, y_test in splits]
    print(f"Churn, three 80/20 splits: {np.mean(scores):.4f}")


def iris(folder):
    from catboost import CatBoostClassifier

    X, y = load_iris(return_X_y=True)
    print(f"5-fold accuracy: {cross_val_score(ours(), X, y, cv=5).mean():.4f}")
    for model in ours(), CatBoostClassifier(thread_count=1, verbose=0, allow_writing_files=False):
        print(f"{type(model).__name__}: {seconds(partial(model.fit, X, y), budget=2):.3f} s")


def one_row(folder):
    X, y = (part.to_numpy() for part in read(folder, "magic"))
    for model in ours(), HistGradientBoostingClassifier(random_state=0):
        latency = seconds(partial(model.fit(X, y).predict_proba, X[:1]), budget=1)
        print(f"{type(model).__name__}: {1e3 * latency:.3f} ms")


def streaming(folder):
    X, X_test, y, y_test = split(*read(folder, "magic"))
    clf = ours()
    for chunk in np.array_split(np.arange(len(X)), 10) * 10:
        clf.partial_fit(X.iloc[chunk], y.iloc[chunk], classes=y.unique())
    print(f"fit: {ours().fit(X, y).score(X_test, y_test):.4f}")
    print(f"ten passes in ten chunks: {clf.score(X_test, y_test):.4f}")


def arithmetic(folder):
    X, y = read(folder, "magic")
    clf = ours(early_stopping=False, max_epochs=5).fit(X, y)
    weights = sum(layer.weight.numel() for layer in clf.module_.layers)
    rate = 6 * weights * len(X) / min(clf.net_.history[:, "dur"])  # forward and two gradients
    square = torch.randn(1024, 1024)
    peak = 2 * 1024**3 / seconds(lambda: square @ square, budget=1)
    print(f"training step: {rate / 1e9:.1f} GFLOP/s; matrix product: {peak / 1e9:.1f} GFLOP/s")


def fit_generated(n_rows, n_columns):
    X, y = generate(n_rows, n_columns)
    return seconds(lambda: ours().fit(X, y))


def growth(folder):
    for shape in (100_000, 50), (1_000_000, 50), (2_000, 2_000):
        time, imports, peak = in_new_process(partial(fit_generated, *shape))
        print(
            f"{shape}: {time:.1f} s, {peak - imports:.0f} MB above the imports, including the "
            f"input's {8e-6 * shape[0] * shape[1]:.0f} MB"
        )


def threads(folder):
    X, y = generate(100_000, 50)
    for count in 1, 2:
        use_threads(count)
        print(f"{count} threads: {seconds(lambda: ours(max_epochs=3).fit(X, y)):.1f} s")
    for n_jobs in 1, 2:
        search = GridSearchCV(ours(), {"embed_dim": [2, 4]}, cv=4, n_jobs=n_jobs, refit=False)
        time = seconds(partial(search.fit, X[:5000], y[:5000]))
        print(f"GridSearchCV(n_jobs={n_jobs}), two threads allowed: {time:.1f} s")


if __name__ == "__main__":
    run_measurements(__doc__, [published, iris, one_row, streaming, arithmetic, growth, threads])
