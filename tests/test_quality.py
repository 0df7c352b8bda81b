"""Default fits against checked-in losses. `make quality` renews them, by running this file."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import frame
from scipy.stats import gmean
from sklearn import datasets
from sklearn.base import is_classifier
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

from sknumembed import NumericEmbedClassifier, NumericEmbedRegressor, TokenSequenceClassifier

SCORES = Path(__file__).with_name("quality.json")
# Another processor rounds differently, which acts like another seed. Over all tasks that evens out.
TOLERANCE, JOINT_TOLERANCE = 1.15, 1.05


def noisy_frame():
    X, y = frame(1200)
    return X, np.where(np.arange(1200) % 10 == 3, "no", y)


def topics():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1200)
    return [" ".join(f"w{i}" for i in rng.zipf(1.3, 12) * rng.choice([1, 2 + k], 12)) for k in y], y


TASKS = {
    "cancer": (NumericEmbedClassifier, lambda: datasets.load_breast_cancer(return_X_y=True)),
    "moons": (NumericEmbedClassifier, lambda: datasets.make_moons(800, noise=0.3, random_state=0)),
    "frame": (NumericEmbedClassifier, noisy_frame),
    "diabetes": (NumericEmbedRegressor, lambda: datasets.load_diabetes(return_X_y=True)),
    "friedman": (
        NumericEmbedRegressor,
        lambda: datasets.make_friedman1(800, noise=1, random_state=0),
    ),
    "topics": (TokenSequenceClassifier, topics),
}


def measure(name):
    kind, load = TASKS[name]
    X, X_test, y, y_test = train_test_split(*load(), test_size=0.5, random_state=0)
    models = [kind(random_state=seed).fit(X, y) for seed in range(2)]
    if is_classifier(models[0]):
        return np.mean([log_loss(y_test, model.predict_proba(X_test)) for model in models])
    return np.mean([root_mean_squared_error(y_test, model.predict(X_test)) for model in models])


@pytest.fixture(scope="module")
def ratios():
    return {name: measure(name) / loss for name, loss in json.loads(SCORES.read_text()).items()}


@pytest.mark.slow
@pytest.mark.parametrize("name", TASKS)
def test_the_defaults_are_as_good_as_recorded(name, ratios):
    assert ratios[name] < TOLERANCE


@pytest.mark.slow
def test_the_record_is_up_to_date_over_all_tasks(ratios):
    """A gain must be recorded too, or it could be lost again unnoticed."""
    assert 1 / JOINT_TOLERANCE < gmean(list(ratios.values())) < JOINT_TOLERANCE, ratios


if __name__ == "__main__":
    SCORES.write_text(
        json.dumps({name: round(measure(name), 4) for name in TASKS}, indent=2) + "\n"
    )
