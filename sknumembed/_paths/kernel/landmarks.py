"""Place the kernel's landmarks so that none is a row: each is the mean of several sources."""

import numpy as np
from scipy import sparse

from sknumembed._paths.kernel import recipe


def mean_landmarks(
    points: np.ndarray, scales: np.ndarray, sources: np.ndarray, n_landmarks: int
) -> np.ndarray:
    """Return at most `n_landmarks` means of `points` that are neighbours under the `scales`.

    Each mean is over `LANDMARK_SOURCES` or more distinct points of different `sources`, in which
    every source counts alike. No point is in two means.
    """
    points, first = np.unique(points, axis=0, return_index=True)
    n_cells = min(n_landmarks, len(points) // recipe.LANDMARK_SOURCES)
    if not n_cells:
        return points[:0]
    order, starts = _partition(points * scales, n_cells)
    points, sources = points[order], sources[first[order]]
    cells = _join_cells(sources, starts)
    if cells[0] < 0:
        return points[:0]
    _, pairs, sizes = np.unique(cells << 32 | sources, return_inverse=True, return_counts=True)
    shares = sparse.csr_array((1 / sizes[pairs], (cells, np.arange(len(cells)))))
    return np.asarray(shares @ points / shares.sum(axis=1)[:, None], np.float32)


def _partition(points: np.ndarray, n_cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Halve the points along their widest direction, again and again, into equal cells.

    Return an order of the points, and the places in it at which the cells start.
    """
    starts = np.arange(n_cells) * len(points) // n_cells
    order, cuts = np.arange(len(points)), np.array([0, n_cells])
    while len(cuts) <= n_cells:
        firsts = starts[cuts[:-1]]
        sizes = np.diff(firsts, append=len(points))
        parts, own = np.repeat(np.arange(len(sizes)), sizes), points[order]
        own -= (np.add.reduceat(own, firsts) / sizes[:, None].astype(own.dtype))[parts]
        places = np.square(own).sum(1)
        for _ in range(recipe.POWER_ITERATIONS):
            directions = np.add.reduceat(own * places[:, None], firsts)
            directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-30
            places = np.einsum("ij,ij->i", own, directions[parts])
        order = order[np.lexsort([places, parts])]
        cuts = np.union1d(cuts, (cuts[:-1] + cuts[1:]) // 2)
    return order, starts


def _join_cells(sources: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Join neighbouring cells until each has enough sources, and number each point's cell.

    What is left at the end joins the last cell. Without any cell, all the numbers are -1.
    """
    cells, n_full, members = np.empty(len(sources), np.int64), 0, set[int]()
    for start, stop in zip(starts, [*starts[1:], len(sources)], strict=True):
        cells[start:stop] = n_full
        members.update(sources[start:stop].tolist())
        if len(members) >= recipe.LANDMARK_SOURCES:
            n_full, members = n_full + 1, set()
    return np.minimum(cells, n_full - 1)
