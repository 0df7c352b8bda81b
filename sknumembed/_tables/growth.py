"""Make room in an ensemble for what new rows bring: levels, n-grams, gaps and wider ranges."""

import copy

import numpy as np

from sknumembed._fit.plan import Job
from sknumembed._paths.base import Profile, extended_edges
from sknumembed._paths.network.blocks import BlockConfig
from sknumembed._paths.network.recipe import LEARNING_RATES
from sknumembed._tables import recipe
from sknumembed._tables.ensemble import TableConfig, TableEnsemble, TrainingConfig
from sknumembed._tables.layout import with_parameters
from sknumembed._tables.parameters import TableParameters
from sknumembed.encoding._categories import MANY_LEVELS


def grown_config(
    config: TableConfig, params: TableParameters, job: Job, profile: Profile
) -> TableConfig:
    """Fill in the sizes that can grow, and follow the present parameters."""
    config = copy.deepcopy(config)
    config.training, config.legacy = [], {}  # new rows outdate an older file's stored answers
    for term in (term for linear in config.linears for term in linear.terms):
        if term.kind == "levels":
            term.n_codes = len(profile.level_counts)
        if term.bag >= 0:
            term.n_ids = profile.bag_sizes[term.bag]
    for network, default in zip(config.networks, config.variants, strict=True):
        own, blocks = with_parameters(default, params), network.blocks
        rate = LEARNING_RATES[own.optimizer] / job.plan.auto["learning_rate"]
        rate = rate if params.learning_rate == "auto" else 1.0
        config.training.append(TrainingConfig(own.optimizer, rate))
        network.dropout = float(own.dropout)
        for block in (block for block in blocks.values() if block.unknown_codes):
            wanted = [code for f in block.features for code in _embedded_codes(profile, f)]
            block.embedded_codes += np.setdiff1d(wanted, block.embedded_codes).tolist()
            block.n_codes = len(profile.level_counts)
        for bag, size in profile.vocab_sizes.items():
            blocks[f"tokens{bag}"].vocab_size = size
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
        if block.bin_edges:
            block.bin_edges = extended_edges(block.bin_edges, block.features, edges)
        elif block.limits:
            wider = extended_edges(block.limits, block.features, edges)
            block.limits = [[own[0], own[-1]] for own in wider]
    if config == ensemble.config:
        return ensemble
    extended = copy.deepcopy(ensemble)
    for network, own in zip(extended.networks, config.networks, strict=True):
        for name, block in own.blocks.items():
            if block.bin_edges:
                network.blocks[name].extend(block.bin_edges)
    wider_ensemble = TableEnsemble(config, ensemble.generator)
    wider_ensemble.adopt(extended)
    return wider_ensemble
