"""Two ways to split the backbone's output among the players, against a few reference rows."""

import torch
from torch import Tensor

from sknumembed._explaining import recipe
from sknumembed._explaining.game import TableGame
from sknumembed._explaining.typical import slice_means
from sknumembed._explaining.walks import coalitions, gains, walks


class Solver:
    """Takes as many references as the budget of passes allows."""

    n_points: int  # at which the backbone is run for each row

    def __init__(self, game: TableGame, typical: Tensor, affordable: int) -> None:
        self.game, self.n_references = game, max(1, min(affordable, recipe.MAX_REFERENCES))
        self.references = slice_means(typical, self.n_references, game.input_sources)

    def solve(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return (players, outputs, rows), and any mean slopes (bag outputs, outputs, rows)."""
        raise NotImplementedError


class Walker(Solver):
    """Swaps the columns in one at a time, forwards and backwards, from each reference."""

    def __init__(self, game: TableGame, typical: Tensor, budget: int) -> None:
        super().__init__(game, typical, budget // max(1, 2 * (game.n_players - 1)))
        self.turns = walks(game.n_players, self.n_references)
        # The row itself is the last stop of all walks.
        stops = torch.from_numpy(coalitions(self.turns))
        joined = torch.cat([stops, stops.new_ones(1, game.n_players)]).T[game.input_owners]
        starts = self.references.repeat_interleave(2 * (game.n_players - 1), dim=2)
        self.n_points = joined.shape[1]
        self.joined = joined.float()[:, None]
        self.rest = (torch.cat([starts, self.references[..., :1]], 2) * ~joined)[:, :, None]
        self.starts = game.backbone(self.references).T.repeat_interleave(2, 0)[..., None].numpy()

    def solve(self, inputs: Tensor) -> tuple[Tensor, None]:
        points = torch.addcmul(self.rest, inputs[..., None], self.joined)
        outputs = self.game.backbone(points.flatten(2)).unflatten(1, points.shape[2:])
        stops = outputs.permute(2, 0, 1).numpy()
        return torch.from_numpy(gains(self.turns, self.starts, stops[:-1], stops[-1])), None


class Integrator(Solver):
    """Adds up gradients along the straight line from each reference (Sundararajan et al. 2017)."""

    def __init__(self, game: TableGame, typical: Tensor, budget: int) -> None:
        passes, n_steps = _gradient_passes(game), _count_steps(game, budget)
        super().__init__(game, typical, budget // (n_steps * passes))
        self.n_points = n_steps * self.n_references
        # Each line is sampled at other fractions, so that together they leave smaller gaps.
        fractions = (torch.arange(self.n_points, dtype=torch.float32) + 0.5) / self.n_points
        self.fractions = fractions.view(n_steps, self.n_references, 1)

    def solve(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        game, starts = self.game, self.references[..., None]
        moves = inputs[:, :, None] - starts
        points = torch.addcmul(starts[:, :, None], moves[:, :, None], self.fractions)
        with torch.enable_grad():
            totals = game.backbone(points.requires_grad_().flatten(2)).sum(1).unbind()
        values, slopes = [], []
        for total in totals:
            gradient = torch.autograd.grad(total, points, retain_graph=True)[0].sum(2)
            values.append((gradient * moves).sum((0, 2), dtype=torch.float64))
            slopes.append(gradient[:, game.bag_inputs].sum((0, 2), dtype=torch.float64))
        by_input = torch.stack(values, 1) / self.n_points
        by_player = by_input.new_zeros(game.n_players, *by_input.shape[1:])
        by_player.index_add_(0, game.input_owners, by_input)
        return by_player, torch.stack(slopes, 1) / self.n_points


def _gradient_passes(game: TableGame) -> int:
    """One forwards, one to keep what gradients need, and one backwards for each output."""
    return 2 + game.network.spec.n_outputs


def _count_steps(game: TableGame, budget: int) -> int:
    return max(1, min(recipe.PATH_STEPS, budget // _gradient_passes(game)))


def choose_solver(game: TableGame, typical: Tensor, budget: int, needs_slopes: bool) -> Solver:
    """Walk, unless a reference is cheaper with gradients."""
    passes = _gradient_passes(game)
    can_walk = not needs_slopes and 2 * (game.n_players - 1) <= _count_steps(game, budget) * passes
    return (Walker if can_walk else Integrator)(game, typical, budget)
