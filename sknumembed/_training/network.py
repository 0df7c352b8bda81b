"""What the training core expects of a network, and parts that all networks use."""

from collections.abc import Iterator
from typing import TypeVar

import torch
from torch import Tensor, nn

from sknumembed._limits import MAX_PARAMETERS, check_limit

# Always given explicitly, so that torch's default dtype has no say.
DTYPE = torch.float32

ModuleT = TypeVar("ModuleT", bound=nn.Module)


class Network(nn.Module):
    """An ensemble of `n_members`, each of which adds up the outputs of one or more paths.

    `forward` gives the ensemble's logits (one for two classes) or standardised targets.
    """

    mix: Tensor  # (members, paths)
    offsets: Tensor  # (members, outputs), added to the mixed paths

    def __init__(
        self, n_members: int, n_outputs: int, mix: list[float], generator: torch.Generator
    ):
        super().__init__()
        self.n_members = n_members
        self.generator = generator
        self.default_mix = mix
        self.register_buffer("mix", torch.tensor([mix] * n_members, dtype=torch.float64))
        self.register_buffer("offsets", torch.zeros(n_members, n_outputs, dtype=torch.float64))

    def paths(self, *inputs: Tensor) -> Tensor:
        """Return outputs of shape (rows, paths, outputs), each row from a single member.

        The rows are `n_members` equal blocks, one for each member.
        """
        raise NotImplementedError

    def overrides(self, *inputs: Tensor) -> tuple[Tensor, Tensor] | None:
        """Return a mask (rows, 1) of the rows that are answered without the paths, and how."""
        return None

    def ensemble_mix(self, mix: Tensor) -> Tensor:
        """Adapt a mix that suits single members to their average."""
        return mix

    def finish(self) -> None:
        """Let go of the parts that only validation needed."""

    def biases(self) -> list[Tensor]:
        """List the weights that are not decayed."""
        raise NotImplementedError

    def member_views(self) -> Iterator[tuple[Tensor, int]]:
        """Yield what an epoch leaves, with an axis that runs over the members, and that axis."""
        yield from [(self.mix, 0), (self.offsets, 0)]
        for parameter in self.parameters():
            yield parameter.data.view(self.n_members, -1), 0

    def dropout(self, x: Tensor, rate: float, shape: tuple[int, ...] | None = None) -> Tensor:
        """Apply dropout from the private generator, with a mask of `shape` if that is given."""
        if not (self.training and rate):
            return x
        keep = ~random_mask(shape or x.shape, rate, self.generator, x.device)
        return x * (keep.to(x.dtype) / (1 - rate))

    def adopt(self, smaller: "Network") -> None:
        """Take over the weights of a network whose tables may have had fewer rows."""
        state = self.state_dict()
        for name, old in smaller.state_dict().items():
            if name in state:
                copy_into_corner(state[name], old)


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
