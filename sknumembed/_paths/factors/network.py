"""The tables of a factorisation, and the outputs that follow from them."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from sknumembed._paths.base import SolvedFeaturePath
from sknumembed._paths.factors import recipe
from sknumembed._paths.factors.company import COMPANY
from sknumembed._training.network import DTYPE, check_size
from sknumembed.layers import TokenEmbedding


@dataclass(frozen=True)
class FactorConfig:
    """The features that a factorisation reads, and its size."""

    factored: list[int]  # their levels get a bias and a vector
    unknown_codes: list[int]  # of each of those
    first_score: int  # the derived feature at which their scores begin
    embed_dim: int
    n_codes: int
    levels: list[int] = field(default_factory=list)  # their levels get only a bias
    numbers: list[int] = field(default_factory=list)  # each gets a slope


class FactorNetwork(SolvedFeaturePath):
    """Adds up a score for each factored column, and a linear model of all columns.

    A column's score is half of its level's vector times the other columns' vectors. The networks
    read the scores, but not the biases. A bias out of fold is low just where the fold's own targets
    are high, so a network that also knows the level could work those targets out.
    """

    config: FactorConfig
    constant: Tensor
    slopes: Tensor  # (numbers, outputs)
    # These serve only to learn further rows.
    variances: Tensor  # of `means`, (codes, outputs, entries)
    column_numbers: Tensor  # of each code's factored column, from 1; 0 for a level not yet learnt
    contexts: Tensor  # (codes, directions)
    prior_slopes: Tensor  # (columns, outputs, traits, entries)
    prior_variances: Tensor  # (columns, outputs, entries)
    noise: Tensor  # (outputs,)
    # The vectors that users get, and each column's map to those from its entries and its traits.
    vectors: Tensor  # (codes, embed_dim)
    projections: Tensor  # (columns, outputs * entries + traits, embed_dim)

    def __init__(self, config: FactorConfig, n_outputs: int, generator: torch.Generator) -> None:
        super().__init__(config, n_outputs, generator)
        n_codes, n_columns, n_entries = config.n_codes, len(config.factored), 1 + config.embed_dim
        check_size(n_codes * n_outputs * n_entries, "Lower embed_dim.")
        self.table = TokenEmbedding(n_codes, n_outputs * n_entries, init="zeros", dtype=DTYPE)
        n_traits = COMPANY.start + recipe.N_CONTEXTS
        shapes = {
            "constant": [n_outputs],
            "slopes": [len(config.numbers), n_outputs],
            "variances": [n_codes, n_outputs, n_entries],
            "column_numbers": [n_codes],
            "contexts": [n_codes, recipe.N_CONTEXTS],
            "prior_slopes": [n_columns, n_outputs, n_traits, n_entries],
            "prior_variances": [n_columns, n_outputs, n_entries],
            "noise": [n_outputs],
            "vectors": [n_codes, config.embed_dim],
            "projections": [n_columns, n_outputs * n_entries + n_traits, config.embed_dim],
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=DTYPE))

        self.n_outputs = n_outputs
        self.own_scores = slice(config.first_score, config.first_score + n_columns * n_outputs)
        linear = config.factored + config.levels + config.numbers
        others = [feature for feature in linear for _ in range(n_outputs)]
        scores = range(self.own_scores.start, self.own_scores.stop)
        self.inputs = [(feature, "effect") for feature in [*scores, *others]]
        self.values_per_row = len(self.inputs)

    @classmethod
    def scored_features(cls, config: FactorConfig) -> list[int]:
        return config.factored

    @property
    def means(self) -> Tensor:
        """Each level's bias and then its vector, (codes, outputs, entries)."""
        return self.table.weight.unflatten(1, (self.n_outputs, -1))

    def codes(self, features: Tensor) -> Tensor:
        """Return the levels of the factored columns, (rows, columns)."""
        return features[:, self.config.factored].long()

    def scores(self, features: Tensor) -> list[Tensor]:
        vectors = self.table(self.codes(features)).unflatten(2, (self.n_outputs, -1))[..., 1:]
        partners = vectors.sum(1, keepdim=True) - vectors
        return list(((vectors * partners).sum(3) / 2).unbind(1))

    def effects(self, features: Tensor) -> list[Tensor]:
        """Return what each feature adds to the linear model, (rows, outputs)."""
        coded = self.config.factored + self.config.levels
        effects = [
            self.table(features[:, f].long())[:, :: 1 + self.config.embed_dim] for f in coded
        ]
        for feature, slopes in zip(self.config.numbers, self.slopes, strict=True):
            values = features[:, feature : feature + 1]
            effects.append(values.masked_fill(values.isnan(), 0) * slopes)
        return effects

    def prepare(self, features: Tensor) -> Tensor:
        return torch.cat([features[:, self.own_scores], *self.effects(features)], dim=1).T

    def outputs(self, embedded: Tensor) -> Tensor:
        return embedded.unflatten(1, (-1, self.n_outputs)).sum(1) + self.constant[:, None]
