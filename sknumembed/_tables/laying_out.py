"""The second stage of a table's fit: build an ensemble for its features, or let one grow."""

import copy
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed._fit.plan import Job
from sknumembed._fit.stages import Reading
from sknumembed._paths.base import PathInputs, Profile
from sknumembed._paths.linear.paths import learn_topics
from sknumembed._paths.linear.terms import Cells, NumberColumns, Pairs
from sknumembed._paths.network.blocks import ShrunkCodes
from sknumembed._tables import recipe
from sknumembed._tables.batches import scaled_features
from sknumembed._tables.ensemble import TableConfig, TableEnsemble
from sknumembed._tables.features import FeatureSelection
from sknumembed._tables.layout import (
    first_config,
    grown_config,
    with_wider_ranges,
)
from sknumembed._tables.model import Columns, TableModel, TablePredictor
from sknumembed._tables.parameters import TableParameters
from sknumembed._tables.profile import measure_relevance, profile_features
from sknumembed._tables.solving import TableLayout
from sknumembed._targets.correction import output_units
from sknumembed._training.network import grown
from sknumembed.encoding._encoded import EncodedTable
from sknumembed.encoding._features import CODES, Role
from sknumembed.encoding._scaling import Scaler
from sknumembed.encoding._sources import Sources


@dataclass(frozen=True)
class TableReading(Reading):
    """The encoded training rows, and how their columns are read."""

    params: TableParameters
    columns: Columns
    selection: FeatureSelection
    earlier: TableModel | None

    def lay_out(self, job: Job[EncodedTable]) -> TableLayout:
        params, earlier, order = self.params, self.earlier, job.sample.order
        encoder, roles, baseline = self.columns.encoder, self.columns.roles, self.columns.baseline
        if params.backbone == "transformer" and not np.size(params.hidden_layer_sizes):
            raise ValueError("The Transformer needs one or more hidden_layer_sizes, one per block.")
        selection = self.selection.with_scales(job.encoded.matrix, job.sample.sources)
        selection = selection.with_ranks(encoder, list(roles.constrained))
        encoded = selection.apply(job.encoded)
        scaler, profile = self._profile(selection, encoded, job)
        features = scaled_features(encoded.matrix, order, scaler)
        if len(profile.edges) > recipe.EMBEDDED_COLUMNS and not earlier:
            profile.relevance = measure_relevance(features, profile.edges, job)
        inputs = PathInputs(features, [bag[order] for bag in encoded.bags])

        network = earlier.network if earlier else None
        if network and job.plan.mode.has_all_rows:
            network = with_wider_ranges(network, profile.edges)
        config = network.config if network else first_config(params, job, profile, omitted=())
        config = grown_config(config, params, job, profile)
        pairs = None if earlier else shared_pairs(config, features, job.sample.sources.take(order))
        network = _with_level_counts(grown(network, TableEnsemble, config, job.generator), profile)
        learn_without_target(network, inputs.bags, scaler, pairs)

        def without(ensemble: TableEnsemble, omitted: Collection[str]) -> TableEnsemble:
            config = grown_config(first_config(params, job, profile, omitted), params, job, profile)
            smaller = TableEnsemble(replace(config, linears=ensemble.config.linears), job.generator)
            smaller.linears = ensemble.linears
            for name, own in config.paths.items():
                if own == ensemble.config.paths[name]:
                    setattr(smaller, name, getattr(ensemble, name))  # it may be solved already
            return _with_level_counts(smaller, profile)

        baseline = baseline and replace(baseline, units=output_units(job.target))
        parts = selection, scaler, network, profile.level_counts
        model = TablePredictor(encoder, roles, baseline, *parts)
        summary = earlier.summary if earlier and job.plan.mode.adds_rows else None
        return TableLayout(model, inputs, summary, without)

    def _profile(
        self, selection: FeatureSelection, encoded: EncodedTable, job: Job
    ) -> tuple[Scaler, Profile]:
        """Fit the scaler to the selected features, and describe them."""
        encoder, roles, earlier = self.columns.encoder, self.columns.roles, self.earlier
        if earlier:
            scaler = copy.deepcopy(earlier.scaler)
        else:
            special = roles.columns
            is_scaled = [
                feature.role not in CODES
                and feature.role is not Role.DIMENSION
                and (bool(self.params.scaling) or feature.column in special)
                for feature in selection.features(encoder)
            ]
            scaler = Scaler.unfitted(np.array(is_scaled))
        parts = encoder, selection, roles, scaler
        profile = profile_features(encoded, job.sample, *parts, job.plan.auto["n_bins"])
        if not job.plan.mode.is_stream:
            profile.ranges = {
                f: [*own[:1].tolist(), *own[-1:].tolist()] for f, own in profile.edges.items()
            }
        if earlier:  # a whole warm start may bring the earlier rows again
            counts = np.pad(earlier.level_counts, (0, encoder.n_codes - len(earlier.level_counts)))
            combine = np.add if job.plan.mode.adds_rows else np.maximum
            profile.level_counts = combine(profile.level_counts, counts)
        return scaler, profile


def _with_level_counts(ensemble: TableEnsemble, profile: Profile) -> TableEnsemble:
    for block in (module for module in ensemble.modules() if isinstance(module, ShrunkCodes)):
        block.count_rows(torch.from_numpy(profile.level_counts))
    return ensemble


def shared_pairs(config: TableConfig, features: Tensor, sources: Sources) -> np.ndarray:
    """Return the keys of the pairs of levels that sources share, and size a new config for them."""
    keys = np.empty(0)
    for term in (term for linear in config.linears for term in linear.terms):
        if term.kind == "pairs":
            of_rows = Pairs(1, term).keys_of(features).numpy()
            keys = sources.for_combinations().shared_values(of_rows)
            term.n_keys = len(keys)
    return keys


def learn_without_target(
    ensemble: TableEnsemble,
    bags: list[sparse.csr_array],
    scaler: Scaler,
    pair_keys: np.ndarray | None,
) -> None:
    """Fit the linear models' parts that need no target: ranges, pairs of levels, and topics.

    Only a new ensemble has `pair_keys`. An older one keeps its pairs and its topics.
    """
    for linear in ensemble.linears:
        for term in linear.terms:
            if isinstance(term, NumberColumns) and linear.solver:
                _learn_unscaling(term, scaler)
            elif isinstance(term, Pairs) and pair_keys is not None:
                term.keys[1:] = torch.from_numpy(pair_keys)
            elif isinstance(term, Cells) and pair_keys is not None and not linear.solver:
                learn_topics(term, bags[term.bag])


def _learn_unscaling(term: NumberColumns, scaler: Scaler) -> None:
    """Let a straight line go on past the training range, by half its width on either side."""
    columns = list(term.features)
    low, high = np.nan_to_num([scaler.low[columns], scaler.high[columns]], posinf=0, neginf=0)
    with np.errstate(over="ignore"):
        ends = scaler.transform(
            np.array([low - (high / 2 - low / 2), high + (high / 2 - low / 2)]), columns
        )
    gain, offset = scaler.gain[columns], scaler.offset[columns]
    inverse = np.where(gain > 0, 1 / np.maximum(gain, 1e-30), 0)
    term.unscaling.copy_(torch.tensor(np.array([offset, inverse, *((ends - offset) * inverse)])))
