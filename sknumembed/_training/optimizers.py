"""One optimizer for all weights, so that a user's LRScheduler reaches every one of them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from sknumembed._training import recipe
from sknumembed._training.muon import muon_step
from sknumembed._training.network import Network, copy_into_corner
from sknumembed._training.parameters import Optimizer
from sknumembed.layers import BagEmbedding

Group = dict[str, Any]


@dataclass
class OptimizerSettings:
    name: Optimizer
    learning_rate: float
    weight_decay: float
    # Weights that take plain SGD steps of this size, whatever `name` is.
    sgd_steps: dict[Tensor, float] = field(default_factory=dict)
    # For the rows of a bag table, factors on that step.
    row_factors: dict[Tensor, Tensor] = field(default_factory=dict)
    # Weights whose rate is this many times `learning_rate`.
    rate_factors: dict[Tensor, float] = field(default_factory=dict)
    # Dense weights whose decay is this many times `weight_decay`.
    decay_factors: dict[Tensor, float] = field(default_factory=dict)
    # The weights whose steps "muon" orthogonalises.
    hidden_weights: set[Tensor] = field(default_factory=set)


class GroupOptimizer(torch.optim.Optimizer):
    """Each group has a "rule": "adamw", "adam", "sgd" or "muon", and a "scale" on its rate.

    Of a table with a sparse gradient only the rows in use are updated, so a step's cost ignores
    its size. For Adam, each row keeps one running mean of its squared gradient. There is no
    momentum: it would have to move rows that the batch did not use.
    """

    def __init__(self, groups: list[Group], rule: Optimizer, lr: float, weight_decay: float):
        defaults = {"rule": rule, "lr": lr, "weight_decay": weight_decay, "betas": recipe.BETAS}
        # An LRScheduler needs "initial_lr" when there is a history.
        super().__init__(groups, defaults | {"scale": 1.0, "initial_lr": lr})
        self.bags: dict[Tensor, BagEmbedding] = {}  # the layers of weights that update themselves
        self.row_factors: dict[Tensor, Tensor] = {}

    @torch.no_grad()
    def step(self, closure: None = None, factor: float = 1.0) -> None:  # type: ignore[override]
        """Update the weights at `factor` times their rate, and drop their gradients."""
        for group in self.param_groups:
            rate, dense = group["lr"] * group["scale"] * factor, []
            for weight in group["params"]:
                if weight in self.bags:
                    self.bags[weight].descend(rate, self.row_factors.get(weight))
                elif weight.grad is not None and weight.grad.is_sparse:
                    self._update_rows(weight, group["rule"], rate, group["weight_decay"])
                elif weight.grad is not None:
                    dense.append(weight)
            if dense:
                self._update_dense(dense, group, rate)
            for weight in group["params"]:
                weight.grad = None

    def _buffer(self, weight: Tensor, name: str, n_axes: int | None = None) -> Tensor:
        """Return a state, at first zeros in the shape of the weight's first `n_axes` axes."""
        state = self.state[weight]
        if name not in state:
            state[name] = weight.new_zeros(weight.shape[:n_axes])
        buffer: Tensor = state[name]
        return buffer

    def _update_dense(self, weights: list[Any], group: Group, rate: float) -> None:
        rule, decay, (beta1, beta2) = group["rule"], group["weight_decay"], group["betas"]
        if rule == "sgd":
            for weight in weights:
                weight.sub_(weight.grad.add(weight, alpha=decay), alpha=rate)
        elif rule == "muon":
            for weight in weights:
                weight.mul_(1 - rate * decay)
                muon_step(weight, weight.grad, self._buffer(weight, "momentum"), rate, beta1)
        else:
            adam(
                weights,
                [weight.grad for weight in weights],
                [self._buffer(weight, "exp_avg") for weight in weights],
                [self._buffer(weight, "exp_avg_sq") for weight in weights],
                [],
                [self._buffer(weight, "step", 0) for weight in weights],
                fused=True,
                decoupled_weight_decay=rule == "adamw",
                amsgrad=False,
                beta1=beta1,
                beta2=beta2,
                lr=rate,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )

    def _update_rows(self, table: Tensor, rule: Optimizer, rate: float, decay: float) -> None:
        rows, gradient = used_rows(table)
        if decay and rule != "adamw":
            gradient = gradient.add(table.index_select(0, rows), alpha=decay)
        if rule != "sgd":
            squares, all_uses = self._buffer(table, "square", 1), self._buffer(table, "uses", 1)
            square = squares[rows].lerp_(gradient.square().mean(1), 1 - recipe.ROW_BETA)
            uses = all_uses[rows] + 1
            squares[rows], all_uses[rows] = square, uses
            gradient = gradient / ((square / (1 - recipe.ROW_BETA**uses)).sqrt_() + 1e-8)[:, None]
        if decay and rule == "adamw":
            gradient = gradient.add(table.index_select(0, rows), alpha=decay)
        table.index_add_(0, rows, gradient * -rate)

    def inherit_state(self, earlier: "GroupOptimizer", old_weights: dict[Tensor, Tensor]) -> None:
        """Copy the states of an earlier run, with zeros for rows that have been added since."""
        for weight, old in old_weights.items():
            for name, state in earlier.state.get(old, {}).items():
                copy_into_corner(self._buffer(weight, name, state.ndim), state)

    def inherit_rates(self, earlier: "GroupOptimizer") -> None:
        """Keep the rates, and what else a scheduler has set, where it left them."""
        own = {"params", "rule", "scale", "weight_decay"}
        left = {key: value for key, value in earlier.param_groups[0].items() if key not in own}
        is_same_rate = self.defaults["lr"] == earlier.defaults["lr"]
        for group in self.param_groups:
            group.update(left if is_same_rate else left | group)

    def keep_only(self, weights: Iterable[Tensor]) -> None:
        kept, self.row_factors = set(weights), {}
        self.bags = {weight: bag for weight, bag in self.bags.items() if weight in kept}
        for group in self.param_groups:
            group["params"] = [weight for weight in group["params"] if weight in kept]


def used_rows(table: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows in a table's gradient, and a view of their values.

    Each table is read once in a step, so its rows are distinct without `coalesce`.
    """
    assert table.grad is not None
    return table.grad._indices()[0], table.grad._values()


def make_optimizer(network: Network, settings: OptimizerSettings) -> GroupOptimizer:
    undecayed, decay = set(network.biases()), settings.weight_decay
    rule = "adamw" if settings.name == "muon" else settings.name
    plain: Group = {"params": []}
    biases: Group = {"params": [], "weight_decay": 0.0}
    groups = [plain, biases]
    special = {*settings.hidden_weights, *settings.decay_factors, *settings.rate_factors}
    for weight in network.parameters():
        if weight in settings.sgd_steps:
            scale = settings.sgd_steps[weight] / settings.learning_rate
            groups.append({"params": [weight], "rule": "sgd", "scale": scale, "weight_decay": 0.0})
        elif weight in special:
            groups.append(
                {
                    "params": [weight],
                    "rule": "muon" if weight in settings.hidden_weights else rule,
                    "scale": settings.rate_factors.get(weight, 1),
                    "weight_decay": decay
                    * settings.decay_factors.get(weight, weight not in undecayed),
                }
            )
        else:
            (biases if weight in undecayed else plain)["params"].append(weight)
    optimizer = GroupOptimizer(groups, rule, settings.learning_rate, decay)
    bags = (layer for layer in network.modules() if isinstance(layer, BagEmbedding))
    optimizer.bags = {bag.weight: bag for bag in bags if bag.deferred}
    optimizer.row_factors = settings.row_factors
    return optimizer
