"""A table's networks, linear models and kernel, as one torch module."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from sknumembed._fit.blend import drop_path
from sknumembed._fit.recipe import MIN_SHARE
from sknumembed._paths import PATHS
from sknumembed._paths.base import FeaturePath, SolvedFeaturePath
from sknumembed._paths.linear.terms import Bag, Linear, LinearConfig, path_outputs
from sknumembed._paths.network.backbones import BACKBONES, NetworkConfig
from sknumembed._paths.network.blocks import Members, token_ids
from sknumembed._tables.recipe import NetworkRecipe
from sknumembed._training.network import Ensemble, Group
from sknumembed._training.parameters import Optimizer, OptimizerSettings


@dataclass
class TrainingConfig:
    """How one network is trained."""

    optimizer: Optimizer
    rate: float  # a factor on the first network's learning rate


@dataclass
class TableConfig:
    """The architecture of a table's ensemble."""

    n_members: int
    n_outputs: int
    n_features: int
    linears: list[LinearConfig]
    recipes: list[NetworkRecipe]  # the defaults that each network was laid out from
    networks: list[NetworkConfig] = field(default_factory=list)
    training: list[TrainingConfig] = field(default_factory=list)
    paths: dict[str, Any] = field(default_factory=dict)  # the configs of those in `PATHS`
    legacy: dict[str, Any] = field(default_factory=dict)  # what only an older file has

    def derived_features(self) -> list[tuple[int, str]]:
        """Name each derived feature, with the bag that it comes from, or -1 if it pools columns."""
        names = []
        for linear in self.linears:
            for bag in linear.bags + [-1] * linear.pools_columns if linear.inputs else []:
                names += [(bag, f"{linear.inputs}{i}") for i in range(linear.width)]
        for block in (block for network in self.networks for block in network.blocks.values()):
            if block.lstm:
                names += [(block.bag, f"lstm{i}") for i in range(block.lstm.width)] * self.n_members
        return names


class TableEnsemble(Ensemble):
    """Maps scaled features (rows, features) and bags to the members' mean output.

    The linear models run first. The other paths read the features followed by the *derived*
    features that those models give, and last the vectors of any sequences. In the blend come the
    networks, the linear paths, and then those of `config.paths`.
    """

    config: TableConfig

    def __init__(self, config: TableConfig, generator: torch.Generator) -> None:
        self.config, self.n_features = config, config.n_features
        self.n_networks = len(config.networks)
        n_paths = self.n_networks + self.n_linear_paths + len(config.paths)
        super().__init__(config.n_members, n_paths, config.n_outputs, generator)
        members = Members(self.n_members, generator)
        networks = [BACKBONES[own.kind](own, members, self.n_outputs) for own in config.networks]
        self.networks: Any = nn.ModuleList(networks)
        self.linears: Any = nn.ModuleList(map(Linear, config.linears))
        for name, kind in PATHS.items():
            own = config.paths.get(name)
            self.add_module(name, own and kind(own, self.n_outputs, generator))
        self.readers: list[Any] = [block for network in networks for block in network.readers]

    @property
    def last_share_cap(self) -> float:  # type: ignore[override]
        return min((PATHS[name].max_share for name in self.config.paths), default=1.0)

    @property
    def n_linear_paths(self) -> int:
        return sum(bool(linear.solver) for linear in self.config.linears)

    def min_shares(self) -> list[float]:
        """The sparse path cannot go, since the networks read its scores."""
        solvers = [linear.solver for linear in self.config.linears if linear.solver]
        linear = [MIN_SHARE * (solver == "dense") for solver in solvers]
        others = [path.min_share for path in self.solved_feature_paths().values()]
        return [0.0] * self.n_networks + linear + others

    def drop_unused_paths(self) -> None:
        """Spare every prediction the paths to which the blend has given no weight."""
        is_used, first = self.blend.any(0).tolist(), self.n_networks + self.n_linear_paths
        for place, name in reversed(list(enumerate(self.config.paths, first))):
            if not is_used[place]:
                del self.config.paths[name]
                setattr(self, name, None)
                drop_path(self, place)
        if self.linears and self.linears[-1].solver == "dense" and not is_used[first - 1]:
            del self.config.linears[-1], self.linears[-1]
            drop_path(self, first - 1)

    def solved_feature_paths(self) -> dict[int, SolvedFeaturePath]:
        """Return the paths of `config.paths`, by their places in the blend."""
        paths = (getattr(self, name) for name in self.config.paths)
        return dict(enumerate(paths, self.n_networks + self.n_linear_paths))

    def feature_paths(self) -> dict[int, FeaturePath]:
        """Return those and the networks, by their places in the blend."""
        return dict(enumerate(self.networks)) | self.solved_feature_paths()

    @property
    def values_per_row(self) -> int:
        """About how many activations one row gives at once, over all members."""
        return self.n_members * max(int(network.values_per_row) for network in self.networks)

    def forward(self, features: Tensor, bags: Sequence[Bag] = ()) -> Tensor:
        sums = [linear(features, bags) for linear in self.linears]
        inputs = self.with_derived(features, sums, bags)
        paths = [network(network.prepare(inputs)[None]) for network in self.networks]
        paths += [p.T.expand(self.n_members, -1, -1) for p in self.solved_outputs(sums, inputs)]
        blended = (torch.stack(paths, 1).double() * self.blend[:, :, None, None]).sum(1)
        outputs: Tensor = blended.mean(0).T + self.offsets.mean(0)
        return outputs

    def solved_outputs(self, sums: list[list[Tensor]], inputs: Tensor) -> list[Tensor]:
        """Return the outputs of all solved paths. `inputs` have the derived features."""
        others = [path(inputs) for path in self.solved_feature_paths().values()]
        return path_outputs(self.linears, sums) + others

    def with_derived(
        self, features: Tensor, sums: list[list[Tensor]], bags: Sequence[Bag] | None
    ) -> Tensor:
        """Append the derived features, given the sums of each linear model's terms.

        Without `bags` no sequence is read, and zeros stand for their vectors.
        """
        pairs = zip(self.linears, sums, strict=True)
        derived = [linear.as_inputs(own) for linear, own in pairs if linear.inputs]
        for block in self.readers:
            if bags is None:
                derived.append(features.new_zeros(len(features), len(block.index)))
            else:
                derived.append(block.read(token_ids(bags[block.bag])[None]).flatten(0, 1).T)
        return torch.cat([features, *derived], dim=1) if derived else features

    def embed(self, features: Tensor, bags: Sequence[Bag], hashes: Tensor) -> Tensor:
        """Return the inputs of the first member's first backbone, (rows, inputs).

        Their scores come from the copy of the sparse path that has not learnt the row.
        """
        sums = [linear.out_of_fold(features, bags, hashes) for linear in self.linears]
        inputs = self.with_derived(features, sums, bags)
        embedded: Tensor = self.networks[0].embed(self.networks[0].prepare(inputs)[None])
        return embedded[0].T

    def first_layers(self, features: Tensor, bags: Sequence[Bag]) -> Tensor:
        """Join the first layers of all networks and members, (rows, units)."""
        inputs = self.with_derived(features, [own(features, bags) for own in self.linears], bags)
        layers = (n.first_layer(n.embed(n.prepare(inputs)[None])) for n in self.networks)
        return torch.cat([layer.flatten(0, 1) for layer in layers]).T

    def run_network(self, network: int, *inputs: Tensor) -> Tensor:
        prepared, *ids = (part.unflatten(0, (self.n_members, -1)) for part in inputs)
        outputs: Tensor = self.networks[network](prepared.transpose(1, 2).contiguous(), *ids)
        return outputs.transpose(1, 2).flatten(0, 1)

    def output_layers(self, network: int) -> list[Any]:
        own = self.networks[network]
        return [own.linear_layers()[-1], *(own.monotone.layers[-1:] if own.monotone else [])]

    def parameter_groups(self, settings: OptimizerSettings) -> list[Group]:
        groups = []
        for network, own in zip(self.networks, self.config.training, strict=True):
            groups += network.parameter_groups(own.optimizer, own.rate, settings.weight_decay)
        return groups
