"""`load_onnx` answers as the estimator does."""

import json
import re

import numpy as np
import onnxruntime
import pytest
from helpers import ROOT, frame, run_code, sequence_clf, table_clf, table_reg, texts
from scipy import sparse

from sknumembed import _limits, export_onnx, load_onnx, save_model


def exported(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    export_onnx(model, path)
    return model, path


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4, strict=True)


def run_on_a_server(code, *arguments):
    """Run `code` where only the packages of the documented command can be imported."""
    page = (ROOT / "docs" / "serving.md").read_text(encoding="utf-8")
    packages = re.search(r"pip install --no-deps \. (.+)", page)[1].split()
    guard = f"""
        import json, sys, sysconfig

        class OnlyInstalled:
            def find_spec(name, path, target=None):
                if not path and name not in {{*sys.stdlib_module_names, "sknumembed", *{packages}}}:
                    raise ModuleNotFoundError(name)

        sysconfig.get_config_vars()  # its data is a module that stdlib_module_names lacks
        sys.meta_path.insert(0, OnlyInstalled)
    """
    return json.loads(run_code(guard + code, *arguments))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    X, _ = frame(200)
    model = table_clf(embedding="piecewise_linear").fit(X, "c" + (X["visits"] % 3).astype(str))
    return exported(model, tmp_path_factory)


def wide_rows(n):
    return sparse.random_array((n, 2000), density=0.005, format="csr", random_state=0)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    model = table_clf(embedding=None, n_estimators=1, max_epochs=1)
    return exported(model.fit(wide_rows(200), np.arange(200) % 3), tmp_path_factory)


def test_a_table_is_taken_in_every_form(table):
    (model, path), (X, _) = table, frame(1500)
    served = load_onnx(path)
    np.testing.assert_array_equal(served.classes_, model.classes_, strict=True)
    for rows in X, X[:1], X[:3].to_dict("records"):
        assert_close(served.predict_proba(rows), model.predict_proba(rows))
    np.testing.assert_array_equal(served.predict(X[:50]), model.predict(X[:50]), strict=True)
    with pytest.raises(ValueError, match="fit saw"):
        served.predict(X.iloc[:, ::-1])


def test_a_table_is_served_without_torch(table):
    model, path = table
    row = {"amount": 900, "visits": 2, "job": "État", "member": True, "joined": "2021-03-04"}
    code = """
        from sknumembed import load_onnx
        print(load_onnx(sys.argv[1]).predict_proba([json.loads(sys.argv[2])]).tolist())
    """
    assert_close(np.array(run_on_a_server(code, path, json.dumps(row))), model.predict_proba([row]))


def test_another_file_is_named(table, tmp_path):
    save_model(table[0], tmp_path / "model")
    with pytest.raises(ValueError, match="load_model"):
        load_onnx(tmp_path / "model")


def test_a_file_with_flipped_bits_is_refused(table, tmp_path):
    content = table[1].read_bytes()
    in_the_key = content.index(b"sha256")
    for place in *np.random.default_rng(0).integers(len(content), size=30), in_the_key:
        altered = bytearray(content)
        altered[place] ^= 1
        (tmp_path / "model.onnx").write_bytes(altered)
        with pytest.raises(ValueError, match="altered or corrupt"):
            load_onnx(tmp_path / "model.onnx")


def test_a_server_without_torch_names_the_remedy():
    code = """
        try:
            from sknumembed import load_model
        except ImportError as error:
            print(json.dumps(str(error)))
    """
    assert "Without torch, use load_onnx" in run_on_a_server(code)


def test_numbered_series_go_into_the_graph_as_they_are(tmp_path_factory):
    day, shop = np.divmod(np.arange(160), 4)
    X = np.c_[np.array([2, 10, 1, -7])[shop], day].astype(float)
    model = table_reg(time_feature=1, embedding=None, n_estimators=1, max_epochs=1)
    _, path = exported(model.fit(X, shop + day / 50), tmp_path_factory)
    rows = np.vstack([X[-4:], [[3, 41], [10.5, 41], [99, 41], [np.nan, 41]]])
    np.testing.assert_array_equal(model.encoder_.transform(rows), rows)
    assert_close(onnxruntime.InferenceSession(path).run(None, {"X": rows})[0], model.predict(rows))
    assert_close(load_onnx(path).predict(rows), model.predict(rows))


def test_wide_rows_are_taken_sparse_or_dense(wide, capfd):
    model, path = wide
    served, X = load_onnx(path), wide_rows(1100)
    assert not capfd.readouterr().err
    dense = X[:5].toarray()
    dense[0], dense[1, ::2], dense[2] = 0, np.nan, -3
    for rows in X, X[:1], X[:3].tocoo(), X[:3] > 0, 0 * X[:1], dense, dense[:1]:
        assert_close(served.predict_proba(rows), model.predict_proba(rows))


def test_the_graph_gets_only_the_filled_cells_of_wide_rows(wide):
    served, X = load_onnx(wide[1]), wide_rows(1000)
    assert sum(inputs["X"].size for inputs in served._inputs(X)) < 3 * X.nnz
    with_a_full_row = sparse.vstack([X, np.ones((1, 2000))])
    sizes = [inputs["X"].size for inputs in served._inputs(with_a_full_row)]
    assert max(sizes) <= _limits.SERVED_CELLS


def test_the_graph_of_a_wide_table_takes_whole_rows_or_cells(wide):
    model, path = wide
    session, X = onnxruntime.InferenceSession(path), np.zeros((2, 2000))
    X[0, [7, 1999]], X[1, 0] = [0.5, 0.25], 1
    cells = {"X": np.array([[0.25, 0.5], [1, 0]]), "columns": np.array([[1999, 7], [0, 0]])}
    for inputs in {"X": X}, cells:
        assert_close(session.run(None, inputs)[0], model.predict_proba(X))


def test_documents_are_served_without_torch(tmp_path_factory):
    X, y = texts()
    model, path = exported(sequence_clf().fit(X, np.array(["no", "yes"])[y]), tmp_path_factory)
    for rows in X, X[:1], [""], ["", "good " * 300]:
        assert_close(load_onnx(path).predict_proba(rows), model.predict_proba(rows))
    code = """
        import onnxruntime
        from sknumembed import load_onnx
        from sknumembed.encoding import SequenceEncoder
        session = onnxruntime.InferenceSession(sys.argv[1])
        metadata = session.get_modelmeta().custom_metadata_map
        encoder = SequenceEncoder.from_dict(json.loads(metadata["encoder"]))
        (proba,) = session.run(None, encoder.transform(sys.argv[2:]))
        labels = load_onnx(sys.argv[1]).predict(sys.argv[2:])
        print(json.dumps([proba.tolist(), json.loads(metadata["classes"]), labels.tolist()]))
    """
    proba, classes, labels = run_on_a_server(code, path, "good", "bad")
    assert_close(np.array(proba), model.predict_proba(["good", "bad"]))
    assert (classes, labels) == (["no", "yes"], ["yes", "no"])
