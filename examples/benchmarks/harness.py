"""What the benchmarks share: timing on one thread, a cache of scores, a table and a plot."""

import argparse
import hashlib
import json
import multiprocessing
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

OURS = "sknumembed"


@dataclass
class Task:
    """One data set, already split."""

    name: str
    source: Path
    X_train: Any
    X_test: Any
    y_train: Any
    y_test: Any


@dataclass
class Model:
    """`prepare` converts X outside the clock, to the form that the library asks for."""

    package: str
    make: Callable[[Task], Any]
    prepare: Callable[[Task], tuple[Any, Any]] = lambda task: (task.X_train, task.X_test)


def parse_arguments(description: str, models: Iterable[str], default: list[str]) -> Any:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="folder of parquet files")
    parser.add_argument("--models", nargs="+", choices=list(models), default=default)
    parser.add_argument("--sets", nargs="+", help="run only these data sets")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--fresh", action="store_true", help="rerun the peers, for fair times")
    parser.add_argument(
        "--validation", action="store_true", help="score on training rows set aside, for tuning"
    )
    arguments = parser.parse_args()
    if not any(arguments.folder.glob("*.parquet")):
        parser.error(f"there are no parquet files in {arguments.folder}")
    return arguments


def use_threads(count: int) -> None:
    torch.set_num_threads(count)
    threadpool_limits(count)
    torch.optim.AdamW([torch.zeros(1)])  # the first optimizer imports much of torch


def seconds(function: Callable[[], Any], budget: float = 0.0) -> float:
    """Time one call, or the quickest of as many as fit in `budget` seconds."""
    times: list[float] = []
    while not times or sum(times) < budget:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(model: Model, task: Task, method: str, score: Callable[..., dict]) -> dict:
    X_train, X_test = model.prepare(task)
    estimator = model.make(task)
    fit_time = seconds(lambda: estimator.fit(X_train, task.y_train))
    predict_time = seconds(lambda: getattr(estimator, method)(X_test), budget=0.3)
    return {"fit time": fit_time, "predict time": predict_time, **score(estimator, X_test, task)}


def compare(
    tasks: Iterable[Task], models: dict[str, Model], method: str, score: Any, arguments: Any
) -> pd.DataFrame:
    """Run every model on every task. Peers' results are cached by file content and version."""
    use_threads(1)
    cache = arguments.out / "cache"
    cache.mkdir(parents=True, exist_ok=True)
    records = []
    for task in tasks:
        if arguments.sets and task.name not in arguments.sets:
            continue
        digest = hashlib.sha256(task.source.read_bytes()).hexdigest()[:12]
        for name in arguments.models:
            model = models[name]
            split = "validation" if arguments.validation else "test"
            entry = cache / f"{task.name}-{digest}-{split}-{name}-{version(model.package)}.json"
            if model.package == OURS or arguments.fresh or not entry.exists():
                entry.write_text(json.dumps(measure(model, task, method, score)))
            records.append({"set": task.name, "model": name, **json.loads(entry.read_text())})
            print(records[-1], flush=True)
    return pd.DataFrame(records)


def report(
    results: pd.DataFrame, loss: str, reference: str, cell: Callable[[Any], str], stem: Path
) -> None:
    """Write `stem` as a Markdown table, a CSV file and a plot of loss against fit time."""
    results.to_csv(stem.with_suffix(".csv"), index=False)
    models = list(results["model"].unique())
    reference = reference if reference in models else models[0]
    lines = [["Set", *models], ["---", *["--:"] * len(models)]]
    for name, rows in results.groupby("set", sort=False):
        lines.append([name, *(f"{cell(r)} ({r['fit time']:.1f})" for _, r in rows.iterrows())])
    ratios = {}
    for metric in results.columns[2:]:
        wide = results.pivot(index="set", columns="model", values=metric)[models] + 1e-12
        ratios[metric] = gmean(wide.div(wide[reference], axis=0))
        lines.append([f"**{metric} / {reference}**", *(f"{r:.3f}" for r in ratios[metric])])
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    stem.with_suffix(".md").write_text(table)
    print(table)

    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    ax = figure.subplots()
    for name, x, y in zip(models, ratios["fit time"], ratios[loss], strict=True):
        ax.scatter(x, y, color="tab:red" if name.startswith(OURS) else "tab:grey")
        ax.annotate(name, (x, y), (0, 6), textcoords="offset points", ha="center")
    ax.axhline(1, color="lightgrey", zorder=0)
    ax.set(xscale="log", xlabel=f"Fit time / {reference}", ylabel=f"{loss} / {reference}")
    ax.set_title(f"Geometric means over {results['set'].nunique()} sets; lower is better")
    ax.margins(0.2)
    figure.savefig(stem.with_suffix(".png"), dpi=110)


def _memory_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


def _run_and_weigh(job: Callable[[], float]) -> tuple[float, float, float]:
    use_threads(1)
    imports = _memory_megabytes("VmRSS")
    return job(), imports, _memory_megabytes("VmHWM")


def in_new_process(job: Callable[[], float]) -> tuple[float, float, float]:
    """Return the job's result, and the megabytes after the imports and at the peak (Linux)."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_run_and_weigh, [job])


def run_measurements(description: str, measurements: list[Callable[[Path], None]]) -> None:
    by_name = {measurement.__name__: measurement for measurement in measurements}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="folder of parquet files")
    parser.add_argument("--only", nargs="+", choices=list(by_name), default=list(by_name))
    arguments = parser.parse_args()
    for name in arguments.only:
        use_threads(1)
        print(f"== {name}", flush=True)
        by_name[name](arguments.folder)
