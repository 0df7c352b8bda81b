"""A table's networks, linear models and kernel, as one torch module."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from sknumembed._paths import PATHS
from sknumembed._paths.base import Derivation, DerivedFeature, FeaturePath, SolvedFeaturePath
from sknumembed._paths.linear.models import LinearModels, TermSums, path_names
from sknumembed._paths.linear.terms import Bag, Linear, LinearConfig
from sknumembed._paths.network.backbones import BACKBONES, NetworkConfig
from sknumembed._paths.network.blocks import Members, token_ids
from sknumembed._paths.network.configs import TokensConfig
from sknumembed._tables.recipe import NetworkRecipe
from sknumembed._targets.blend import ShareLimits
from sknumembed._training.network import Ensemble, ParameterGroup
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

    @property
    def network_names(self) -> list[str]:
        return [f"network{number}" for number in range(len(self.networks))]

    def derived_features(self) -> list[DerivedFeature]:
        """Describe the columns that `with_derived` appends to the features."""
        n_features, groups = self.n_features, []  # each group is an origin, a kind and a width
        for linear in (linear for linear in self.linears if linear.inputs):
            origins = [n_features + bag for bag in linear.bags] + [-1] * linear.pools_columns
            groups += [(origin, Derivation(linear.inputs), linear.width) for origin in origins]
        for name, own in self.paths.items():
            features = PATHS[name].scored_features(own)
            groups += [(feature, Derivation.FACTOR_SCORE, self.n_outputs) for feature in features]
        for block in (block for network in self.networks for block in network.blocks.values()):
            if isinstance(block, TokensConfig):
                read = n_features + block.bag, Derivation.SEQUENCE, block.lstm.width
                groups += [read] * self.n_members
        found = [
            (origin, kind, number) for origin, kind, width in groups for number in range(width)
        ]
        return [DerivedFeature(place, *own) for place, own in enumerate(found, n_features)]


class TableEnsemble(Ensemble):
    """Maps scaled features (rows, features) and bags to the members' mean output.

    The linear models run first. The other paths read the features followed by the *derived*
    features: those that the linear models give, the scores of a factorisation, and last the
    vectors of any sequences. In the blend come the networks, the linear paths, and then those of
    `config.paths`.
    """

    config: TableConfig

    def __init__(self, config: TableConfig, generator: torch.Generator) -> None:
        self.config, self.n_features = config, config.n_features
        solved = [*path_names(config.linears), *config.paths]
        super().__init__(
            config.network_names, solved, config.n_members, config.n_outputs, generator
        )
        members = Members(self.n_members, generator)
        networks = [BACKBONES[own.kind](own, members, self.n_outputs) for own in config.networks]
        self.networks: Any = nn.ModuleList(networks)
        self.linears = LinearModels(map(Linear, config.linears))
        for name, kind in PATHS.items():
            own = config.paths.get(name)
            self.add_module(name, own and kind(own, self.n_outputs, generator))
        self.readers: list[Any] = [block for network in networks for block in network.readers]

    def share_limits(self) -> dict[str, ShareLimits]:
        others = {name: path.share_limits for name, path in self.solved_feature_paths().items()}
        return super().share_limits() | self.linears.share_limits() | others

    def drop_unused_paths(self) -> None:
        """Spare every prediction the paths to which the blend has given no weight."""
        blend, config = self.get_blend(), self.config
        optional = [*config.paths, *(linear.name for linear in self.linears if linear.is_optional)]
        unused = [name for name in optional if not blend.weight_of(name).any()]
        for name in unused:
            if config.paths.pop(name, None):
                setattr(self, name, None)
            else:
                self.linears.drop(name)
        config.linears = [linear for linear in config.linears if linear.name not in unused]
        self.set_blend(blend.without(unused))

    def solved_feature_paths(self) -> dict[str, SolvedFeaturePath]:
        """Return the paths of `config.paths`."""
        return {name: getattr(self, name) for name in self.config.paths}

    def feature_paths(self) -> dict[str, FeaturePath]:
        """Return the networks and the paths of `config.paths`."""
        networks = dict(zip(self.network_names, self.networks, strict=True))
        return networks | self.solved_feature_paths()

    @property
    def values_per_row(self) -> int:
        """About how many activations one row gives at once, over all members."""
        return self.n_members * max(int(network.values_per_row) for network in self.networks)

    def forward(self, features: Tensor, bags: Sequence[Bag] = ()) -> Tensor:
        sums = self.linears(features, bags)
        inputs = self.with_derived(features, sums, bags)
        paths = [network.predict(inputs) for network in self.networks]
        paths += [p.T.expand(self.n_members, -1, -1) for p in self.solved_outputs(sums, inputs)]
        blended = (torch.stack(paths, 1).double() * self.blend[:, :, None, None]).sum(1)
        outputs: Tensor = blended.mean(0).T + self.offsets.mean(0)
        return outputs

    def solved_outputs(self, sums: TermSums, inputs: Tensor) -> list[Tensor]:
        """Return the outputs of all solved paths. `inputs` have the derived features."""
        others = [path(inputs) for path in self.solved_feature_paths().values()]
        return [*self.linears.outputs(sums).values(), *others]

    def with_derived(self, features: Tensor, sums: TermSums, bags: Sequence[Bag] | None) -> Tensor:
        """Append the derived features, given the sums of each linear model's terms.

        `sums` may also hold a solved path's scores out of fold, which then stand for its own.
        Without `bags` no sequence is read, and zeros stand for their vectors.
        """
        derived = [own.as_inputs(sums[own.name]) for own in self.linears if own.inputs]
        for name, path in self.solved_feature_paths().items():
            derived += sums[name] if name in sums else path.scores(features)
        for block in self.readers:
            if bags is None:
                derived.append(features.new_zeros(len(features), len(block.index)))
            else:
                derived.append(block.read(token_ids(bags[block.bag])[None]).flatten(0, 1).T)
        return torch.cat([features, *derived], dim=1) if derived else features

    def embed(self, features: Tensor, bags: Sequence[Bag] | None, sums: TermSums) -> Tensor:
        """Return the inputs of the first member's first backbone, (rows, inputs)."""
        inputs = self.with_derived(features, sums, bags)
        embedded: Tensor = self.networks[0].embed(self.networks[0].prepare(inputs)[None])
        return embedded[0].T

    def first_layers(self, features: Tensor, bags: Sequence[Bag]) -> Tensor:
        """Join the first layers of all networks and members, (rows, units)."""
        inputs = self.with_derived(features, self.linears(features, bags), bags)
        layers = (n.first_layer(n.embed(n.prepare(inputs)[None])) for n in self.networks)
        return torch.cat([layer.flatten(0, 1) for layer in layers]).T

    def run_network(self, network: int, *inputs: Tensor) -> Tensor:
        prepared, *ids = (part.unflatten(0, (self.n_members, -1)) for part in inputs)
        outputs: Tensor = self.networks[network](prepared.transpose(1, 2).contiguous(), *ids)
        return outputs.transpose(1, 2).flatten(0, 1)

    def output_layers(self, network: int) -> list[Any]:
        own = self.networks[network]
        return [own.linear_layers()[-1], *(own.monotone.layers[-1:] if own.monotone else [])]

    def parameter_groups(self, settings: OptimizerSettings) -> list[ParameterGroup]:
        groups = []
        for network, own in zip(self.networks, self.config.training, strict=True):
            groups += network.parameter_groups(own.optimizer, own.rate, settings.weight_decay)
        return groups
