"""James McCaffrey's IMDB demo, through the ordinary parameters of TokenSequenceClassifier.

It trains twice on the reviews of at most 50 words: with our TokenEmbedding, and with
torch.nn.Embedding in its place.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from iris import reporting
from skorch.callbacks import Callback

from sknumembed import TokenSequenceClassifier, load_model, save_model
from sknumembed.datasets import fetch_imdb

MAX_WORDS = 50
RECIPE = {
    "embed_dim": 32,
    "hidden_size": 100,
    "bidirectional": False,
    "pooling": "last",
    "dropout": 0.2,
    "token_dropout": 0.0,
    "ngram_range": None,
    "optimizer": "adam",
    "learning_rate": 0.001,
    "lr_schedule": "constant",
    "batch_size": 16,
    "max_epochs": 10,
    "early_stopping": False,
}


class UseTorchEmbedding(Callback):
    """Put torch.nn.Embedding, with its N(0, 1) weights, in place of our layer."""

    def on_train_begin(self, net, **kwargs):
        net.module_.embedding = torch.nn.Embedding(*net.module_.embedding.weight.shape, 0)
        net.initialize_optimizer()


def load_short_reviews(path, split):
    if path is None:
        texts, labels = fetch_imdb(subset=split, return_X_y=True)
    else:
        import pandas as pd

        rows = pd.read_parquet(path).query("split == @split")
        texts, labels = rows["text"].tolist(), np.unique(rows["target"], return_inverse=True)[1]
    short = [i for i, text in enumerate(texts) if len(text.split()) <= MAX_WORDS]
    return [texts[i] for i in short], labels[short]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="parquet file with text, target and split; default: download"
    )
    path = parser.parse_args().data
    train, test = load_short_reviews(path, "train"), load_short_reviews(path, "test")
    print(f"{len(train[0])} training and {len(test[0])} test reviews")
    review = "the movie was a great waste of my time"

    torch.manual_seed(1)  # for torch.nn.Embedding, which draws from the global generator
    models = {}
    for name, swap in ("TokenEmbedding", []), ("torch.nn.Embedding", [UseTorchEmbedding()]):
        print(f"\nWith {name}")
        clf = TokenSequenceClassifier(**RECIPE, callbacks=swap + reporting(every=1), random_state=1)
        models[name] = clf.fit(*train)
        print(f"test accuracy: {clf.score(*test):.4f}")
        print(f"probabilities (negative, positive) for {review!r}:")
        print(clf.predict_proba([review])[0].round(4))

    clf = models["TokenEmbedding"].set_params(callbacks=None)
    with tempfile.TemporaryDirectory() as folder:
        save_model(clf, Path(folder, "imdb.safetensors"))
        loaded = load_model(Path(folder, "imdb.safetensors"))
    is_same = np.array_equal(loaded.predict_proba([review]), clf.predict_proba([review]))
    print(f"\nsaved and loaded; same probabilities: {is_same}")


if __name__ == "__main__":
    main()
