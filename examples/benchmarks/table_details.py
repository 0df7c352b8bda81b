"""Single measurements for tables: published marks, latency, arithmetic rate, growth, threads.

The folder is `tabular`, and the other folders of data lie beside it.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from harness import in_new_process, run_measurements, seconds, split_rows, use_threads
from sklearn.datasets import load_iris
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split

from sknumembed import NumericEmbedClassifier, TokenSequenceClassifier, export_onnx, load_onnx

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


def generate_texts(n_rows, n_columns, n_words):
    rng = np.random.default_rng(0)
    words = np.array(["".join(word) for word in rng.choice(list("abcdefghijklmnop"), (20_000, 6))])
    y, X = rng.integers(2, size=n_rows), pd.DataFrame({"number": rng.normal(size=n_rows)})
    for column in range(n_columns):
        ids = rng.zipf(1.2, (n_rows, n_words)) % len(words)
        ids[:, 0] = 100 + (y ^ (rng.random(n_rows) < 0.3))
        X[f"text{column}"] = [" ".join(row) for row in words[ids]]
    return X, y


def catboost(**params):
    from catboost import CatBoostClassifier

    return CatBoostClassifier(thread_count=1, verbose=0, allow_writing_files=False, **params)


def published(folder):
    X, y = read(folder, "adult")
    n = 32_561
    print(f"Adult, official split: {ours().fit(X[:n], y[:n]).score(X[n:], y[n:]):.4f}")
    splits = [split(*read(folder, "churn_modelling"), 0.2, seed) for seed in range(3)]
    scores = [ours().fit(X, y).score(X_test, y_test) for X, X_test, y, y_test in splits]
    print(f"Churn, three 80/20 splits: {np.mean(scores):.4f}")


def iris(folder):
    X, y = load_iris(return_X_y=True)
    print(f"5-fold accuracy: {cross_val_score(ours(), X, y, cv=5).mean():.4f}")
    for model in ours(), catboost():
        print(f"{type(model).__name__}: {seconds(partial(model.fit, X, y), budget=2):.3f} s")


def one_row(folder):
    X, y = (part.to_numpy() for part in read(folder, "magic"))
    for model in ours(), HistGradientBoostingClassifier(random_state=0):
        latency = seconds(partial(model.fit(X, y).predict_proba, X[:1]), budget=1)
        print(f"{type(model).__name__}: {1e3 * latency:.3f} ms")


def one_mixed_row(folder):
    for name in "telco_churn", "credit_g", "churn_modelling":
        X, y = read(folder, name)
        model, peer = (
            ours().fit(X, y),
            catboost(cat_features=list(X.select_dtypes(exclude="number"))),
        )
        with tempfile.TemporaryDirectory() as scratch:
            export_onnx(model, Path(scratch, "model.onnx"))
            served = load_onnx(Path(scratch, "model.onnx"))
        for each in model, served, peer.fit(X, y):
            latency = seconds(partial(each.predict_proba, X[:1]), budget=1)
            print(f"{name}, {type(each).__name__}: {1e3 * latency:.2f} ms")


def one_text_column(folder):
    for name in "text/sst2", "text/trec", "text/banking77", "text_more/clinc150":
        data = pd.read_parquet(folder.resolve().parent / f"{name}.parquet")
        train, test = split_rows(data, validation=False, stratify=True)
        for model, key in (ours(), ["text"]), (TokenSequenceClassifier(random_state=0), "text"):
            time = seconds(partial(model.fit, train[key], train["target"]))
            accuracy = model.score(test[key], test["target"])
            print(f"{name}, {type(model).__name__}: {accuracy:.4f} ({time:.1f} s)")


def streaming(folder):
    X, X_test, y, y_test = split(*read(folder, "magic"))
    clf = ours()
    for chunk in np.array_split(np.arange(len(X)), 10) * 10:
        clf.partial_fit(X.iloc[chunk], y.iloc[chunk], classes=y.unique())
    print(f"fit: {ours().fit(X, y).score(X_test, y_test):.4f}")
    print(f"ten passes in ten chunks: {clf.score(X_test, y_test):.4f}")


def arithmetic(folder):
    X, y = read(folder, "magic")
    clf = ours(embedding="piecewise_linear", early_stopping=False, max_epochs=5).fit(X, y)
    weights = sum(layer.weight.numel() for layer in clf.module_.networks[0].layers)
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


def fit_texts(*shape):
    X, y = generate_texts(*shape)
    return seconds(lambda: ours().fit(X, y))


def text_growth(folder):
    for shape in (3_000, 1, 20), (30_000, 1, 20), (3_000, 10, 20), (3_000, 1, 200):
        time, imports, peak = in_new_process(partial(fit_texts, *shape))
        print(f"(rows, text columns, words) = {shape}: {time:.1f} s, {peak - imports:.0f} MB")


def fit_cells(kind, n_rows, length):
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(n_rows, length))
    y = cells[:, 0] > 0
    cells = cells if kind == "vector" else np.abs(100 * cells).astype(int)
    X = pd.DataFrame({"cell": list(cells), "number": rng.normal(size=n_rows)})
    return seconds(lambda: ours(sequence_features=[kind == "sequence", False]).fit(X, y))


def cell_growth(folder):
    for kind, length in ("tags", 10), ("sequence", 10), ("vector", 50):
        for shape in (2_000, length), (20_000, length), (2_000, 10 * length):
            time, imports, peak = in_new_process(partial(fit_cells, kind, *shape))
            print(f"{kind}, (rows, length) = {shape}: {time:.1f} s, {peak - imports:.0f} MB")


def threads(folder):
    X, y = generate(100_000, 50)
    for count in 1, 2:
        use_threads(count)
        time = seconds(lambda: ours(max_epochs=3).fit(X, y), wall=True)
        print(f"{count} threads: {time:.1f} s")
    for n_jobs in 1, 2:
        search = GridSearchCV(ours(), {"embed_dim": [2, 4]}, cv=4, n_jobs=n_jobs, refit=False)
        time = seconds(partial(search.fit, X[:5000], y[:5000]), wall=True)
        print(f"GridSearchCV(n_jobs={n_jobs}), two threads allowed: {time:.1f} s")


def busy_machine(folder):
    X, y = generate(2_000, 10)
    n_cores = len(os.sched_getaffinity(0))  # torch's default, unless OMP_NUM_THREADS is set
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
    rivals = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(n_cores)]
    try:
        for count in 1, n_cores:
            use_threads(count)
            time = seconds(lambda: ours().fit(X, y), budget=6, wall=True)
            print(f"{count} threads beside {n_cores} busy processes: {time:.2f} s")
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()


if __name__ == "__main__":
    quality = [published, iris, streaming, one_text_column]
    speed = [one_row, one_mixed_row, arithmetic, growth, text_growth, cell_growth]
    speed += [threads, busy_machine]
    run_measurements(__doc__, quality + speed)
