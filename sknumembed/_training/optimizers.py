"""Choose an optimizer for each weight, with one of our own for the rows of lookup tables."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from sknumembed._training import recipe
from sknumembed._training.muon import Muon
from sknumembed._training.network import Network, copy_into_corner
from sknumembed._training.parameters import Optimizer
from sknumembed.layers import TokenEmbedding

_ADAMS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "muon": Muon}


@dataclass
class OptimizerSettings:
    name: Optimizer
    learning_rate: float
    weight_decay: float
    # Tables that take plain SGD steps of this size, whatever `name` is.
    sgd_tables: dict[Tensor, float] = field(default_factory=dict)
    # Dense weights whose decay is this many times `weight_decay`.
    decay_factors: dict[Tensor, float] = field(default_factory=dict)
    # The weights whose steps "muon" orthogonalises.
    hidden_weights: set[Tensor] = field(default_factory=set)


class RowOptimizer(torch.optim.Optimizer):
    """Updates only the rows in a sparse gradient, so a step's cost ignores the table's size.

    For "adam" and "adamw" each row keeps one running mean of its squared gradient. There is no
    momentum: it would have to move rows that the batch did not use.
    """

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for table in group["params"]:
                if table.grad is not None:
                    self._update(table, group["rule"], group["lr"], group["weight_decay"])

    def _update(self, table: Tensor, rule: str, rate: float, decay: float) -> None:
        rows, gradient = used_rows(table)
        if decay and rule != "adamw":
            gradient = gradient.add(table.index_select(0, rows), alpha=decay)
        if rule != "sgd":
            state = self.state[table]
            if not state:
                state.update(square=table.new_zeros(len(table)), uses=table.new_zeros(len(table)))
            square = state["square"][rows].lerp_(gradient.square().mean(1), 1 - recipe.ROW_BETA)
            uses = state["uses"][rows] + 1
            state["square"][rows], state["uses"][rows] = square, uses
            gradient = gradient / ((square / (1 - recipe.ROW_BETA**uses)).sqrt_() + 1e-8).unsqueeze(
                1
            )
        if decay and rule == "adamw":
            gradient = gradient.add(table.index_select(0, rows), alpha=decay)
        table.index_add_(0, rows, gradient * -rate)


def used_rows(table: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows in a table's gradient, and a view of their values.

    Each table is read once in a step, so its rows are distinct without `coalesce`.
    """
    assert table.grad is not None
    return table.grad._indices()[0], table.grad._values()


def make_optimizers(
    module: Network, settings: OptimizerSettings
) -> tuple[torch.optim.Optimizer, RowOptimizer | None]:
    tables = {id(m.weight) for m in module.modules() if isinstance(m, TokenEmbedding) and m.sparse}
    rate, decay = settings.learning_rate, settings.weight_decay
    row_rule = "adamw" if settings.name == "muon" else settings.name
    weights, biases, own_groups, table_groups = [], [], [], []
    undecayed = set(module.biases())
    for parameter in module.parameters():
        if parameter in settings.sgd_tables:
            step = settings.sgd_tables[parameter]
            table_groups.append({"params": parameter, "rule": "sgd", "lr": step, "weight_decay": 0})
        elif id(parameter) in tables:
            table_groups.append(
                {"params": parameter, "rule": row_rule, "lr": rate, "weight_decay": decay}
            )
        elif parameter in settings.hidden_weights or parameter in settings.decay_factors:
            own_groups.append(
                {
                    "params": [parameter],
                    "weight_decay": decay * settings.decay_factors.get(parameter, 1),
                    "orthogonal": parameter in settings.hidden_weights,
                }
            )
        elif parameter in undecayed:
            biases.append(parameter)
        else:
            weights.append(parameter)
    groups = [{"params": weights, "weight_decay": decay}, {"params": biases, "weight_decay": 0.0}]
    groups += own_groups
    dense: torch.optim.Optimizer
    if settings.name == "sgd":
        dense = torch.optim.SGD(groups, lr=rate)
    else:
        dense = _ADAMS[settings.name](groups, lr=rate, betas=recipe.BETAS, fused=True)
    return dense, RowOptimizer(table_groups) if table_groups else None


def state_by_name(
    module: nn.Module, optimizers: Iterable[torch.optim.Optimizer]
) -> dict[str, dict[str, Tensor]]:
    states = {id(p): state for optimizer in optimizers for p, state in optimizer.state.items()}
    return {name: states[id(p)] for name, p in module.named_parameters() if id(p) in states}


def inherit_state(
    module: nn.Module,
    optimizers: Iterable[torch.optim.Optimizer],
    states: dict[str, dict[str, Tensor]],
) -> None:
    """Copy in the states of an earlier run, with zeros for rows that have been added since."""
    names = {id(parameter): name for name, parameter in module.named_parameters()}
    for optimizer in optimizers:
        for parameter in (p for group in optimizer.param_groups for p in group["params"]):
            old = states.get(names[id(parameter)], {})
            # A table that has grown into sparse gradients starts afresh.
            if old and ("uses" in old) == isinstance(optimizer, RowOptimizer):
                optimizer.state[parameter] = {
                    key: copy_into_corner(parameter.new_zeros(parameter.shape[: t.ndim]), t)
                    for key, t in old.items()
                }
