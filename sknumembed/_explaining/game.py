"""A table's network as a game, whose players are the user's columns."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sknumembed import _limits
from sknumembed._explaining.linear import LinearShares
from sknumembed._tables.batches import ROW_MULTIPLE
from sknumembed._tables.columns import Embedded
from sknumembed._tables.model import TableModel
from sknumembed._tables.summary import leaders


class Position(NamedTuple):
    """Rows, as numbers that each belong to one player and that may be averaged."""

    inputs: Tensor  # of the backbone: (members, inputs, rows)
    scores: Tensor  # of the linear model: (scores, terms, rows)


class TableGame:
    """A source is a feature or one output of a bag. Each input and term comes from one source.

    In a wide, sparse table the players are the kept columns and then the bag of all cells.
    """

    def __init__(self, model: TableModel) -> None:
        self.network = network = model.network
        spec, linear = network.spec.columns, network.linear
        self.n_features = n_features = network.spec.n_features
        self.n_bag_outputs = linear.spec.n_bag_outputs if linear else 0
        self.has_levels = bool(linear and linear.spec.has_many_levels)
        owners, bag_owners = [c for c, _ in model.sources()], spec.derived[: self.n_bag_outputs]
        if model.kept:
            owners, bag_owners = list(range(n_features)), [n_features] * self.n_bag_outputs
        source_owners = torch.tensor(owners + bag_owners)
        self.n_players = int(source_owners.max()) + 1

        of_bags = np.arange(self.n_bag_outputs) + n_features
        vectors = [np.repeat(c, spec.embed_dim) for c in (spec.embedded, spec.categorical)]
        scored = linear.spec.numeric + linear.spec.categorical if linear else []
        of_levels = np.repeat(scored, linear.spec.n_scores * self.has_levels if linear else 0)
        parts: list = [spec.direct, *vectors, of_bags, of_levels, spec.flagged]
        self.sizes = [len(part) for part in parts]
        self.bag_inputs = slice(sum(self.sizes[:3]), sum(self.sizes[:4]))
        sources = leaders(network.spec)[np.concatenate(parts).astype(np.int64)]
        self.input_sources = torch.from_numpy(sources)
        self.input_owners = source_owners[self.input_sources]

        terms: list[int] = []
        self.head = torch.zeros(network.spec.n_outputs, 0, dtype=torch.float64)
        if linear and network.linear_head:
            self.shares = LinearShares(model)
            width = linear.spec.n_scores + linear.spec.n_topics
            terms = scored + of_bags[::width].tolist()
            weights = network.linear_head.weight.detach() * network.mix[:, 1, None, None]
            self.head = weights.mean(0) * linear.standard[1, -linear.spec.n_scores :]
        self.term_owners = source_owners[torch.tensor(terms, dtype=torch.int64)]
        values_per_row = network.n_members * (network.spec.values_per_row + sum(self.sizes))
        self.block_size = max(1, _limits.EXPLAINED_VALUES // values_per_row)

    def position(self, sources: Tensor) -> Position:
        """Embed (rows, sources)."""
        network, linear = self.network, self.network.linear
        features, bags = sources[:, : self.n_features], sources[:, self.n_features :]
        derived, scores = bags, sources.new_zeros(len(sources), 0, 0)
        if linear:
            levels, (centre, scale) = self.shares.of_levels(features), linear.standard
            n, n_scores = self.n_bag_outputs, linear.spec.n_scores
            raw = bags / scale[:n].masked_fill(scale[:n] == 0, 1) + centre[:n]
            texts = raw.view(len(raw), len(linear.spec.bag_sizes), n_scores + linear.spec.n_topics)
            numbers = self.shares.of_numbers(features)
            scores = torch.cat([numbers, levels, texts[..., :n_scores]], 1)
            if self.has_levels:
                own = slice(n, n + n_scores)
                others, offset = (
                    torch.cat([numbers, levels], 1),
                    linear.weights()[0][-1] - centre[own],
                )
                standard = (others + offset / others.shape[1]) * scale[own]
                derived = torch.cat([bags, standard.flatten(1)], 1)
        embedded = network.columns(network.columns.prepare(features)[None], derived.T[None])
        return Position(embedded.joined(), scores.permute(2, 1, 0))

    def backbone(self, inputs: Tensor) -> Tensor:
        """Map (members, inputs, rows) to the backbone's part of the outputs, (outputs, rows)."""
        n_rows, dim = inputs.shape[2], self.network.spec.columns.embed_dim
        if n_rows % ROW_MULTIPLE:
            inputs = functional.pad(inputs, (0, -n_rows % ROW_MULTIPLE))
        direct, numeric, categorical, derived, levels, flags = inputs.split(self.sizes, 1)
        if self.has_levels:
            derived = torch.cat([derived, levels.unflatten(1, (-1, self.head.shape[1])).sum(1)], 1)
        numeric, categorical = (
            part.unflatten(1, (part.shape[1] // dim, dim)) for part in (numeric, categorical)
        )
        outputs = self.network.backbone(Embedded(direct, numeric, categorical, derived, flags))
        return (outputs[..., :n_rows] * self.network.mix[:, 0, None, None].float()).mean(0)

    def linear_values(self, scores: Tensor) -> Tensor:
        """Map (scores, terms, rows) to their part of the outputs, (players, outputs, rows)."""
        terms = torch.einsum("os,str->tor", self.head, scores.double())
        return terms.new_zeros(self.n_players, *terms.shape[1:]).index_add_(
            0, self.term_owners, terms
        )
