"""The ensemble for sequences: an LSTM over token embeddings, beside linear and pretrained paths."""

from typing import Any

import torch
from torch import Tensor, nn

from sknumembed._paths.linear.terms import Bag, Linear, path_outputs, total
from sknumembed._paths.lstm.network import PooledLSTM
from sknumembed._text import recipe
from sknumembed._text.order import OrderFeatures
from sknumembed._training.network import (
    DTYPE,
    Ensemble,
    Spec,
    check_size,
    decayed_and_not,
    dropout,
    linear,
)
from sknumembed._training.parameters import OptimizerSettings
from sknumembed.encoding._sequence import PADDING
from sknumembed.layers import TokenEmbedding


class VectorNetwork(nn.Module):
    """A small MLP over a pretrained encoder's vectors."""

    center: Tensor
    scale: Tensor

    def __init__(self, size: int, n_outputs: int, generator: torch.Generator) -> None:
        super().__init__()
        sizes = (size, recipe.VECTOR_UNITS), (recipe.VECTOR_UNITS, n_outputs)
        self.layers, self.generator = nn.ModuleList(linear(*s, generator) for s in sizes), generator
        self.register_buffer("center", torch.zeros(size, dtype=DTYPE))
        self.register_buffer("scale", torch.ones(1, dtype=DTYPE))

    def standardize(self, vectors: Tensor) -> None:
        self.center.copy_(vectors.mean(0))
        self.scale.copy_(((vectors - self.center).square().mean() + 1e-12).rsqrt())

    def forward(self, vectors: Tensor) -> Tensor:
        (hidden, last), rate = self.layers, recipe.VECTOR_DROPOUT * self.training
        x = dropout((vectors - self.center) * self.scale, rate, self.generator)
        outputs: Tensor = last(dropout(hidden(x).relu(), rate, self.generator))
        return outputs


class SequenceEnsemble(Ensemble):
    """Maps token ids, a bag of n-grams and pretrained vectors to outputs. It has one member."""

    empty_outputs: Tensor  # the answer for a document without tokens

    def __init__(self, spec: Spec, generator: torch.Generator) -> None:
        n_outputs, embed_dim = spec["n_outputs"], spec["lstm"]["embed_dim"]
        self.spec, self.n_networks = spec, 1 + bool(spec["vector_size"])
        super().__init__(1, self.n_networks + len(spec["linears"]), n_outputs, generator)
        check_size(spec["vocab_size"] * embed_dim, "Lower embed_dim or max_features.")
        self.embedding = TokenEmbedding(
            spec["vocab_size"], embed_dim, PADDING, sparse=True, generator=generator, dtype=DTYPE
        )
        self.lstm = PooledLSTM(generator, **spec["lstm"])
        self.head = linear(self.lstm.width, n_outputs, generator)
        self.vector_network = None
        if spec["vector_size"]:
            self.vector_network = VectorNetwork(spec["vector_size"], n_outputs, generator)
        self.order = spec["order"] and OrderFeatures(**spec["order"])
        self.linears: Any = nn.ModuleList(Linear(**own) for own in spec["linears"])
        self.register_buffer("empty_outputs", torch.zeros(n_outputs, dtype=torch.float64))
        self.topics = spec["topics"] and Linear(**spec["topics"])  # for `embed` alone

    def forward(self, token_ids: Tensor, vectors: Tensor, bags: list[Bag]) -> Tensor:
        """Without a pretrained encoder, `vectors` has no columns."""
        paths = [
            self.run_network(n, x) for n, x in enumerate([token_ids, vectors][: self.n_networks])
        ]
        paths += self.linear_paths(self.features(token_ids, vectors), bags)
        outputs = (torch.stack(paths, 1).double() * self.mix.T).sum(1) + self.offsets
        return torch.where(token_ids[:, :1] == PADDING, self.empty_outputs, outputs)

    def features(self, token_ids: Tensor, vectors: Tensor) -> Tensor:
        """Return what the linear paths read beside n-grams: order or vectors, and the length."""
        lengths = (token_ids != PADDING).sum(1, keepdim=True).to(DTYPE).log1p()
        others = [self.order(token_ids)] if self.order else [vectors] * bool(self.vector_network)
        return torch.cat([*others, lengths], dim=1)

    def linear_paths(self, features: Tensor, bags: list[Bag]) -> list[Tensor]:
        return path_outputs(self.linears, [own(features, bags) for own in self.linears])

    def embed(self, token_ids: Tensor, vectors: Tensor, bags: list[Bag], hashes: Tensor) -> Tensor:
        """Join the scores, the topics, and the vectors of the LSTM and of the encoder.

        The n-grams are scored by the copy that has not learnt the document. The LSTM has no such
        copy and knows its documents by heart, so it is left out unless it leads the blend.
        """
        features, weights = self.features(token_ids, vectors), self.mix[0]
        scores, pooled = self.offsets.repeat(len(token_ids), 1), []
        for weight, own in zip(weights[self.n_networks :], self.linears, strict=True):
            scores += weight * total(own.out_of_fold(features, bags, hashes))
        if self.spec["lstm_leads"]:
            scores += weights[0] * self.run_network(0, token_ids)
            pooled = [self.pool(token_ids)]
        topics = self.topics(features, bags) if self.topics else []
        return torch.cat([scores, *topics, *pooled, vectors], dim=1)

    def embedding_names(self, estimator: str) -> list[str]:
        sizes = {
            "score": self.spec["n_outputs"],
            "topic": self.topics.width if self.topics else 0,
            "lstm": self.lstm.width * self.spec["lstm_leads"],
            "pretrained": self.spec["vector_size"],
        }
        return [f"{name}{number}" for name, size in sizes.items() for number in range(size)]

    def pool(self, token_ids: Tensor) -> Tensor:
        pooled: Tensor = self.lstm(token_ids, self.embedding)
        return pooled

    def run_network(self, network: int, *inputs: Tensor) -> Tensor:
        if network and self.vector_network:
            return self.vector_network.forward(*inputs)
        pooled = self.pool(*inputs)
        if self.training:
            return self.head.forward(dropout(pooled, self.spec["dropout"], self.generator))
        # In float64, so that the batch's shape leaves no trace.
        return (pooled.double() @ self.head.weight.T.double()).to(DTYPE) + self.head.bias

    def parameter_groups(self, settings: OptimizerSettings) -> list[Spec]:
        parts: list[tuple[list[Any], float]] = [([self.embedding, self.lstm, self.head], 1.0)]
        parts += [([self.vector_network], recipe.VECTOR_RATE)] if self.vector_network else []
        groups = []
        for modules, scale in parts:
            named = [pair for module in modules for pair in module.named_parameters()]
            biases = [weight for name, weight in named if "bias" in name]
            groups += decayed_and_not([weight for _, weight in named], biases, scale=scale)
        return groups
