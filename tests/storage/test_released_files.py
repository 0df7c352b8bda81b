"""Files that earlier releases wrote, against the outputs that those releases gave."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import assert_adds_up, assert_onnx_agrees, assert_survives_saving, outputs

from sknumembed import load_model, load_onnx

FOLDER = Path(__file__).parents[1] / "saved_models"
NAMES = sorted(path.stem for path in FOLDER.glob("*.safetensors"))
EMBEDDERS = [name for name in NAMES if "embedder" in name]
FILES = [
    pytest.param(name, marks=[pytest.mark.slow] * ("pretrained" in name))
    for name in NAMES
    if name not in EMBEDDERS
]
PICKLES = sorted(path.stem for path in FOLDER.glob("*.pickle"))
EXPORTS = sorted(path.stem for path in FOLDER.glob("*.onnx"))

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # their inputs are odd on purpose


def read_record(name):
    record = json.loads((FOLDER / f"{name}.json").read_text())
    return pd.DataFrame(record["X"]) if isinstance(record["X"], dict) else record["X"], record


@pytest.fixture(params=FILES)
def released(request, monkeypatch):
    if "pretrained" in request.param:
        pytest.importorskip("sentence_transformers", reason="needs the pretrained extra")
    monkeypatch.chdir(FOLDER)  # the pretrained model names its encoder by a relative path
    return load_model(f"{request.param}.safetensors"), *read_record(request.param)


def test_the_files_are_there():
    counts = [sum(name.startswith(f"v{version}") for name in NAMES) for version in range(1, 7)]
    assert counts == [13, 23, 17, 7, 9, 17]
    assert (len(PICKLES), len(EMBEDDERS)) == (5, 2)
    assert EXPORTS


def test_predictions_and_embeddings_are_as_they_were(released, tmp_path):
    model, X, record = released
    model = assert_survives_saving(model, X, tmp_path)
    np.testing.assert_allclose(outputs(model, X), record["outputs"], rtol=1e-4, atol=1e-5)
    if "transform" in record:
        np.testing.assert_allclose(model.transform(X)[:2], record["transform"], atol=1e-4)
        assert model.get_feature_names_out().tolist() == record["names"]


@pytest.mark.parametrize("name", EXPORTS)
def test_an_exported_file_predicts_as_it_did(name):
    X, record = read_record(name)
    served = load_onnx(FOLDER / f"{name}.onnx")
    np.testing.assert_allclose(outputs(served, X), record["outputs"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle_predicts_as_it_did(name):
    X, record = read_record(name)
    model = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    np.testing.assert_allclose(outputs(model, X), record["outputs"], rtol=1e-4, atol=1e-5)
    assert model.get_params() == load_model(FOLDER / f"{name}.safetensors").get_params()


@pytest.mark.parametrize("name", EMBEDDERS)
def test_an_embedder_embeds_and_recommends_as_it_did(name):
    (X, record), model = read_record(name), load_model(FOLDER / f"{name}.safetensors")
    np.testing.assert_allclose(model.transform(X), record["outputs"], atol=1e-5)
    for found, before in zip(model.recommend(X, 3), record["lists"], strict=True):
        assert dict(found) == pytest.approx(dict(before), abs=1e-5)


def lesson(model, X, record):
    """Return rows to train on, with the model's own answers. Half are kept back, if enough."""
    X = X[::2] if "contributions" in record else X
    y = model.predict(X)
    return X, y[:, y.shape[1] // 2] if np.ndim(getattr(model, "quantile", None)) else y


def assert_still_knows(model, X, record, folder):
    """A model that had lost its weights could not answer for the rows that were kept back."""
    before, after = np.array(record["outputs"]), outputs(model, X)
    assert after.shape == before.shape
    assert np.isfinite(after).all()
    if "contributions" not in record:
        return
    assert_survives_saving(model, X, folder)
    before, after = before[1::2], after[1::2]
    if hasattr(model, "classes_"):  # its own labels make it surer, so only the order can stay
        assert np.corrcoef(*((p - p.mean(0)).ravel() for p in (before, after)))[0, 1] > 0.8
    else:
        assert np.abs(after - before).mean() < 0.5 * np.abs(before - before.mean(0)).mean()


def test_training_goes_on(released, tmp_path):
    model, X, record = released
    if getattr(model, "class_weight", None) == "balanced":
        model.set_params(class_weight=None)
    assert model.partial_fit(*lesson(model, X, record)).n_iter_ == record["n_iter"] + 1
    assert_still_knows(model, X, record, tmp_path)


@pytest.mark.parametrize(
    "released", [p for p in FILES if not p.values[0].startswith(("v1", "v2"))], indirect=True
)
def test_a_warm_start_goes_on(released, tmp_path):
    model, X, record = released
    model.set_params(warm_start=True, max_epochs=2).fit(*lesson(model, X, record))
    assert model.n_iter_ > record["n_iter"]
    assert_still_knows(model, X, record, tmp_path)


def test_explanations(released, request):
    model, X, record = released
    # An answer that such a file looks up is no column's doing, so the sum has to be forced.
    options = {"max_gap": np.inf} if "recall" in request.node.name else {}
    rows = X[: len(record["contributions"])] if "contributions" in record else X
    explanation = assert_adds_up(model, rows, **options)
    # They are estimates, which a later release may improve.
    for actual, before in zip(explanation.values, record.get("contributions", []), strict=False):
        assert np.abs(actual - before).sum() < 0.15 * np.abs(before).sum()
    if "importances" in record:
        np.testing.assert_allclose(model.feature_importances_, record["importances"], atol=0.1)
    elif hasattr(model, "column_kinds_") and "names" not in record:
        with pytest.raises(AttributeError, match="format version 1"):
            model.feature_importances_  # noqa: B018


@pytest.mark.slow
@pytest.mark.parametrize(
    "released", ["v2-table-classes", "v2-table-recall", "v2-table-recall-wide"], indirect=True
)
@pytest.mark.exhaustive
def test_export(released, tmp_path):
    model, X, _ = released
    assert_onnx_agrees(model, [X], tmp_path)
