"""A table's ensemble as a function whose arguments each belong to one player of a Shapley game.

The players are the user's columns, and in a wide table also the bag of cells. Rows are given as
the columns of `described`, in which a bag is represented by its sums.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sknumembed._limits import ROW_MULTIPLE
from sknumembed._paths.linear.terms import Cells, Linear
from sknumembed._tables.model import TableModel
from sknumembed._tables.summary import described_origins


class Players:
    """Numbers the players, and tells which one each feature and each bag belongs to."""

    def __init__(self, model: TableModel) -> None:
        owners = [feature.column for feature in model.features()]
        owners += model.selection.bag_owners(model.encoder)
        self.columns, numbers = np.unique(owners, return_inverse=True)  # -1 is the bag of cells
        self.of_origin = torch.from_numpy(numbers)
        self.origins = torch.from_numpy(described_origins(model.network))

    def __len__(self) -> int:
        return len(self.columns)

    def add_up(self, values: Tensor, origins: Tensor) -> Tensor:
        """Map (inputs, ...) from those `origins` to (players, ...)."""
        sums = values.new_zeros(len(self), *values.shape[1:])
        return sums.index_add_(0, self.of_origin[origins], values)


class NetworkValue:
    """What one path adds to the outputs, as a function of its embedded inputs.

    Unlike codes of levels, embedded inputs can be averaged and interpolated. A score that pools
    several features is split into a share for each, and the shares are added up again on the way
    in.
    """

    def __init__(self, model: TableModel, path: str, players: Players) -> None:
        ensemble, self.players = model.network, players
        self.network = ensemble.feature_paths()[path]
        self.blend = ensemble.get_blend().weight_of(path).float()
        if path not in ensemble.network_names:  # all members share it
            self.blend = self.blend.mean(0, keepdim=True)
        self.n_members, self.n_outputs = len(self.blend), ensemble.n_outputs
        self.features = torch.tensor([feature for feature, _ in self.network.inputs])
        origins = players.origins[self.features]
        self.pooled = (origins < 0).nonzero().squeeze(1)
        pooling = (linear for linear in ensemble.linears if linear.pools_columns)
        self.pooling = next(pooling, None) if len(self.pooled) else None
        self.pooled_features = _features_of(self.pooling) if self.pooling else origins[:0]
        shares = self.pooled_features.repeat_interleave(len(self.pooled))
        self.origins = torch.cat([origins.clamp(min=0), shares])
        self.values_per_row = self.n_members * (self.network.values_per_row + len(self.origins))

    def inputs(self, rows: Tensor) -> Tensor:
        """Return (members, inputs, rows)."""
        embedded: Tensor = self.network.embed(self.network.prepare(rows)[None])
        if not self.pooling:
            return embedded
        linear = self.pooling
        embedded[:, self.pooled] = (intercept(linear) - linear.center[-linear.width :])[:, None]
        shares = feature_shares(linear, rows).flatten(0, 1).expand(self.n_members, -1, -1)
        return torch.cat([embedded, shares], dim=1)

    def __call__(self, inputs: Tensor) -> Tensor:
        """Map (members, inputs, rows) to (outputs, rows)."""
        n_rows = inputs.shape[2]
        if n_rows % ROW_MULTIPLE:
            inputs = functional.pad(inputs, (0, -n_rows % ROW_MULTIPLE))
        if self.pooling:
            inputs, shares = inputs.tensor_split([len(self.features)], dim=1)
            pooled = shares.unflatten(1, (-1, len(self.pooled))).sum(1)
            inputs = inputs.index_add(1, self.pooled, pooled)
        outputs: Tensor = self.network.outputs(inputs)[..., :n_rows]
        return (outputs * self.blend[:, None, None]).mean(0)


def linear_values(model: TableModel, players: Players, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the linear paths' part of the outputs: (players, outputs, rows), and a constant."""
    ensemble = model.network
    paths, blend = ensemble.linears.paths, ensemble.get_blend().mean_of_members()
    values = torch.zeros(len(players), ensemble.n_outputs, len(rows), dtype=torch.float64)
    constant = blend.offsets
    start = rows.shape[1] - sum(linear.width * len(linear.bags) for linear in paths.values())
    for name, linear in paths.items():
        weight = blend.weight_of(name)
        of_bags = rows[:, start : start + linear.width * len(linear.bags)]
        of_bags = of_bags.T.reshape(len(linear.bags), linear.width, len(rows))
        bags = torch.tensor(linear.bags, dtype=torch.int64) + ensemble.n_features
        shares = torch.cat([feature_shares(linear, rows), of_bags]).double()
        values += weight * players.add_up(shares, torch.cat([_features_of(linear), bags]))
        constant, start = constant + weight * intercept(linear), start + of_bags[..., 0].numel()
    return values, constant


def intercept(linear: Linear) -> Tensor:
    weight: Tensor = linear.terms[0].table.weight[0]
    return weight


def feature_shares(linear: Linear, rows: Tensor) -> Tensor:
    """Return what each of `_features_of` adds to a linear model, (features, width, rows)."""
    features = _features_of(linear)
    shares = rows.new_zeros(len(features), linear.width, len(rows))
    for term in linear.terms[1:]:
        if not isinstance(term, Cells):
            ids, _, weights = term.lookup(rows, [])
            slots = (term.table.weight[ids] * weights[..., None]).permute(1, 2, 0)
            shares.index_add_(0, torch.searchsorted(features, torch.tensor(term.features)), slots)
    return shares


def _features_of(linear: Linear) -> Tensor:
    features = {feature for term in linear.terms for feature in term.features}
    return torch.tensor(sorted(features), dtype=torch.int64)
