"""The blocks through which a network reads a table, for all its members at once.

Tensors here have the rows on their last axis. Element-wise work then runs over long contiguous
stretches, however small `embed_dim` is.
"""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sknumembed._paths.linear.terms import Bag
from sknumembed._paths.lstm import PooledLSTM
from sknumembed._paths.network import recipe
from sknumembed._paths.network.configs import (
    BinsConfig,
    BlockConfig,
    CodesConfig,
    DerivedConfig,
    EmbeddedConfig,
    PeriodicConfig,
    TokensConfig,
    ValuesConfig,
    VectorsConfig,
)
from sknumembed._training.network import DTYPE, check_size, dropout, random_mask
from sknumembed.encoding._sequence import PADDING
from sknumembed.layers import (
    LinearEmbedding,
    PeriodicEmbedding,
    PiecewiseLinearEmbedding,
    TokenEmbedding,
)
from sknumembed.layers._numeric import interpolate, positions_among, stack_edges


class Members(NamedTuple):
    """How many copies of a network train side by side, and their source of randomness."""

    number: int
    generator: torch.Generator


class Block(nn.Module):
    """Gives each of its `features` one number for each name in `parts`.

    `prepare` does the work that has no weights, once for each row, and `forward` does the rest.
    """

    config_type: ClassVar[type[BlockConfig]] = BlockConfig
    parts: list[str]
    working_values = 0  # that one feature of one row needs beside its parts

    def __init__(self, members: Members, config: BlockConfig) -> None:
        super().__init__()
        self.n_members, self.generator = members
        self.features, self.index = config.features, torch.tensor(config.features)
        self.tokens = config.features  # to the Transformer; -1 is its output token

    def prepare(self, columns: Tensor) -> Tensor:
        """Map its features (features, rows), with NaN where one is missing, to the same shape."""
        return columns.masked_fill(columns.isnan(), 0)

    def forward(self, prepared: Tensor) -> Tensor:
        """Map (members or 1, features, rows) to (members, features * parts, rows)."""
        return prepared.expand(self.n_members, -1, -1)


class Values(Block):
    """Scaled numbers as they are, or if `bounded`, levelling off towards -1 and 1."""

    config_type = ValuesConfig

    def __init__(self, members: Members, config: ValuesConfig) -> None:
        super().__init__(members, config)
        self.parts, self.bounded = ["value"], config.bounded

    def prepare(self, columns: Tensor) -> Tensor:
        values = super().prepare(columns)
        return values / (1 + values * values).sqrt() if self.bounded else values


class Derived(Block):
    """The scores and topics that the linear models give."""

    config_type: ClassVar[type[BlockConfig]] = DerivedConfig

    def __init__(self, members: Members, config: DerivedConfig) -> None:
        super().__init__(members, config)
        self.parts, self.tokens = [""], config.tokens or config.features

    def forward(self, prepared: Tensor) -> Tensor:
        """In training, give a few rows the faint, meaningless scores that new levels would get."""
        if self.training:
            shape, device = prepared.shape[2:], prepared.device
            is_hidden = random_mask(shape, recipe.UNKNOWN_RATE, self.generator, device)
            prepared = torch.where(is_hidden, recipe.FAINT_SHARE * prepared.roll(1, 2), prepared)
        return super().forward(prepared)


class Vectors(Block):
    """The dimensions of vectors, each times its gain. Dropout keeps rows from being memorised."""

    config_type = VectorsConfig
    gains: Tensor

    def __init__(self, members: Members, config: VectorsConfig) -> None:
        super().__init__(members, config)
        self.parts = [""]
        gains = torch.tensor(config.gains, dtype=DTYPE)[:, None]
        self.register_buffer("gains", gains, persistent=False)

    def prepare(self, columns: Tensor) -> Tensor:
        return super().prepare(columns) * self.gains

    def forward(self, prepared: Tensor) -> Tensor:
        rate = recipe.VECTOR_DROPOUT * self.training
        return super().forward(dropout(prepared, rate, self.generator, prepared.shape[1:]))


class Missing(Block):
    """1 where a number is missing."""

    def __init__(self, members: Members, config: BlockConfig) -> None:
        super().__init__(members, config)
        self.parts = ["missing"]

    def prepare(self, columns: Tensor) -> Tensor:
        return columns.isnan().to(DTYPE)


class Embedded(Block):
    """A block that gives each feature a vector."""

    config_type: ClassVar[type[BlockConfig]] = EmbeddedConfig

    def __init__(self, members: Members, config: EmbeddedConfig) -> None:
        super().__init__(members, config)
        self.parts = [f"embed{i}" for i in range(config.embed_dim)]


class Piecewise(Embedded):
    """A centred piecewise-linear embedding for each member, over edges that they share."""

    config_type = BinsConfig
    step_scale: Tensor  # how freely each step moves
    edge_share: Tensor  # the share of the training rows at each edge

    def __init__(self, members: Members, config: BinsConfig) -> None:
        super().__init__(members, config)
        layer = PiecewiseLinearEmbedding(
            config.bin_edges, config.embed_dim, generator=self.generator, dtype=DTYPE
        )
        layer.weight = nn.Parameter(layer.weight.new_zeros(self.n_members, *layer.weight.shape))
        self.layer, shape = layer, (len(self.features), 1, layer.edges.shape[1])
        self.register_buffer("step_scale", layer.edges.new_zeros(self.n_members, *shape))
        self.register_buffer("edge_share", layer.edges.new_zeros(shape))

    def prepare(self, columns: Tensor) -> Tensor:
        return positions_among(self.layer.edges, super().prepare(columns))

    def extend(self, bin_edges: list[list[float]]) -> None:
        """Take edges that go on beyond the present ones. The vectors stay as they are."""
        layer, edges = self.layer, stack_edges(bin_edges, DTYPE)
        is_step = functional.pad(edges.diff() > 0, (1, 0))[:, None]
        scale = (is_step * is_step.sum(-1, keepdim=True) ** -0.5).repeat(self.n_members, 1, 1, 1)
        # At 0 exactly, a rising step would have no gradient.
        weight = torch.full_like(scale, 1e-6).repeat(1, 1, layer.embed_dim, 1)
        share = torch.zeros_like(scale[0])
        for column, (old, new) in enumerate(zip(layer.edges, edges, strict=True)):
            start, size = int((new < old[0]).sum()), len(old.unique())
            weight[:, column, :, start + 1 : start + size] = layer.weight[:, column, :, 1:size]
            scale[:, column, :, start + 1 : start + size] = self.step_scale[:, column, :, 1:size]
            share[column, :, start : start + size] = self.edge_share[column, :, :size]
        layer.edges, layer.weight = edges, nn.Parameter(weight, layer.weight.requires_grad)
        self.step_scale, self.edge_share = scale, share

    def steps(self) -> Tensor:
        steps: Tensor = self.layer.weight * self.step_scale
        return steps

    def forward(self, prepared: Tensor) -> Tensor:
        steps = self.steps()
        table = steps.cumsum(-1)
        centred = table - (table * self.edge_share).sum(-1, keepdim=True)
        return interpolate(centred, steps, prepared).flatten(1, 2)


class Rising(Piecewise):
    """Like `Piecewise`, but no entry of the vector ever falls as the value rises."""

    def __init__(self, members: Members, config: BinsConfig) -> None:
        super().__init__(members, config)
        # At 0 the absolute value has no gradient.
        nn.init.uniform_(self.layer.weight, 0, 0.1, generator=self.generator)

    def steps(self) -> Tensor:
        return super().steps().abs()


class Scaled(Embedded):
    """Each number times a learnt vector. One layer holds the features of all members."""

    layer: nn.Module

    def __init__(self, members: Members, config: EmbeddedConfig) -> None:
        super().__init__(members, config)
        sizes = self.n_members * len(self.features), config.embed_dim
        self.layer = LinearEmbedding(*sizes, generator=self.generator, dtype=DTYPE)

    def forward(self, prepared: Tensor) -> Tensor:
        vectors: Tensor = self.layer(prepared.expand(self.n_members, -1, -1).flatten(0, 1).T)
        return vectors.permute(1, 2, 0).unflatten(0, (self.n_members, -1)).flatten(1, 2)


class Periodic(Scaled):
    """A mix of cosines and sines of each number."""

    config_type = PeriodicConfig

    def __init__(self, members: Members, config: PeriodicConfig) -> None:
        super().__init__(members, config)
        self.working_values = 3 * config.n_frequencies
        limits = config.limits
        self.limits = torch.tensor(limits, dtype=DTYPE).T[..., None] if limits else None
        self.layer = PeriodicEmbedding(
            self.n_members * len(self.features),
            config.embed_dim,
            n_frequencies=config.n_frequencies,
            frequency_scale=config.frequency_scale,
            generator=self.generator,
            dtype=DTYPE,
        )

    def prepare(self, columns: Tensor) -> Tensor:
        """Clip to the training range, outside which the embedding would repeat itself."""
        values = super().prepare(columns)
        return (
            values
            if self.limits is None
            else values.maximum(self.limits[0]).minimum(self.limits[1])
        )


class Codes(Embedded):
    """A vector for each of the `embedded_codes`. Any other level has its column's unknown one."""

    config_type = CodesConfig
    unknown_rows: Tensor

    def __init__(self, members: Members, config: CodesConfig) -> None:
        super().__init__(members, config)
        embedded_codes, unknown_codes = config.embedded_codes, config.unknown_codes
        self.code_rows = torch.full((config.n_codes,), -1)
        self.code_rows[embedded_codes] = torch.arange(len(embedded_codes))
        self.register_buffer("unknown_rows", self.code_rows[unknown_codes][:, None], False)
        self.layer = TokenEmbedding(
            len(embedded_codes) * self.n_members,  # row = code's row * n_members + member
            config.embed_dim,
            sparse=len(embedded_codes) > recipe.DENSE_CODES,
            generator=self.generator,
            dtype=DTYPE,
        )

    def prepare(self, columns: Tensor) -> Tensor:
        rows = self.code_rows[columns.long()]
        return torch.where(rows < 0, self.unknown_rows, rows).to(DTYPE)

    def forward(self, prepared: Tensor) -> Tensor:
        rows = prepared.long()
        if self.training:
            is_hidden = random_mask(
                rows.shape[1:], recipe.UNKNOWN_RATE, self.generator, rows.device
            )
            rows = torch.where(is_hidden, self.unknown_rows, rows)
        return self.look_up(rows).transpose(2, 3).flatten(1, 2)

    def look_up(self, rows: Tensor) -> Tensor:
        """Map the table's (members or 1, features, rows) to vectors on a further axis."""
        members = torch.arange(self.n_members, device=rows.device).view(-1, 1, 1)
        vectors: Tensor = self.layer(rows * self.n_members + members)
        return vectors


class ShrunkCodes(Codes):
    """For columns of many levels. A level's vector is shrunk the more, the fewer rows it has."""

    gains: Tensor  # of each row of the table

    def __init__(self, members: Members, config: CodesConfig) -> None:
        super().__init__(members, config)
        self.register_buffer("gains", torch.zeros(len(config.embedded_codes), dtype=DTYPE))

    def count_rows(self, level_counts: Tensor) -> None:
        """Set the gains. A vector that was learnt under an earlier gain keeps its length."""
        is_embedded, counts = self.code_rows >= 0, torch.zeros_like(self.gains)
        counts[self.code_rows[is_embedded]] = level_counts[is_embedded].to(DTYPE)
        gains = (counts / (counts + recipe.PRIOR_ROWS)).index_fill(0, self.unknown_rows[:, 0], 1)
        factors = torch.where(self.gains > 0, self.gains / gains, 1)
        self.layer.weight.mul_(factors.repeat_interleave(self.n_members)[:, None])
        self.gains.copy_(gains)

    def look_up(self, rows: Tensor) -> Tensor:
        return super().look_up(rows) * self.gains[rows][..., None]


class Tokens(Derived):
    """Reads a column of sequences, with an LSTM for each member that trains with its network.

    Outside training, the ensemble appends all members' vectors to the derived features, from
    `features[0]` on. Explanations can then treat them like any other input.
    """

    config_type = TokensConfig

    def __init__(self, members: Members, config: TokensConfig) -> None:
        super().__init__(members, config)
        lstm, vocab_size, self.bag = config.lstm, config.vocab_size, config.bag
        self.index = self.features[0] + torch.arange(self.n_members * len(self.features))
        check_size(self.n_members * vocab_size * lstm.embed_dim, "Lower n_estimators.")
        options: Any = {"sparse": True, "generator": self.generator, "dtype": DTYPE}
        self.tables = nn.ModuleList(
            TokenEmbedding(vocab_size, lstm.embed_dim, PADDING, **options)
            for _ in range(self.n_members)
        )
        self.lstms: Any = nn.ModuleList(PooledLSTM(lstm, self.generator) for _ in self.tables)

    def read(self, token_ids: Tensor) -> Tensor:
        """Map (members or 1, rows, time) to (members, features, rows)."""
        readers = zip(self.lstms, self.tables, strict=True)
        ids = token_ids.expand(self.n_members, -1, -1)
        return torch.stack([lstm(ids[m], table).T for m, (lstm, table) in enumerate(readers)])

    def forward(self, prepared: Tensor) -> Tensor:
        """Give each member its own vector."""
        vectors = prepared.expand(self.n_members, -1, -1).chunk(self.n_members, dim=1)
        return torch.stack([own[member] for member, own in enumerate(vectors)])


def token_ids(bag: Bag) -> Tensor:
    """Return (rows, time), padded behind, from a bag of positions with token ids as weights."""
    if bag.offsets is None:
        return torch.zeros_like(bag.weights).scatter_add(1, bag.ids, bag.weights).long()
    lengths = bag.offsets.diff(append=bag.offsets.new_tensor([len(bag.ids)]))
    is_token = torch.arange(max(1, int(lengths.max()))) < lengths[:, None]
    return torch.zeros_like(is_token, dtype=torch.int64).masked_scatter(
        is_token, bag.weights.long()
    )
