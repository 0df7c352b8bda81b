"""Choose each member's validation rows."""

import numpy as np


def hold_out(
    strata: np.ndarray, fraction: float, n_members: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return training and validation rows, each of shape (members, rows).

    The rows are laid on a ring on which every stratum is spread evenly, and the members hold out
    equal arcs at equal distances. Every member trains on at least one row of each stratum.
    """
    shuffled = rng.permutation(len(strata))
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    sizes = np.unique(strata, return_counts=True)[1]
    rank = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    place = (rank - np.repeat(rng.random(len(sizes)), sizes)) / np.repeat(sizes - 1 + 1e-9, sizes)
    ring = by_stratum[rank > 0][np.argsort(place[rank > 0], kind="stable")]
    n_held = min(len(ring), max(1, round(fraction * len(strata))))
    turns = np.stack(
        [np.roll(ring, -member * len(ring) // n_members) for member in range(n_members)]
    )
    always_kept = np.tile(by_stratum[rank == 0], (n_members, 1))
    return np.hstack([always_kept, turns[:, n_held:]]), turns[:, :n_held].copy()
