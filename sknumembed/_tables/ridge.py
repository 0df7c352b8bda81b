"""Many ridge regressions on one design at once, each on rows of its own, by conjugate gradients."""

import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from sknumembed._tables import recipe
from sknumembed._tables.linear import Bag, as_bag


class Design:
    """A matrix of dense columns followed by sparse ones."""

    def __init__(self, dense: Tensor, rest: sparse.csr_array) -> None:
        self.dense, self.rest = dense, rest
        self._by_row, self._by_column = as_bag(rest), as_bag(rest.T.tocsr())

    def times(self, weights: Tensor) -> Tensor:
        """Map (columns, ...) to (rows, ...)."""
        head, tail = weights.flatten(1).tensor_split([self.dense.shape[1]])
        product = _product(self._by_row, tail).addmm_(self.dense, head)
        return product.unflatten(1, weights.shape[1:])

    def transposed_times(self, values: Tensor, power: int = 1) -> Tensor:
        """Map (rows, ...) to (columns, ...), with the design's entries raised to `power`."""
        flat, (ids, offsets, entries), dense = values.flatten(1), self._by_column, self.dense
        if power != 1:
            entries, dense = entries**power, dense**power
        product = torch.cat([dense.T @ flat, _product((ids, offsets, entries), flat)])
        return product.unflatten(1, values.shape[1:])


def _product(bags: Bag, table: Tensor) -> Tensor:
    ids, offsets, entries = bags
    return functional.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=entries)


class Ridge:
    """Head `h` minimises its rows' `shares[:, h]` times the squared error, plus a penalty."""

    def __init__(self, design: Design, targets: Tensor, shares: Tensor) -> None:
        self.design, self.targets, self.shares = design, targets.unsqueeze(1), shares.unsqueeze(2)
        self.curvature = design.transposed_times(self.shares, power=2)
        self.weights = targets.new_zeros(*self.curvature.shape[:2], targets.shape[1])
        self.errors = self.targets.repeat(1, shares.shape[1], 1)

    def refine(self, penalty: Tensor, n_steps: int) -> None:
        """Go on from the present weights, under a penalty that broadcasts against them."""
        inverse = (self.curvature + penalty).reciprocal_()
        residual = self.design.transposed_times(self.errors * self.shares)
        residual.addcmul_(self.weights, penalty, value=-1)
        direction = residual * inverse
        size = _dot(residual, direction)
        for number in range(1, n_steps + 1):
            moved = self.design.times(direction)
            pull = self.design.transposed_times(moved * self.shares).addcmul_(direction, penalty)
            step = size / _dot(direction, pull).clamp_(min=1e-30)
            self.weights.addcmul_(direction, step)
            self.errors.addcmul_(moved, step, value=-1)
            if number < n_steps:
                scaled = torch.mul(residual.addcmul_(pull, step, value=-1), inverse, out=pull)
                size, before = _dot(residual, scaled), size
                direction = scaled.addcmul_(direction, size / before.clamp_(min=1e-30))

    def search(self, scales: Tensor, unseen: Tensor) -> float:
        """Weaken the penalty while that lowers the error on each head's `unseen` rows."""
        lowest, best = torch.inf, (recipe.PENALTIES[0], self.weights)
        for penalty in recipe.PENALTIES:
            self.refine(penalty * scales, recipe.RIDGE_STEPS)
            error = float((self.errors.square().sum(2) * unseen).sum())
            if error > lowest * (1 - recipe.RIDGE_TOLERANCE):
                break
            lowest, best = error, (penalty, self.weights.clone())
        penalty, self.weights = best
        return penalty


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).flatten(1).sum(0).view(a.shape[1:])
