"""Draw the pictures of the guide, from scikit-learn's breast cancer data and generated text."""

import argparse

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer

from sknumembed import NumericEmbedClassifier, TokenSequenceClassifier
from sknumembed.plot import EmbeddingDisplay, ExplanationDisplay, LossCurveDisplay

TOPICS = {"sport": "goal match coach", "money": "bank loan price", "weather": "rain storm frost"}
COMMON = "the a of and was after today late but"
DOCUMENT = "The match was late today after a storm, but the coach was sure of a goal."


def generate_texts(n_rows=900):
    rng = np.random.default_rng(0)
    labels = rng.choice(list(TOPICS), n_rows)
    words = {topic: f"{own} {own} {COMMON}".split() for topic, own in TOPICS.items()}
    return [" ".join(rng.choice(words[label], 10)) for label in labels], labels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="displays.png")
    path = parser.parse_args().out

    data = load_breast_cancer(as_frame=True)
    X, y = data.data, data.target_names[data.target]
    clf = NumericEmbedClassifier(random_state=0).fit(X, y)
    text_clf = TokenSequenceClassifier(random_state=0).fit(*generate_texts())

    figure = Figure(figsize=(15, 7.5), layout="constrained")
    axes = [part.subplots() for part in figure.subfigures(2, 3).flat]
    LossCurveDisplay.from_estimator(clf, ax=axes[0])
    EmbeddingDisplay.from_estimator(clf, "worst radius", ax=axes[1])
    EmbeddingDisplay.from_estimator(text_clf, ax=axes[2])
    ExplanationDisplay.from_estimator(clf, X, max_labels=10, ax=axes[3])
    ExplanationDisplay.from_estimator(clf, X, row=40, max_labels=9, ax=axes[4])
    ExplanationDisplay.from_estimator(text_clf, [DOCUMENT], row=0, ax=axes[5])
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    main()
