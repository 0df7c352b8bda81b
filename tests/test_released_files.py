"""Files that earlier releases wrote, against the outputs that those releases gave."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import assert_adds_up, assert_onnx_agrees, assert_survives_saving, outputs

from sknumembed import load_model

FOLDER = Path(__file__).parent / "saved_models"
NAMES = sorted(path.stem for path in FOLDER.glob("*.safetensors"))

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # their inputs are odd on purpose


@pytest.fixture(
    params=[pytest.param(n, marks=[pytest.mark.slow] * ("pretrained" in n)) for n in NAMES]
)
def released(request, monkeypatch):
    if "pretrained" in request.param:
        pytest.importorskip("sentence_transformers", reason="needs the pretrained extra")
    monkeypatch.chdir(FOLDER)  # the pretrained model names its encoder by a relative path
    record = json.loads(Path(f"{request.param}.json").read_text())
    X = pd.DataFrame(record["X"]) if isinstance(record["X"], dict) else record["X"]
    return load_model(f"{request.param}.safetensors"), X, record


def test_the_files_are_there():
    assert [sum(name.startswith(f"v{n}") for name in NAMES) for n in (1, 2, 3)] == [13, 23, 3]


def test_predictions_and_embeddings_are_as_they_were(released, tmp_path):
    model, X, record = released
    model = assert_survives_saving(model, X, tmp_path)
    np.testing.assert_allclose(outputs(model, X), record["outputs"], rtol=1e-4, atol=1e-5)
    if "transform" in record:
        np.testing.assert_allclose(model.transform(X)[:2], record["transform"], atol=1e-4)
        assert model.get_feature_names_out().tolist() == record["names"]


def test_training_goes_on(released):
    model, X, record = released
    if getattr(model, "class_weight", None) == "balanced":
        model.set_params(class_weight=None)
    y = model.predict(X)
    y = y[:, 0] if np.ndim(getattr(model, "quantile", None)) else y
    assert model.partial_fit(X, y).n_iter_ == record["n_iter"] + 1


def test_explanations(released, request):
    model, X, record = released
    # An answer that such a file looks up is no column's doing, so the sum has to be forced.
    assert_adds_up(model, X, **{"max_gap": np.inf} if "recall" in request.node.name else {})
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
