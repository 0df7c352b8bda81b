"""An LSTM beside the linear and pretrained paths, as one torch module."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from sknumembed._paths.linear.models import LinearModels, path_names
from sknumembed._paths.linear.terms import Bag, Linear, LinearConfig
from sknumembed._paths.lstm import LSTMConfig, PooledLSTM
from sknumembed._targets.blend import ShareLimits
from sknumembed._text import recipe
from sknumembed._text.order import OrderConfig, OrderFeatures
from sknumembed._text.topics import bag_of_tokens
from sknumembed._training.network import (
    DTYPE,
    Ensemble,
    ParameterGroup,
    check_size,
    decayed_and_not,
    dropout,
    linear,
)
from sknumembed._training.parameters import OptimizerSettings
from sknumembed.encoding._sequence import PADDING
from sknumembed.layers import TokenEmbedding

LEFT_OUT_PATHS = "paths"  # the key of the solved paths' outputs in a `LeftOut`


@dataclass(frozen=True)
class SequenceConfig:
    """The architecture of the ensemble for documents."""

    n_outputs: int
    lstm: LSTMConfig
    vector_size: int  # of a pretrained encoder; 0 without one
    linears: list[LinearConfig]
    topics: LinearConfig | None
    order: OrderConfig | None = None
    vocab_size: int = 0
    dropout: float = 0.0
    legacy: dict[str, Any] = field(default_factory=dict)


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

    config: SequenceConfig
    empty_outputs: Tensor  # the answer for a document without tokens
    target_directions: Tensor  # how a token's vector goes with its documents' targets

    def __init__(self, config: SequenceConfig, generator: torch.Generator) -> None:
        n_outputs, embed_dim = config.n_outputs, config.lstm.embed_dim
        networks = ["lstm", "pretrained"] if config.vector_size else ["lstm"]
        super().__init__(networks, path_names(config.linears), 1, n_outputs, generator)
        self.config = config
        check_size(config.vocab_size * embed_dim, "Lower embed_dim or max_features.")
        self.embedding = TokenEmbedding(
            config.vocab_size, embed_dim, PADDING, sparse=True, generator=generator, dtype=DTYPE
        )
        self.lstm = PooledLSTM(config.lstm, generator)
        self.head = linear(self.lstm.width, n_outputs, generator)
        self.vector_network = None
        if config.vector_size:
            self.vector_network = VectorNetwork(config.vector_size, n_outputs, generator)
        self.order = config.order and OrderFeatures(config.order)
        self.linears = LinearModels(map(Linear, config.linears))
        self.register_buffer("empty_outputs", torch.zeros(n_outputs, dtype=torch.float64))
        self.register_buffer("target_directions", torch.zeros(n_outputs, embed_dim, dtype=DTYPE))
        self.topics = config.topics and Linear(config.topics)  # for `embed` alone

    def share_limits(self) -> dict[str, ShareLimits]:
        return super().share_limits() | self.linears.share_limits()

    def forward(self, token_ids: Tensor, vectors: Tensor, bags: list[Bag]) -> Tensor:
        """Without a pretrained encoder, `vectors` has no columns."""
        paths = [
            self.run_network(n, x) for n, x in enumerate([token_ids, vectors][: self.n_networks])
        ]
        paths += self.linear_paths(self.features(token_ids, vectors), bags)
        outputs = (torch.stack(paths, 1).double() * self.blend.T).sum(1) + self.offsets
        return torch.where(token_ids[:, :1] == PADDING, self.empty_outputs, outputs)

    def features(self, token_ids: Tensor, vectors: Tensor) -> Tensor:
        """Return what the linear paths read beside n-grams: order, vectors and the length."""
        lengths = (token_ids != PADDING).sum(1, keepdim=True).to(DTYPE).log1p()
        order = [self.order(token_ids)] if self.order else []
        return torch.cat([*order, *[vectors] * bool(self.vector_network), lengths], dim=1)

    def linear_paths(self, features: Tensor, bags: list[Bag]) -> list[Tensor]:
        return list(self.linears.outputs(self.linears(features, bags)).values())

    def embed(
        self, token_ids: Tensor, vectors: Tensor, bags: list[Bag], folds: Tensor, known: Tensor
    ) -> Tensor:
        """Join the solved paths' scores, the topics and the pretrained vectors.

        The networks are left out, since no copy of them has gone without a training document.
        """
        features = self.features(token_ids, vectors)
        parts = [self.scores(features, bags, folds, known)] if self.linears.paths else []
        if self.topics:
            n_ids = len(self.topics.terms[0].evidence)
            parts += self.topics(features, bags or [bag_of_tokens(token_ids, n_ids)])
        return torch.cat([*parts, vectors], dim=1).double()

    def scores(self, features: Tensor, bags: list[Bag], folds: Tensor, known: Tensor) -> Tensor:
        """Blend the solved paths, each from a copy that has not learnt the document.

        The sparse path keeps its copies, of which `folds` chooses. For the other paths, `known`
        (rows, paths, outputs) has a training document's out-of-fold outputs, and is otherwise NaN.
        """
        blend = self.get_blend().mean_of_members()
        paths = self.linears.outputs(self.linears.out_of_fold(features, bags, folds))
        scores = blend.offsets.repeat(len(features), 1)
        for (name, outputs), own in zip(paths.items(), known.unbind(1), strict=True):
            scores += blend.weight_of(name) * own.where(~own.isnan(), outputs)
        return scores

    def embedding_sizes(self) -> dict[str, int]:
        return {
            "score": self.config.n_outputs * bool(self.linears.paths),
            "topic": self.topics.width if self.topics else 0,
            "pretrained": self.config.vector_size,
        }

    def embedding_names(self, estimator: str) -> list[str]:
        sizes = self.embedding_sizes()
        return [f"{name}{number}" for name, size in sizes.items() for number in range(size)]

    def pool(self, token_ids: Tensor) -> Tensor:
        pooled: Tensor = self.lstm(token_ids, self.embedding)
        return pooled

    def run_network(self, network: int, *inputs: Tensor) -> Tensor:
        if network and self.vector_network:
            return self.vector_network.forward(*inputs)
        pooled = self.pool(*inputs)
        if self.training:
            return self.head.forward(dropout(pooled, self.config.dropout, self.generator))
        # In float64, so that the batch's shape leaves no trace.
        return (pooled.double() @ self.head.weight.T.double()).to(DTYPE) + self.head.bias

    def output_layers(self, network: int) -> list[Any]:
        return [self.vector_network.layers[-1] if network and self.vector_network else self.head]

    def parameter_groups(self, settings: OptimizerSettings) -> list[ParameterGroup]:
        parts: list[tuple[list[Any], float]] = [([self.embedding, self.lstm, self.head], 1.0)]
        parts += [([self.vector_network], recipe.VECTOR_RATE)] if self.vector_network else []
        groups = []
        for modules, scale in parts:
            named = [pair for module in modules for pair in module.named_parameters()]
            biases = [weight for name, weight in named if "bias" in name]
            groups += decayed_and_not([weight for _, weight in named], biases, scale=scale)
        return groups
