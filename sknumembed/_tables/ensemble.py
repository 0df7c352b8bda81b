"""A table's networks, linear models and kernel, as one torch module."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sknumembed._paths.kernel.network import KernelNetwork
from sknumembed._paths.linear.terms import Bag, Linear, path_outputs
from sknumembed._paths.network.backbones import BACKBONES
from sknumembed._paths.network.blocks import Members, token_ids
from sknumembed._tables import recipe
from sknumembed._training.network import Ensemble, Spec, build
from sknumembed._training.parameters import OptimizerSettings


class TableEnsemble(Ensemble):
    """Maps scaled features (rows, features) and bags to the members' mean output.

    The linear models run first. The networks read the features followed by the *derived* features
    that those models give, and last the vectors of any sequences. The kernel is the last path.
    """

    def __init__(self, spec: Spec, generator: torch.Generator) -> None:
        self.spec, self.n_networks, self.n_features = (
            spec,
            len(spec["networks"]),
            spec["n_features"],
        )
        n_paths = self.n_networks + sum(bool(linear["solver"]) for linear in spec["linears"])
        n_paths += bool(spec["kernel"])
        super().__init__(spec["n_members"], n_paths, spec["n_outputs"], generator)
        shared = Members(self.n_members, generator), spec["n_outputs"]
        networks = [build(BACKBONES, own, *shared) for own in spec["networks"]]
        self.networks: Any = nn.ModuleList(networks)
        self.linears: Any = nn.ModuleList(Linear(**linear) for linear in spec["linears"])
        self.kernel = None
        if spec["kernel"]:
            self.kernel = KernelNetwork(spec["n_outputs"], generator, **spec["kernel"])
            self.kernel_cap = recipe.KERNEL_SHARE
        self.readers: list[Any] = [block for network in networks for block in network.readers]

    @property
    def values_per_row(self) -> int:
        """About how many activations one row gives at once, over all members."""
        return self.n_members * max(int(network.values_per_row) for network in self.networks)

    def forward(self, features: Tensor, bags: Sequence[Bag] = ()) -> Tensor:
        sums = [linear(features, bags) for linear in self.linears]
        inputs = self.with_derived(features, sums, bags)
        paths = [network(network.prepare(inputs)[None]) for network in self.networks]
        paths += [p.T.expand(self.n_members, -1, -1) for p in self.solved_outputs(sums, inputs)]
        mixed = (torch.stack(paths, 1).double() * self.mix[:, :, None, None]).sum(1)
        outputs: Tensor = mixed.mean(0).T + self.offsets.mean(0)
        return outputs

    def solved_outputs(self, sums: list[list[Tensor]], inputs: Tensor) -> list[Tensor]:
        """Return the linear paths' outputs and the kernel's. `inputs` have the derived features."""
        return path_outputs(self.linears, sums) + ([self.kernel(inputs)] if self.kernel else [])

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

    def parameter_groups(self, settings: OptimizerSettings) -> list[Spec]:
        groups = []
        for network, own in zip(self.networks, self.spec["training"], strict=True):
            groups += network.parameter_groups(own["optimizer"], own["rate"], settings.weight_decay)
        return groups

    def by_member(self, name: str, weight: Tensor) -> tuple[Tensor, slice]:
        if "codes." in name:  # a lookup table grows at its end, so its members are interleaved
            return weight.unflatten(0, (-1, self.n_members)).transpose(0, 1), slice(None)
        if own := re.search(r"\.(?:tables|lstms)\.(\d+)\.", name):
            return weight[None], slice(int(own[1]), int(own[1]) + 1)
        return super().by_member(name, weight)


def derived_features(spec: Spec) -> list[tuple[int, str]]:
    """Name each derived feature, with the bag that it comes from, or -1 if it pools columns."""
    names = []
    for linear in spec["linears"]:
        bags = [term["bag"] for term in linear["terms"] if "bag" in term]
        for bag in bags + [-1] * linear["pools_columns"] if linear["inputs"] else []:
            names += [(bag, f"{linear['inputs']}{i}") for i in range(linear["width"])]
    for block in (block for network in spec["networks"] for block in network["blocks"].values()):
        if block["kind"] == "tokens":
            own = [(block["bag"], f"lstm{i}") for i in range(len(block["features"]))]
            names += own * spec["n_members"]
    return names
