"""Tell a spike, which its series' neighbouring rows do not share, from a change of level."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sknumembed._forecast import recipe
from sknumembed.encoding._hashing import hash_rows


@dataclass
class Runs:
    """The known values of one target, series by series and in time."""

    rows: np.ndarray  # where each value came from
    series: np.ndarray  # numbered from 0 without gaps
    values: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, series: np.ndarray, times: np.ndarray) -> "Runs":
        rows = np.lexsort([hash_rows(values[:, None]), times, series])
        rows = rows[~np.isnan(values[rows])]
        return cls(rows, np.unique(series[rows], return_inverse=True)[1], values[rows])

    def windows(self) -> np.ndarray:
        """Return the places of each value and two on either side, mirrored at a series' ends.

        So the median of a window ignores one odd value at the end, and follows two.
        """
        sizes = np.bincount(self.series)
        first, last = ((sizes.cumsum() - n)[self.series, None] for n in (sizes, 1))
        places = first + np.abs(np.arange(len(first))[:, None] + np.arange(-2, 3) - first)
        return np.asarray((last - np.abs(last - places)).clip(first))

    def deviations(self) -> tuple[np.ndarray, np.ndarray]:
        """Return how far each value lies above its window's median, and those medians' range.

        The end of a steep rise deviates too, but by little more than that range.
        """
        windows = self.windows()
        medians = np.median(self.values[windows], 1)
        return self.values - medians, np.ptp(medians[windows], axis=1)

    def usual_steps(self) -> np.ndarray:
        """Return each series' median distance between neighbours; 0 for a single value."""
        is_inner = np.diff(self.series, prepend=-1) == 0
        return self.medians(np.abs(np.diff(self.values, prepend=0)), is_inner)

    def medians(self, values: np.ndarray, is_used: np.ndarray) -> np.ndarray:
        """Return each series' lower median of the used `values`, or 0."""
        sizes = np.bincount(self.series, is_used).astype(int)
        ordered = values[is_used][np.lexsort([values[is_used], self.series[is_used]])]
        return np.asarray(np.append(ordered, 0)[sizes.cumsum() - sizes // 2 - 1] * (sizes > 0))


def deviations_of(values: np.ndarray, series: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return how far each cell deviates beyond its neighbours' own rise; 0 for unknown ones."""
    deviations = np.zeros(values.shape)
    for own, column in zip(deviations.T, values.T, strict=True):
        runs = Runs.of(column, series, times)
        found, rises = runs.deviations()
        own[runs.rows] = found - found.clip(-rises, rises)
    return deviations


def find_spikes(values: np.ndarray, series: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Mark the few values that lie several times further from their neighbours than any other.

    A heavy tail has no such gap, and keeps its share of the mean.
    """
    runs, is_spike = Runs.of(values, series, times), np.zeros(len(values), bool)
    # A series that mostly stands still, as rare events do, is measured by its events.
    steps, events = runs.usual_steps(), runs.medians(np.abs(runs.values), runs.values != 0)
    units = np.where(steps > 0, steps, events)[runs.series].clip(1e-300)
    deviations, rises = runs.deviations()
    sizes = np.abs(deviations) / units
    n_most = max(len(steps), int(recipe.ODD_ROWS * len(sizes)))
    largest = np.sort(sizes)[::-1][: n_most + 1].clip(recipe.SPIKE_GAP)
    above_gaps = largest[:-1][largest[:-1] > recipe.SPIKE_GAP * largest[1:]]
    is_lone = np.abs(deviations) > recipe.SPIKE_GAP * rises
    is_spike[runs.rows] = is_lone & (sizes >= above_gaps.min(initial=np.inf))
    return is_spike


def find_jumps(values: np.ndarray, series: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the rows (2, jumps) before and after a series' one step that dwarfs all its others."""
    runs = Runs.of(values, series, times)
    steps = np.abs(np.diff(runs.values - runs.deviations()[0], prepend=0))
    steps *= np.diff(runs.series, prepend=-1) == 0
    order, sizes = np.lexsort([steps, runs.series]), np.bincount(runs.series)
    largest, second = order[sizes.cumsum() - 1], order[sizes.cumsum() - 2]
    is_jump = steps[largest] > recipe.SPIKE_GAP * np.maximum(steps[second], 2 * runs.usual_steps())
    after = largest[is_jump & (sizes >= recipe.ROWS_FOR_A_JUMP)]
    return runs.rows[np.array([after - 1, after])]


def unexplained(
    is_spike: np.ndarray, columns: Iterable[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Unmark the spikes that a column explains, such as promotions or a day of the year.

    Each column comes with a number for each row's occasion. A value explains spikes if most of its
    rows are spikes, on more than one occasion.
    """
    rows, left = np.flatnonzero(is_spike), is_spike.copy()
    for values, occasions in columns:
        distinct = np.unique(np.c_[values, occasions][rows], axis=0)[:, 0]
        sets = np.sort(values), np.sort(values[rows]), np.sort(distinct)
        own, far = values[rows], np.full(len(rows), np.inf)
        for low, high in (own, own), (own, far), (-far, own):
            n_rows, n_spikes, n_occasions = (
                np.searchsorted(x, high, "right") - np.searchsorted(x, low) for x in sets
            )
            left[rows] &= (2 * n_spikes <= n_rows) | (n_occasions < 2)
    return left
