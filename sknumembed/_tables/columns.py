"""Embed the columns of a table, for all members of an ensemble at once.

Tensors here are (members, columns, ..., rows). With the rows last, element-wise work runs
over long contiguous stretches, however small `embed_dim` is.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sknumembed._tables import recipe
from sknumembed._tables.parameters import Embedding
from sknumembed._training.network import DTYPE, random_mask
from sknumembed.layers import (
    LinearEmbedding,
    PeriodicEmbedding,
    PiecewiseLinearEmbedding,
    TokenEmbedding,
)
from sknumembed.layers._piecewise import interpolate


@dataclass
class ColumnSpec:
    """Which columns take which route. The lists of integers are column positions."""

    embedding: Embedding | None
    embed_dim: int
    frequency_scale: float
    direct: list[int]  # the scaled value itself is an input
    bounded: bool  # whether those inputs level off towards -1 and 1
    embedded: list[int]
    bin_edges: list[list[float]]  # for each embedded column, if piecewise linear
    flagged: list[int]  # has had missing values, so gets an indicator
    categorical: list[int]
    unknown_codes: list[int]
    n_codes: int
    level_counts: list[int] | None  # of training rows, for each code
    embedded_codes: list[int] | None  # those with a row of their own, in order; None is all
    derived: list[int]  # for each input from the linear model, its column or -1

    @property
    def n_embedded_codes(self) -> int:
        return self.n_codes if self.embedded_codes is None else len(self.embedded_codes)

    @property
    def width(self) -> int:
        n_vectors = len(self.embedded) + len(self.categorical)
        return len(self.direct) + n_vectors * self.embed_dim + len(self.derived) + len(self.flagged)

    @property
    def n_parameters(self) -> int:
        """An upper bound for one member."""
        per_column = max(
            map(len, self.bin_edges), default=50 if self.embedding == "periodic" else 1
        )
        return self.embed_dim * (len(self.embedded) * per_column + self.n_embedded_codes)

    def layout(self, derived_names: list[str]) -> list[tuple[int, str, int]]:
        """List (column, part, place in `Embedded.joined`), ordered by column."""
        parts = [(column, "value") for column in self.direct]
        for column in self.embedded + self.categorical:
            parts += [(column, f"embed{i}") for i in range(self.embed_dim)]
        parts += zip(self.derived, derived_names, strict=True)
        parts += [(column, "missing") for column in self.flagged]
        places = sorted(range(len(parts)), key=lambda place: parts[place][0])
        return [(*parts[place], place) for place in places if parts[place][0] >= 0]


class Embedded(NamedTuple):
    direct: Tensor  # (members, columns, rows)
    numeric: Tensor  # (members, columns, embed_dim, rows)
    categorical: Tensor  # (members, columns, embed_dim, rows)
    derived: Tensor  # (members, inputs, rows)
    flags: Tensor  # (members, columns, rows)

    def joined(self) -> Tensor:
        """Return (members, width, rows). Flags come last, as later chunks may add to them."""
        return torch.cat([part.flatten(1, -2) for part in self if part.shape[1]], dim=1)


class MemberPiecewise(PiecewiseLinearEmbedding):
    """One centred piecewise-linear embedding for each member, over shared edges.

    `step_scale` sets how freely each step moves; `edge_share` is the share of rows at each edge.
    """

    step_scale: Tensor
    edge_share: Tensor

    def __init__(self, spec: ColumnSpec, n_members: int, generator: torch.Generator) -> None:
        super().__init__(spec.bin_edges, spec.embed_dim, generator=generator, dtype=DTYPE)
        n_columns, n_edges = self.edges.shape
        self.weight = nn.Parameter(self.weight.new_zeros(n_members, *self.weight.shape))
        self.register_buffer("step_scale", self.edges.new_zeros(n_members, n_columns, 1, n_edges))
        self.register_buffer("edge_share", self.edges.new_zeros(n_columns, 1, n_edges))

    def forward(self, x: Tensor) -> Tensor:
        """Map positions from `locate`, (members, columns, rows), to vectors."""
        steps = self.weight * self.step_scale
        table = steps.cumsum(-1)
        return interpolate(table - (table * self.edge_share).sum(-1, keepdim=True), steps, x)


class ColumnEmbedder(nn.Module):
    """`prepare` does the work that has no weights, once for each row; `forward` does the rest."""

    direct: Tensor
    embedded: Tensor
    flagged: Tensor
    categorical: Tensor
    unknown_rows: Tensor
    code_rows: Tensor

    def __init__(self, spec: ColumnSpec, n_members: int, generator: torch.Generator) -> None:
        super().__init__()
        self.n_members, self.embed_dim, self.generator = n_members, spec.embed_dim, generator
        self.bounded = spec.bounded
        self.sizes = [len(c) for c in (spec.direct, spec.embedded, spec.categorical, spec.flagged)]
        for name in ("direct", "embedded", "flagged", "categorical"):
            indices = torch.tensor(getattr(spec, name), dtype=torch.int64)
            self.register_buffer(name, indices, persistent=False)
        # A level without a row of its own has that of its column's unknown slot.
        codes = torch.tensor(spec.embedded_codes or range(spec.n_codes), dtype=torch.int64)
        rows = torch.full((spec.n_codes,), -1).index_copy_(0, codes, torch.arange(len(codes)))
        self.register_buffer("code_rows", rows, persistent=False)
        self.register_buffer("unknown_rows", rows[spec.unknown_codes], persistent=False)
        self.numeric = _numeric_layer(spec, n_members, generator) if spec.embedded else None
        self.categories = None
        if spec.categorical:
            self.categories = TokenEmbedding(
                spec.n_embedded_codes * n_members,  # row = code row * n_members + member
                spec.embed_dim,
                sparse=spec.n_embedded_codes > recipe.DENSE_CODES,
                generator=generator,
                dtype=DTYPE,
            )

    def prepare(self, features: Tensor) -> Tensor:
        """Map scaled features (rows, columns) to (prepared columns, rows)."""
        columns = features.T.contiguous()
        missing = columns.isnan()
        columns = columns.masked_fill(missing, 0)
        direct = columns.index_select(0, self.direct)
        if self.bounded:
            direct = direct / (1 + direct * direct).sqrt()
        embedded = columns.index_select(0, self.embedded)
        if isinstance(self.numeric, MemberPiecewise):
            embedded = self.numeric.locate(embedded.T).T
        codes = columns.index_select(0, self.categorical)
        if self.categories is not None:
            rows = self.code_rows[codes.long()]
            codes = torch.where(rows < 0, self.unknown_rows[:, None], rows).to(DTYPE)
        parts = [
            direct,
            embedded,
            codes,
            missing.index_select(0, self.flagged).to(DTYPE),
        ]
        return torch.cat([part for part in parts if part.shape[0]])

    def forward(self, prepared: Tensor, derived: Tensor) -> Embedded:
        """Embed (members, prepared columns, rows); a first axis of 1 serves all members."""
        direct, values, codes, flags = prepared.split(self.sizes, dim=1)
        n_members, n_rows = self.n_members, prepared.shape[-1]
        numeric = categorical = prepared.new_empty(n_members, 0, self.embed_dim, n_rows)
        if isinstance(self.numeric, MemberPiecewise):
            numeric = self.numeric(values)
        elif self.numeric is not None:  # to the layer, each member's columns are further columns
            vectors = self.numeric(values.expand(n_members, -1, -1).flatten(0, 1).T)
            numeric = vectors.permute(1, 2, 0).unflatten(0, (n_members, -1))
        if self.categories is not None:
            codes = codes.long()
            if self.training:
                hidden = random_mask(
                    codes.shape[1:], recipe.UNKNOWN_RATE, self.generator, codes.device
                )
                codes = torch.where(hidden, self.unknown_rows[:, None], codes)
            members = torch.arange(n_members, device=codes.device).view(-1, 1, 1)
            categorical = self.categories(codes * n_members + members).transpose(2, 3)
        shape = n_members, -1, -1
        return Embedded(
            direct.expand(shape), numeric, categorical, derived.expand(shape), flags.expand(shape)
        )


def _numeric_layer(spec: ColumnSpec, n_members: int, generator: torch.Generator) -> nn.Module:
    if spec.embedding == "piecewise_linear":
        return MemberPiecewise(spec, n_members, generator)
    sizes = n_members * len(spec.embedded), spec.embed_dim
    if spec.embedding == "periodic":
        return PeriodicEmbedding(
            *sizes, frequency_scale=spec.frequency_scale, generator=generator, dtype=DTYPE
        )
    return LinearEmbedding(*sizes, generator=generator, dtype=DTYPE)
