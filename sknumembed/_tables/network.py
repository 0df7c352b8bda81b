"""The networks for tables: column embeddings under an MLP or a Transformer."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from sknumembed._tables import recipe
from sknumembed._tables.columns import ColumnEmbedder, ColumnSpec, Embedded
from sknumembed._tables.linear import Bag, LinearModel, LinearSpec
from sknumembed._tables.parameters import Activation, Backbone
from sknumembed._tables.recall import Recall
from sknumembed._training.network import DTYPE, Network, check_size
from sknumembed.layers import PeriodicEmbedding
from sknumembed.layers._common import uniform_parameter

ACTIVATIONS = {
    "relu": torch.relu_,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "tanh": torch.tanh,
}


@dataclass
class TableSpec:
    """Everything needed to build a table network."""

    columns: ColumnSpec
    backbone: Backbone
    hidden_layer_sizes: list[int]
    activation: Activation
    dropout: float
    n_members: int
    n_outputs: int
    n_features: int
    linear: LinearSpec | None
    n_recalled: int = 0

    @property
    def values_per_row(self) -> int:
        """About how many activations one row gives in one member."""
        if self.backbone == "mlp":
            waves = 48 * len(self.columns.embedded) * (self.columns.embedding == "periodic")
            return self.columns.width + waves + sum(self.hidden_layer_sizes) + self.n_outputs
        n_tokens = len(self.token_columns) + 1
        per_token = [8 * self.columns.embed_dim + h + 4 * n_tokens for h in self.hidden_layer_sizes]
        return self.columns.width + n_tokens * sum(per_token)

    @property
    def token_columns(self) -> list[int]:
        return sorted({*self.columns.direct, *self.columns.embedded, *self.columns.categorical})


class MemberLinear(nn.Module):
    """One linear layer for each member: (members, n_in, rows) to (members, n_out, rows)."""

    def __init__(self, n_members: int, n_in: int, n_out: int, generator: torch.Generator) -> None:
        super().__init__()
        self.weight = uniform_parameter((n_members, n_out, n_in), n_in**-0.5, generator, DTYPE)
        self.bias = uniform_parameter((n_members, n_out, 1), n_in**-0.5, generator, DTYPE)

    def forward(self, x: Tensor) -> Tensor:
        return torch.bmm(self.weight, x).add_(self.bias)


class TableNetwork(Network):
    """Maps scaled features of shape (rows, columns) to the members' mean output."""

    def __init__(self, spec: TableSpec, generator: torch.Generator, n_backbone_weights: int):
        check_size(
            spec.n_members * (spec.columns.n_parameters + n_backbone_weights),
            "Lower hidden_layer_sizes, embed_dim, n_estimators or n_bins.",
        )
        super().__init__(
            spec.n_members,
            spec.n_outputs,
            recipe.default_mix(math.inf, 0) if spec.linear else [1.0],
            generator,
        )
        self.spec = spec
        self.columns = ColumnEmbedder(spec.columns, spec.n_members, generator)
        self.linear = self.linear_head = self.recall = None
        if spec.linear:
            self.linear = LinearModel(spec.linear)
            self.linear_head = MemberLinear(
                spec.n_members, spec.linear.n_scores, spec.n_outputs, generator
            )
        if spec.n_recalled:
            bag_sizes = spec.linear.bag_sizes if spec.linear else []
            self.recall = Recall(spec.n_features, bag_sizes, spec.n_recalled, spec.n_outputs)

    def backbone(self, embedded: Embedded) -> Tensor:
        """Return (members, outputs, rows)."""
        raise NotImplementedError

    def forward(self, features: Tensor, bags: Sequence[Bag] = ()) -> Tensor:
        prepared = self.columns.prepare(features)[None], self.derive(features, bags).T[None]
        paths = self.member_paths(*prepared).double() * self.mix[:, :, None, None]
        outputs = (paths.sum(1).mean(0) + self.offsets.mean(0).unsqueeze(1)).T
        return outputs if self.recall is None else self.recall(features, bags, outputs)

    def derive(self, features: Tensor, bags: Sequence[Bag]) -> Tensor:
        """Return the linear model's outputs, (rows, outputs)."""
        return features[:, :0] if self.linear is None else self.linear(features, bags)

    def embed(self, features: Tensor, bags: Sequence[Bag]) -> Embedded:
        derived = self.derive(features, bags).T[None, : len(self.spec.columns.derived)]
        embedded: Embedded = self.columns(self.columns.prepare(features)[None], derived)
        return embedded

    def member_paths(self, prepared: Tensor, derived: Tensor) -> Tensor:
        """Map two of (members or 1, inputs, rows) to (members, paths, outputs, rows)."""
        n_inputs = len(self.spec.columns.derived)
        derived, total = derived[:, :n_inputs], derived[:, n_inputs:]
        outputs = self.backbone(self.columns(prepared, derived))
        if self.linear_head is None:
            return outputs.unsqueeze(1)
        return torch.stack([outputs, self.linear_head(total.expand(self.n_members, -1, -1))], 1)

    def paths(self, *inputs: Tensor) -> Tensor:
        shape = self.n_members, len(inputs[0]) // self.n_members
        prepared, derived = (x.unflatten(0, shape).transpose(1, 2).contiguous() for x in inputs)
        return self.member_paths(prepared, derived).permute(0, 3, 1, 2).flatten(0, 1)

    def ensemble_mix(self, mix: Tensor) -> Tensor:
        """The linear path also smooths a member's noise, which an average needs less."""
        if not self.spec.linear or self.spec.linear.bag_sizes:  # on text, members overfit alike
            return mix
        if self.default_mix[1] > 0.5 and not self.spec.columns.derived:  # too few rows to doubt it
            return mix
        total = mix.sum()
        share = (mix[1] / total) ** (1 + recipe.ENSEMBLE_POWER * (1 - 1 / self.n_members))
        return total * torch.stack([1 - share, share])

    def start_at(self, outputs: Tensor) -> None:
        """Set the biases of the output layer."""
        self.backbone_layers()[-1].bias.data.copy_(outputs.unsqueeze(1))

    def member_views(self) -> Iterator[tuple[Tensor, int]]:
        yield from [(self.mix, 0), (self.offsets, 0)]
        categories, solved = (
            self.columns.categories,
            set(self.linear.parameters() if self.linear else ()),
        )
        for parameter in self.parameters():
            if categories is not None and parameter is categories.weight:
                yield parameter.data.unflatten(0, (-1, self.n_members)), 1
            elif parameter not in solved:
                yield parameter.data.view(self.n_members, -1), 0

    def adopt(self, smaller: Network) -> None:
        """Take over the weights. What is recalled comes from the latest data alone."""
        recall, self.recall = self.recall, None
        super().adopt(smaller)
        self.recall = recall

    def biases(self) -> list[Tensor]:
        layers = (m for m in self.modules() if isinstance(m, MemberLinear | PeriodicEmbedding))
        head = [] if self.linear_head is None else [self.linear_head.weight]  # cannot overfit
        return [*(layer.bias for layer in layers), *head]

    def backbone_layers(self) -> list[MemberLinear]:
        """List the backbone's linear layers. The last one gives the output."""
        layers = (layer for layer in self.modules() if isinstance(layer, MemberLinear))
        return [layer for layer in layers if layer is not self.linear_head]

    def activate(self, x: Tensor) -> Tensor:
        # One mask serves all members: they see different rows, and masks are slow to draw.
        return self.dropout(ACTIVATIONS[self.spec.activation](x), self.spec.dropout, x.shape[1:])


class TableMLP(TableNetwork):
    """Joins the embeddings and passes them through an MLP."""

    def __init__(self, spec: TableSpec, generator: torch.Generator) -> None:
        sizes = list(pairwise([spec.columns.width, *spec.hidden_layer_sizes, spec.n_outputs]))
        super().__init__(spec, generator, sum(n_in * n_out for n_in, n_out in sizes))
        self.layers = nn.ModuleList(MemberLinear(spec.n_members, *s, generator) for s in sizes)

    def backbone(self, embedded: Embedded) -> Tensor:
        first, *later = self.layers
        x: Tensor = first(embedded.joined())
        for layer in later:
            x = layer(self.activate(x))
        return x


class TableTransformer(TableNetwork):
    """Makes a token of each column, and reads the output from one extra token."""

    owners: Tensor

    def __init__(self, spec: TableSpec, generator: torch.Generator) -> None:
        columns, n, dim = spec.columns, spec.n_members, spec.columns.embed_dim
        n_tokens = len(spec.token_columns) + 1
        per_block = [4 * dim + 2 * size for size in spec.hidden_layer_sizes]
        super().__init__(spec, generator, dim * (3 * n_tokens + sum(per_block) + spec.n_outputs))

        def vectors(count: int) -> nn.Parameter:
            return uniform_parameter((n, count, dim, 1), dim**-0.5, generator, DTYPE)

        self.token_bias = vectors(n_tokens)
        self.value_vectors = vectors(len(columns.direct))
        self.missing_vectors = vectors(len(columns.flagged))
        self.derived_vectors = vectors(len(columns.derived))
        token_of = {-1: 0} | {
            column: token for token, column in enumerate(spec.token_columns, start=1)
        }
        sources = (
            columns.direct
            + columns.embedded
            + columns.categorical
            + columns.derived
            + columns.flagged
        )
        self.register_buffer("owners", torch.tensor([token_of[c] for c in sources]), False)
        self.blocks = nn.ModuleList(
            nn.ModuleDict(
                {
                    "attend": MemberLinear(n, dim, 3 * dim, generator),
                    "merge": MemberLinear(n, dim, dim, generator),
                    "widen": MemberLinear(n, dim, size, generator),
                    "narrow": MemberLinear(n, size, dim, generator),
                }
            )
            for size in spec.hidden_layer_sizes
        )
        self.head = MemberLinear(n, dim, spec.n_outputs, generator)

    def biases(self) -> list[Tensor]:
        return [*super().biases(), self.token_bias]

    def backbone(self, embedded: Embedded) -> Tensor:
        parts = [
            embedded.direct.unsqueeze(2) * self.value_vectors,
            embedded.numeric,
            embedded.categorical,
            embedded.derived.unsqueeze(2) * self.derived_vectors,
            embedded.flags.unsqueeze(2) * self.missing_vectors,
        ]
        vectors = torch.cat([part for part in parts if part.shape[1]], dim=1)
        n_tokens, n_rows = self.token_bias.shape[1], vectors.shape[-1]
        owners = self.owners.view(1, -1, 1, 1).expand_as(vectors)
        tokens = self.token_bias.expand(-1, -1, -1, n_rows).scatter_add(1, owners, vectors)
        x = tokens.permute(0, 2, 3, 1).flatten(2)  # (members, embed_dim, rows * tokens)
        for number, block in enumerate(self.blocks, start=1):
            attend, merge, widen, narrow = block.children()
            # Only the extra token is read in the end, so the last block updates it alone.
            kept = slice(1 if number == len(self.blocks) else None)
            attended = _attention(attend(_normalize(x)).unflatten(2, (-1, n_tokens)), kept)
            x = x.unflatten(2, (-1, n_tokens))[..., kept].flatten(2) + merge(attended)
            x = x + narrow(self.activate(widen(_normalize(x))))
        output: Tensor = self.head(x)
        return output


def _normalize(x: Tensor) -> Tensor:
    # The 1 keeps small tokens as they are: a token's length carries its column's value.
    return x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1)


def _attention(projected: Tensor, kept: slice) -> Tensor:
    """Map (members, 3 * embed_dim, rows, tokens) to (members, embed_dim, rows * kept tokens)."""
    n_members, dim = projected.shape[0], projected.shape[1] // 3
    heads = projected.unflatten(1, (3, math.gcd(dim, 2), -1)).permute(1, 0, 2, 4, 3, 5)
    query, key, value = heads  # each (members, heads, rows, head size, tokens)
    scores = query[..., kept].transpose(-1, -2) @ key * query.shape[-2] ** -0.5
    attended: Tensor = value @ scores.softmax(-1).transpose(-1, -2)
    return attended.transpose(2, 3).reshape(n_members, dim, -1)


def build_table_network(spec: TableSpec, generator: torch.Generator) -> TableNetwork:
    return {"mlp": TableMLP, "transformer": TableTransformer}[spec.backbone](spec, generator)
