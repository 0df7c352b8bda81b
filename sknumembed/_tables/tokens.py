"""The block that reads a column of sequences, with the sequence estimators' table and LSTM."""

from typing import Any

import torch
from torch import Tensor, nn

from sknumembed._linear.terms import Bag
from sknumembed._tables.blocks import Derived, Members
from sknumembed._text.recurrent import PooledLSTM
from sknumembed._training.network import DTYPE, Spec, check_size
from sknumembed.encoding._sequence import PADDING
from sknumembed.layers import TokenEmbedding


class Tokens(Derived):
    """Each member has a reader of its own, which trains with the rest of its network.

    Outside training, the ensemble appends all members' vectors to the derived features, from
    `features[0]` on. Explanations can then treat them like any other input.
    """

    def __init__(
        self,
        members: Members,
        features: list[int],
        tokens: list[int],
        bag: int,
        vocab_size: int,
        lstm: Spec,
    ) -> None:
        super().__init__(members, features, tokens)
        self.bag, self.index = bag, features[0] + torch.arange(self.n_members * len(features))
        check_size(self.n_members * vocab_size * lstm["embed_dim"], "Lower n_estimators.")
        options: Any = {"sparse": True, "generator": self.generator, "dtype": DTYPE}
        self.tables = nn.ModuleList(
            TokenEmbedding(vocab_size, lstm["embed_dim"], PADDING, **options)
            for _ in range(self.n_members)
        )
        self.lstms: Any = nn.ModuleList(PooledLSTM(self.generator, **lstm) for _ in self.tables)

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
