"""Generated data, quick estimators and small tools for the tests."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sknumembed import (
    NumericEmbedClassifier,
    NumericEmbedRegressor,
    TokenSequenceClassifier,
    TokenSequenceRegressor,
    explain,
    export_onnx,
    load_model,
    save_model,
)
from sknumembed._explaining.explanation import close_gap

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("SKNUMEMBED_DATA", ROOT.parent / "shared" / "data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="no benchmark data: set SKNUMEMBED_DATA")


def known_fault(cause, raises=AssertionError):
    """Mark a test that is right but fails. Once it passes it fails the run, until this goes."""
    return pytest.mark.xfail(reason=cause, raises=raises, strict=True)


# Few members and no kernel make a fit quick. Tests of accuracy construct the estimators instead.
QUICK_TABLE = {"max_epochs": 4, "n_estimators": 3, "n_landmarks": 0, "random_state": 0}


def table_clf(**params):
    return NumericEmbedClassifier(**QUICK_TABLE | params)


def table_reg(**params):
    return NumericEmbedRegressor(**QUICK_TABLE | params)


def sequence_clf(**params):
    small = {"max_epochs": 3, "embed_dim": 8, "hidden_size": 8, "random_state": 0}
    return TokenSequenceClassifier(**{**small, **params})


def sequence_reg(**params):
    small = {"max_epochs": 3, "embed_dim": 8, "hidden_size": 8, "random_state": 0}
    return TokenSequenceRegressor(**{**small, **params})


def numbers(n=120, seed=0):
    X = np.random.default_rng(seed).normal(size=(n, 3))
    return X, (X[:, 0] + X[:, 1] > 0).astype(int)


def frame(n=120, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "amount": rng.normal(1500, 600, n).round(2),
            "visits": rng.integers(0, 9, n),
            "job": rng.choice(["Private", "État", "Self employed"], n),
            "member": rng.random(n) < 0.5,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
        }
    )
    y = np.where((X["amount"] > 1500) ^ (X["job"] == "Private"), "yes", "no")
    X.loc[::10, "amount"] = np.nan
    return X, y


def id_lists(n=120, seed=0):
    """Id 1 marks class 0 and id 2 marks class 1."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    rows = [[*rng.integers(3, 30, rng.integers(1, 9)), 1 + label] for label in y]
    return [rng.permutation(row).tolist() for row in rows], y


def texts(n=120, seed=0):
    rows, y = id_lists(n, seed)
    words = {1: "bad", 2: "good", 3: "café", 4: "don't"}
    return [" ".join(words.get(i, f"w{i}") for i in row) for row in rows], y


def text_array(n=120, seed=0):
    X, y = texts(n, seed)
    return np.array(X, dtype=object), y


def bookings(n, seed=0, n_hotels=30):
    """Return a table with text, levels and numbers, and a signal to which each of them adds."""
    worths, rng = np.random.default_rng(1).normal(size=40 + n_hotels), np.random.default_rng(seed)
    words, hotel = rng.integers(40, size=(n, 8)), rng.integers(n_hotels, size=n)
    spellings = np.array([a + b for a in "bdfgklmn" for b in ("ar", "el", "im", "on", "us")])
    X = pd.DataFrame(
        {
            "review": [" ".join(row) for row in spellings[words]],
            "hotel": pd.Categorical([f"H{i}" for i in hotel]),
            "price": rng.normal(100, 20, n),
            "nights": rng.integers(1, 8, n),
        }
    )
    price = (X["price"].to_numpy() - 100) / 20
    return X, 0.25 * worths[words].sum(1) + 0.6 * worths[40 + hotel] + 0.4 * price


CLASSIFIERS = [
    pytest.param(table_clf, numbers, id="table"),
    pytest.param(sequence_clf, text_array, id="sequence"),
]
ESTIMATORS = [*CLASSIFIERS, pytest.param(table_reg, numbers, id="regressor")]


def outputs(model, X):
    if not hasattr(model, "predict"):
        return model.transform(X)
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


def assert_same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6)


def explained_output(model, X):
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    is_log = model.loss in ("poisson", "gamma", "tweedie")
    return np.log(model.predict(X)) if is_log else model.predict(X)


def assert_adds_up(model, X, max_gap=0.05):
    """`explain` forces the sum in its last step, so also bound the gap that this step closes.

    `max_gap` is a share of the absolute contributions.
    """
    gaps, sizes = [], []

    def measure_and_close(values, totals):
        gaps.append(np.abs(totals.reshape(len(values), -1) - values.sum(1)).sum())
        sizes.append(np.abs(values).sum())
        close_gap(values, totals)

    with pytest.MonkeyPatch.context() as patch:
        for module in "tables", "documents":
            patch.setattr(f"sknumembed._explaining.{module}.close_gap", measure_and_close)
        explanation = explain(model, X)
    assert gaps
    assert sum(gaps) <= max_gap * sum(sizes) + 1e-5, f"the gap is {sum(gaps) / sum(sizes):.2%}"

    expected = explained_output(model, X)
    assert explanation.base_values.shape == expected.shape
    totals = np.array([values.sum(0) for values in explanation.values]) + explanation.base_values
    np.testing.assert_allclose(totals, expected, rtol=1e-9, atol=1e-5)
    return explanation


def assert_survives_saving(model, X, folder):
    """Return the loaded model."""
    save_model(model, folder / "model.safetensors")
    loaded = load_model(folder / "model.safetensors")
    np.testing.assert_array_equal(outputs(loaded, X), outputs(model, X), strict=True)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    return loaded


def assert_onnx_agrees(model, batches, folder):
    import onnxruntime

    export_onnx(model, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    for X in batches:
        inputs = model.encoder_.transform(X)
        (actual,) = session.run(None, inputs if isinstance(inputs, dict) else {"X": inputs})
        np.testing.assert_allclose(actual, outputs(model, X), rtol=1e-4, atol=1e-4, strict=True)


def run_python(*arguments, cwd=None, **environment):
    """Run Python in a new process, with the helpers importable, and return what it printed."""
    path = os.pathsep.join(map(str, [ROOT, ROOT / "tests"]))
    env = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": path, **environment}
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=env)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_code(code, *arguments, **options):
    return run_python("-c", textwrap.dedent(code), *arguments, **options)
