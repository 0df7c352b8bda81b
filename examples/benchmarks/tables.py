"""Compare default settings on a folder of parquet tables, each with a `target` column.

A folder named `regression` is scored by RMSE, any other by log loss.
"""

from functools import partial

import numpy as np
import pandas as pd
from harness import OURS, Model, Task, compare, parse_arguments, report
from sklearn import ensemble, neural_network
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import sknumembed


def load_tasks(folder, is_regression, validation):
    for path in sorted(folder.glob("*.parquet")):
        X = pd.read_parquet(path)
        y = X.pop("target")
        for seed in range(1 + validation):
            parts = train_test_split(
                X, y, test_size=0.25, random_state=seed, stratify=None if is_regression else y
            )
            X, y = parts[0], parts[2]
        yield Task(path.stem, path, *parts)


def text_columns(task):
    return list(task.X_train.select_dtypes(exclude=["number", "bool"]))


def as_categories(task):
    both = pd.concat([task.X_train, task.X_test])
    dtypes = {name: both[name].astype("category").dtype for name in text_columns(task)}
    filled = task.X_train.columns[task.X_train.notna().any()]  # HistGB fails on an empty column
    names = [f"x{i}" for i in range(len(filled))]  # LightGBM refuses some characters in names
    parts = task.X_train, task.X_test
    return tuple(X.astype(dtypes)[filled].set_axis(names, axis=1) for X in parts)


def without_missing_text(task):
    fill = dict.fromkeys(text_columns(task), "missing")
    return task.X_train.fillna(fill), task.X_test.fillna(fill)


def make_models(kind):
    """`kind` is "Classifier" or "Regressor"."""

    def ours(task, **params):
        return getattr(sknumembed, f"NumericEmbed{kind}")(random_state=0, **params)

    def catboost(task):
        import catboost

        return getattr(catboost, f"CatBoost{kind}")(
            cat_features=text_columns(task), thread_count=1, verbose=0, allow_writing_files=False
        )

    def lightgbm(task):
        import lightgbm

        return getattr(lightgbm, f"LGBM{kind}")(n_jobs=1, verbose=-1)

    def hist_gb(task):
        return getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=0)

    def mlp(task):
        numbers = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
        columns = make_column_transformer(
            (numbers, make_column_selector(dtype_include=["number", "bool"])),
            remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        )
        network = getattr(neural_network, f"MLP{kind}")(early_stopping=True, random_state=0)
        return make_pipeline(columns, network)

    return {
        OURS: Model(OURS, ours),
        "CatBoost": Model("catboost", catboost, without_missing_text),
        "LightGBM": Model("lightgbm", lightgbm, as_categories),
        "HistGB": Model("scikit-learn", hist_gb, as_categories),
        "MLP": Model("scikit-learn", mlp),
        f"{OURS}-no-embedding": Model(OURS, partial(ours, embedding=None)),
        f"{OURS}-periodic": Model(OURS, partial(ours, embedding="periodic")),
        f"{OURS}-transformer": Model(OURS, partial(ours, backbone="transformer")),
    }


def score_classifier(estimator, X_test, task):
    proba, classes = estimator.predict_proba(X_test), estimator.classes_
    return {
        "log loss": log_loss(task.y_test, proba, labels=classes),
        "error rate": float(np.mean(classes[proba.argmax(1)] != task.y_test)),
    }


def score_regressor(estimator, X_test, task):
    return {"RMSE": root_mean_squared_error(task.y_test, estimator.predict(X_test))}


def main():
    names = list(make_models("Classifier"))
    arguments = parse_arguments(__doc__, names, default=names[:5])
    folder = arguments.folder.resolve()
    is_regression = folder.name == "regression"
    kind, method, score, loss = (
        ("Regressor", "predict", score_regressor, "RMSE")
        if is_regression
        else ("Classifier", "predict_proba", score_classifier, "log loss")
    )
    tasks = load_tasks(folder, is_regression, arguments.validation)
    results = compare(tasks, make_models(kind), method, score, arguments)

    def cell(row):
        return f"{row[loss]:,.0f}" if row[loss] >= 1000 else f"{row[loss]:#.4g}"

    report(results, loss, "CatBoost", cell, arguments.out / folder.name)


if __name__ == "__main__":
    main()
