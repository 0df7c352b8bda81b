"""Shapley values from permutations, in which the players join one at a time."""

from functools import lru_cache

import numpy as np


@lru_cache(maxsize=128)
def permutations(n_players: int, n_pairs: int) -> np.ndarray:
    """Return each player's turn, (pairs, 2, players), in orders that are each others' reverse.

    One such pair is exact for single effects and for interactions of two players.
    """
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(n_players), (n_pairs, 1)), axis=1)
    return np.stack([turns, n_players - 1 - turns], axis=1)


def coalitions(turns: np.ndarray) -> np.ndarray:
    """Mark who has joined after each turn but the last: (coalitions, players)."""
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
