"""Single measurements for sequences: the IMDB demo's speed, step cost, growth, few labels."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from harness import in_new_process, run_measurements, seconds
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC
from torch import nn

from sknumembed import TokenSequenceClassifier

sys.path.append(str(Path(__file__).parents[1]))
from imdb import RECIPE, load_short_reviews

ours = partial(TokenSequenceClassifier, random_state=0)
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def generate(n_rows, length, vocabulary=20_000):
    ids = 1 + np.random.default_rng(0).zipf(1.2, (n_rows, length)) % vocabulary
    return ids, ids[:, length // 2] % 2


def plain_loop(X, y, X_test, seed):
    """Train the demo's network as the demo does, with a dense table; return test predictions."""
    torch.manual_seed(seed)
    table = nn.Parameter(torch.empty(129_892, 32).uniform_(-0.1, 0.1))
    lstm, head = (
        nn.LSTM(32, 100, batch_first=True),
        nn.Sequential(nn.Dropout(0.2), nn.Linear(100, 1)),
    )
    optimizer = torch.optim.Adam([table, *lstm.parameters(), *head.parameters()], lr=0.001)
    X, y = torch.tensor(X), torch.tensor(y).float()
    for _ in range(10):
        for rows in torch.randperm(len(X)).split(16):
            optimizer.zero_grad()
            logits = head(lstm(table[X[rows]])[0][:, -1])[:, 0]
            nn.functional.binary_cross_entropy_with_logits(logits, y[rows]).backward()
            optimizer.step()
    with torch.no_grad():
        return (head.eval()(lstm(table[torch.tensor(X_test)])[0][:, -1])[:, 0] > 0).numpy()


def demo_recipe(folder):
    parts = [load_short_reviews(folder / "imdb.parquet", split) for split in ("train", "test")]
    (_, y), (_, y_test) = parts
    index = {}  # as in the demo: words without punctuation, padded in front with 0

    def encode(text):
        words = [word.strip(".,!?:;\"'()") for word in text.lower().split()]
        return [0] * (50 - len(words)) + [index.setdefault(w, len(index) + 4) for w in words]

    X, X_test = (np.array([encode(text) for text in texts]) for texts, _ in parts)
    runs = {
        "plain loop": lambda seed: plain_loop(X, y, X_test, seed),
        "estimator": lambda seed: ours(**RECIPE, random_state=seed).fit(X, y).predict(X_test),
    }
    for name, run in runs.items():
        scores = []
        time = seconds(lambda: scores.extend(np.mean(run(s) == y_test) for s in range(5)))  # noqa: B023
        print(f"{name}: {time / 5:.1f} s, accuracy {np.mean(scores):.3f} +- {np.std(scores):.3f}")


def vocabulary(folder):
    for size in 10_000, 1_000_000:
        ids = 1 + np.random.default_rng(0).permutation(1_000_000).reshape(-1, 40) % size
        clf = ours(max_epochs=2, early_stopping=False).fit(ids, np.arange(len(ids)) % 2)
        duration, n_steps = clf.net_.history[-1, ("dur", "train_batch_count")]
        print(f"{len(clf.vocabulary_):,} tokens: {1e3 * duration / n_steps:.2f} ms for a step")


def fit_generated(n_rows, length):
    X, y = generate(n_rows, length)
    return seconds(lambda: ours().fit(X, y))


def growth(folder):
    for shape in (1_000, 50), (10_000, 50), (1_000, 500):
        time, imports, peak = in_new_process(partial(fit_generated, *shape))
        print(f"(documents, length) = {shape}: {time:.1f} s, {peak - imports:.0f} MB above imports")


def fit_file(path):
    rows = pd.read_parquet(path).query("split == 'train'")
    return seconds(lambda: ours().fit(rows["text"], rows["target"]))


def imdb_memory(folder):
    time, _, peak = in_new_process(partial(fit_file, folder / "imdb.parquet"))
    print(f"{time:.1f} s, peak of the whole process {peak:.0f} MB")


def throughput(folder):
    rows = pd.read_parquet(folder / "imdb.parquet").query("split == 'train'")[::8]
    texts, y = rows["text"].tolist(), rows["target"]
    for name, params in ("default", {}), ("LSTM alone", {"ngram_range": None}):
        clf = ours(embed_dim=32, hidden_size=32, max_epochs=2, early_stopping=False, **params)
        clf.fit(texts, y)
        n_tokens = np.count_nonzero(clf.encoder_.transform(texts)["token_ids"])
        encoding = n_tokens / seconds(partial(clf.encoder_.transform, texts))
        training = n_tokens / clf.net_.history[-1, "dur"]
        print(f"{name}: encodes {encoding:,.0f} and trains on {training:,.0f} tokens/s")
    lstm = nn.LSTM(32, 32, bidirectional=True)
    x = torch.randn(n_tokens // len(texts), 32, 32, requires_grad=True)
    step = seconds(lambda: lstm(x)[0].sum().backward(), budget=2)
    print(f"bare nn.LSTM, forward and backward: {len(x) * 32 / step:,.0f} tokens/s")


def few_labels(folder):
    """Errors on 800 test texts, beside an SVM on letters and a line on the encoder's vectors."""
    from sentence_transformers import SentenceTransformer

    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    vectors = FunctionTransformer(SentenceTransformer(ENCODER).encode)
    line = make_pipeline(vectors, LogisticRegression(C=100, max_iter=500))
    models = ours(), make_pipeline(letters, LinearSVC()), ours(pretrained=ENCODER), line
    for name, size in ("banking77", 385), ("banking77", 1540), ("trec", 300), ("ag_news_7600", 200):
        rows = pd.read_parquet(folder / f"{name}.parquet").sample(frac=1, random_state=0)
        train, test = rows.query("split == 'train'")[:size], rows.query("split == 'test'")[:800]
        fits = (model.fit(list(train["text"]), train["target"]) for model in models)
        errors = [1 - fit.score(list(test["text"]), test["target"]) for fit in fits]
        scratch, pretrained = errors[0] / errors[1], errors[2] / errors[3]
        print(f"{name}, {size} labels: {scratch:.2f} x SVM, pretrained {pretrained:.2f} x line")


if __name__ == "__main__":
    run_measurements(
        __doc__, [demo_recipe, vocabulary, growth, imdb_memory, throughput, few_labels]
    )
