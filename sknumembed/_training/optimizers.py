"""The optimizers and their schedules. Muon (Jordan et al. 2024) serves the hidden layers.

`torch.optim.Muon` takes single matrices only, and works in bfloat16, which most CPUs lack.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from sknumembed import _limits
from sknumembed._training import recipe
from sknumembed._training.network import ParameterGroup, copy_into_corner
from sknumembed._training.parameters import Optimizer, OptimizerSettings

# Jordan et al.'s polynomial a s + b s^3 + c s^5, which drives singular values towards 1.
_A, _B, _C = 3.4445, -4.7750, 2.0315
# Units are orthogonalised in blocks of at most this many, so the cost is linear in the weights.
_MAX_BLOCK = 64
# The fading momentum of idle units would reach subnormal numbers, which slow products down.
_NEGLIGIBLE = 1e-7


def muon_step(weight: Tensor, gradient: Tensor, momentum: Tensor, rate: float, beta: float) -> None:
    """Step along the orthogonalised momentum.

    A gradient is dominated by a few directions. Giving the others equal weight takes a small
    network further in fewer steps.
    """
    momentum.lerp_(gradient, 1 - beta)
    n_members = max(1, _limits.MUON_VALUES // weight.shape[1:].numel())
    for start in range(0, len(weight), n_members):
        members = slice(start, start + n_members)
        ahead = gradient[members].lerp(momentum[members], beta)
        weight[members].sub_(orthogonalize(ahead), alpha=rate * recipe.MUON_STEP)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Even out the singular values of (members, units, inputs), leaving entries of about 1."""
    n_members, n_units, n_inputs = matrices.shape
    n_blocks = -(-n_units // _MAX_BLOCK)
    if spare := -n_units % n_blocks:
        matrices = functional.pad(matrices, (0, 0, 0, spare))
    x = matrices.reshape(n_members * n_blocks, -1, n_inputs)
    is_tall = x.shape[1] > n_inputs
    x = x.mT if is_tall else x
    x = functional.hardshrink(x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12), _NEGLIGIBLE)
    for _ in range(recipe.MUON_ITERATIONS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=_B, alpha=_C), x, beta=_A)
    x *= x.shape[2] ** 0.5
    return (x.mT if is_tall else x).reshape(n_members, -1, n_inputs)[:, :n_units]


class GroupOptimizer(torch.optim.Optimizer):
    """Each group has a "rule": "adamw", "adam", "sgd" or "muon", and a "scale" on its rate.

    Of a table with a sparse gradient only the rows in use are updated, so a step's cost ignores
    its size. For Adam, each row keeps one running mean of its squared gradient. There is no
    momentum: it would have to move rows that the batch did not use.
    """

    def __init__(self, groups: list[ParameterGroup], settings: OptimizerSettings) -> None:
        name, lr, weight_decay = settings
        defaults = {"rule": name, "lr": lr, "weight_decay": weight_decay, "betas": recipe.BETAS}
        # An LRScheduler needs "initial_lr" when there is a history.
        super().__init__(groups, defaults | {"scale": 1.0, "initial_lr": lr})

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the moments. After a small update they are the gradient of its few rows."""
        return super().__getstate__() | {"state": defaultdict(dict)}

    @torch.no_grad()
    def step(self, closure: None = None, factor: float = 1.0) -> None:  # type: ignore[override]
        """Update the weights at `factor` times their rate, and drop their gradients."""
        for group in self.param_groups:
            rate, dense = group["lr"] * group["scale"] * factor, []
            for weight in group["params"]:
                if weight.grad is not None and weight.grad.is_sparse:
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

    def _update_dense(self, weights: list[Any], group: ParameterGroup, rate: float) -> None:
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

    def inherit_state(self, weight: Tensor, state: dict[str, Tensor]) -> None:
        """Copy the state of an earlier run, with zeros for rows that have been added since."""
        for name, values in state.items():
            copy_into_corner(self._buffer(weight, name, values.ndim), values)

    @property
    def rates(self) -> dict[str, Any]:
        """The learning rate, and what else a scheduler has set."""
        own = {"params", "rule", "scale", "weight_decay"}
        return {key: value for key, value in self.param_groups[0].items() if key not in own}

    def inherit_rates(self, earlier: "GroupOptimizer") -> None:
        """Keep the rates where a scheduler left them."""
        is_same_rate = self.defaults["lr"] == earlier.defaults["lr"]
        for group in self.param_groups:
            group.update(earlier.rates if is_same_rate else earlier.rates | group)


def used_rows(table: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows in a table's gradient, and a view of their values.

    Each table is read once in a step, so its rows are distinct without `coalesce`.
    """
    assert table.grad is not None
    return table.grad._indices()[0], table.grad._values()


def cosine(n_steps: int, deadline: float = math.inf) -> Iterator[float]:
    """Warm up, and then decay to zero.

    If the deadline comes before the last step, the decay follows the clock, so that a model that
    is cut short has still settled.
    """
    start, warm_up = time.monotonic(), recipe.WARM_UP_SHARE
    for step in count():
        used = (time.monotonic() - start) / max(deadline - start, 1e-9)
        # The decay by the clock ignores the start of the run, so that a slow first step has no
        # effect where time is ample.
        progress = max((step + 0.5) / n_steps, min(1, (used - warm_up) / (1 - warm_up)))
        yield min(1, progress / warm_up) * (1 + math.cos(math.pi * progress)) / 2


def inverse_root(batch_size: float, rows_seen: float, steps_taken: int) -> Iterator[float]:
    """Yield a stream's factors on the learning rate, which fall as 1 / sqrt(rows seen)."""
    for step in count(1):
        warm_up = min(1, (steps_taken + step) / recipe.STREAM_WARM_UP_STEPS)
        yield warm_up / math.sqrt(1 + (rows_seen / batch_size + step) / recipe.STREAM_BATCHES)
