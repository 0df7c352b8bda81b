"""The network for sequences: an LSTM over token embeddings, beside the quick paths."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sknumembed._targets.base import Target
from sknumembed._text import recipe
from sknumembed._text.parameters import Pooling
from sknumembed._text.quick import QuickPaths
from sknumembed._training.network import DTYPE, Network, check_size, linear, random_mask, seeded
from sknumembed.encoding._sequence import PADDING, UNKNOWN
from sknumembed.layers import TokenEmbedding


@dataclass
class SequenceSpec:
    """Everything needed to build a sequence network."""

    embed_dim: int
    hidden_size: int
    n_layers: int
    bidirectional: bool
    pooling: Pooling
    n_outputs: int
    vector_size: int  # 0 without a pretrained encoder
    # These may change when a network is trained further.
    vocab_size: int = 0
    n_ngrams: int | None = None  # None leaves the n-gram path out
    dropout: float = 0.0
    token_dropout: float = 0.0

    @property
    def pooled_size(self) -> int:
        return self.hidden_size * (1 + self.bidirectional)

    @property
    def values_per_token(self) -> int:
        """About how many activations one token gives."""
        return 2 * self.embed_dim + 6 * self.pooled_size * self.n_layers


class SequenceNetwork(Network):
    """Maps token ids, padded behind, weighted n-gram ids and pretrained vectors to outputs.

    While rows are held out, the quick paths exist twice. `quick` trains on all rows, since it
    hardly overfits and a tenth more data pays; validation sees `rehearsal`, which does not.
    """

    target_sums: Tensor  # of all documents and of the empty ones, each followed by their count
    rehearsal: QuickPaths | None

    def __init__(self, spec: SequenceSpec, target: Target, generator: torch.Generator) -> None:
        check_size(
            spec.vocab_size * spec.embed_dim
            + 4 * spec.pooled_size * (spec.embed_dim + spec.n_layers * spec.hidden_size)
            + 4 * spec.pooled_size**2 * (spec.n_layers - 1)
            + (spec.pooled_size + (spec.n_ngrams or 0)) * spec.n_outputs,
            "Lower embed_dim, hidden_size, n_layers or max_features.",
        )
        mix = recipe.default_mix(spec.n_ngrams is not None, bool(spec.vector_size), target)
        super().__init__(1, spec.n_outputs, mix, generator)
        self.spec, self.target = spec, target
        self.embedding = TokenEmbedding(
            spec.vocab_size, spec.embed_dim, PADDING, sparse=True, generator=generator, dtype=DTYPE
        )
        # One LSTM for each direction: packing, the stock way to skip padding, is 5 times slower.
        self.layers = nn.ModuleList(
            nn.ModuleList(
                seeded(
                    nn.LSTM,
                    n_in,
                    spec.hidden_size,
                    bound=spec.hidden_size**-0.5,
                    generator=generator,
                )
                for _ in range(1 + spec.bidirectional)
            )
            for n_in in [spec.embed_dim] + [spec.pooled_size] * (spec.n_layers - 1)
        )
        self.head = linear(spec.pooled_size, spec.n_outputs, generator)
        sums = torch.zeros(2, target.width + 1, dtype=torch.float64)
        self.register_buffer("target_sums", sums)
        self.quick, self.rehearsal = self.make_quick_paths(), None

    def make_quick_paths(self) -> QuickPaths:
        spec = self.spec
        return QuickPaths(spec.n_ngrams, spec.vector_size, spec.n_outputs, self.generator)

    def finish(self) -> None:
        self.rehearsal = None

    def forward(
        self,
        token_ids: Tensor,
        ngram_ids: Tensor | None = None,
        ngram_weights: Tensor | None = None,
        vectors: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> Tensor:
        """With `offsets` the n-grams lie end to end; without, they are padded rows."""
        inputs = token_ids, ngram_ids, ngram_weights, vectors, offsets
        outputs = (self.paths(*inputs).double() * self.mix.T).sum(1) + self.offsets
        return torch.where(*self.overrides(*inputs), outputs)

    def overrides(self, *inputs: Any) -> tuple[Tensor, Tensor]:
        """Empty documents get the average target, or their own if there were many."""
        sums = self.target_sums[1] + recipe.PRIOR_DOCUMENTS * self.mean_target()
        return inputs[0][:, :1] == PADDING, self.target.for_blanks(sums[:-1], sums[-1])

    def mean_target(self) -> Tensor:
        """Return the mean of the targets' vectors, followed by 1."""
        sums = self.target_sums[0]
        prior = 1e-3 * self.target.is_discrete
        mean = (sums[:-1] + prior) / (sums[-1] + prior * self.target.width)
        return torch.cat([mean, mean.new_ones(1)])

    def biases(self) -> list[Tensor]:
        lstms = [lstm for lstm in self.modules() if isinstance(lstm, nn.LSTM)]
        biases = [bias for lstm in lstms for bias in lstm.all_weights[0][2:]]
        quick = [
            bias
            for paths in self.modules()
            if isinstance(paths, QuickPaths)
            for bias in paths.biases()
        ]
        return [self.head.bias, *biases, *quick]

    def paths(self, *inputs: Any) -> Tensor:
        token_ids, *others = inputs
        pooled = self.dropout(self.pool(token_ids), self.spec.dropout)
        recurrent = self._linear(pooled, self.head.weight.T) + self.head.bias
        with torch.no_grad():  # they have a lesson of their own
            quick = (self.rehearsal or self.quick)(*others)
        return torch.stack([recurrent, *quick], dim=1)

    def quick_paths(self, paths: QuickPaths, _: Tensor, *others: Tensor) -> Tensor:
        """Like `paths`, with zeros in place of the LSTM."""
        outputs = paths(*others)
        return torch.stack([torch.zeros_like(outputs[0]), *outputs], dim=1)

    def pool(self, token_ids: Tensor) -> Tensor:
        """Return each sequence's vector, (rows, pooled size); zeros for an empty one."""
        ids = token_ids.T  # time first, as the LSTM kernel has it
        is_token = ids != PADDING
        lengths = is_token.sum(0)
        if self.training and self.spec.token_dropout:
            dropped = random_mask(ids.shape, self.spec.token_dropout, self.generator, ids.device)
            ids = ids.masked_fill(dropped & is_token, UNKNOWN)
        time = torch.arange(ids.shape[0], device=ids.device).unsqueeze(1)
        backwards = torch.where(is_token, lengths - 1 - time, time)
        x = self.embedding(ids)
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
        if self.spec.pooling == "last":
            return _at_times(states, (lengths - 1).clamp(min=0).unsqueeze(0))[0]
        mask = is_token.unsqueeze(2).to(states.dtype)
        if self.spec.pooling == "mean":
            total = (states * mask).sum(0, dtype=torch.float64)
            return (total / lengths.clamp(min=1).unsqueeze(1)).to(states.dtype)
        states = states + 2 * (mask - 1)  # states lie in (-1, 1), so padding never wins
        return states.max(0).values if self.training else states.amax(0)

    def _linear(self, x: Tensor, weight: Tensor) -> Tensor:
        """Multiply; outside training in float64, so that the batch's shape leaves no trace."""
        return x @ weight if self.training else (x.double() @ weight.double()).to(x.dtype)


def _at_times(x: Tensor, times: Tensor) -> Tensor:
    """Return `x[times[t, row], row]` for `x` of shape (time, rows, size)."""
    flat = times * x.shape[1] + torch.arange(x.shape[1], device=x.device)
    return x.flatten(0, 1).index_select(0, flat.flatten()).view(*times.shape, x.shape[2])
