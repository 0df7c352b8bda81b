"""Split the score of a table's linear model among the features."""

import torch
from torch import Tensor

from sknumembed._tables import recipe
from sknumembed._tables.model import TableModel


class LinearShares:
    """A pair of levels gives each of the two its Shapley value in the pair's own score."""

    def __init__(self, model: TableModel) -> None:
        assert model.network.linear is not None
        self.linear = linear = model.network.linear
        if not linear.spec.pairs:
            return
        paired, self.slots = linear.pairs.unique(return_inverse=True)
        (first, second), n_ids = linear.codes_of_pairs(), linear.spec.n_id_codes
        uses, n_numbers = linear.pair_counts[1:], len(linear.spec.numeric)
        counts = uses.new_zeros(n_ids + linear.spec.n_codes)
        counts.index_add_(0, first, uses).index_add_(0, second, uses)
        slot_of_code = torch.zeros(len(counts), dtype=torch.int64)
        for slot, feature in enumerate(paired.tolist()):
            codes = n_ids + torch.tensor(model.codes_of(feature))
            slot_of_code[codes] = slot
            counts[codes] /= counts[codes].sum()
        # A pair scores by its own row, and by how often it was seen.
        self.count_weights = linear.weights()[0][n_numbers:-1]
        numbers = torch.zeros(len(paired), len(paired), dtype=torch.int64)
        numbers[self.slots[:, 0], self.slots[:, 1]] = torch.arange(len(self.slots))
        of_pairs = self.count_weights[numbers[slot_of_code[first], slot_of_code[second]]]
        table = linear.weights()[2][1:] * recipe.PAIR_WEIGHT
        table += of_pairs * uses.log1p()[:, None] * recipe.COUNT_WEIGHT
        # For each level and other column: the pair's score, averaged over that column's levels.
        means = table.new_zeros(len(counts) * len(paired), table.shape[1])
        for own, other in (first, second), (second, first):
            places = own * len(paired) + slot_of_code.index_select(0, other)
            means.index_add_(0, places, table * counts.index_select(0, other)[:, None])
        self.pair_means = means.unflatten(0, (-1, len(paired)))

    def of_numbers(self, features: Tensor) -> Tensor:
        """Return (rows, numeric features, scores)."""
        numbers = self.linear.numbers(features) * recipe.NUMBER_WEIGHT
        return numbers[..., None] * self.linear.weights()[0][: numbers.shape[1]]

    def of_levels(self, features: Tensor) -> Tensor:
        """Return (rows, categorical features, scores)."""
        linear = self.linear
        levels = linear.level_bags(features)
        bags = zip(linear.weights()[1:], levels, strict=False)
        scores = [table[ids] * weights[..., None] for table, (ids, _, weights) in bags]
        if not scores:
            return features.new_zeros(len(features), 0, linear.spec.n_scores)
        if linear.spec.pairs:
            seen = linear.dense(features, levels)[:, len(linear.spec.numeric) : -1]
            scores[1] += seen[..., None] * self.count_weights
            codes = features[:, linear.pairs].long() + linear.spec.n_id_codes
            alone = self.pair_means[codes, self.slots.flip(1)]
            shares = (scores[1][:, :, None] + alone - alone.flip(2)) / 2
            places = torch.searchsorted(linear.categorical, linear.pairs.flatten())
            scores[0].index_add_(1, places, shares.flatten(1, 2))
        return scores[0]
