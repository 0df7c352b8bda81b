"""James McCaffrey's Iris demo, through the ordinary parameters of NumericEmbedClassifier."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from skorch.callbacks import Callback, EpochScoring

from sknumembed import NumericEmbedClassifier, load_model, save_model


class Report(Callback):
    """Print the training loss and accuracy every so many epochs."""

    def __init__(self, every):
        self.every = every

    def on_epoch_end(self, net, **kwargs):
        row = net.history[-1]
        if row["epoch"] == 1 or row["epoch"] % self.every == 0:
            print(
                f"epoch {row['epoch']:4d}  loss {row['train_loss']:.4f}  accuracy {row['acc']:.4f}"
            )


def reporting(every):
    accuracy = EpochScoring("accuracy", lower_is_better=False, on_train=True, name="acc")
    return [accuracy, Report(every)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=500)
    epochs = parser.parse_args().epochs

    iris = load_iris()
    X_train, X_test, y_train, y_test = train_test_split(
        iris.data, iris.target, test_size=30, stratify=iris.target, random_state=1
    )
    clf = NumericEmbedClassifier(
        embedding="linear",
        embed_dim=2,
        hidden_layer_sizes=(10,),
        activation="tanh",
        n_estimators=1,
        scaling=None,
        optimizer="sgd",
        learning_rate=0.01,
        lr_schedule="constant",
        batch_size=6,
        max_epochs=epochs,
        early_stopping=False,
        callbacks=reporting(every=50),
        random_state=1,
    ).fit(X_train, y_train)

    print(f"parameters: {sum(p.numel() for p in clf.module_.parameters())}")
    print(f"train accuracy: {clf.score(X_train, y_train):.4f}")
    print(f"test accuracy: {clf.score(X_test, y_test):.4f}")
    flower = [6.1, 3.1, 5.1, 1.1]
    proba = clf.predict_proba([flower])
    print(f"probabilities for {flower}: {proba[0].round(4)} ({iris.target_names[proba.argmax()]})")

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "iris.safetensors")
        save_model(clf.set_params(callbacks=None), path)
        is_same = np.array_equal(load_model(path).predict_proba([flower]), proba)
    print(f"saved and loaded; same probabilities: {is_same}")


if __name__ == "__main__":
    main()
