"""Switch off one part of the table recipe at a time, on generated input of the kind it is for."""

import numpy as np
import pandas as pd
from harness import Task, use_threads
from sklearn.metrics import root_mean_squared_error
from tables import MODELS

N_TRAIN, N_ROWS = 1500, 3500


def unseen_levels(rng):
    """Half of the test rows have a shop that training lacks."""
    shops, x = rng.integers(20, size=N_ROWS), rng.normal(size=N_ROWS)
    shops[N_TRAIN::2] += 20
    worths = rng.normal(size=(2, 40))
    return {"shop": pd.Categorical(shops), "x": x}, worths[0, shops] + (2 + worths[1, shops]) * x


def jagged_numbers(rng):
    codes = rng.integers(30, size=(3, N_ROWS))
    return dict(zip("abc", codes, strict=True)), rng.normal(size=30)[codes].sum(0)


def straight_line(rng):
    X = rng.normal(size=(60, N_ROWS))
    return {f"x{i}": x for i, x in enumerate(X)}, rng.normal(size=60) @ X


def pairs_of_ids(rng):
    users, items = rng.integers(60, size=N_ROWS), rng.integers(6, size=N_ROWS)
    columns = {"user": pd.Categorical(users), "item": pd.Categorical(items)}
    return columns, rng.normal(size=(60, 6))[users, items]


def many_rare_levels(rng):
    shops, x = rng.integers(500, size=N_ROWS), rng.normal(size=N_ROWS)
    return {"shop": pd.Categorical(shops), "x": x}, 0.5 * rng.normal(size=500)[shops] + np.sin(
        2 * x
    )


def idle_columns(rng):
    X = rng.normal(size=(60, N_ROWS))
    return {f"x{i}": x for i, x in enumerate(X)}, X[0] * X[1] + np.abs(X[2])


INPUTS = {
    "unknown-rate": unseen_levels,
    "jumps": jagged_numbers,
    "dense-path": straight_line,
    "pairs": pairs_of_ids,
    "rare-levels": many_rare_levels,
    "first-layer-decay": idle_columns,
}


def error(model, generate, seed):
    rng = np.random.default_rng(seed)
    columns, signal = generate(rng)
    X, y = pd.DataFrame(columns), signal + rng.normal(0, 0.5, N_ROWS)
    with model.context():
        estimator = model.make(Task("", None, X, None, y, None, "regression"))
        predictions = estimator.fit(X[:N_TRAIN], y[:N_TRAIN]).predict(X[N_TRAIN:])
    return root_mean_squared_error(y[N_TRAIN:], predictions)


if __name__ == "__main__":
    use_threads(1)
    for part, generate in INPUTS.items():
        without, whole = MODELS[f"without-{part}"], MODELS["sknumembed"]
        ratios = [error(without, generate, seed) / error(whole, generate, seed) for seed in (0, 1)]
        print(
            f"without {part}, on {generate.__name__}: RMSE times {np.round(ratios, 3)}", flush=True
        )
