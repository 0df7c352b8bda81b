"""The network for sequences: an LSTM over token embeddings, beside a table of n-gram scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sknumembed._targets.classes import Classes
from sknumembed._text import recipe
from sknumembed._text.parameters import Pooling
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
    """Maps token ids, padded behind, and weighted n-gram ids to logits."""

    class_counts: Tensor  # of all documents, and of the empty ones

    def __init__(self, spec: SequenceSpec, target: Classes, generator: torch.Generator) -> None:
        check_size(
            spec.vocab_size * spec.embed_dim
            + 4 * spec.pooled_size * (spec.embed_dim + spec.n_layers * spec.hidden_size)
            + 4 * spec.pooled_size**2 * (spec.n_layers - 1)
            + (spec.pooled_size + (spec.n_ngrams or 0)) * spec.n_outputs,
            "Lower embed_dim, hidden_size, n_layers or max_features.",
        )
        mix = [1.0] if spec.n_ngrams is None else recipe.default_mix(spec.n_outputs)
        super().__init__(1, mix, generator)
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
        counts = torch.zeros(2, max(2, spec.n_outputs), dtype=torch.float64)
        self.register_buffer("class_counts", counts)
        self.ngram_table = None
        if spec.n_ngrams is not None:
            self.ngram_table = TokenEmbedding(
                spec.n_ngrams + 1, spec.n_outputs, PADDING, init="zeros", sparse=True, dtype=DTYPE
            )
            self.ngram_bias = nn.Parameter(torch.zeros(spec.n_outputs, dtype=DTYPE))

    def forward(
        self,
        token_ids: Tensor,
        ngram_ids: Tensor | None = None,
        ngram_weights: Tensor | None = None,
    ) -> Tensor:
        paths = self.paths(token_ids, ngram_ids, ngram_weights)
        logits = (paths.double() * self.mix.T).sum(1)
        return torch.where(*self.overrides(token_ids), logits)

    def overrides(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        return inputs[0][:, :1] == PADDING, self._empty_logits()

    def count_classes(self, labels: np.ndarray, weights: np.ndarray, is_empty: np.ndarray) -> None:
        """Add training documents to the counts from which empty documents are answered."""
        is_first = not self.class_counts.any()
        for counts, shares in zip(self.class_counts, [weights, weights * is_empty], strict=True):
            counts += torch.from_numpy(np.bincount(labels, shares, len(counts)))
        if is_first and self.ngram_table is not None:  # the best constant for the hinge loss
            self.ngram_bias.data.copy_(2 * self._prior()[-self.spec.n_outputs :] - 1)

    def _prior(self) -> Tensor:
        return (self.class_counts[0] + 1e-3) / (self.class_counts[0] + 1e-3).sum()

    def _empty_logits(self) -> Tensor:
        """The class prior, which gives way to the labels of empty documents if there were many."""
        sums = self.class_counts[1] + recipe.PRIOR_DOCUMENTS * self._prior()
        return self.target.baseline(sums, sums.sum())

    def biases(self) -> list[Tensor]:
        lstms = [lstm for lstm in self.modules() if isinstance(lstm, nn.LSTM)]
        biases: list[Tensor] = [
            self.head.bias,
            *(bias for lstm in lstms for bias in lstm.all_weights[0][2:]),
        ]
        return biases + ([] if self.ngram_table is None else [self.ngram_bias])

    def paths(self, *inputs: Any) -> Tensor:
        token_ids, *ngrams = inputs
        pooled = self.dropout(self.pool(token_ids), self.spec.dropout)
        outputs = [self._linear(pooled, self.head.weight.T) + self.head.bias]
        if self.ngram_table is not None:
            outputs.append(self.ngram_scores(*ngrams))
        return torch.stack(outputs, dim=1)

    def ngram_scores(self, ngram_ids: Tensor, ngram_weights: Tensor) -> Tensor:
        assert self.ngram_table is not None
        scores = self._linear(ngram_weights.unsqueeze(1), self.ngram_table(ngram_ids))
        return scores.squeeze(1) + self.ngram_bias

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


class NgramPath(Network):
    """The n-gram path of a sequence network, as a network of its own that shares its weights."""

    def __init__(self, whole: SequenceNetwork) -> None:
        super().__init__(1, [1.0], whole.generator)
        self.ngram_table, self.ngram_bias = whole.ngram_table, whole.ngram_bias
        self.scores = whole.ngram_scores

    def biases(self) -> list[Tensor]:
        return [self.ngram_bias]

    def paths(self, *inputs: Tensor) -> Tensor:
        return self.scores(*inputs[1:]).unsqueeze(1)
