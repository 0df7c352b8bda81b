"""What the training core expects of an ensemble, and parts that all networks use."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from sknumembed._limits import MAX_PARAMETERS, check_limit
from sknumembed._targets.blend import Blend, ShareLimits
from sknumembed._training.parameters import OptimizerSettings

# Every tensor is given this type explicitly, so that torch's default type has no effect.
DTYPE = torch.float32

ParameterGroup = dict[str, Any]  # of weights with their settings, for an optimizer

ModuleT = TypeVar("ModuleT", bound=nn.Module)
EnsembleT = TypeVar("EnsembleT", bound="Ensemble")


class Ensemble(nn.Module):
    """A weighted sum of named paths: first the networks, and then the solved paths.

    Each network exists `n_members` times. `forward` gives the members' mean: logits (one for two
    classes) or standardised targets.
    """

    # These two store the blend for `forward`. Other code uses `get_blend` and `set_blend`.
    blend: Tensor  # the weights, (members, paths)
    offsets: Tensor  # (members, outputs), added to the weighted sum
    config: Any  # a dataclass with everything that is needed to build it

    def __init__(
        self,
        network_names: Sequence[str],
        solved_names: Sequence[str],
        n_members: int,
        n_outputs: int,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.network_names, self.n_networks = tuple(network_names), len(network_names)
        self.path_names = (*network_names, *solved_names)
        self.n_members, self.n_outputs, self.generator = n_members, n_outputs, generator
        weights = torch.ones(n_members, len(self.path_names), dtype=torch.float64)
        self.register_buffer("blend", weights)
        self.register_buffer("offsets", weights.new_zeros(n_members, n_outputs))

    def get_blend(self) -> Blend:
        """Return the blend of each member."""
        return Blend(self.path_names, self.blend, self.offsets)

    def set_blend(self, blend: Blend) -> None:
        """Store a blend of each member, or one for them all."""
        self.path_names = blend.names
        self.blend = blend.weights.expand(self.n_members, -1).to(self.blend, copy=True).contiguous()
        self.offsets = (
            blend.offsets.expand_as(self.offsets).to(self.offsets, copy=True).contiguous()
        )

    def share_limits(self) -> dict[str, ShareLimits]:
        """Return the limits of each path, in the order of the blend."""
        return dict.fromkeys(self.path_names, ShareLimits())

    def run_network(self, network: int, *inputs: Tensor) -> Tensor:
        """Return one network's (rows, outputs), for `n_members` equal blocks of rows."""
        raise NotImplementedError

    def output_layers(self, network: int) -> list[Any]:
        """List the linear layers whose sum is one network's outputs."""
        raise NotImplementedError

    def parameter_groups(self, settings: OptimizerSettings) -> list[ParameterGroup]:
        """Sort the networks' weights into groups for `GroupOptimizer`."""
        raise NotImplementedError

    def adopt(self, smaller: "Ensemble") -> None:
        """Copy the weights of an earlier ensemble, whose lookup tables may have fewer rows."""
        state = self.state_dict()
        for name, old in smaller.state_dict().items():
            if name in state:
                copy_into_corner(state[name], old)
        frozen = {name for name, old in smaller.named_parameters() if not old.requires_grad}
        for name, weight in self.named_parameters():
            weight.requires_grad_(name not in frozen)


def grown(
    earlier: EnsembleT | None, kind: type[EnsembleT], config: Any, generator: torch.Generator
) -> EnsembleT:
    """Keep the `earlier` ensemble if it has this config, or else make one with its weights."""
    if earlier is not None and earlier.config == config:
        earlier.generator.set_state(generator.get_state())
        return earlier
    ensemble = kind(config, generator)  # type: ignore[call-arg, arg-type]
    if earlier is not None:
        ensemble.adopt(earlier)
    return ensemble


def decayed_and_not(
    weights: Iterable[Tensor], biases: list[Tensor], **group: Any
) -> list[ParameterGroup]:
    """Make two optimizer groups with the settings `group`, in which the biases do not decay."""
    undecayed = set(biases)
    decayed = [weight for weight in weights if weight not in undecayed]
    return [group | {"params": decayed}, group | {"params": biases, "weight_decay": 0.0}]


def dropout(
    x: Tensor, rate: float, generator: torch.Generator, shape: tuple[int, ...] | None = None
) -> Tensor:
    """Apply dropout from a private generator, with a mask of `shape` if that is given."""
    if not rate:
        return x
    keep = ~random_mask(shape or x.shape, rate, generator, x.device)
    return x * (keep.to(x.dtype) / (1 - rate))


def copy_into_corner(target: Tensor, source: Tensor) -> Tensor:
    target[tuple(slice(size) for size in source.shape)] = source
    return target


def random_mask(
    shape: tuple[int, ...], rate: float, generator: torch.Generator, device: torch.device
) -> Tensor:
    return (torch.rand(shape, generator=generator, dtype=DTYPE) < rate).to(device)


def seeded(kind: type[ModuleT], *sizes: int, bound: float, generator: torch.Generator) -> ModuleT:
    """Build a stock torch layer with U(-bound, bound) weights, leaving the global generator be."""
    layer = kind(*sizes, device="meta", dtype=DTYPE).to_empty(device="cpu")
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, -bound, bound, generator=generator)
    return layer


def linear(n_in: int, n_out: int, generator: torch.Generator) -> nn.Linear:
    return seeded(nn.Linear, n_in, n_out, bound=n_in**-0.5, generator=generator)


def check_size(n_parameters: int, remedy: str) -> None:
    check_limit("The network's number of parameters", n_parameters, MAX_PARAMETERS, remedy)
