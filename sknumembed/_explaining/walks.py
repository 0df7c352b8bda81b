"""Shapley values from walks, on which the players join one at a time."""

from functools import lru_cache

import numpy as np


@lru_cache(maxsize=128)
def walks(n_players: int, n_pairs: int) -> np.ndarray:
    """Return each player's turn, (pairs, 2, players), in orders that are each others' reverse.

    One such pair is exact for single effects and for interactions of two players.
    """
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(n_players), (n_pairs, 1)), axis=1)
    return np.stack([turns, n_players - 1 - turns], axis=1)


def coalitions(turns: np.ndarray) -> np.ndarray:
    """Mark who has joined at each stop between the ends: (pairs * 2 * stops, players)."""
    n_players = turns.shape[-1]
    return (turns[:, :, None] < np.arange(1, n_players)[:, None]).reshape(-1, n_players)


def gains(turns: np.ndarray, start: np.ndarray, stops: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Average what each player adds on joining, as (players, ...).

    `stops` is (coalitions, ...) and `end` is (...). `start` is one for all walks, or one for each.
    """
    n_players = turns.shape[-1]
    turns = turns.reshape(-1, n_players)
    path = np.empty((len(turns), n_players + 1, *end.shape))
    path[:, 0], path[:, -1] = start, end
    path[:, 1:-1] = stops.reshape(path[:, 1:-1].shape)
    return np.asarray(np.diff(path, axis=1)[np.arange(len(turns))[:, None], turns].mean(0))
