"""Dense layers that exist once for each member, and an MLP of them that is monotone."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from sknumembed._paths.network import recipe
from sknumembed._paths.network.blocks import Members
from sknumembed._training.network import DTYPE, check_size
from sknumembed.layers._common import uniform_parameter

TOO_LARGE = "Lower hidden_layer_sizes, embed_dim, n_estimators or n_bins."


class MemberLinear(nn.Module):
    """One linear layer for each member: (members, n_in, rows) to (members, n_out, rows)."""

    def __init__(self, members: Members, n_in: int, n_out: int) -> None:
        super().__init__()
        (n_members, generator), bound = members, n_in**-0.5
        check_size(n_members * n_in * n_out, TOO_LARGE)
        self.weight = uniform_parameter((n_members, n_out, n_in), bound, generator, DTYPE)
        self.bias = uniform_parameter((n_members, n_out, 1), bound, generator, DTYPE)

    def forward(self, x: Tensor, factors: Tensor | None = None) -> Tensor:
        """`factors` on the inputs, (members, 1, n_in), are cheaper to apply to the weights."""
        weight = self.weight if factors is None else self.weight * factors
        return torch.bmm(weight, x).add_(self.bias)


class SignedLinear(MemberLinear):
    """A layer whose weights have the sign of their input in `signs`, or are free where it is 0."""

    signs: Tensor

    def __init__(self, members: Members, signs: Tensor, n_out: int) -> None:
        super().__init__(members, len(signs), n_out)
        # Weights of one sign add up where others would cancel, so they are scaled down.
        scale = min(1, recipe.MONOTONE_GAIN / max(1, int(signs.count_nonzero())) ** 0.5)
        self.register_buffer("signs", signs * scale, persistent=False)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        weight = torch.where(self.signs == 0, self.weight, self.weight.abs() * self.signs)
        return torch.bmm(weight, x).add_(self.bias)


class MonotoneMLP(nn.Module):
    """Rises or falls with each input as `signs` says, whatever its weights are.

    Half of the units are convex and half concave, so it can take any monotone shape (Runje and
    Shankaranarayana 2023).
    """

    def __init__(self, members: Members, signs: list[int], n_outputs: int) -> None:
        super().__init__()
        first, *_ = sizes = *recipe.MONOTONE_LAYERS, n_outputs
        layers = [SignedLinear(members, torch.tensor(signs, dtype=DTYPE), first)]
        layers += [SignedLinear(members, torch.ones(a, dtype=DTYPE), b) for a, b in pairwise(sizes)]
        self.layers = nn.ModuleList(layers)

    def forward(self, embedded: Tensor) -> Tensor:
        first, *later = self.layers
        x: Tensor = first(embedded)
        for layer in later:
            convex, concave = x.chunk(2, dim=1)
            x = layer(torch.cat([convex.clamp(min=0), concave.clamp(max=0)], dim=1))
        return x
