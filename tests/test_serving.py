"""`load_onnx` answers as the estimator does."""

import numpy as np
import pytest
from helpers import frame, numbers, run_code, sequence_clf, table_clf, table_reg, texts

from sknumembed import export_onnx, load_onnx, save_model

ONE_NETWORK = {"embedding": None, "n_estimators": 1}


def served(model, folder):
    export_onnx(model, folder / "model.onnx")
    return load_onnx(folder / "model.onnx")


def test_a_table_is_taken_in_every_form(tmp_path):
    X, y = frame(1500)
    model = table_clf().fit(X[:200], y[:200])
    loaded = served(model, tmp_path)
    np.testing.assert_array_equal(loaded.classes_, model.classes_, strict=True)
    for rows in X, X[:1], X[:3].to_dict("records"):
        np.testing.assert_allclose(loaded.predict_proba(rows), model.predict_proba(rows), atol=1e-4)
    np.testing.assert_array_equal(loaded.predict(X[:50]), model.predict(X[:50]), strict=True)
    with pytest.raises(ValueError, match="fit saw"):
        loaded.predict(X.iloc[:, ::-1])


def test_labels_and_quantiles_keep_their_shape_and_type(tmp_path):
    X, _ = numbers()
    tagger = table_clf(**ONE_NETWORK).fit(X, X > 0)
    np.testing.assert_array_equal(
        served(tagger, tmp_path).predict(X), tagger.predict(X), strict=True
    )
    bands = table_reg(loss="quantile", quantile=[0.1, 0.9], **ONE_NETWORK).fit(X, X[:, 0])
    loaded = served(bands, tmp_path)
    np.testing.assert_allclose(loaded.predict(X), bands.predict(X), atol=1e-4, strict=True)
    assert not hasattr(loaded, "predict_proba")


def test_documents_are_served_where_torch_cannot_be_imported(tmp_path):
    X, y = texts()
    model = sequence_clf().fit(X, np.array(["no", "yes"])[y])
    np.testing.assert_allclose(
        served(model, tmp_path).predict_proba(X), model.predict_proba(X), atol=1e-4
    )
    code = """
        import sys
        sys.modules.update(torch=None, skorch=None, sklearn=None)
        from sknumembed import load_onnx
        print(*load_onnx(sys.argv[1]).predict(["good", "bad"]))
    """
    assert run_code(code, tmp_path / "model.onnx").split() == ["yes", "no"]


def test_another_file_is_named(tmp_path):
    save_model(table_clf(**ONE_NETWORK).fit(*numbers()), tmp_path / "model")
    with pytest.raises(ValueError, match="load_model"):
        load_onnx(tmp_path / "model")
