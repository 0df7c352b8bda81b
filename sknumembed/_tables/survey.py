"""Decide each column's route into the network and into the linear model."""

from collections.abc import Collection
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import sparse

from sknumembed import _limits
from sknumembed._tables import recipe
from sknumembed._tables.columns import ColumnSpec
from sknumembed._tables.linear import LinearSpec
from sknumembed._tables.parameters import TableParameters
from sknumembed._training.model import Job
from sknumembed.encoding._categories import Categories
from sknumembed.encoding._scaling import Matrix, Scaler, bin_edges, dense_columns, sample_values
from sknumembed.encoding._table import EncodedTable


def choose_kept(matrix: Matrix, rows: np.ndarray, is_plain: bool) -> list[int] | None:
    """Of a wide table of numbers that are mostly zero, list the fullest columns; otherwise None."""
    if not is_plain or matrix.shape[1] <= recipe.WIDE_COLUMNS:
        return None
    filled = np.ravel((matrix[np.unique(rows)] != 0).mean(0))
    if filled.mean() > recipe.WIDE_DENSITY:
        return None
    return sorted(np.argsort(-filled, kind="stable")[: recipe.KEPT_COLUMNS].tolist())


def narrowed(encoded: EncodedTable, kept: list[int], scales: np.ndarray) -> EncodedTable:
    """Keep some columns as features, and make one bag of all the non-zero cells."""
    bag = sparse.csr_array(encoded.matrix)
    weights = np.nan_to_num(bag.data * scales[bag.indices]).clip(-1, 1) * recipe.LEVEL_WEIGHT
    bag = sparse.csr_array((weights.astype(np.float32), bag.indices, bag.indptr), shape=bag.shape)
    return EncodedTable(encoded.matrix[:, kept], [bag])


def survey_numbers(
    matrix: Matrix, job: Job, scaler: Scaler, coded: Collection[int]
) -> tuple[dict[int, np.ndarray], list[int]]:
    """Fit the scaler. Return each numeric column's bin edges, and those with missing values."""
    edges, with_missing = {}, []
    for index, column in enumerate(dense_columns(matrix)):
        if index not in coded:
            values = sample_values(column, job.sample.order)
            scaler.learn(index, values, recipe.SOFT_RANGE)
            with_missing += [index] if np.isnan(column).any() else []
            scaled = scaler.transform(values[:, None], [index])[:, 0]
            edges[index] = bin_edges(scaled, job.auto["n_bins"])
    return edges, with_missing


def route_columns(
    params: TableParameters,
    job: Job,
    edges: dict[int, np.ndarray],
    categories: dict[int, Categories],
) -> ColumnSpec:
    direct, embedded = list(edges), []
    if params.embedding == "linear":
        direct, embedded = [], direct
    elif params.embedding is not None:  # with two values, the value itself says it all
        richest = sorted(edges, key=lambda index: -len(edges[index]))[: _limits.EMBEDDED_COLUMNS]
        embedded = sorted(index for index in richest if len(edges[index]) > 2)
    is_binned = params.embedding == "piecewise_linear"
    # One wild extrapolation can dominate a squared error, and the bins cover the tails anyway.
    # In a stream they may not: its first chunk need not show the whole range.
    shuns_outliers = not job.target.is_discrete and not job.is_streaming
    return ColumnSpec(
        embedding=params.embedding,
        embed_dim=job.auto["embed_dim"],
        frequency_scale=float(params.frequency_scale),
        direct=direct,
        bounded=is_binned and params.scaling is not None and shuns_outliers,
        embedded=embedded,
        bin_edges=[edges[index].tolist() for index in embedded] if is_binned else [],
        flagged=[],
        categorical=list(categories),
        unknown_codes=[column.unknown_code for column in categories.values()],
        n_codes=0,
        level_counts=[],
        embedded_codes=[],
        derived=[],
    )


def with_new_levels(
    spec: ColumnSpec, matrix: Matrix, job: Job, categories: dict[int, Categories], is_scored: bool
) -> ColumnSpec:
    """Count the levels, and give those that have become common enough a row of their own."""
    n_codes = sum(len(column.codes) + 1 for column in categories.values())
    if spec.level_counts is None or spec.embedded_codes is None:
        return replace(spec, n_codes=n_codes)
    counts, needed = np.zeros(n_codes, np.int64), np.zeros(n_codes)
    for index, column in categories.items():
        counts += np.bincount(matrix[job.sample.order, index].astype(np.int64), minlength=n_codes)
        if len(column.codes) > recipe.MANY_LEVELS:
            ranked = np.array(column.codes)[np.argsort(-counts[column.codes], kind="stable")]
            needed[ranked] = recipe.MIN_EMBEDDED_ROWS if is_scored else 2
            needed[ranked[: recipe.MANY_LEVELS]] = min(needed[ranked[0]], recipe.MIN_COMMONEST_ROWS)
    earlier = np.pad(np.array(spec.level_counts, np.int64), (0, n_codes - spec.n_codes))
    counts = counts + earlier if job.is_streaming else np.maximum(counts, earlier)
    new = np.setdiff1d(np.flatnonzero(counts >= needed), spec.embedded_codes)
    codes = spec.embedded_codes + new.tolist()
    return replace(spec, n_codes=n_codes, level_counts=counts.tolist(), embedded_codes=codes)


def count_scores(n_targets: int, n_rows: int) -> int:
    """Two classes need one score. Very many targets are projected onto fewer."""
    return int(np.clip(_limits.LINEAR_SCORES // (10 * n_rows), 1, min(n_targets, 128)))


def plan_linear(
    job: Job,
    scaler: Scaler,
    categories: dict[int, Categories],
    id_sizes: list[int],
    n_bags: int,
    is_validated: bool,
) -> LinearSpec | None:
    """Size the linear model. Without text or many levels it needs validation, to be weighed."""
    sizes = {i: len(c.codes) for i, c in categories.items() if c.kind == "categorical"}
    ids = dict(enumerate(id_sizes, start=len(scaler.scaled) - len(id_sizes)))
    sizes |= ids
    has_many_levels = max(sizes.values(), default=0) > recipe.MANY_LEVELS
    if not (n_bags or has_many_levels or is_validated):
        return None
    n_scores = count_scores(job.target.n_free, len(job.targets))
    largest = sorted(sizes, key=lambda index: -sizes[index])
    pairs = sorted(
        combinations(largest[: recipe.MAX_PAIRED_COLUMNS], 2),
        key=lambda pair: -sizes[pair[0]] * sizes[pair[1]],
    )
    pairs = [pair for pair in pairs if sizes[pair[0]] > recipe.MANY_LEVELS and sizes[pair[1]] > 1]
    affordable = _limits.LINEAR_WEIGHTS // (n_scores * len(job.targets))
    return LinearSpec(
        n_targets=job.target.width,
        n_scores=n_scores,
        n_topics=min(recipe.TOPICS_PER_DIMENSION * job.auto["embed_dim"], _limits.TOPICS),
        numeric=np.flatnonzero(scaler.scaled).tolist(),
        categorical=[*categories, *ids],
        n_id_codes=sum(id_sizes) + len(id_sizes),
        pairs=[list(pair) for pair in pairs[:affordable]],
        has_many_levels=has_many_levels,
    )
