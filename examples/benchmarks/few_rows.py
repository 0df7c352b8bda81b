"""Small tables beside linear models, and few labelled texts beside a pretrained encoder alone.

The folder holds the folders `tabular`, `mixed`, `text` and `text_more`.
"""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import tables
from harness import run_measurements, seconds, split_rows
from sklearn.linear_model import LassoCV, LogisticRegression, LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from text import ENCODER

from sknumembed import NumericEmbedClassifier, NumericEmbedRegressor, TokenSequenceClassifier
from sknumembed.encoding._pretrained import PretrainedEncoder


def linear_tasks(rng, n=2200):
    """Yield a name, the table, its signal, the noise, and the number of training rows."""
    X = rng.normal(size=(n, 2000))
    yield "5 of 2,000 columns matter", X, X[:, :5].sum(1), 0.5, 100
    X = rng.normal(size=(n, 60))
    yield "all of 60 columns matter", X, X @ rng.normal(size=60) / 3, 0.5, 150
    peaks = np.exp(-((np.linspace(0, 1, 100) - rng.random((8, 1))) ** 2) / 0.05)
    amounts = rng.normal(size=(n, 8)) * np.geomspace(1, 0.1, 8)
    yield (
        "collinear spectra",
        amounts @ peaks + rng.normal(0, 1e-4, (n, 100)),
        20 * amounts[:, 7],
        0.1,
        150,
    )
    X = rng.normal(size=(n, 10))
    yield "a nearly exact law", X, X @ rng.normal(size=10), 0.01, 200


def small_tables(folder):
    """RMSE and log loss, as multiples of the better of an L2 and an L1 model."""
    rng, ridge = np.random.default_rng(0), RidgeCV(np.geomspace(1e-6, 1e4, 21))
    logistic = partial(LogisticRegressionCV, solver="liblinear", scoring="neg_log_loss", cv=3)
    for name, X, signal, noise, n in linear_tasks(rng):
        y = signal + rng.normal(0, noise, len(X))
        labels = signal + rng.logistic(size=len(X)) / 2 > 0
        peers = [make_pipeline(StandardScaler(), model) for model in (ridge, LassoCV(cv=3))]
        ours = NumericEmbedRegressor(random_state=0)
        time = seconds(partial(ours.fit, X[:n], y[:n]))
        models = [ours, *(peer.fit(X[:n], y[:n]) for peer in peers)]
        errors = [root_mean_squared_error(y[n:], model.predict(X[n:])) for model in models]
        peers = [make_pipeline(StandardScaler(), logistic(l1_ratios=[r])) for r in (0, 1)]
        models = [
            m.fit(X[:n], labels[:n]) for m in (NumericEmbedClassifier(random_state=0), *peers)
        ]
        losses = [log_loss(labels[n:], model.predict_proba(X[n:])) for model in models]
        ratios = errors[0] / min(errors[1:]), losses[0] / min(losses[1:])
        print(f"{name}: RMSE {ratios[0]:.2f}, log loss {ratios[1]:.2f}, {time:.1f} s", flush=True)


def flips(folder):
    """The share of test decisions on `credit_g` that differ between two of five seeds."""
    task = next(t for t in tables.load_tasks(folder / "tabular", False) if t.name == "credit_g")
    models = {
        "standard": NumericEmbedClassifier,
        "thorough": partial(NumericEmbedClassifier, effort="thorough"),
        "CatBoost": partial(tables.catboost, task, cat_features=tables.text_columns(task)),
    }
    for name, make in models.items():
        fits = (make(random_state=seed).fit(task.X_train, task.y_train) for seed in range(5))
        decisions = [model.predict(task.X_test) for model in fits]
        print(f"{name}: {np.mean([a != b for a, b in combinations(decisions, 2)]):.1%}", flush=True)


def few_shot(folder):
    """Accuracy with a few texts of each class, as a mean over three draws."""
    encode = PretrainedEncoder.find(ENCODER).encode
    for name in "text/banking77", "text/trec", "text/ag_news_7600":
        train, test = split_rows(pd.read_parquet(folder / f"{name}.parquet"), False, True)
        test = test.sample(500, random_state=0)
        for size in 1, 2, 5:
            scores = []
            for seed in range(3):
                rows = train.groupby("target").sample(size, random_state=seed)
                ours = TokenSequenceClassifier(pretrained=ENCODER, random_state=seed)
                plain = LogisticRegression(C=100, max_iter=1000)
                ours.fit(rows["text"], rows["target"])
                plain.fit(encode(list(rows["text"])), rows["target"])
                scores.append([ours.score(test["text"], test["target"])])
                scores[-1].append(plain.score(encode(list(test["text"])), test["target"]))
            print(
                "{}, {} each: {:.1%}, encoder alone {:.1%}".format(name, size, *np.mean(scores, 0))
            )


def text_in_200_rows(folder):
    """Accuracy of a table with one text column, as a mean over three draws."""
    encode = PretrainedEncoder.find(ENCODER).encode
    for name in "text/sst2", "text/trec", "text/ag_news_7600":
        train, test = split_rows(pd.read_parquet(folder / f"{name}.parquet"), False, True)
        test, scores = test.sample(500, random_state=0), []
        for seed in range(3):
            rows = train.sample(200, random_state=seed)
            ours = NumericEmbedClassifier(pretrained=ENCODER, random_state=seed)
            ours.fit(rows[["text"]], rows["target"])
            scores.append([ours.score(test[["text"]], test["target"])])
            for C in 1, 10:
                plain = LogisticRegression(C=C).fit(encode(list(rows["text"])), rows["target"])
                scores[-1].append(plain.score(encode(list(test["text"])), test["target"]))
        print(
            "{}: {:.1%}, encoder alone {:.1%} (C=1), {:.1%} (C=10)".format(
                name, *np.mean(scores, 0)
            )
        )


def pretrained_tables(folder):
    for task in tables.load_tasks(folder / "mixed", False):
        if task.name in ("kickstarter", "wine_reviews_reg", "midwest_survey"):
            for encoder in None, ENCODER:
                model = tables.ours(task, pretrained=encoder).fit(task.X_train, task.y_train)
                print(task.name, encoder, tables.score(model, task.X_test, task), flush=True)


if __name__ == "__main__":
    run_measurements(__doc__, [small_tables, flips, few_shot, text_in_200_rows, pretrained_tables])
