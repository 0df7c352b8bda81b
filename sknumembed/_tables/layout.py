"""Decide which blocks and terms read each feature, and make room for what new rows bring."""

import copy
from collections.abc import Collection
from dataclasses import fields, replace
from itertools import combinations
from typing import Any

import numpy as np

from sknumembed import _limits
from sknumembed._fit.plan import Job
from sknumembed._paths import PATHS
from sknumembed._paths.base import DerivedFeature, Profile, extended_edges
from sknumembed._paths.factors.recipe import EMBED_DIM
from sknumembed._paths.linear.recipe import count_folds, is_affordable, is_small
from sknumembed._paths.linear.terms import LinearConfig, TermConfig
from sknumembed._paths.network.backbones import NetworkConfig
from sknumembed._paths.network.configs import (
    BinsConfig,
    BlockConfig,
    CodesConfig,
    DerivedConfig,
    EmbeddedConfig,
    PeriodicConfig,
    TokensConfig,
    ValuesConfig,
    VectorsConfig,
)
from sknumembed._paths.network.recipe import LEARNING_RATES
from sknumembed._tables import recipe
from sknumembed._tables.ensemble import TableConfig, TableEnsemble, TrainingConfig
from sknumembed._tables.parameters import TableParameters
from sknumembed._tables.recipe import NetworkRecipe
from sknumembed.encoding._categories import MANY_LEVELS


def first_config(
    params: TableParameters, job: Job, profile: Profile, omitted: Collection[str]
) -> TableConfig:
    """Lay out a new ensemble without the `omitted` paths. `grown_config` fills in the sizes."""
    n_outputs, n_features = job.target.n_outputs, profile.n_features
    recipes = distinct_recipes(params, n_outputs)
    n_members = len(job.plan.split.is_held)
    config = TableConfig(n_members, n_outputs, n_features, _linears(job, profile), recipes)
    for name, kind in PATHS.items():
        derived = config.derived_features()
        if name not in omitted and (own := kind.configure(params, profile, derived, job)):
            config.paths[name] = own
    derived = config.derived_features()
    for own in recipes:
        network = _network(params, with_parameters(own, params), job, profile, derived)
        config.networks.append(network)
        for bag in profile.vocab_sizes:
            first = n_features + len(config.derived_features())
            features = list(range(first, first + recipe.READER.width))
            tokens = [profile.bag_features[bag]] * len(features)
            block = TokensConfig("tokens", features, tokens, bag, recipe.READER)
            network.blocks[f"tokens{bag}"] = block
    return config


def distinct_recipes(params: TableParameters, n_outputs: int) -> list[NetworkRecipe]:
    """List the networks to train. Those that explicit parameters make alike are trained once."""
    found: dict[NetworkRecipe, NetworkRecipe] = {}
    for default in recipe.network_recipes(params.effort, n_outputs):
        own = with_parameters(default, params)
        waves = own.frequency_scale if own.embedding == "periodic" else 0
        found.setdefault(replace(own, frequency_scale=waves), default)
    return list(found.values())


def with_parameters(default: NetworkRecipe, params: TableParameters) -> NetworkRecipe:
    """Let the explicit parameters replace the recipe's values."""
    given = {field.name: getattr(params, field.name) for field in fields(default)}
    explicit = {name: v for name, v in given.items() if not (isinstance(v, str) and v == "auto")}
    if "hidden_layer_sizes" in explicit:
        explicit["hidden_layer_sizes"] = tuple(np.atleast_1d(params.hidden_layer_sizes).tolist())
    if params.backbone == "transformer":
        explicit.setdefault("embed_dim", recipe.TOKEN_SIZE)
    return replace(default, **explicit)


def _network(
    params: TableParameters,
    own: NetworkRecipe,
    job: Job,
    profile: Profile,
    derived: list[DerivedFeature],
) -> NetworkConfig:
    embedding, embed_dim, edges = own.embedding, int(own.embed_dim), profile.edges
    # Constrained features and the time always get bins: only those can be made monotone, and only
    # they stay constant past the last time.
    rising = [index for index in profile.signs if len(edges[index]) > 2 - (index == profile.time)]
    timed = [i for i in edges if i == profile.time and i not in rising and len(edges[i]) > 1]
    direct = [index for index in edges if index != profile.time or len(edges[index]) < 2]
    free, embedded = [index for index in direct if index not in profile.signs], []
    if embedding == "linear":
        direct, embedded = sorted(set(direct) - set(free)), free
    elif embedding is not None:  # a feature with only two values needs no embedding
        rich = [index for index in free if len(edges[index]) > 2]
        rich.sort(key=lambda index: -profile.relevance.get(index, 0))
        embedded = sorted(rich[: recipe.EMBEDDED_COLUMNS])

    def binned(kind: str, features: list[int]) -> BlockConfig:
        bin_edges = [edges[index].tolist() for index in features]
        return BinsConfig(kind, features, embed_dim, bin_edges)

    def coded(kind: str, features: list[int], size: int) -> BlockConfig:
        unknown = [profile.categories[feature].unknown_code for feature in features]
        return CodesConfig(kind, features, size, unknown)

    many = [f for f, column in profile.categories.items() if len(column.codes) > MANY_LEVELS]
    many_dim = max(embed_dim, EMBED_DIM) if params.embed_dim == "auto" else embed_dim
    numeric: BlockConfig = EmbeddedConfig(str(embedding), embedded, embed_dim)
    if embedding == "piecewise_linear":
        numeric = binned(embedding, embedded)
    elif embedding == "periodic":
        limits = [profile.ranges[index] for index in embedded if profile.ranges]
        waves = float(own.frequency_scale), recipe.N_FREQUENCIES
        numeric = PeriodicConfig(embedding, embedded, embed_dim, *waves, limits)
    # One wild extrapolation can dominate a squared error, and the bins cover the tails anyway.
    bounded = bool(profile.ranges) and not job.target.is_discrete
    bounded &= params.embedding in ("auto", "piecewise_linear", "periodic") and bool(params.scaling)
    token_of_origin = [*range(profile.n_features), *profile.bag_features, -1]
    blocks = {
        "value": ValuesConfig("value", direct, bounded=bounded),
        "numeric": numeric,
        "rising": binned("rising", rising),
        "time": binned("piecewise_linear", timed),
        "codes": coded("codes", [f for f in profile.categories if f not in many], embed_dim),
        "many_codes": coded("shrunk_codes", many, many_dim),
        "vectors": VectorsConfig(
            "vectors",
            [feature for dims in profile.vectors for feature in dims],
            gains=[recipe.vector_gain(len(dims)) for dims in profile.vectors for _ in dims],
        ),
        "derived": DerivedConfig(
            "derived",
            [feature.place for feature in derived],
            tokens=[token_of_origin[feature.origin] for feature in derived],
        ),
    }
    is_mlp = params.backbone == "mlp" and len(own.hidden_layer_sizes) > 0
    return NetworkConfig(
        kind=params.backbone,
        blocks={name: block for name, block in blocks.items() if block.features},
        hidden_layer_sizes=list(own.hidden_layer_sizes),
        activation=params.activation,
        signs=[list(pair) for pair in profile.signs.items()],
        embed_dim=embed_dim,
        is_gated=is_mlp and own.optimizer != "sgd",  # plain gradients let idle inputs fade anyway
    )


def _linears(job: Job, profile: Profile) -> list[LinearConfig]:
    """List the sparse path and the topics if the table has a use for them, and the dense path."""
    width, sizes, n_rows = job.target.n_outputs, profile.level_sizes, len(job.targets)
    # a forecast fits its own trend
    numbers = [index for index in profile.scaled if index != profile.time]
    bags = [
        TermConfig("ngrams" if bag in profile.ngram_bags else "cells", bag=bag)
        for bag in range(len(profile.bag_sizes))
        if bag not in profile.vocab_sizes
    ]
    constant, vectors = TermConfig("constant"), [TermConfig("vector", d) for d in profile.vectors]

    def over(kind: str, features: list[int], **options: Any) -> list[TermConfig]:
        term = TermConfig(kind, features, first_code=profile.first_code, **options)
        return [term] if features else []

    # In a stream, any column may come to have many levels.
    has_many_levels = any(size > MANY_LEVELS or job.plan.mode.is_stream for size in sizes.values())
    linears = []
    if bags or vectors or has_many_levels:
        pairs = _pairs(sizes)[: _limits.PAIR_WEIGHTS // (width * n_rows)]
        terms = [
            constant,
            # The networks read this path's scores, so constrained features must stay out of it.
            *over("numbers", [index for index in numbers if index not in profile.signs]),
            *over("levels", sorted({*profile.categories, *sizes})),
            *over("pairs", [first for first, _ in pairs], pairs=pairs),
            *vectors,
            *bags,
        ]
        pools = (has_many_levels and not _is_one_level(job, profile)) or bool(vectors)
        inputs = "score" if pools or bags else None
        n_folds = count_folds(width)
        linears.append(LinearConfig("sparse", width, terms, "sparse", inputs, pools, n_folds))
    if bags:
        n_topics = min(recipe.TOPICS_PER_DIMENSION * job.plan.auto["embed_dim"], _limits.TOPICS)
        linears.append(LinearConfig("topics", n_topics, bags, None, "topic"))

    few = [feature for feature, size in sizes.items() if size <= MANY_LEVELS]
    cells = [term for term in bags if term.kind == "cells"]
    n_inputs = len(profile.scaled) + sum(map(sizes.__getitem__, few))
    n_inputs += sum(profile.bag_sizes[term.bag] for term in cells)
    n_inputs += sum(map(len, profile.vectors))
    # With few rows for each class, the networks read a vector worse than the dense path does.
    is_needed = bool(vectors) and n_rows < recipe.FEW_ROWS_PER_CLASS * width
    is_cheap = (is_affordable if is_needed else is_small)(n_rows, n_inputs, width)
    # The dense path is added only where validation can weigh it.
    if n_inputs and job.plan.is_validated and is_cheap:
        signs = [profile.signs.get(index, 0) for index in numbers if profile.signs]
        terms = [constant, *over("numbers", numbers, signs=signs), *vectors, *over("levels", few)]
        linears.append(LinearConfig("dense", width, terms + cells, "dense", is_optional=True))
    return linears


def _is_one_level(job: Job, profile: Profile) -> bool:
    """Tell whether a row's input is hardly more than one level, which has a vector of its own.

    The networks then get no score. From how a fold's score differs from the others' they could
    tell that fold's own targets, and validation would trust them too much.
    """
    n_inputs = job.sample.n_inputs
    is_decided = n_inputs <= recipe.INPUTS_PER_LEVEL * max(profile.level_sizes.values())
    return profile.n_features == 1 or (
        is_decided and len(job.y) >= recipe.MIN_EMBEDDED_ROWS * n_inputs
    )


def _pairs(sizes: dict[int, int]) -> list[list[int]]:
    """Pair each column of many levels with those of fewer, the largest pairs first."""
    largest = sorted(sizes, key=lambda feature: -sizes[feature])[: recipe.MAX_PAIRED_COLUMNS]
    pairs = [[a, b] for a, b in combinations(largest, 2) if sizes[a] > MANY_LEVELS and sizes[b] > 1]
    return sorted(pairs, key=lambda pair: -sizes[pair[0]] * sizes[pair[1]])


def grown_config(
    config: TableConfig, params: TableParameters, job: Job, profile: Profile
) -> TableConfig:
    """Fill in the sizes that can grow, and follow the present parameters."""
    config = copy.deepcopy(config)
    config.training = []
    config.legacy.pop("recall", None)  # new rows outdate an older file's stored answers
    config.paths = {n: PATHS[n].grown_config(own, profile) for n, own in config.paths.items()}
    for term in (term for linear in config.linears for term in linear.terms):
        if term.kind == "levels":
            term.n_codes = len(profile.level_counts)
        if term.bag >= 0:
            term.n_ids = profile.bag_sizes[term.bag]
    for network, default in zip(config.networks, config.recipes, strict=True):
        own, blocks = with_parameters(default, params), network.blocks
        rate = LEARNING_RATES[own.optimizer] / LEARNING_RATES[job.plan.auto["optimizer"]]
        rate = rate if params.learning_rate == "auto" else 1.0
        config.training.append(TrainingConfig(own.optimizer, rate))
        network.dropout = float(own.dropout)
        for block in blocks.values():
            if isinstance(block, CodesConfig):
                wanted = [code for f in block.features for code in _embedded_codes(profile, f)]
                block.embedded_codes += np.setdiff1d(wanted, block.embedded_codes).tolist()
                block.n_codes = len(profile.level_counts)
            elif isinstance(block, TokensConfig):
                block.vocab_size = profile.vocab_sizes[block.bag]
        if profile.with_missing:  # this block comes last, so the others keep their places
            flagged = blocks.setdefault("missing", BlockConfig("missing", [])).features
            flagged += sorted(set(profile.with_missing) - set(flagged))
    return config


def _embedded_codes(profile: Profile, feature: int) -> list[int]:
    """List a column's unknown code, and its levels that have enough rows for a vector."""
    column = profile.categories[feature]
    needed = recipe.MIN_EMBEDDED_ROWS * (len(column.codes) > MANY_LEVELS)
    codes = np.array(column.codes, np.int64)
    return [column.unknown_code, *codes[profile.level_counts[codes] >= needed].tolist()]


def with_wider_ranges(ensemble: TableEnsemble, edges: dict[int, np.ndarray]) -> TableEnsemble:
    """Add each feature's new `edges` that lie outside its bins, in a copy if there are any."""
    config = copy.deepcopy(ensemble.config)
    config.paths = {name: getattr(ensemble, name).with_wider_ranges(edges) for name in config.paths}
    for block in (block for network in config.networks for block in network.blocks.values()):
        if isinstance(block, BinsConfig):
            block.bin_edges = extended_edges(block.bin_edges, block.features, edges)
        elif isinstance(block, PeriodicConfig) and block.limits:
            wider = extended_edges(block.limits, block.features, edges)
            block.limits = [[own[0], own[-1]] for own in wider]
    if config == ensemble.config:
        return ensemble
    extended = copy.deepcopy(ensemble)
    for network, own in zip(extended.networks, config.networks, strict=True):
        for name, block in own.blocks.items():
            if isinstance(block, BinsConfig):
                network.blocks[name].extend(block.bin_edges)
    wider_ensemble = TableEnsemble(config, ensemble.generator)
    wider_ensemble.adopt(extended)
    return wider_ensemble
