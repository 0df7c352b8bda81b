"""Contributions and importances of a table's columns."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed import _limits
from sknumembed._explaining import recipe
from sknumembed._explaining.explanation import (
    Explanation,
    close_gap,
    contributions_in_units,
    in_units,
)
from sknumembed._explaining.solvers import Solver, choose_solver
from sknumembed._explaining.typical import quantiles, slice_means, typical_rows
from sknumembed._explaining.value_function import NetworkValue, Players, linear_values
from sknumembed._fit.model import finite
from sknumembed._paths.linear.terms import Bag
from sknumembed._tables.batches import prediction_blocks
from sknumembed._tables.model import TableModel
from sknumembed._tables.summary import described
from sknumembed._targets.base import Target
from sknumembed._training.device import on_cpu
from sknumembed.encoding._containers import Table


class TableExplainer:
    """Raw contributions, shifted so that each column's are 0 on average over typical rows.

    The paths add up, so each is explained alone. The bag of a wide table's cells is compared with
    an empty one, and its contribution is passed on to the cells through the mean gradients.
    """

    def __init__(self, model: TableModel, budget: int) -> None:
        self.model, self.players = model, Players(model)
        self.is_wide, typical = model.selection.is_wide, quantiles(model)
        if self.is_wide:
            self.of_cells: Tensor = self.players.origins == self.players.origins.max()
            self.cell_table, self.cell_blend, empty = _cell_effects(model, self.of_cells)
            typical[:, self.of_cells] = empty
        linear, constant = linear_values(model, self.players, typical)
        self.centre = linear.mean(2, keepdim=True)
        base, self.solvers = constant + self.centre.sum((0, 2)), []
        for path in model.network.feature_paths():
            value = NetworkValue(model, path, self.players)
            inputs = value.inputs(typical)
            self.solvers.append(choose_solver(value, inputs, budget, needs_slopes=self.is_wide))
            # A few references miss the mean by chance. Explaining more typical rows measures that.
            rows = slice_means(inputs, recipe.CENTRING_ROWS, value.origins)
            self.centre += _in_blocks(self.solvers[-1], rows)[0].mean(2, keepdim=True)
            base += value(rows).double().mean(1)
        self.base = base.numpy()[None]

    def blocks(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Yield (rows, players, outputs), and the slopes (rows, the cells' sums, outputs)."""
        widest = max(solver.value.values_per_row for solver in self.solvers)
        widest = max(widest, len(self.players) * self.base.size)
        for block in rows.split(max(1, _limits.EXPLAINED_VALUES // widest)):
            values = linear_values(self.model, self.players, block)[0] - self.centre
            slopes = self.cell_blend.repeat(len(block), 1, 1) if self.is_wide else None
            for solver in self.solvers:
                own, gradients = _in_blocks(solver, solver.value.inputs(block))
                values += own
                if slopes is not None and gradients is not None:
                    inputs = self.of_cells[solver.value.features].nonzero().squeeze(1)
                    slopes[:, : len(inputs)] += gradients[inputs].permute(2, 0, 1)
            yield values.permute(2, 0, 1), slopes

    def fill(self, result: np.ndarray, features: Tensor, bags: list[Bag]) -> None:
        """Write the contributions of one block of features, whose filler rows are left out."""
        ensemble, columns = self.model.network, self.players.columns
        sums = ensemble.linears(features, bags)
        rows = described(ensemble, features, sums, bags)
        cells = (
            bags[-1].as_matrix(len(self.cell_table)) if self.is_wide else sparse.csr_array((1, 1))
        )
        start = 0
        for values, slopes in self.blocks(rows[: len(result)]):
            result[start : start + len(values), columns[columns >= 0]] = values.numpy()[
                :, columns >= 0
            ]
            for row, slope in enumerate([] if slopes is None else slopes, start):
                own = slice(*cells.indptr[row : row + 2])
                ids, is_cell = cells.indices[own], cells.data[own] != 0
                effects = (self.cell_table[ids] @ slope).numpy() * cells.data[own, None]
                result[row, ids[is_cell]] += effects[is_cell]
            start += len(values)


def _in_blocks(solver: Solver, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
    size = _limits.EXPLAINED_VALUES // solver.value.values_per_row // solver.n_points
    values, slopes = zip(*map(solver.solve, inputs.split(max(1, size), 2)), strict=True)
    return torch.cat(values, 2), None if slopes[0] is None else torch.cat(slopes, 2)


def _cell_effects(model: TableModel, of_cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Describe the columns of `described` that the bag of cells gives.

    Return what each cell adds to them, what they add to the outputs through the linear paths, and
    their values for an empty bag.
    """
    ensemble, empty = model.network, model.with_one_column(0, [0.0])
    features = torch.zeros(1, ensemble.n_features, dtype=torch.float32)
    bags = list(map(Bag.of_rows, empty.bags))
    sums = ensemble.linears(features, bags)
    tables = [linear.terms[-1].table.weight for linear in ensemble.linears if linear.inputs]
    identity = torch.eye(ensemble.n_outputs, dtype=torch.float32)
    blends = [identity.new_zeros(sum(table.shape[1] for table in tables), len(identity))]
    blend = ensemble.get_blend().mean_of_members()
    for name, linear in ensemble.linears.paths.items():
        if linear.bags:
            tables.append(linear.terms[-1].table.weight)
            blends.append(identity * float(blend.weight_of(name)))
    return (
        torch.cat(tables, 1),
        torch.cat(blends),
        described(ensemble, features, sums, bags)[0, of_cells],
    )


def explain_table(model: TableModel, target: Target, table: Table) -> Explanation:
    explainer = TableExplainer(model, recipe.TABLE_PASSES)
    baseline = model.baseline
    base = in_units(target, baseline.complete_base(explainer.base) if baseline else explainer.base)
    values, start = np.zeros((table.n_rows, table.n_columns, base.size)), 0
    size = max(1, _limits.EXPLAINED_VALUES // values[0].size)
    for chunk in model.chunks(table):
        first = start
        for n_rows, features, bags in prediction_blocks(
            model.encode(chunk), model.scaler, model.network
        ):
            explainer.fill(values[start : start + n_rows], features, bags)
            start += n_rows
        block = values[first:start]
        if baseline:
            inputs = model.baseline_inputs(chunk)
            baseline.complete_contributions(block, inputs, explainer.base, model.roles)
        sums_of_rows = in_units(target, finite(model.outputs(chunk))) - base
        for row in range(0, len(block), size):
            rows = slice(row, row + size)
            block[rows] = contributions_in_units(target, block[rows])
            close_gap(block[rows], sums_of_rows[rows])
    values = values.reshape(*values.shape[:2], *base.shape[1:])
    return Explanation(values, base.repeat(table.n_rows, 0))


def importances(model: TableModel) -> np.ndarray:
    """Return each column's share of the absolute contributions to typical rows."""
    if not model.summary.n_rows:
        raise AttributeError(
            "feature_importances_ is not available: the model comes from a file in format version "
            "1, which does not describe the training data. Fit it again, or average the absolute "
            "values of sknumembed.explain(estimator, X)."
        )
    with torch.inference_mode(False), torch.no_grad(), on_cpu():
        explainer, sizes = (
            TableExplainer(model, recipe.IMPORTANCE_PASSES),
            np.zeros(len(model.encoder.columns)),
        )
        values, slopes = zip(*explainer.blocks(typical_rows(model)), strict=True)
        columns = explainer.players.columns
        sizes[columns[columns >= 0]] = torch.cat(values).abs().mean((0, 2)).numpy()[columns >= 0]
        if explainer.is_wide:
            effects = (explainer.cell_table @ torch.cat(slopes).mean(0)).abs().mean(1).numpy()
            sizes += (effects * model.summary.cell_sizes)[: len(sizes)]
    for column, size in model.baseline.importances(model.roles) if model.baseline else []:
        sizes[column] += size
    return sizes / sizes.sum() if sizes.any() else np.full(len(sizes), 1 / len(sizes))
