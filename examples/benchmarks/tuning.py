"""Change one parameter at a time on real tables, and compare its effect with that of a seed.

The folder holds the folders `tabular` and `regression`. Scores are taken on training rows that are
set aside.
"""

import numpy as np
import pandas as pd
from harness import run_measurements
from scipy.stats import gmean
from tables import build, load_tasks, score

import sknumembed

SETS = {"credit_g", "phoneme", "spambase", "satimage", "abalone", "concrete"}
CHANGES = {
    "random_state": [3, 4],
    "learning_rate": [0.03, 0.2],
    "weight_decay": [0.02, 0.5],
    "embed_dim": [1, 8],
    "hidden_layer_sizes": [(32,), (128, 128)],
    "dropout": [0.2],
    "n_bins": [8],
    "n_estimators": [10],
    "n_landmarks": [0],
}


def loss(task, **params):
    model = build(sknumembed, "NumericEmbed", task, **{"random_state": 0} | params)
    return next(iter(score(model.fit(task.X_train, task.y_train), task.X_test, task).values()))


def search(folder):
    """Each loss is a multiple of the default's mean over three seeds."""
    ratios = {}
    for kind in "tabular", "regression":
        for task in (task for task in load_tasks(folder / kind, True) if task.name in SETS):
            default = np.mean([loss(task, random_state=seed) for seed in range(3)])
            ratios[task.name] = {
                f"{name}={value}": loss(task, **{name: value}) / default
                for name, values in CHANGES.items()
                for value in values
            }
    table = pd.DataFrame(ratios)
    print(table.assign(mean=gmean(table, axis=1)).round(3).to_string())


if __name__ == "__main__":
    run_measurements(__doc__, [search])
