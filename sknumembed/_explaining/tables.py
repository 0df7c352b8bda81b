"""Contributions and importances of a table's columns."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._explaining import recipe
from sknumembed._explaining.explanation import Explanation
from sknumembed._explaining.game import Position, TableGame
from sknumembed._explaining.solvers import choose_solver
from sknumembed._explaining.typical import quantiles, slice_means, unrelated_orders
from sknumembed._explaining.units import in_units, settle, unit
from sknumembed._tables.batches import prediction_blocks
from sknumembed._tables.linear import Bag
from sknumembed._tables.model import TableModel
from sknumembed._tables.summary import leaders
from sknumembed._targets.base import Target
from sknumembed._training.device import on_cpu
from sknumembed._training.model import finite
from sknumembed.encoding._containers import Table


class TableExplainer:
    """Raw contributions, shifted so that each column's are 0 on average over typical rows."""

    def __init__(self, model: TableModel, budget: int) -> None:
        self.model, self.game = model, TableGame(model)
        game, network, sources = self.game, model.network, quantiles(model)
        if model.kept:  # a sparse table is compared with empty cells, so that zeros stay zeros
            features = torch.zeros(1, game.n_features, dtype=torch.float32)
            ids = torch.zeros(1, dtype=torch.int64)
            empty = network.derive(features, [(ids, ids, features[0, :1])])
            sources[:, game.n_features :] = empty[:, : game.n_bag_outputs]
        typical = game.position(sources)
        self.solver = choose_solver(game, typical.inputs, budget, needs_slopes=bool(model.kept))
        # Few references are off centre by chance. More rows, in the place of the row, tell how far.
        rows = slice_means(typical.inputs, recipe.CENTRING_ROWS, game.input_sources)
        mean_scores = typical.scores.mean(2, keepdim=True)
        self.centre = torch.zeros(1, dtype=torch.float64)
        scores = mean_scores.expand(-1, -1, recipe.CENTRING_ROWS)
        self.centre = self.solve(Position(rows, scores))[0].mean(0)
        base = game.backbone(rows).double().mean(1) + network.offsets.mean(0)
        if network.linear and network.linear_head:
            linear, n_scores = network.linear, network.linear.spec.n_scores
            total = (
                mean_scores.sum((1, 2)) + linear.weights()[0][-1] - linear.standard[0, -n_scores:]
            )
            biases = network.linear_head.bias[..., 0] * network.mix[:, 1:]
            base += game.head @ total.double() + biases.mean(0)
        self.base = base.numpy()[None]

    def solve(self, position: Position) -> tuple[Tensor, Tensor]:
        """Return (rows, players, outputs), and the slopes (rows, raw bag outputs, outputs)."""
        game, linear = self.game, self.model.network.linear
        size = max(1, game.block_size // self.solver.n_points)
        parts = [self.solver.solve(block) for block in position.inputs.split(size, 2)]
        values = torch.cat([part for part, _ in parts], 2) + game.linear_values(position.scores)
        slopes = values[:0].permute(2, 0, 1)
        if self.model.kept and linear:
            slopes = torch.cat([part for _, part in parts if part is not None], 2).permute(2, 0, 1)
            slopes = slopes * linear.standard[1, : game.n_bag_outputs, None]
            slopes[:, : linear.spec.n_scores] += game.head.T
        return values.permute(2, 0, 1) - self.centre, slopes

    def blocks(self, sources: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Solve (rows, sources), a few rows at a time."""
        size = _limits.EXPLAINED_VALUES // (self.game.n_players * self.base.size)
        for block in sources.split(max(1, min(size, self.game.block_size))):
            yield self.solve(self.game.position(block))

    def fill(self, result: np.ndarray, features: Tensor, bags: list[Bag]) -> None:
        """Write the contributions of one block of features, whose filler rows are left out."""
        model, game = self.model, self.game
        derived = model.network.derive(features, bags)[:, : game.n_bag_outputs]
        start = 0
        for values, slopes in self.blocks(torch.cat([features, derived], 1)[: len(result)]):
            rows = slice(start, start + len(values))
            if model.kept:
                result[rows, model.kept] = values[:, :-1].numpy()
                ids, offsets, weights = bags[0]
                assert offsets is not None
                bounds = [*offsets.tolist(), len(ids)]
                for row, slope in enumerate(slopes, start):
                    cells = slice(bounds[row], bounds[row + 1])
                    vectors = self.cell_table[ids[cells]] * weights[cells, None]
                    result[row, ids[cells].numpy()] += (vectors.double() @ slope).numpy()
            else:
                result[rows] = values.numpy()
            start = rows.stop

    @property
    def cell_table(self) -> Tensor:
        assert self.model.network.linear is not None
        return self.model.network.linear.weights()[-1]


def column_names(model: TableModel) -> list[str]:
    return [c.name if isinstance(c.name, str) else f"x{c.name}" for c in model.encoder.columns]


def explain_table(model: TableModel, target: Target, table: Table) -> Explanation:
    explainer = TableExplainer(model, recipe.TABLE_PASSES)
    base = in_units(target, explainer.base)
    values, start = np.zeros((table.n_rows, table.n_columns, base.size)), 0
    size = max(1, _limits.EXPLAINED_VALUES // values[0].size)
    for chunk in model.chunks(table):
        blocks = prediction_blocks(model.encode(chunk), model.scaler, model.network)
        for n_rows, features, bags in blocks:
            totals = in_units(target, finite(model.network(features, bags)[:n_rows].numpy())) - base
            block = values[start : start + n_rows]
            explainer.fill(block, features, bags)
            block *= unit(target)
            for first in range(0, n_rows, size):
                settle(block[first : first + size], totals[first : first + size])
            start += n_rows
    values = values.reshape(*values.shape[:2], *base.shape[1:])
    return Explanation(values, base.repeat(table.n_rows, 0), feature_names=column_names(model))


def importances(model: TableModel) -> np.ndarray:
    """Return each column's share of the absolute contributions to typical rows."""
    if model.summary is None:
        raise AttributeError(
            "feature_importances_ is not available: the model comes from a file in format version "
            "1, which does not describe the training data. Fit it again, or average the absolute "
            "values of sknumembed.explain(estimator, X)."
        )
    with torch.inference_mode(False), torch.no_grad(), on_cpu():
        explainer = TableExplainer(model, recipe.IMPORTANCE_PASSES)
        parts = zip(*explainer.blocks(typical_rows(model)), strict=True)
        values, slopes = map(torch.cat, parts)
        sizes = values.abs().mean((0, 2)).numpy()
        if model.kept:
            of_cells = (explainer.cell_table.double() @ slopes.mean(0)).abs().mean(1).numpy()
            of_kept, sizes = sizes[:-1], of_cells * model.summary.cell_sizes
            sizes[model.kept] += of_kept
    return sizes / sizes.sum() if sizes.any() else np.full(len(sizes), 1 / len(sizes))


def typical_rows(model: TableModel) -> Tensor:
    """Return (rows, sources), in which each source takes each of its quantiles once."""
    sources = quantiles(model)
    orders = unrelated_orders(*sources.shape)[leaders(model.network.spec)]
    return sources.gather(0, torch.from_numpy(orders.T))
