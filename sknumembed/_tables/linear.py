"""A linear model over numbers, levels, pairs of levels and n-grams, read from lookup tables.

It is the network's linear path. Each text's share of its score, and a few topics of that text, are
also inputs of the network. Where columns have many levels, so is the rest of the score.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from sknumembed._tables import recipe
from sknumembed._training.network import DTYPE
from sknumembed.layers import BagEmbedding
from sknumembed.layers._piecewise import find_bins

Bag = tuple[Tensor, Tensor | None, Tensor]  # the arguments of a `BagEmbedding`
_PAIR_BASE = 2**26  # above any code, and a pair's key stays exact in float64


def as_bag(matrix: sparse.csr_array, n_empty: int = 0) -> Bag:
    """Make a bag of each row's cells, followed by `n_empty` empty bags."""
    starts = np.append(matrix.indptr, matrix.indptr[-1:].repeat(n_empty))[:-1]
    ids, offsets, weights = map(torch.from_numpy, (matrix.indices, starts, matrix.data))
    return ids, offsets, weights


@dataclass
class LinearSpec:
    """The sizes of the linear model. The lists of integers are positions among the features."""

    n_targets: int
    n_scores: int  # as many as targets, unless those are projected
    n_topics: int
    numeric: list[int]
    categorical: list[int]
    pairs: list[list[int]]
    has_many_levels: bool
    n_id_codes: int  # they are negative, and come before the categories' codes
    # These may grow when a network is trained further.
    n_codes: int = 0
    n_pair_keys: int = 0
    bag_sizes: list[int] = field(default_factory=list)

    @property
    def table_sizes(self) -> list[int]:
        """The rows for dense inputs, levels, pairs and their miss, and each bag."""
        return [
            len(self.numeric) + len(self.pairs) + 1,
            self.n_id_codes + self.n_codes + 1,
            self.n_pair_keys + 1,
            *self.bag_sizes,
        ]

    @property
    def n_bag_outputs(self) -> int:
        return len(self.bag_sizes) * (self.n_scores + self.n_topics)

    def input_names(self) -> list[tuple[int, str]]:
        """Name what the network is given, each with its bag, or -1 for the other columns."""
        scores = [f"score{i}" for i in range(self.n_scores)]
        names = [*scores, *(f"topic{i}" for i in range(self.n_topics))]
        parts = [(bag, name) for bag in range(len(self.bag_sizes)) for name in names]
        return parts + [(-1, name) for name in scores if self.has_many_levels]


class LinearModel(nn.Module):
    """Maps features and bags to the network's derived inputs, followed by the total score.

    Its tables are solved by `scores.py`, not by gradient steps.
    """

    numeric: Tensor
    categorical: Tensor
    pairs: Tensor
    unsquash: Tensor  # (offset, 1 / gain, low, high, mean) of each numeric feature
    pair_keys: Tensor  # sorted, after a first that matches nothing
    pair_counts: Tensor  # of training rows: a rare pair is telling in itself
    target_map: Tensor  # from centred target vectors to scores, followed by that centre
    standard: Tensor  # the centre and the scale of each output
    precision: Tensor  # how firmly each row of the tables is known, for further chunks

    def __init__(self, spec: LinearSpec) -> None:
        super().__init__()
        self.spec = spec
        for name in "numeric", "categorical", "pairs":
            self.register_buffer(name, torch.tensor(getattr(spec, name), dtype=torch.int64), False)
        widths = [spec.n_scores] * 3 + [spec.n_scores + spec.n_topics] * len(spec.bag_sizes)
        self.tables = nn.ModuleList(
            BagEmbedding(size, width, init="zeros", dtype=DTYPE).requires_grad_(False)
            for size, width in zip(spec.table_sizes, widths, strict=True)
        )
        shapes = {
            "unsquash": (5, len(spec.numeric)),
            "pair_counts": (spec.n_pair_keys + 1,),
            "target_map": (spec.n_targets, spec.n_scores + 1),
            "standard": (2, len(spec.input_names()) + spec.n_scores),
            "precision": (len(spec.table_sizes), max(spec.table_sizes)),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=DTYPE))
        self.standard[1] = 1
        self.register_buffer("pair_keys", -torch.ones(spec.n_pair_keys + 1, dtype=torch.float64))

    def weights(self) -> list[Tensor]:
        return [table.detach() for table in self.tables.parameters()]

    def numbers(self, features: Tensor) -> Tensor:
        """Undo the scaler's compression within the training range, and centre it."""
        offset, inverse_gain, low, high, mean = self.unsquash
        x = features.index_select(1, self.numeric)
        straight = torch.minimum(torch.maximum((x - offset) * inverse_gain, low), high).sinh()
        return (straight - mean).masked_fill(x.isnan(), 0)

    def dense(self, features: Tensor, levels: list[Bag], n_own: int = 0) -> Tensor:
        """Join the numbers, how many other rows had each pair, and a constant."""
        x = self.numbers(features) * recipe.NUMBER_WEIGHT
        if self.spec.pairs:
            rows, _, is_known = levels[1]
            others = ((self.pair_counts[rows] - n_own) * (is_known > 0)).clamp(min=0)
            x = torch.cat([x, (others.log1p() - 1) * recipe.COUNT_WEIGHT], dim=1)
        return nn.functional.pad(x, (0, 1), value=1)

    def keys_of_pairs(self, features: Tensor) -> Tensor:
        first, second = (features.index_select(1, columns).double() for columns in self.pairs.T)
        return (first + self.spec.n_id_codes) * _PAIR_BASE + second + self.spec.n_id_codes

    def codes_of_pairs(self) -> tuple[Tensor, Tensor]:
        """Return the two codes of each row of the table of pairs, from row 1 on."""
        keys = self.pair_keys[1:].long()
        return keys // _PAIR_BASE, keys % _PAIR_BASE

    def level_bags(self, features: Tensor) -> list[Bag]:
        """Return the rows and weights for the table of levels and for that of pairs, if used."""
        bags: list[Bag] = []
        if self.spec.categorical:
            codes = features.index_select(1, self.categorical).long() + self.spec.n_id_codes
            bags.append((codes, None, torch.full_like(codes, recipe.LEVEL_WEIGHT, dtype=DTYPE)))
        if self.spec.pairs:
            keys = self.keys_of_pairs(features)
            edges = nn.functional.pad(self.pair_keys, (0, 1), value=2.0**53)
            rows = find_bins(edges[None], keys.reshape(1, -1) + 0.5).view_as(keys)
            bags.append((rows, None, (self.pair_keys[rows] == keys) * recipe.PAIR_WEIGHT))
        return bags

    def forward(self, features: Tensor, bags: Sequence[Bag]) -> Tensor:
        _, *tables = self.tables
        rows = self.level_bags(features)
        # In float64, so that the batch's shape leaves no trace.
        total = (self.dense(features, rows).double() @ self.weights()[0].double()).to(DTYPE)
        levels = [table(*bag) for table, bag in zip(tables, rows, strict=False)]
        texts = [table(*bag) for table, bag in zip(tables[2:], bags, strict=True)]
        return (self.assemble(total, levels, texts) - self.standard[0]) * self.standard[1]

    def assemble(self, numbers: Tensor, levels: list[Tensor], texts: list[Tensor]) -> Tensor:
        """Lay out the shares of the tables, before they are standardised."""
        others = sum(levels, numbers)
        total = sum((text[..., : self.spec.n_scores] for text in texts), others)
        return torch.cat([*texts, *[others] * self.spec.has_many_levels, total], dim=-1)
