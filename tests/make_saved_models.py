"""Add files to `saved_models`, written by whichever sknumembed is imported, with their outputs.

Run it when a release brings a new file format. Names as arguments choose among the models.
A file that exists is never replaced, since only the release that wrote it can vouch for it.
"""

import json
import os
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import safe_open

import sknumembed
from sknumembed import (
    NumericEmbedClassifier,
    NumericEmbedRegressor,
    TokenEmbedder,
    TokenSequenceClassifier,
    TokenSequenceRegressor,
    explain,
    export_onnx,
    save_model,
)

FOLDER = Path(__file__).parent / "saved_models"
N_KEPT = 24  # the last rows are not trained on, and are stored with their outputs
TRAIN = slice(-N_KEPT)
SMALL = {"hidden_layer_sizes": (8,), "n_estimators": 2, "random_state": 0}
EXPORTED = "table-offset"
# One of each class, since a pickle names the class by its module.
PICKLED = {"table-labels", "table-offset", "text-default", "text-numbers", "embedder-baskets"}


def shops(rng, n=400):
    X = pd.DataFrame(
        {
            "price": rng.normal(size=n).round(2),
            "age": rng.integers(18, 80, n),
            "shop": rng.choice(["north", "south", "web"], n),
        }
    )
    signal = X["price"] + np.sin(X["age"] / 8) + (X["shop"] == "web")
    X.loc[::10, "price"] = np.nan
    return X, signal.to_numpy()


def days(n):
    return pd.DataFrame({"day": pd.date_range("2023-01-01", periods=n).strftime("%Y-%m-%d")})


def beyond(X):
    """Spread the stored rows over as long a time again as the training rows cover."""
    X.loc[X.index[-N_KEPT:], "day"] = days(2 * len(X))["day"].to_numpy()[len(X) :: 15][:N_KEPT]
    return X


def sentences(rng, n):
    """Words that the encoder in this folder knows. The a-words count for one class."""
    words = rng.choice([f"{kind}{i}" for kind in "ab" for i in range(12)], (n, 7))
    return [" ".join(row) for row in words], np.char.startswith(words, "a").sum(1) - 3.5


def table_default(rng):
    X, signal = shops(rng, 2600)  # fewer rows would get more members, and a larger file
    y = np.where(signal + rng.normal(0, 0.5, len(X)) > 0, "yes", "no")
    return NumericEmbedClassifier(random_state=0).fit(X[TRAIN], y[TRAIN]), X


def text_default(rng):
    X, signal = sentences(rng, 200)
    return TokenSequenceClassifier(random_state=0).fit(X[TRAIN], signal[TRAIN] > 0), X


def text_numbers(rng):
    X, signal = sentences(rng, 200)
    model = TokenSequenceRegressor(embed_dim=4, hidden_size=4, ngram_range=(1, 1), random_state=0)
    return model.fit(X[TRAIN], signal[TRAIN]), X


def embedder_baskets(rng):
    X = (rng.integers(10, size=(200, 5)) + 10 * rng.integers(3, size=(200, 1))).tolist()
    return TokenEmbedder(8, random_state=0).fit(X[TRAIN]), X


def embedder_text(rng):
    X, _ = sentences(rng, 200)
    return TokenEmbedder(8, random_state=0).fit(X[TRAIN]), X


def table_thorough(rng):
    X, signal = shops(rng)
    model = NumericEmbedRegressor(effort="thorough", **SMALL)
    return model.fit(X[TRAIN], rng.normal(signal, 0.3)[TRAIN]), X


def table_offset(rng):
    X, signal = shops(rng)
    X["exposure"] = rng.uniform(0.5, 8, len(X)).round(2)
    y = rng.poisson(X["exposure"] * np.exp(signal / 2))
    model = NumericEmbedRegressor(loss="poisson", offset_feature="exposure", **SMALL)
    return model.fit(X[TRAIN], y[TRAIN]), X


def table_monotone(rng):
    X, signal = shops(rng)
    grade = rng.integers(4, size=len(X))
    X["grade"] = pd.Categorical.from_codes(grade, ["low", "mid", "high", "top"], ordered=True)
    model = NumericEmbedRegressor(monotonic_cst={"grade": 1, "price": 1}, **SMALL)
    return model.fit(X[TRAIN], rng.normal(signal + grade, 0.3)[TRAIN]), X


def forecast_intervals(rng):
    """Random walks leave their past, so the intervals have to be widened."""
    X = pd.DataFrame({"t": np.arange(60).repeat(12), "series": [*"abcdefghijkl"] * 60})
    y = rng.normal(size=(60, 12)).cumsum(0).ravel()
    model = NumericEmbedRegressor(
        loss="quantile", quantile=[0.1, 0.5, 0.9], time_feature="t", **SMALL
    )
    return model.fit(X[TRAIN], y[TRAIN]), X


def forecast_falling(rng):
    """The trend would cross zero among the stored rows."""
    X, t = days(400), np.arange(400)
    y = rng.normal(60 - 0.12 * t + 4 * (t % 7 == 0), 1)
    return NumericEmbedRegressor(time_feature="day", **SMALL).fit(X[TRAIN], y[TRAIN]), beyond(X)


def forecast_log(rng):
    X, t = days(400), np.arange(400)
    X["shop"] = rng.choice(["north", "south"], 400)
    y = rng.poisson(np.exp(3 + t / 400 + 0.5 * (X["shop"] == "north")))
    model = NumericEmbedRegressor(loss="poisson", time_feature="day", **SMALL)
    return model.fit(X[TRAIN], y[TRAIN]), beyond(X)


def table_labels(rng):
    X, signal = shops(rng)
    y = np.c_[signal > 0, X["age"] > 50, X["shop"] == "web"].astype(int)
    return NumericEmbedClassifier(**SMALL).fit(X[TRAIN], y[TRAIN]), X


def table_transformer(rng):
    X, signal = shops(rng)
    model = NumericEmbedClassifier(backbone="transformer", embed_dim=8, **SMALL)
    return model.fit(X[TRAIN], np.digitize(signal, [-0.5, 1])[TRAIN]), X


def table_wide(rng):
    X = (rng.random((400, 530)) < 0.02).astype(int)
    y = X @ rng.normal(size=530) > 0
    return NumericEmbedClassifier(**SMALL).fit(X[TRAIN], y[TRAIN]), X.tolist()


def table_lists(rng):
    codes, events = rng.integers(20, size=(300, 3)), rng.integers(1, 9, (300, 6))
    vectors = rng.normal(size=(300, 5)).round(2)
    X = pd.DataFrame(
        {
            "codes": ["|".join(f"t{code}" for code in row) for row in codes],
            "events": events.tolist(),
            "vector": vectors.tolist(),
        }
    )
    y = (codes < 5).sum(1) + 2 * (events[:, 0] < events[:, -1]) + vectors[:, 0]
    model = NumericEmbedRegressor(sequence_features=["events"], **SMALL | {"n_estimators": 1})
    return model.fit(X[TRAIN], y[TRAIN]), X


def table_pretrained(rng):
    X, signal = shops(rng, 200)
    X["note"], tone = sentences(rng, 200)
    model = NumericEmbedClassifier(pretrained="encoder", text_features=["note"], **SMALL)
    return model.fit(X[TRAIN], (signal + tone > 0)[TRAIN]), X


def table_stream(rng):
    X, signal = shops(rng, 600 + N_KEPT)
    X["note"], tone = sentences(rng, len(X))
    model, y = NumericEmbedClassifier(text_features=["note"], **SMALL), signal + tone > 0
    for start in range(0, 600, 100):
        model.partial_fit(X[start : start + 100], y[start : start + 100], classes=[False, True])
    return model, X


def table_ratings(rng):
    """Ids as whole numbers, a factorisation, and a column with two readings."""
    user, film = rng.integers(40, size=(2, 1500))
    size = rng.choice([f"{n} kg" for n in range(1, 30)] + ["not weighed"] * 5, 1500)
    y = rng.normal(rng.normal(size=(40, 2))[user, film % 2], 0.3) + (size == "not weighed")
    X = pd.DataFrame({"user": user, "film": film, "size": size})
    return NumericEmbedRegressor(embed_dim=4, **SMALL).fit(X[TRAIN], y[TRAIN]), X


MAKERS = [
    table_ratings,
    table_default,
    text_default,
    text_numbers,
    embedder_baskets,
    embedder_text,
    table_thorough,
    table_offset,
    table_monotone,
    forecast_intervals,
    forecast_falling,
    forecast_log,
    table_labels,
    table_transformer,
    table_wide,
    table_lists,
    table_pretrained,
    table_stream,
]


def record_of(model, X):
    if isinstance(model, TokenEmbedder):
        return {"X": X, "outputs": model.transform(X).tolist(), "lists": model.recommend(X, 3)}
    outputs = model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)
    return {
        "X": X.to_dict("list") if isinstance(X, pd.DataFrame) else X,
        "outputs": outputs.tolist(),
        "n_iter": model.n_iter_,
        "transform": model.transform(X)[:2].astype(float).round(6).tolist(),
        "names": model.get_feature_names_out().tolist(),
        "contributions": [values.round(5).tolist() for values in explain(model, X[:2]).values],
    }


def write(name, model, X):
    with tempfile.TemporaryDirectory() as folder:
        save_model(model, draft := Path(folder, "model"))
        with safe_open(draft, "np") as file:
            path = Path(f"v{file.metadata()['format_version']}-{name}.safetensors")
        if path.exists():
            return f"kept {path}"
        record = record_of(model, X[-N_KEPT:])
        if name == EXPORTED:
            export_onnx(model, path.with_suffix(".onnx"))
        if name in PICKLED:
            path.with_suffix(".pickle").write_bytes(pickle.dumps(model))
        path.with_suffix(".json").write_text(json.dumps(record, separators=(",", ":")) + "\n")
        path.write_bytes(draft.read_bytes())
    return f"wrote {path}, {path.stat().st_size // 1000} kB"


if __name__ == "__main__":
    print(f"sknumembed {sknumembed.__version__} from {Path(sknumembed.__file__).parent}")
    os.chdir(FOLDER)  # so that the pretrained model names its encoder by a relative path
    makers = {maker.__name__.replace("_", "-"): maker for maker in MAKERS}
    for name in sys.argv[1:] or makers:
        print(write(name, *makers[name](np.random.default_rng(0))), flush=True)
