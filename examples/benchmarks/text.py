"""Compare default settings on a folder of parquet files with `text`, `target` and `split`.

`imdb.parquet` also gives `imdb_50`, its reviews of at most 50 words. Files whose texts have no
spaces are reported apart, against an SVM on character n-grams.

`sknumembed-pretrained` and `MiniLM` share the encoder's cache, so that a text is encoded once in a
run. Their times are therefore not comparable, with each other or with the rest.
"""

import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import OURS, Model, Task, compare, parse_arguments, report, split_rows
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from sknumembed import TokenSequenceClassifier
from sknumembed.encoding._pretrained import PretrainedEncoder

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class FastText:
    """fastText behind `fit` and `predict`, on lower-cased text with punctuation split off."""

    def fit(self, X, y):
        import fasttext

        self.classes_, codes = np.unique(y, return_inverse=True)
        lines = [f"__label__{c} {line}\n" for c, line in zip(codes, self._lines(X), strict=True)]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "train.txt")
            path.write_text("".join(np.random.default_rng(0).permutation(np.array(lines, object))))
            self.model_ = fasttext.train_supervised(
                str(path), epoch=25, lr=0.5, wordNgrams=2, dim=32, thread=1, verbose=0
            )
        return self

    def predict(self, X):
        labels, _ = self.model_.predict(self._lines(X))
        return self.classes_[[int(label.removeprefix("__label__")) for (label,) in labels]]

    def _lines(self, X):
        return [" ".join(re.findall(r"[\w']+|\S", text.lower())) for text in X]


def load_tasks(folder, validation):
    for path in sorted(folder.glob("*.parquet")):
        data = pd.read_parquet(path)
        versions = {path.stem: data}
        if path.stem == "imdb":
            versions["imdb_50"] = data[data["text"].str.split().str.len() <= 50]
        for name, rows in versions.items():
            train, test = split_rows(rows, validation, stratify=True)
            texts = train["text"].tolist(), test["text"].tolist()
            yield Task(name, path, *texts, train["target"].to_numpy(), test["target"].to_numpy())


def has_spaces(task):
    return np.mean([" " in text for text in task.X_train]) > 0.5


def tfidf(task):
    analyzer = "word" if has_spaces(task) else "char"
    return TfidfVectorizer(analyzer=analyzer, ngram_range=(1, 2), sublinear_tf=True)


def minilm(task):
    encode = PretrainedEncoder.find(ENCODER).encode
    return make_pipeline(FunctionTransformer(encode), LogisticRegression(max_iter=1000))


def ours(**params):
    return Model(OURS, lambda task: TokenSequenceClassifier(random_state=0, **params))


MODELS = {
    OURS: ours(),
    "SVM": Model("scikit-learn", lambda task: make_pipeline(tfidf(task), LinearSVC())),
    "fastText": Model("fasttext", lambda task: FastText()),
    f"{OURS}-lstm-alone": ours(ngram_range=None),
    f"{OURS}-pretrained": ours(pretrained=ENCODER),
    "MiniLM": Model("sentence-transformers", minilm),
    f"{OURS}-characters": ours(analyzer="char"),
    f"{OURS}-transform": Model(
        OURS, lambda task: make_pipeline(MODELS[OURS].make(task), LogisticRegression(max_iter=1000))
    ),
}


def score(estimator, X_test, task):
    return {"error rate": float(np.mean(estimator.predict(X_test) != task.y_test))}


def accuracy(row):
    return f"{100 - 100 * row['error rate']:.2f}"


def main():
    arguments = parse_arguments(__doc__, MODELS)
    folder = arguments.folder.resolve()
    models = {name: MODELS[name] for name in arguments.models or list(MODELS)[:4]}
    tasks = list(load_tasks(folder, arguments.validation))
    for stem, spaced in (folder.name, True), ("unspaced", False):
        chosen = [task for task in tasks if has_spaces(task) == spaced]
        results = compare(chosen, models, score, arguments)
        report(results, "error rate", "SVM", arguments.out / stem, accuracy)


if __name__ == "__main__":
    main()
