"""The examples, the benchmarks, and the code in the README and the docs."""

import ast
import importlib
import re

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, frame, run_python, texts
from matplotlib import pyplot

EXAMPLES = ROOT / "examples"
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "SPECIFICATION.md", EXAMPLES / "benchmarks/DATA.md", *MANUAL]


def figures(label, output):
    return [float(value) for value in re.findall(rf"{label} +([\d.]+)", output)]


def write_reviews(path):
    X, y = texts(300)
    split = np.resize(["train", "train", "test"], 300)
    pd.DataFrame({"text": X, "target": np.array(["neg", "pos"])[y], "split": split}).to_parquet(
        path
    )


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def with_speed(page):
    mark = pytest.mark.exhaustive if page.stem == "gallery" else pytest.mark.slow
    return pytest.param(page, marks=mark, id=page.name)


@pytest.mark.parametrize("page", [with_speed(page) for page in PAGES if python_blocks(page)])
def test_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    """A line that ends in `# -> value` must give that value. Blocks marked `py` are not run."""
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in python_blocks(page):
        exec(re.sub(r"(?m)^(.*)  # -> (.*)$", r"assert (\1) == \2", block), namespace)
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_the_docs_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("suffix", ["", ".layers", ".plot", ".datasets", ".encoding"])
def test_every_public_name_has_an_example_and_documents_its_parameters(suffix):
    module = importlib.import_module(f"sknumembed{suffix}")
    for name in module.__all__:
        item = getattr(module, name)
        assert name == "__version__" or ">>>" in item.__doc__
        for parameter in item().get_params() if hasattr(item, "get_params") else ():
            assert f"{parameter} : " in item.__doc__


def test_imports_run_one_way():
    order = """__version__ _schema _limits _files _warnings datasets encoding layers _serving
    _targets _training _fit _paths _text _tables _forecast _unlabelled _embeddings
    _explaining _storage _estimators plot"""
    stages = order.split()
    for path in set((ROOT / "sknumembed").rglob("*.py")) - {ROOT / "sknumembed/__init__.py"}:
        stage = path.relative_to(ROOT / "sknumembed").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and "sknumembed" in node.module:
                imported = [*node.module.split("."), node.names[0].name][1]
                assert stages.index(imported) <= stages.index(stage), path


@pytest.mark.exhaustive
def test_iris():
    output = run_python(EXAMPLES / "iris.py")
    assert figures("parameters:", output) == [131]
    assert figures("test accuracy:", output)[0] >= 0.9
    assert "same probabilities: True" in output


@pytest.mark.slow
def test_imdb(tmp_path):
    write_reviews(tmp_path / "reviews.parquet")
    output = run_python(EXAMPLES / "imdb.py", "--data", tmp_path / "reviews.parquet")
    ours, stock = figures("test accuracy:", output)
    assert min(ours, stock) > 0.8
    assert "same probabilities: True" in output


@pytest.mark.slow
def test_demo():
    output = run_python(EXAMPLES / "demo.py")
    scores = figures("NumericEmbedClassifier", output) + figures("TokenSequenceClassifier", output)
    assert len(scores) == 4
    assert min(scores) > 0.9
    narrow, _, wide = figures("log loss", output)
    assert wide < 0.8 * narrow
    assert output.split("nearest to horror2:")[1].split("\n")[0].count("horror") == 4
    assert figures("TokenEmbedder", output)[0] > 0.7 > 0.2 > figures("commonest items", output)[0]


@pytest.mark.exhaustive
def test_dask_gives_the_same_scores():
    output = run_python(EXAMPLES / "dask_search.py")
    assert "workers used: 2" in output
    assert "same scores: True" in output


@pytest.mark.exhaustive
@pytest.mark.parametrize(("script", "peer"), [("tables", "HistGB"), ("text", "SVM")])
def test_benchmarks_write_a_table_and_a_plot_and_cache_peers(script, peer, tmp_path):
    folder = tmp_path / script
    folder.mkdir()
    if script == "text":
        write_reviews(folder / "generated.parquet")
    else:
        X, y = frame()
        X.drop(columns="joined").assign(target=y).to_parquet(folder / "generated.parquet")
    command = [EXAMPLES / "benchmarks" / f"{script}.py", folder, "--out", tmp_path, "--models"]
    times = []
    for _ in range(2):
        run_python(*command, peer, "sknumembed")
        times.append(pd.read_csv(tmp_path / f"{script}.csv")["fit time"])
    assert (times[0] == times[1]).tolist() == [True, False]
    assert "| generated |" in (tmp_path / f"{script}.md").read_text()
    assert (tmp_path / f"{script}.png").stat().st_size > 0


@pytest.mark.exhaustive
def test_table_benchmark_joins_kinds_of_target_and_ablates(tmp_path):
    X, y = frame()
    for name, target in {"two": y, "three": X["job"], "visits_reg": X["visits"]}.items():
        X.assign(target=target).to_parquet(tmp_path / f"{name}.parquet")
    command = [EXAMPLES / "benchmarks" / "tables.py", tmp_path, "--out", tmp_path, "--ablate"]
    output = run_python(*command, "--models", "sknumembed", "without-unknown-rate")
    for row in "two-class sets", "multiclass sets", "regression sets", "worst set":
        assert f"| **loss / sknumembed, {row}** | 1.000 |" in output
    losses = pd.read_csv(next(tmp_path.glob("*-ablation.csv"))).groupby("model")["loss"].sum()
    assert losses["sknumembed"] != losses["without-unknown-rate"]


@pytest.mark.exhaustive
def test_target_benchmarks(tmp_path):
    (table, y), (text, label) = frame(), texts()
    table = table.drop(columns="joined")
    documents = pd.DataFrame({"text": text, "split": np.resize(["train", "train", "test"], 120)})
    labels = {"target_a": label, "target_b": (y == "yes").astype(int)}
    files = {
        "counts/claims": table.assign(target=table["visits"], exposure=0.5 + label),
        "regression/amounts": table.assign(target=table["visits"] + label),
        "multilabel/cells": table.assign(**labels),
        "multilabel/topics": documents.assign(**labels),
        "text_regression/stars": documents.assign(target=1.0 + label),
    }
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        data.to_parquet(tmp_path / f"{name}.parquet")
    models = ["sknumembed", "sknumembed-single", "HistGB-Poisson", "SVM-labels", "Ridge"]
    script = EXAMPLES / "benchmarks" / "targets.py"
    run_python(script, tmp_path, "--out", tmp_path, "--models", *models)
    tables = "".join(path.read_text() for path in tmp_path.glob("*.md"))
    assert [name for name in files if f"| {name.split('/')[1]} |" not in tables] == []
    assert tables.count("**fit time / sknumembed-single**") == 2


@pytest.mark.exhaustive
def test_pictures(tmp_path):
    run_python(EXAMPLES / "pictures.py", cwd=tmp_path)
    assert pyplot.imread(tmp_path / "displays.png").std() > 0
