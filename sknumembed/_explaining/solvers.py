"""Split an output among the players: by permutations, or along paths from reference rows."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from sknumembed._explaining import recipe
from sknumembed._explaining.typical import slice_means
from sknumembed._explaining.value_function import NetworkValue


@lru_cache(maxsize=128)
def permutations(n_players: int, n_pairs: int) -> np.ndarray:
    """Return each player's turn, (pairs, 2, players), in pairs of an order and its reverse.

    One such pair is exact for single effects and for interactions of two players.
    """
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(n_players), (n_pairs, 1)), axis=1)
    return np.stack([turns, n_players - 1 - turns], axis=1)


def coalitions(turns: np.ndarray) -> np.ndarray:
    """Mark the players present after each turn but the last: (coalitions, players)."""
    n_players = turns.shape[-1]
    return (turns[:, :, None] < np.arange(1, n_players)[:, None]).reshape(-1, n_players)


def mean_gains(
    turns: np.ndarray, start: np.ndarray, worths: np.ndarray, end: np.ndarray
) -> np.ndarray:
    """Average what each player adds on joining, as (players, ...).

    The `coalitions` are worth `worths` (coalitions, ...), and all the players `end` (...). No
    player is worth `start`: one value for all permutations, or one for each.
    """
    n_players = turns.shape[-1]
    turns = turns.reshape(-1, n_players)
    path = np.empty((len(turns), n_players + 1, *end.shape))
    path[:, 0], path[:, -1] = start, end
    path[:, 1:-1] = worths.reshape(path[:, 1:-1].shape)
    return np.asarray(np.diff(path, axis=1)[np.arange(len(turns))[:, None], turns].mean(0))


class Solver:
    """Compares a row with as many reference rows as the budget of passes allows."""

    n_points: int  # at which the network is run for each row

    def __init__(self, value: NetworkValue, typical: Tensor, affordable: int) -> None:
        self.value, self.n_references = value, max(1, min(affordable, recipe.MAX_REFERENCES))
        self.references = slice_means(typical, self.n_references, value.origins)

    def solve(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return (players, outputs, rows), and any mean gradients (inputs, outputs, rows)."""
        raise NotImplementedError


class PermutationSolver(Solver):
    """Swaps the columns in one at a time, forwards and backwards, from each reference."""

    def __init__(self, value: NetworkValue, typical: Tensor, budget: int) -> None:
        n_players = len(value.players)
        super().__init__(value, typical, budget // max(1, 2 * (n_players - 1)))
        self.turns = permutations(n_players, self.n_references)
        # The row itself is the last coalition of every permutation.
        members = torch.from_numpy(coalitions(self.turns))
        members = torch.cat([members, members.new_ones(1, n_players)])
        joined = members.T[value.players.of_origin[value.origins]]
        starts = self.references.repeat_interleave(2 * (n_players - 1), dim=2)
        self.n_points = joined.shape[1]
        self.joined = joined.float()[:, None]
        self.rest = (torch.cat([starts, self.references[..., :1]], 2) * ~joined)[:, :, None]
        self.starts = value(self.references).T.repeat_interleave(2, 0)[..., None].numpy()

    def solve(self, inputs: Tensor) -> tuple[Tensor, None]:
        points = torch.addcmul(self.rest, inputs[..., None], self.joined)
        outputs = self.value(points.flatten(2)).unflatten(1, points.shape[2:])
        worths = outputs.permute(2, 0, 1).numpy()
        return torch.from_numpy(mean_gains(self.turns, self.starts, worths[:-1], worths[-1])), None


class GradientSolver(Solver):
    """Adds up gradients along the straight line from each reference (Sundararajan et al. 2017)."""

    def __init__(self, value: NetworkValue, typical: Tensor, budget: int) -> None:
        passes, n_steps = _gradient_passes(value), _count_steps(value, budget)
        super().__init__(value, typical, budget // (n_steps * passes))
        self.n_points = n_steps * self.n_references
        # Each line is sampled at other fractions, so that together they leave smaller gaps.
        fractions = (torch.arange(self.n_points, dtype=torch.float32) + 0.5) / self.n_points
        self.fractions = fractions.view(n_steps, self.n_references, 1)

    def solve(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        starts = self.references[..., None]
        moves = inputs[:, :, None] - starts
        points = torch.addcmul(starts[:, :, None], moves[:, :, None], self.fractions)
        with torch.enable_grad():
            sums = self.value(points.requires_grad_().flatten(2)).sum(1).unbind()
        values, slopes = [], []
        for total in sums:
            gradient = torch.autograd.grad(total, points, retain_graph=True)[0].sum(2)
            values.append((gradient * moves).sum((0, 2), dtype=torch.float64))
            slopes.append(gradient.sum((0, 2)))
        by_player = self.value.players.add_up(torch.stack(values, 1), self.value.origins)
        return by_player / self.n_points, torch.stack(slopes, 1) / self.n_points


def _gradient_passes(value: NetworkValue) -> int:
    """Count a gradient's cost in passes: two for the forward one, and one for each output."""
    return int(2 + value.n_outputs)


def _count_steps(value: NetworkValue, budget: int) -> int:
    return max(1, min(recipe.PATH_STEPS, budget // _gradient_passes(value)))


def choose_solver(value: NetworkValue, typical: Tensor, budget: int, needs_slopes: bool) -> Solver:
    """Use permutations, unless a reference is cheaper with gradients."""
    is_cheaper = 2 * (len(value.players) - 1) <= _count_steps(value, budget) * _gradient_passes(
        value
    )
    kind = PermutationSolver if is_cheaper and not needs_slopes else GradientSolver
    return kind(value, typical, budget)
