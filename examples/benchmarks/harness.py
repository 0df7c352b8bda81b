"""What the benchmarks share: timing on one thread, a cache of scores, a table and a plot."""

import argparse
import hashlib
import json
import multiprocessing
import re
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy.stats import gmean
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

OURS = "sknumembed"
PREDICTED_ROWS = 2000  # at most, in the call that is timed


@dataclass
class Task:
    """One data set, already split. `group` names the summary row that it also counts in."""

    name: str
    source: Path
    X_train: Any
    X_test: Any
    y_train: Any
    y_test: Any
    group: str = ""
    method: str = "predict"  # the one that is timed
    fit_params: dict[str, Any] = field(default_factory=dict)
    test_weights: Any = None


@dataclass
class Model:
    """`prepare` converts X outside the clock, to the form that the library asks for."""

    package: str
    make: Callable[[Task], Any]
    prepare: Callable[[Task], tuple[Any, Any]] = lambda task: (task.X_train, task.X_test)
    context: Callable[[], AbstractContextManager] = nullcontext  # in which it is fitted and used


def split_rows(data: pd.DataFrame, validation: bool, stratify: bool) -> list[pd.DataFrame]:
    """Return training and test rows, by the column `split` if there is one."""

    def cut(rows: pd.DataFrame, size: float, seed: int) -> list[pd.DataFrame]:
        strata = rows["target"] if stratify else None
        return train_test_split(rows, test_size=size, random_state=seed, stratify=strata)

    if "split" in data:
        parts = [data[data["split"] == name].drop(columns="split") for name in ("train", "test")]
    else:
        parts = cut(data, 0.25, 0)
    return cut(parts[0], 0.2 if "split" in data else 0.25, 1) if validation else parts


def parse_arguments(
    description: str, models: Iterable[str], flags: dict[str, str] | None = None
) -> Any:
    parser = argparse.ArgumentParser(description=description)
    for flag, explanation in (flags or {}).items():
        parser.add_argument(flag, action="store_true", help=explanation)
    parser.add_argument("folder", type=Path, help="folder of parquet files")
    parser.add_argument("--models", nargs="+", choices=list(models))
    parser.add_argument("--sets", nargs="+", help="run only these data sets")
    parser.add_argument("--out", type=Path, default=Path(".benchmarks"))
    parser.add_argument("--fresh", action="store_true", help="rerun the peers, for fair times")
    parser.add_argument(
        "--validation", action="store_true", help="score on training rows set aside, for tuning"
    )
    arguments = parser.parse_args()
    if not any(arguments.folder.rglob("*.parquet")):
        parser.error(f"there are no parquet files in {arguments.folder}")
    return arguments


def use_threads(count: int) -> None:
    torch.set_num_threads(count)
    threadpool_limits(count)
    torch.optim.AdamW([torch.zeros(1)])  # the first optimizer imports much of torch


def seconds(function: Callable[[], Any], budget: float = 0.0, wall: bool = False) -> float:
    """Time one call, or the mean call in the quickest of three rounds that share `budget` seconds.

    The clock is processor time, which other jobs on the machine hardly disturb, unless `wall`.
    """
    clock = time.perf_counter if wall else time.process_time
    times: list[float] = []
    end = clock() + budget
    while not times or clock() < end:
        start, n_calls = clock(), 0
        while not n_calls or clock() - start < budget / 3:  # one call may be less than a tick
            function()
            n_calls += 1
        times.append((clock() - start) / n_calls)
    return min(times)


def measure(model: Model, task: Task, score: Callable[..., dict]) -> dict:
    X_train, X_test = model.prepare(task)
    with model.context():
        estimator = model.make(task)
        fit_time = seconds(lambda: estimator.fit(X_train, task.y_train, **task.fit_params))
        some_rows = X_test[:PREDICTED_ROWS]
        predict_time = seconds(lambda: getattr(estimator, task.method)(some_rows), budget=0.3)
        scores = score(estimator, X_test, task)
    return {"fit time": fit_time, "predict time": predict_time, **scores}


def compare(
    tasks: Iterable[Task], models: dict[str, Model], score: Any, arguments: Any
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
        for name, model in models.items():
            split = "validation" if arguments.validation else "test"
            entry = cache / f"{task.name}-{digest}-{split}-{name}-{version(model.package)}.json"
            if model.package == OURS or arguments.fresh or not entry.exists():
                entry.write_text(json.dumps(measure(model, task, score)))
            keys = {"set": task.name, "group": task.group, "model": name}
            records.append(keys | json.loads(entry.read_text()))
            print(records[-1], flush=True)
    return pd.DataFrame(records)


def digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.4g}"


def report(
    results: pd.DataFrame, loss: str, reference: str, stem: Path, cell: Callable | None = None
) -> None:
    """Write `stem` as a Markdown table, a CSV file and a plot of loss against fit time."""
    if results.empty:
        return
    results.to_csv(stem.with_suffix(".csv"), index=False)
    cell = cell or (lambda row: digits(row[loss]))
    models = list(results["model"].unique())
    reference = reference if reference in models else models[0]
    lines = [["Set", *models], ["---", *["--:"] * len(models)]]
    for name, rows in results.groupby("set", sort=False):
        lines.append([name, *(f"{cell(r)} ({r['fit time']:.1f})" for _, r in rows.iterrows())])

    def by_set(rows: pd.DataFrame, metric: str) -> pd.DataFrame:
        wide = rows.pivot(index="set", columns="model", values=metric)[models] + 1e-12
        return wide.div(wide[reference], axis=0)

    def add(title: str, values: Iterable[float]) -> None:
        lines.append([f"**{title}**", *(f"{value:.3f}" for value in values)])

    metrics = results.columns[3:].drop("coverage", errors="ignore")  # it has a mark, not a peer
    ratios = {metric: gmean(by_set(results, metric)) for metric in metrics}
    for metric, values in ratios.items():
        add(f"{metric} / {reference}", values)
    if results["group"].nunique() > 1:
        for group, rows in results.groupby("group"):
            add(f"{loss} / {reference}, {group} sets", gmean(by_set(rows, loss)))
    add(f"{loss} / {reference}, worst set", by_set(results, loss).max())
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
