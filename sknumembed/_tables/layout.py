"""Decide which blocks and terms read each feature, and write that down as an ensemble's spec."""

import copy
from dataclasses import asdict, fields, replace
from itertools import combinations

import numpy as np

from sknumembed import _limits
from sknumembed._fit.plan import Job
from sknumembed._paths.kernel.recipe import LANDMARK_SOURCES
from sknumembed._paths.linear.recipe import count_folds
from sknumembed._tables import recipe
from sknumembed._tables.ensemble import derived_features
from sknumembed._tables.parameters import TableParameters
from sknumembed._tables.profile import Profile
from sknumembed._training.network import Spec
from sknumembed._training.parameters import AutoParams
from sknumembed.encoding._categories import MANY_LEVELS


def first_spec(params: TableParameters, job: Job, profile: Profile) -> Spec:
    """Lay out a new ensemble. `grown_spec` fills in the sizes that can grow."""
    chosen = variants(params, len(job.y), job.target.n_outputs)
    spec: Spec = {
        "n_members": len(job.plan.split.is_held),
        "n_outputs": job.target.n_outputs,
        "n_features": profile.n_features,
        "linears": _linears(job, profile),
        "networks": [],
        "variants": [asdict(variant) for variant in chosen],
    }
    spec["kernel"] = _kernel(job, profile, derived_features(spec))
    of_linears = [bag for bag, _ in derived_features(spec)]
    for variant in chosen:
        network = _network(params, under(params, variant), job, profile, of_linears)
        spec["networks"].append(network)
        for bag in profile.vocab_sizes:
            first = profile.n_features + len(derived_features(spec))
            network["blocks"][f"tokens{bag}"] = _tokens(bag, first, profile)
    return spec


def grown_spec(spec: Spec, params: TableParameters, job: Job, profile: Profile) -> Spec:
    """Make room for new levels, n-grams and missing values, and follow the present parameters."""
    spec = copy.deepcopy(spec) | {"recall": None}  # new rows outdate stored answers
    for term in (term for linear in spec["linears"] for term in linear["terms"]):
        if term["kind"] == "levels":
            term["n_codes"] = len(profile.level_counts)
        if "bag" in term:
            term["n_ids"] = profile.bag_sizes[term["bag"]]
    chosen = [recipe.Variant(**variant) for variant in spec["variants"]]
    spec["training"] = [training_spec(params, variant, job.plan.auto) for variant in chosen]
    for network, variant in zip(spec["networks"], chosen, strict=True):
        blocks, network["dropout"] = network["blocks"], float(under(params, variant).dropout)
        for codes in (block for block in blocks.values() if "embedded_codes" in block):
            wanted = [c for f in codes["features"] for c in _embedded_codes(profile, f)]
            codes["embedded_codes"] += np.setdiff1d(wanted, codes["embedded_codes"]).tolist()
            codes["n_codes"] = len(profile.level_counts)
        for bag, size in profile.vocab_sizes.items():
            blocks[f"tokens{bag}"]["vocab_size"] = size
        if profile.with_missing:  # this block comes last, so the others keep their places
            flagged = blocks.setdefault("missing", {"kind": "missing", "features": []})["features"]
            flagged += sorted(set(profile.with_missing) - set(flagged))
    return spec


def _embedded_codes(profile: Profile, feature: int) -> list[int]:
    """List a column's unknown code, and its levels that have enough rows for a vector."""
    column = profile.categories[feature]
    needed = recipe.MIN_EMBEDDED_ROWS * (len(column.codes) > MANY_LEVELS)
    codes = np.array(column.codes, np.int64)
    return [column.unknown_code, *codes[profile.level_counts[codes] >= needed].tolist()]


def _network(
    params: TableParameters,
    variant: recipe.Variant,
    job: Job,
    profile: Profile,
    bags: list[int],
) -> Spec:
    """`bags` tells where each feature that the linear models give comes from."""
    embedding, embed_dim, edges = variant.embedding, int(variant.embed_dim), profile.edges
    # Only bins can be made to rise, and only they keep their last value once the time has ended.
    rising = [index for index in profile.signs if len(edges[index]) > 2 - (index == profile.time)]
    timed = [i for i in edges if i == profile.time and i not in rising and len(edges[i]) > 1]
    direct = [index for index in edges if index != profile.time or len(edges[index]) < 2]
    free, embedded = [index for index in direct if index not in profile.signs], []
    if embedding == "linear":
        direct, embedded = sorted(set(direct) - set(free)), free
    elif embedding is not None:  # with two values, the value itself says it all
        richest = sorted(free, key=lambda index: -len(edges[index]))[: _limits.EMBEDDED_COLUMNS]
        embedded = sorted(index for index in richest if len(edges[index]) > 2)

    def binned(kind: str, features: list[int]) -> Spec:
        bin_edges = [edges[index].tolist() for index in features]
        return {"kind": kind, "features": features, "embed_dim": embed_dim, "bin_edges": bin_edges}

    def coded(kind: str, features: list[int], size: int) -> Spec:
        unknown = [profile.categories[feature].unknown_code for feature in features]
        spec = {"kind": kind, "features": features, "embed_dim": size}
        return spec | {"unknown_codes": unknown, "embedded_codes": []}

    many = [f for f, column in profile.categories.items() if len(column.codes) > MANY_LEVELS]
    many_dim = max(embed_dim, recipe.MANY_LEVELS_DIM) if params.embed_dim == "auto" else embed_dim
    numeric: Spec = {"kind": embedding, "features": embedded, "embed_dim": embed_dim}
    if embedding == "piecewise_linear":
        numeric = binned(embedding, embedded)
    elif embedding == "periodic":
        numeric |= {
            "frequency_scale": float(variant.frequency_scale),
            "n_frequencies": recipe.N_FREQUENCIES,
        }

        if job.plan.covers_range:
            numeric["limits"] = [edges[index][[0, -1]].tolist() for index in embedded]
    # One wild extrapolation can dominate a squared error, and the bins cover the tails anyway.
    # In a stream they may not: its first chunk need not show the whole range.
    bounded = job.plan.covers_range and not job.target.is_discrete
    bounded &= params.embedding in ("auto", "piecewise_linear", "periodic") and bool(params.scaling)
    blocks: dict[str, Spec] = {
        "value": {"kind": "value", "features": direct, "bounded": bounded},
        "numeric": numeric,
        "rising": binned("rising", rising),
        "time": binned("piecewise_linear", timed),
        "codes": coded("codes", [f for f in profile.categories if f not in many], embed_dim),
        "many_codes": coded("shrunk_codes", many, many_dim),
        "vectors": {
            "kind": "vectors",
            "features": [feature for dims in profile.vectors for feature in dims],
            "gains": [recipe.vector_gain(len(dims)) for dims in profile.vectors for _ in dims],
        },
        "derived": {
            "kind": "derived",
            "features": list(range(profile.n_features, profile.n_features + len(bags))),
            "tokens": [-1 if bag < 0 else profile.bag_features[bag] for bag in bags],
        },
    }
    network = {
        "kind": params.backbone,
        "hidden_layer_sizes": list(variant.hidden_layer_sizes),
        "activation": params.activation,
        "blocks": {name: block for name, block in blocks.items() if block["features"]},
        "signs": [list(pair) for pair in profile.signs.items()],
    }
    return network | ({"embed_dim": embed_dim} if params.backbone == "transformer" else {})


def _kernel(job: Job, profile: Profile, derived: list[tuple[int, str]]) -> Spec | None:
    """A kernel cannot be monotone or learn chunk by chunk, and it needs columns that vary."""
    edges = {f: own for f, own in profile.edges.items() if len(own) > 1 and f != profile.time}
    levels, counts = [], profile.level_counts
    for feature, column in profile.categories.items():
        common = [code for code in column.codes if counts[code] >= recipe.MIN_KERNEL_LEVEL_ROWS]
        common = sorted(common, key=lambda code: -counts[code])[: recipe.MAX_KERNEL_LEVELS]
        levels += [[feature, code] for code in common if counts[code] < len(job.y)]
    n_landmarks = min(job.plan.auto["n_landmarks"], job.sample.n_inputs // LANDMARK_SOURCES)
    is_wide = -1 in profile.bag_features  # its features are only the fullest of its columns
    if not (n_landmarks and (edges or levels)) or profile.signs or job.plan.is_update or is_wide:
        return None
    scores = [profile.n_features + i for i, (_, name) in enumerate(derived) if "score" in name]
    ranked = [feature for feature, own in edges.items() if len(own) > 2]
    return {
        "n_landmarks": n_landmarks,
        "values": [*edges, *scores],
        "ranked": ranked,
        "bin_edges": [edges[feature].tolist() for feature in ranked],
        "missing": list(profile.with_missing),
        "levels": levels,
    }


def _tokens(bag: int, first_feature: int, profile: Profile) -> Spec:
    width = 2 * recipe.READER["hidden_size"]
    return {
        "kind": "tokens",
        "features": list(range(first_feature, first_feature + width)),
        "tokens": [profile.bag_features[bag]] * width,
        "bag": bag,
        "lstm": dict(recipe.READER),
    }


def _linears(job: Job, profile: Profile) -> list[Spec]:
    """List the sparse path and the topics if the table has a use for them, and the dense path."""
    width, sizes, n_rows = job.target.n_outputs, profile.level_sizes, len(job.targets)
    constant: Spec = {"kind": "constant"}
    numbers = [index for index in profile.scaled if index != profile.time]  # time has its own line
    levels = {"kind": "levels", "first_code": profile.first_code}
    bags = [
        {"kind": "ngrams" if bag in profile.ngram_bags else "cells", "bag": bag}
        for bag in range(len(profile.bag_sizes))
        if bag not in profile.vocab_sizes
    ]
    vectors = [{"kind": "vector", "features": dims} for dims in profile.vectors]
    has_many_levels = max(sizes.values(), default=0) > MANY_LEVELS
    linears = []
    if bags or vectors or has_many_levels:
        pairs = _pairs(sizes)[: _limits.PAIR_WEIGHTS // (width * n_rows)]
        free = [index for index in numbers if index not in profile.signs]  # the networks read this
        terms = [
            constant,
            {"kind": "numbers", "features": free},
            levels | {"features": sorted({*profile.categories, *sizes})},
        ]
        terms += [{"kind": "pairs", "pairs": pairs, "first_code": profile.first_code}] * bool(pairs)
        pools = has_many_levels or bool(vectors)
        linears.append(_linear(width, terms + vectors + bags, "sparse", "score", pools))
    if bags:
        n_topics = min(recipe.TOPICS_PER_DIMENSION * job.plan.auto["embed_dim"], _limits.TOPICS)
        linears.append(_linear(n_topics, bags, None, "topic"))

    few = [feature for feature, size in sizes.items() if size <= MANY_LEVELS]
    cells: list[Spec] = [bag for bag in bags if bag["kind"] == "cells"]
    n_inputs = len(profile.scaled) + sum(map(sizes.__getitem__, few))
    n_inputs += sum(profile.bag_sizes[term["bag"]] for term in cells)
    n_inputs += sum(map(len, profile.vectors))
    # Only validation can tell whether a straight line suits the table.
    if n_inputs and job.plan.is_validated and recipe.is_small(n_rows, n_inputs, width):
        signs = [profile.signs.get(index, 0) for index in numbers if profile.signs]
        terms = [constant, {"kind": "numbers", "features": numbers, "signs": signs}, *vectors]
        linears.append(_linear(width, [*terms, levels | {"features": few}, *cells], "dense", None))
    return linears


def _linear(
    width: int, terms: list[Spec], solver: str | None, inputs: str | None, pools: bool = False
) -> Spec:
    used = [dict(term) for term in terms if term.get("features", True)]
    return {
        "width": width,
        "terms": used,
        "solver": solver,
        "inputs": inputs,
        "pools_columns": pools,
        "n_folds": count_folds(width) if solver == "sparse" else 0,
    }


def _pairs(sizes: dict[int, int]) -> list[list[int]]:
    """Pair each column of many levels with those of fewer, the largest pairs first."""
    largest = sorted(sizes, key=lambda feature: -sizes[feature])[: recipe.MAX_PAIRED_COLUMNS]
    pairs = [[a, b] for a, b in combinations(largest, 2) if sizes[a] > MANY_LEVELS and sizes[b] > 1]
    return sorted(pairs, key=lambda pair: -sizes[pair[0]] * sizes[pair[1]])


def variants(params: TableParameters, n_rows: int, n_outputs: int) -> list[recipe.Variant]:
    """List the networks to train. Those that explicit parameters make alike are trained once."""
    found: dict[recipe.Variant, recipe.Variant] = {}
    for variant in recipe.variants(params.effort, n_rows, n_outputs):
        own = under(params, variant)
        waves = own.frequency_scale if own.embedding == "periodic" else 0
        found.setdefault(replace(own, frequency_scale=waves), variant)
    return list(found.values())


def under(params: TableParameters, variant: recipe.Variant) -> recipe.Variant:
    """Let the explicit parameters replace the variant's values."""
    given = {field.name: getattr(params, field.name, "auto") for field in fields(variant)}
    explicit: Spec = {n: v for n, v in given.items() if not (isinstance(v, str) and v == "auto")}
    if "hidden_layer_sizes" in explicit:
        explicit["hidden_layer_sizes"] = tuple(np.atleast_1d(params.hidden_layer_sizes).tolist())
    if params.backbone == "transformer":
        explicit.setdefault("embed_dim", recipe.TOKEN_SIZE)
    return replace(variant, **explicit)


def training_spec(params: TableParameters, variant: recipe.Variant, auto: AutoParams) -> Spec:
    """Say how a network is trained, with a factor on the first network's learning rate."""
    own = under(params, variant)
    rate = recipe.LEARNING_RATES[own.optimizer] / auto["learning_rate"]
    return {
        "optimizer": own.optimizer,
        "rate": rate if params.learning_rate == "auto" else 1.0,
    }
