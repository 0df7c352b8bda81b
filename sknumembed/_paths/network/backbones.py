"""The networks for tables: blocks of embedded columns under an MLP or a Transformer."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sknumembed import _limits
from sknumembed._paths.base import FeaturePath
from sknumembed._paths.network import recipe
from sknumembed._paths.network.blocks import (
    Block,
    Codes,
    Derived,
    Embedded,
    Members,
    Missing,
    Periodic,
    Piecewise,
    Rising,
    Scaled,
    ShrunkCodes,
    Tokens,
    Values,
    Vectors,
)
from sknumembed._paths.network.configs import BlockConfig
from sknumembed._training.network import DTYPE, ParameterGroup, check_size, decayed_and_not, dropout
from sknumembed._training.parameters import Optimizer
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


BLOCKS: dict[str, type[Block]] = {
    "value": Values,
    "derived": Derived,
    "missing": Missing,
    "piecewise_linear": Piecewise,
    "rising": Rising,
    "linear": Scaled,
    "periodic": Periodic,
    "codes": Codes,
    "shrunk_codes": ShrunkCodes,
    "vectors": Vectors,
    "tokens": Tokens,
}
ACTIVATIONS = {
    "relu": torch.relu_,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "tanh": torch.tanh,
}


@dataclass
class NetworkConfig:
    """One network: its blocks by name, under the backbone `kind`."""

    kind: str
    blocks: dict[str, BlockConfig]
    hidden_layer_sizes: list[int]
    activation: str
    signs: list[list[int]]  # each constrained feature, with its sign
    dropout: float = 0.0
    embed_dim: int = 0  # of a Transformer's tokens
    is_gated: bool = False  # whether an MLP learns a factor for each feature


class TableNetwork(FeaturePath):
    """Embeds the features block by block, and passes the result through a backbone."""

    is_free: Tensor

    def __init__(self, config: NetworkConfig, members: Members, n_outputs: int) -> None:
        super().__init__()
        self.n_members, self.generator = members
        self.activation, self.dropout = config.activation, config.dropout
        n_weights = sum(block.count_weights() for block in config.blocks.values())
        check_size(members.number * n_weights, TOO_LARGE)
        self.blocks: Any = nn.ModuleDict(
            {name: BLOCKS[block.kind](members, block) for name, block in config.blocks.items()}
        )
        built: list[Any] = list(self.blocks.values())
        self.sizes = [len(block.index) for block in built]
        self.readers = [block for block in built if isinstance(block, Tokens)]
        # For each input of the backbone: the feature that it comes from, and its name.
        self.inputs = [(f, p) for b in built for f in b.features for p in b.parts]
        working = sum(len(b.features) * b.working_values for b in built)
        self.values_per_row = len(self.inputs) + working
        self.monotone = None
        if signs := config.signs:
            by_feature = {pair[0]: pair[1] for pair in signs}
            by_input = [
                0 if isinstance(block, Missing) else by_feature.get(feature, 0)
                for block in built
                for feature in block.features
                for _ in block.parts
            ]
            self.monotone = MonotoneMLP(members, by_input, n_outputs)
            self.register_buffer("is_free", torch.tensor(by_input)[:, None] == 0, persistent=False)
            self.values_per_row += len(self.inputs) + 2 * sum(recipe.MONOTONE_LAYERS)

    def prepare(self, features: Tensor) -> Tensor:
        columns = features.T.contiguous()
        return torch.cat(
            [b.prepare(columns.index_select(0, b.index)) for b in self.blocks.values()]
        )

    def embed(self, prepared: Tensor, *token_ids: Tensor) -> Tensor:
        """Map (members or 1, prepared features, rows) to (members, inputs, rows).

        In training, each of the `readers` gets its `token_ids` in place of prepared features.
        """
        read = {block: block.read(ids) for block, ids in zip(self.readers, token_ids, strict=False)}
        pairs = zip(self.blocks.values(), prepared.split(self.sizes, dim=1), strict=True)
        return torch.cat([read[b] if b in read else b(part) for b, part in pairs], dim=1)

    def backbone(self, embedded: Tensor) -> Tensor:
        """Return (members, outputs, rows)."""
        raise NotImplementedError

    def first_layer(self, embedded: Tensor) -> Tensor:
        """Return the inputs as the backbone weighs them, (members, units, rows)."""
        return embedded

    def outputs(self, embedded: Tensor) -> Tensor:
        """Run the backbone. Constrained features bypass it, through an MLP that sees all inputs."""
        if self.monotone is None:
            return self.backbone(embedded)
        return self.backbone(embedded * self.is_free) + self.monotone.forward(embedded)

    def forward(self, prepared: Tensor, *token_ids: Tensor) -> Tensor:
        return self.outputs(self.embed(prepared, *token_ids))

    def predict(self, features: Tensor) -> Tensor:
        """Map (rows, features) to (members, outputs, rows), in blocks that stay in the cache."""
        prepared = self.prepare(features)[None]
        if torch.compiler.is_compiling():
            return self.forward(prepared)
        size = _limits.rows_within(_limits.CACHED_VALUES, self.n_members * self.values_per_row)
        return torch.cat([self.forward(block) for block in prepared.split(size, 2)], 2)

    def activate(self, x: Tensor) -> Tensor:
        # One mask serves all members: they see different rows, and masks are slow to draw.
        rate = self.dropout * self.training
        return dropout(ACTIVATIONS[self.activation](x), rate, self.generator, x.shape[1:])

    def linear_layers(self) -> list[MemberLinear]:
        """List the backbone's layers. The last one gives the output."""
        return [layer for layer in self.modules() if type(layer) is MemberLinear]

    def decay_factor(self, layer: int) -> float:
        return 1.0

    def parameter_groups(self, name: Optimizer, scale: float, decay: float) -> list[ParameterGroup]:
        """Give each hidden layer a group of its own. `scale` is a factor on the learning rate."""
        is_decoupled = name in ("muon", "adamw")
        hidden = [layer.weight for layer in self.linear_layers()[:-1]]
        groups: list[ParameterGroup] = [
            {"params": [weight], "rule": name, "scale": scale}
            | {"weight_decay": decay * (self.decay_factor(number) if is_decoupled else 1)}
            for number, weight in enumerate(hidden)
        ]
        of_readers = [weight for block in self.readers for weight in block.parameters()]
        others = [weight for weight in self.parameters() if weight not in {*hidden, *of_readers}]
        biases: list[Tensor] = [w for key, w in self.named_parameters() if key.endswith("bias")]
        rule = "adamw" if name == "muon" else name
        if of_readers:
            slower = min(1, recipe.READER_RATE / recipe.LEARNING_RATES[name])
            groups.append({"params": of_readers, "rule": rule, "scale": scale * slower})
        return decayed_and_not(others, biases, rule=rule, scale=scale, weight_decay=decay) + groups


class TableMLP(TableNetwork):
    """Passes the joined embeddings through an MLP.

    Muon gives the weights of all inputs steps of one size, so a useless feature would not fade.
    Each feature therefore has a learnt factor, its gate, which weight decay can shrink.
    """

    gate_numbers: Tensor  # of each input

    def __init__(self, config: NetworkConfig, members: Members, n_outputs: int) -> None:
        super().__init__(config, members, n_outputs)
        sizes = pairwise([len(self.inputs), *config.hidden_layer_sizes, n_outputs])
        self.layers = nn.ModuleList(MemberLinear(members, *size) for size in sizes)
        self.values_per_row += sum(config.hidden_layer_sizes) + n_outputs
        features, numbers = np.unique([feature for feature, _ in self.inputs], return_inverse=True)
        self.register_buffer("gate_numbers", torch.from_numpy(numbers), persistent=False)
        gates = torch.ones(members.number, 1, len(features), dtype=DTYPE)
        self.gates = nn.Parameter(gates) if config.is_gated else None

    def decay_factor(self, layer: int) -> float:
        columns = {
            f for b in self.blocks.values() if type(b) not in (Derived, Tokens) for f in b.features
        }
        return recipe.first_layer_decay(len(columns)) if layer == 0 else 1.0

    def first_layer(self, embedded: Tensor) -> Tensor:
        factors = None if self.gates is None else self.gates.index_select(2, self.gate_numbers)
        units: Tensor = self.layers[0](embedded, factors)
        return units

    def backbone(self, embedded: Tensor) -> Tensor:
        x = self.first_layer(embedded)
        for layer in list(self.layers)[1:]:
            x = layer(self.activate(x))
        return x


class TableTransformer(TableNetwork):
    """Makes a token of each feature, and reads the output from one extra token."""

    token_numbers: Tensor

    def __init__(self, config: NetworkConfig, members: Members, n_outputs: int) -> None:
        super().__init__(config, members, n_outputs)
        tokens = [token for block in self.blocks.values() for token in block.tokens]
        numbers = {token: number for number, token in enumerate(sorted({-1, *tokens}))}
        self.register_buffer("token_numbers", torch.tensor([numbers[t] for t in tokens]), False)
        dim, n_tokens = config.embed_dim, len(numbers)

        def vectors(count: int) -> nn.Parameter:
            check_size(members.number * count * dim, TOO_LARGE)
            return uniform_parameter(
                (members.number, count, dim, 1), dim**-0.5, members.generator, DTYPE
            )

        self.token_bias = vectors(n_tokens)
        scalars = {name: b for name, b in self.blocks.items() if not isinstance(b, Embedded)}
        self.vectors = nn.ParameterDict({n: vectors(len(b.features)) for n, b in scalars.items()})
        self.layers = nn.ModuleList(
            nn.ModuleDict(
                {
                    "attend": MemberLinear(members, dim, 3 * dim),
                    "merge": MemberLinear(members, dim, dim),
                    "widen": MemberLinear(members, dim, size),
                    "narrow": MemberLinear(members, size, dim),
                }
            )
            for size in config.hidden_layer_sizes
        )
        self.head = MemberLinear(members, dim, n_outputs)
        self.values_per_row += n_tokens * sum(
            8 * dim + h + 4 * n_tokens for h in config.hidden_layer_sizes
        )

    def backbone(self, embedded: Tensor) -> Tensor:
        widths = [len(block.features) * len(block.parts) for block in self.blocks.values()]
        parts = []
        for (name, block), part in zip(self.blocks.items(), embedded.split(widths, 1), strict=True):
            part = part.unflatten(1, (len(block.features), -1))
            parts.append(part * self.vectors[name] if name in self.vectors else part)
        vectors = torch.cat(parts, dim=1)
        n_tokens, n_rows = self.token_bias.shape[1], vectors.shape[-1]
        numbers = self.token_numbers.view(1, -1, 1, 1).expand_as(vectors)
        tokens = self.token_bias.expand(-1, -1, -1, n_rows).scatter_add(1, numbers, vectors)
        x = tokens.permute(0, 2, 3, 1).flatten(2)  # (members, embed_dim, rows * tokens)
        for number, layer in enumerate(self.layers, start=1):
            attend, merge, widen, narrow = layer.children()
            # Only the extra token is read in the end, so the last layer updates it alone.
            kept = slice(1 if number == len(self.layers) else None)
            attended = _attention(attend(_normalize(x)).unflatten(2, (-1, n_tokens)), kept)
            x = x.unflatten(2, (-1, n_tokens))[..., kept].flatten(2) + merge(attended)
            x = x + narrow(self.activate(widen(_normalize(x))))
        output: Tensor = self.head(x)
        return output


BACKBONES = {"mlp": TableMLP, "transformer": TableTransformer}


def _normalize(x: Tensor) -> Tensor:
    # Adding 1 leaves small tokens nearly unchanged, since a token's length carries its column's
    # value.
    return x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1)


def _attention(projected: Tensor, kept: slice) -> Tensor:
    """Map (members, 3 * embed_dim, rows, tokens) to (members, embed_dim, rows * kept tokens)."""
    n_members, dim = projected.shape[0], projected.shape[1] // 3
    heads = projected.unflatten(1, (3, math.gcd(dim, 2), -1)).permute(1, 0, 2, 4, 3, 5)
    query, key, value = heads  # each (members, heads, rows, head size, tokens)
    scores = query[..., kept].transpose(-1, -2) @ key * query.shape[-2] ** -0.5
    attended: Tensor = value @ scores.softmax(-1).transpose(-1, -2)
    return attended.transpose(2, 3).reshape(n_members, dim, -1)
