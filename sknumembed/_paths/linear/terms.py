"""A linear model as a sum of terms, each of which reads its own lookup table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from sknumembed._paths.linear import recipe
from sknumembed._training.network import DTYPE
from sknumembed.encoding._hashing import scramble
from sknumembed.layers import BagEmbedding
from sknumembed.layers._numeric import find_bins

_PAIR_BASE = 2**26  # above any code, and a pair's key stays exact in float64


class Bag(NamedTuple):
    """The arguments of a `BagEmbedding`. Without `offsets`, `ids` is (rows, slots)."""

    ids: Tensor
    offsets: Tensor | None
    weights: Tensor

    @classmethod
    def of_rows(cls, matrix: sparse.csr_array, n_empty: int = 0) -> "Bag":
        """Make a bag of each row's cells, followed by `n_empty` empty bags."""
        starts = np.append(matrix.indptr, matrix.indptr[-1:].repeat(n_empty))[:-1]
        return cls(*map(torch.from_numpy, (matrix.indices, starts, matrix.data)))

    def times(self, table: Tensor) -> Tensor:
        """Add up the rows of `table` (ids, ...) for each bag."""
        flat = table.flatten(1).contiguous()
        sums = functional.embedding_bag(
            self.ids, flat, self.offsets, mode="sum", per_sample_weights=self.weights
        )
        return sums.unflatten(1, table.shape[1:])

    def as_matrix(self, n_columns: int) -> sparse.csr_array:
        ids = self.ids.numpy()
        starts = np.arange(len(ids)) * ids[0].size if self.offsets is None else self.offsets.numpy()
        entries = self.weights.numpy().ravel(), ids.ravel(), np.append(starts, ids.size)
        return sparse.csr_array(entries, shape=(len(starts), n_columns))


@dataclass
class TermConfig:
    """One term of a linear model. Each `kind` in `TERMS` reads the fields that it needs."""

    kind: str
    features: list[int] = field(default_factory=list)
    signs: list[int] = field(default_factory=list)  # that the features' weights must have
    first_code: int = 0
    n_codes: int = 0
    pairs: list[list[int]] = field(default_factory=list)  # of features
    n_keys: int = 0  # the pairs of levels that have a weight
    bag: int = -1  # -1 if it reads none
    n_ids: int = 0  # in that bag


@dataclass
class LinearConfig:
    """A linear model with `width` outputs. The first term of a path is its intercept."""

    name: str  # unique among the linear models and the paths of an ensemble
    width: int
    terms: list[TermConfig]
    solver: str | None  # with "sparse" or "dense" it is fitted to the target, and is a path
    inputs: str | None = None  # the name of any inputs that it gives the networks, one for each bag
    pools_columns: bool = False  # whether the terms without a bag give one such input together
    n_folds: int = 0  # it also keeps the copy that was fitted without each fold
    is_optional: bool = False  # whether it is dropped if it gets little of the blend

    @property
    def bags(self) -> list[int]:
        return [term.bag for term in self.terms if term.bag >= 0]


class Term(nn.Module):
    """Adds up rows of a table. Slot `i` of its lookup belongs to the feature `features[i]`."""

    evidence: Tensor  # for each row of the table, the sum of its squared inputs in training
    fold_weights: Tensor  # the table as fitted without each fold, (rows, folds, width)
    features: Sequence[int] = ()

    def __init__(self, n_rows: int, width: int) -> None:
        super().__init__()
        # The table is fitted without autograd, but a callback can still freeze it by clearing
        # `requires_grad`.
        self.table = BagEmbedding(n_rows, width, init="zeros", dtype=DTYPE)
        self.register_buffer("evidence", torch.zeros(n_rows, dtype=DTYPE))

    def make_folds(self, n_folds: int) -> None:
        weights = torch.zeros(len(self.evidence), n_folds, self.table.embed_dim, dtype=DTYPE)
        self.register_buffer("fold_weights", weights, persistent=n_folds > 0)

    def copies(self) -> Tensor:
        """Return the table of each fold and last that of all rows, (rows, copies, width)."""
        return torch.cat([self.fold_weights, self.table.weight[:, None]], dim=1)

    def set_copies(self, copies: Tensor) -> None:
        self.fold_weights.copy_(copies[:, :-1])
        self.table.weight.copy_(copies[:, -1])

    def lookup(self, features: Tensor, bags: Sequence[Bag]) -> Bag:
        raise NotImplementedError

    def signs(self) -> Tensor:
        """Tell for each row of the table which sign its weights must have, or 0."""
        return torch.zeros_like(self.evidence)

    def forward(self, features: Tensor, bags: Sequence[Bag]) -> Tensor:
        bag = self.lookup(features, bags)
        if bag.offsets is None and not torch.compiler.is_compiling():
            return bag.times(self.table.weight.detach())  # its ids need none of the layer's checks
        sums: Tensor = self.table(*bag)
        return sums

    def out_of_fold(self, features: Tensor, bags: Sequence[Bag], folds: Tensor) -> Tensor:
        """Return the sums that each row gets from its own fold's copy."""
        return self.lookup(features, bags).times(self.fold_weights)[torch.arange(len(folds)), folds]


class Constant(Term):
    """The intercept."""

    def __init__(self, width: int, config: TermConfig) -> None:
        super().__init__(1, width)

    def lookup(self, features: Tensor, bags: Sequence[Bag]) -> Bag:
        ones = features.new_ones(features.shape[0], 1)
        return Bag(torch.zeros_like(ones, dtype=torch.int64), None, ones)

    def forward(self, features: Tensor, bags: Sequence[Bag]) -> Tensor:
        return self.table.weight.expand(features.shape[0], -1).clone()


class Vector(Term):
    """Features in one common unit, such as the output of a sentence encoder."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, config: TermConfig) -> None:
        super().__init__(len(config.features), width)
        self.features, self.index = config.features, torch.tensor(config.features)
        for name in "mean", "scale":
            self.register_buffer(name, torch.zeros(len(self.features), dtype=DTYPE))

    def values(self, features: Tensor) -> Tensor:
        return features.index_select(1, self.index)

    def spread(self, variances: Tensor) -> Tensor:
        return variances.sum().sqrt()

    def standardize(self, features: Tensor) -> None:
        """Learn the mean and the scale of the features that had not varied before."""
        values = self.values(features).double()
        mean = values.nanmean(0)
        spread = self.spread((values - mean).square().nanmean(0).nan_to_num())
        is_new = (self.scale == 0) & (spread > 1e-6)
        self.mean.copy_(torch.where(is_new, mean.nan_to_num(), self.mean))
        self.scale.copy_(torch.where(is_new, 1 / spread, self.scale))

    def lookup(self, features: Tensor, bags: Sequence[Bag]) -> Bag:
        values = self.values(features)
        weights = ((values - self.mean) * self.scale).masked_fill(values.isnan(), 0)
        return Bag(torch.arange(len(self.features)).expand_as(weights), None, weights)


class Length(Vector):
    """The last feature: a document's log length, which normalising its n-grams removes."""

    def __init__(self, width: int, config: TermConfig) -> None:
        super().__init__(width, replace(config, features=[0]))

    def values(self, features: Tensor) -> Tensor:
        return features[:, -1:]

    def spread(self, variances: Tensor) -> Tensor:
        return variances.sqrt() / recipe.NUMBER_SIZE


class NumberColumns(Vector):
    """Numeric columns, with the scaler's compression of their tails undone."""

    unscaling: Tensor  # the offset, 1 / gain, and the lowest and highest value after those two

    def __init__(self, width: int, config: TermConfig) -> None:
        super().__init__(width, config)
        self.required = config.signs
        self.register_buffer("unscaling", torch.zeros(4, len(self.features), dtype=DTYPE))

    def values(self, features: Tensor) -> Tensor:
        (offset, inverse_gain, low, high), x = self.unscaling, super().values(features)
        straight = ((x - offset) * inverse_gain).maximum(low).minimum(high).sinh()
        return torch.where(x.isnan(), x, straight)

    def signs(self) -> Tensor:
        return self.evidence.new_tensor(self.required) if self.required else super().signs()

    def spread(self, variances: Tensor) -> Tensor:
        return variances.sqrt() / recipe.NUMBER_SIZE


class Levels(Term):
    """A weight for each level. The codes start at `first_code`."""

    def __init__(self, width: int, config: TermConfig) -> None:
        super().__init__(config.n_codes - config.first_code, width)
        self.features, self.first_code = config.features, config.first_code
        self.index = torch.tensor(config.features)

    def lookup(self, features: Tensor, bags: Sequence[Bag]) -> Bag:
        ids = features.index_select(1, self.index).long() - self.first_code
        return Bag(ids, None, torch.full_like(ids, recipe.LEVEL_SIZE, dtype=DTYPE))


class Pairs(Term):
    """A weight for each pair of levels that recurred in the first fit.

    Explanations credit a pair to its first column.
    """

    keys: Tensor  # sorted, after a first that matches nothing

    def __init__(self, width: int, config: TermConfig) -> None:
        super().__init__(config.n_keys + 1, width)
        self.features, self.first_code = [first for first, _ in config.pairs], config.first_code
        self.index = torch.tensor(config.pairs).T
        self.register_buffer("keys", -torch.ones(config.n_keys + 1, dtype=torch.float64))

    def keys_of(self, features: Tensor) -> Tensor:
        first, second = (features.index_select(1, i).double() - self.first_code for i in self.index)
        return first * _PAIR_BASE + second

    def lookup(self, features: Tensor, bags: Sequence[Bag]) -> Bag:
        keys, edges = self.keys_of(features), functional.pad(self.keys, (0, 1), value=2.0**53)
        ids = find_bins(edges[None], keys.reshape(1, -1) + 0.5).view_as(keys)
        return Bag(ids, None, (self.keys[ids] == keys).to(DTYPE) * recipe.PAIR_SIZE)


class Cells(Term):
    """A weight for each id in the bag number `bag`."""

    def __init__(self, width: int, config: TermConfig) -> None:
        super().__init__(config.n_ids, width)
        self.bag = config.bag

    def lookup(self, features: Tensor, bags: Sequence[Bag]) -> Bag:
        return bags[self.bag]


class Ngrams(Cells):
    """Like `Cells`, but each bag is scaled to unit length, with its ids weighted by relevance."""

    max_scale: Tensor
    fold_relevance: Tensor  # (ids, folds)

    def __init__(self, width: int, config: TermConfig) -> None:
        super().__init__(width, config)
        self.relevance = BagEmbedding(config.n_ids, 1, init="zeros", dtype=DTYPE)
        self.register_buffer("max_scale", torch.full([1], torch.inf, dtype=DTYPE))

    def make_folds(self, n_folds: int) -> None:
        super().make_folds(n_folds)
        relevance = torch.zeros(len(self.evidence), n_folds, dtype=DTYPE)
        self.register_buffer("fold_relevance", relevance, persistent=n_folds > 0)

    def relevance_by_copy(self) -> Tensor:
        return torch.cat([self.fold_relevance, self.relevance.weight], dim=1)

    def set_relevance(self, by_copy: Tensor) -> None:
        self.fold_relevance.copy_(by_copy[:, :-1])
        self.relevance.weight.copy_(by_copy[:, -1:])

    def forward(self, features: Tensor, bags: Sequence[Bag]) -> Tensor:
        sums: Tensor = super().forward(features, bags) * self.row_scales(bags[self.bag])
        return sums

    def out_of_fold(self, features: Tensor, bags: Sequence[Bag], folds: Tensor) -> Tensor:
        bag = bags[self.bag]
        squares = bag._replace(weights=bag.weights.square()).times(self.fold_relevance)
        scales = inverse_lengths(squares.gather(1, folds[:, None])).minimum(self.max_scale)
        return super().out_of_fold(features, bags, folds) * scales

    def row_scales(self, bag: Bag) -> Tensor:
        squares = self.relevance(bag.ids, bag.offsets, bag.weights.square())
        return inverse_lengths(squares).minimum(self.max_scale)

    def limit_scales(self, scales: Tensor) -> None:
        """Cap the factor that scales a text to unit length, at a high quantile from training.

        Otherwise a text whose informative words are all new would be judged by its filler words.
        """
        if scales.any():
            self.max_scale.fill_(float(np.quantile(scales[scales > 0], recipe.SCALE_QUANTILE)))


def inverse_lengths(squares: Tensor) -> Tensor:
    return squares.clamp(min=1e-12).rsqrt() * (squares > 0)


TERMS: dict[str, Callable[[int, TermConfig], Term]] = {
    "constant": Constant,
    "vector": Vector,
    "length": Length,
    "numbers": NumberColumns,
    "levels": Levels,
    "pairs": Pairs,
    "cells": Cells,
    "ngrams": Ngrams,
}


class Linear(nn.Module):
    """A sum of terms."""

    center: Tensor  # of the inputs that it gives the networks
    step: Tensor  # of an update, for a feature that is new

    def __init__(self, config: LinearConfig) -> None:
        super().__init__()
        self.name, self.is_optional = config.name, config.is_optional
        self.width, self.solver, self.inputs = config.width, config.solver, config.inputs
        self.pools_columns, self.n_folds = config.pools_columns, config.n_folds
        terms = [TERMS[own.kind](self.width, own) for own in config.terms]
        for term in terms:
            term.make_folds(self.n_folds)
        self.terms: Any = nn.ModuleList(terms)
        self.bags = config.bags
        n_inputs = self.width * (len(self.bags) + self.pools_columns) if self.inputs else 0
        self.register_buffer("center", torch.zeros(n_inputs, dtype=DTYPE))
        self.register_buffer("step", torch.tensor(recipe.STEPS[-1:], dtype=DTYPE))

    def forward(self, features: Tensor, bags: Sequence[Bag]) -> list[Tensor]:
        """Return each term's sums, (rows, width)."""
        return [term(features, bags) for term in self.terms]

    def out_of_fold(self, features: Tensor, bags: Sequence[Bag], folds: Tensor) -> list[Tensor]:
        """Like `forward`, but each row is scored by the copy that was fitted without its fold."""
        if not self.n_folds:
            return self.forward(features, bags)
        return [term.out_of_fold(features, bags, folds) for term in self.terms]

    def folds_of(self, hashes: Tensor) -> Tensor:
        """Give an input the same fold in a fit, in a further pass and in `transform`."""
        return torch.from_numpy(
            (scramble(hashes.numpy()) % np.uint64(self.n_folds)).astype(np.int64)
        )

    def as_inputs(self, sums: list[Tensor]) -> Tensor:
        """Turn the terms' sums into inputs of the networks."""
        first_bag = len(sums) - len(self.bags)  # the bags come last
        pooled = [total(sums[:first_bag])] if self.pools_columns else []
        return torch.cat(sums[first_bag:] + pooled, dim=1) - self.center


def with_signs(weights: Tensor, signs: Tensor) -> Tensor:
    """Set to 0 those of (..., features, outputs) that have the wrong sign."""
    return weights * (weights * signs[:, None] >= 0)


def total(sums: list[Tensor]) -> Tensor:
    return sum(sums[1:], sums[0])
