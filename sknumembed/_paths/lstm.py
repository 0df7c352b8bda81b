"""An LSTM that pools a sequence of tokens into one vector."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sknumembed._training.network import check_size, random_mask, seeded
from sknumembed.encoding._sequence import PADDING, UNKNOWN


@dataclass(frozen=True)
class LSTMConfig:
    """The shape of an LSTM, in the words of the sequence estimators' parameters."""

    embed_dim: int
    hidden_size: int
    n_layers: int
    bidirectional: bool
    pooling: str
    token_dropout: float

    @property
    def width(self) -> int:
        return self.hidden_size * (1 + self.bidirectional)


class PooledLSTM(nn.Module):
    """Reads token ids that are padded behind. The caller owns the table that embeds them."""

    def __init__(self, config: LSTMConfig, generator: torch.Generator) -> None:
        super().__init__()
        self.generator, self.width = generator, config.width
        self.pooling, self.token_dropout = config.pooling, config.token_dropout
        embed_dim, hidden_size, n_layers = config.embed_dim, config.hidden_size, config.n_layers
        self.values_per_token = 2 * embed_dim + 6 * self.width * n_layers  # activations, about
        sizes, bound = [embed_dim] + [self.width] * (n_layers - 1), hidden_size**-0.5
        n_weights = 4 * self.width * (sum(sizes) + n_layers * hidden_size)
        check_size(n_weights, "Lower embed_dim, hidden_size or n_layers.")
        # One LSTM for each direction: packing, the stock way to skip padding, is 5 times slower.
        self.layers = nn.ModuleList(
            nn.ModuleList(
                seeded(nn.LSTM, n_in, hidden_size, bound=bound, generator=generator)
                for _ in range(1 + config.bidirectional)
            )
            for n_in in sizes
        )

    def forward(self, token_ids: Tensor, embedding: nn.Module) -> Tensor:
        """Return each sequence's vector, (rows, pooled size); zeros for an empty one."""
        ids = token_ids.T  # time first, as the LSTM kernel has it
        is_token = ids != PADDING
        lengths = is_token.sum(0)
        if self.training and self.token_dropout:
            dropped = random_mask(ids.shape, self.token_dropout, self.generator, ids.device)
            ids = ids.masked_fill(dropped & is_token, UNKNOWN)
        time = torch.arange(ids.shape[0], device=ids.device).unsqueeze(1)
        backwards = torch.where(is_token, lengths - 1 - time, time)
        x = embedding(ids)
        for number, layer in enumerate(self.layers, start=1):
            states = [
                lstm(_at_times(x, backwards) if is_backward else x)[0]
                for is_backward, lstm in enumerate(layer.children())
            ]
            if number < len(self.layers):
                x = torch.cat([states[0], *(_at_times(s, backwards) for s in states[1:])], dim=2)
        pooled = torch.cat([self._pool_states(s, is_token, lengths) for s in states], dim=1)
        return pooled * (lengths > 0).unsqueeze(1)

    def _pool_states(self, states: Tensor, is_token: Tensor, lengths: Tensor) -> Tensor:
        if self.pooling == "last":
            return _at_times(states, (lengths - 1).clamp(min=0).unsqueeze(0))[0]
        mask = is_token.unsqueeze(2).to(states.dtype)
        if self.pooling == "mean":
            total = (states * mask).sum(0, dtype=torch.float64)
            return (total / lengths.clamp(min=1).unsqueeze(1)).to(states.dtype)
        states = states + 2 * (mask - 1)  # states lie in (-1, 1), so padding never wins
        return states.max(0).values if self.training else states.amax(0)


def _at_times(x: Tensor, times: Tensor) -> Tensor:
    """Return `x[times[t, row], row]` for `x` of shape (time, rows, size)."""
    flat = times * x.shape[1] + torch.arange(x.shape[1], device=x.device)
    return x.flatten(0, 1).index_select(0, flat.flatten()).view(*times.shape, x.shape[2])
