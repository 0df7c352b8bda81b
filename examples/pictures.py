"""Draw the pictures of the guide, from scikit-learn's breast cancer data and generated text."""

import argparse

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer

from sknumembed import NumericEmbedClassifier, TokenSequenceClassifier
from sknumembed.plot import EmbeddingDisplay, LossCurveDisplay

TOPICS = {"sport": "goal match coach", "money": "bank loan price", "weather": "rain storm frost"}


def generate_texts(n_rows=900):
    rng = np.random.default_rng(0)
    labels = rng.choice(list(TOPICS), n_rows)
    words = {topic: f"{own} the today".split() for topic, own in TOPICS.items()}
    return [" ".join(rng.choice(words[label], 4)) for label in labels], labels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="displays.png")
    path = parser.parse_args().out

    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    clf = NumericEmbedClassifier(random_state=0).fit(X, y)
    text_clf = TokenSequenceClassifier(random_state=0).fit(*generate_texts())

    figure = Figure(figsize=(12, 3.6), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    LossCurveDisplay.from_estimator(clf, ax=left)
    EmbeddingDisplay.from_estimator(clf, "worst radius", ax=middle)
    EmbeddingDisplay.from_estimator(text_clf, ax=right)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main()
