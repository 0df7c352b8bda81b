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
        counts = torch.tensor(model.network.spec.columns.level_counts, dtype=torch.float32)
        slot_of_code = torch.zeros(len(counts), dtype=torch.int64)
        for slot, feature in enumerate(paired.tolist()):
            column = model.categories[feature]
            codes = torch.tensor([column.unknown_code, *column.codes])
            slot_of_code[codes] = slot
            counts[codes] /= counts[codes].sum()
        # For each level and other column: the pair's score, averaged over that column's levels.
        table, (first, second) = linear.weights()[2][1:], linear.codes_of_pairs()
        means = table.new_zeros(len(counts) * len(paired), table.shape[1])
        for own, other in (first, second), (second, first):
            places = own * len(paired) + slot_of_code.index_select(0, other)
            means.index_add_(0, places, table * counts.index_select(0, other)[:, None])
        self.pair_means = means.unflatten(0, (-1, len(paired))).mul_(recipe.PAIR_WEIGHT)

    def of_numbers(self, features: Tensor) -> Tensor:
        """Return (rows, numeric features, scores)."""
        return self.linear.numbers(features)[:, :-1, None] * self.linear.weights()[0][:-1]

    def of_levels(self, features: Tensor) -> Tensor:
        """Return (rows, categorical features, scores)."""
        linear = self.linear
        bags = zip(linear.weights()[1:], linear.level_bags(features), strict=False)
        scores = [table[ids] * weights[..., None] for table, (ids, _, weights) in bags]
        if not scores:
            return features.new_zeros(len(features), 0, linear.spec.n_scores)
        if linear.spec.pairs:
            alone = self.pair_means[features[:, linear.pairs].long(), self.slots.flip(1)]
            shares = (scores[1][:, :, None] + alone - alone.flip(2)) / 2
            places = torch.searchsorted(linear.categorical, linear.pairs.flatten())
            scores[0].index_add_(1, places, shares.flatten(1, 2))
        return scores[0]
