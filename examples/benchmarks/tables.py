"""Compare default settings on a folder of parquet tables, each with a `target` column.

The loss is RMSE in a folder named `regression` and for a file whose name ends in `_reg`, and
otherwise log loss. In a folder named `mixed`, the peers read text and dates through skrub.
"""

from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
from harness import OURS, Model, Task, compare, parse_arguments, report, split_rows
from sklearn import ensemble, neural_network
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import sknumembed

# Each switches one heuristic off: through a parameter, or through a dotted name in the package.
ABLATIONS = {
    "unknown-rate": {"_paths.network.recipe.UNKNOWN_RATE": 0.0},
    "dense-path": {"_tables.layout.is_small": lambda *sizes: False},
    "kernel": {"n_landmarks": 0},
    "averaging": {"_training.recipe.AVERAGING": 1e9},
    "jumps": {"_paths.network.recipe.JUMP_SCALE": 0.0},
    "pairs": {"_tables.recipe.MAX_PAIRED_COLUMNS": 1},
    "pairs-and-ids": {"_tables.recipe.MAX_PAIRED_COLUMNS": 0},
    "rare-levels": {"_tables.recipe.MIN_EMBEDDED_ROWS": 2},
    "shrinking": {"_paths.network.recipe.PRIOR_ROWS": 1e-3},
    "first-layer-decay": {"_paths.network.recipe.first_layer_decay": lambda n_columns: 1.0},
    "decay-by-rows": {"weight_decay": 0.1},
    "text": {"text_features": None},
    "calendar": {"calendar_features": None},
}


def load_tasks(folder, validation):
    for path in sorted(folder.glob("*.parquet")):
        data = pd.read_parquet(path)
        group = "two-class" if data["target"].nunique() == 2 else "multiclass"
        if folder.name == "regression" or path.stem.endswith("_reg"):
            group = "regression"
        parts = split_rows(data, validation, stratify=group != "regression")
        targets = [part.pop("target") for part in parts]
        method = "predict" if group == "regression" else "predict_proba"
        yield Task(path.stem, path, *parts, *targets, group, method)


def text_columns(task):
    return list(task.X_train.select_dtypes(exclude=["number", "bool"]))


def as_categories(task, max_levels=None):
    """Past `max_levels`, the rarer levels become missing."""
    both = pd.concat([task.X_train, task.X_test])
    levels = {name: both[name].value_counts().index[:max_levels] for name in text_columns(task)}
    dtypes = {name: pd.CategoricalDtype(sorted(kept)) for name, kept in levels.items()}
    filled = task.X_train.columns[task.X_train.notna().any()]  # HistGB fails on an empty column
    names = [f"x{i}" for i in range(len(filled))]  # LightGBM refuses some characters in names
    parts = (
        X.assign(**{n: X[n].where(X[n].isin(kept)) for n, kept in levels.items()})
        for X in (task.X_train, task.X_test)
    )
    return tuple(X.astype(dtypes)[filled].set_axis(names, axis=1) for X in parts)


def without_missing_text(task):
    fill = dict.fromkeys(text_columns(task), "missing")
    return task.X_train.fillna(fill), task.X_test.fillna(fill)


def build(module, prefix, task, **params):
    kind = "Regressor" if task.group == "regression" else "Classifier"
    return getattr(module, prefix + kind)(**params)


def ours(task, **params):
    return build(sknumembed, "NumericEmbed", task, random_state=0, **params)


def ablated(changes):
    ((name, value),) = changes.items()
    if "." not in name:
        return Model(OURS, partial(ours, **changes))
    return Model(OURS, ours, context=partial(mock.patch, f"sknumembed.{name}", value))


def catboost(task, **params):
    import catboost

    quiet = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
    return build(catboost, "CatBoost", task, **quiet, **params)


def lightgbm(task):
    import lightgbm

    return build(lightgbm, "LGBM", task, n_jobs=1, verbose=-1)


def skrub_pipeline(task):
    from skrub import tabular_pipeline

    return tabular_pipeline("regressor" if task.group == "regression" else "classifier")


def skrub_catboost(task):
    from skrub import DatetimeEncoder, StringEncoder, TableVectorizer

    vectorizer = TableVectorizer(
        high_cardinality=StringEncoder(random_state=0),
        datetime=DatetimeEncoder(add_weekday=True, add_day_of_year=True),
    )
    return make_pipeline(vectorizer, catboost(task))


def mlp(task):
    numbers = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include=["number", "bool"])),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    network = build(neural_network, "MLP", task, early_stopping=True, random_state=0)
    return make_pipeline(columns, network)


MODELS = {
    OURS: Model(OURS, ours),
    "CatBoost": Model(
        "catboost",
        lambda task: catboost(task, cat_features=text_columns(task)),
        without_missing_text,
    ),
    "LightGBM": Model("lightgbm", lightgbm, as_categories),
    "HistGB": Model(
        "scikit-learn",
        partial(build, ensemble, "HistGradientBoosting", random_state=0),
        partial(as_categories, max_levels=255),
    ),
    "MLP": Model("scikit-learn", mlp),
    "skrub": Model("skrub", skrub_pipeline),
    "skrub + CatBoost": Model("catboost", skrub_catboost),
    f"{OURS}-thorough": Model(OURS, partial(ours, effort="thorough")),
    f"{OURS}-no-embedding": Model(OURS, partial(ours, embedding=None)),
    f"{OURS}-periodic": Model(OURS, partial(ours, embedding="periodic")),
    f"{OURS}-transformer": Model(OURS, partial(ours, backbone="transformer")),
    **{f"without-{name}": ablated(changes) for name, changes in ABLATIONS.items()},
}


def score(estimator, X_test, task):
    if task.group == "regression":
        return {"RMSE": root_mean_squared_error(task.y_test, estimator.predict(X_test))}
    proba, classes = estimator.predict_proba(X_test), estimator.classes_
    return {
        "log loss": log_loss(task.y_test, proba, labels=classes),
        "error rate": float(np.mean(classes[proba.argmax(1)] != task.y_test)),
    }


def main():
    flags = {"--ablate": "compare our model with itself, less one heuristic at a time"}
    arguments = parse_arguments(__doc__, MODELS, flags)
    folder = arguments.folder.resolve()
    stem, reference, names = folder.name, "CatBoost", list(MODELS)[:5]
    if arguments.ablate:
        stem, reference = f"{stem}-ablation", OURS
        names = [OURS, *(f"without-{name}" for name in ABLATIONS)]
    elif folder.name == "mixed":
        reference, names = "skrub + CatBoost", [OURS, "skrub", "skrub + CatBoost"]
    models = {name: MODELS[name] for name in arguments.models or names}
    results = compare(load_tasks(folder, arguments.validation), models, score, arguments)
    loss = "RMSE" if "RMSE" in results else "log loss"
    if "RMSE" in results and "log loss" in results:
        loss, results["loss"] = "loss", results.pop("RMSE").fillna(results.pop("log loss"))
        del results["error rate"]
    report(results, loss, reference, arguments.out / stem)


if __name__ == "__main__":
    main()
