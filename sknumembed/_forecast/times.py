"""Find the times that cannot be right."""

import numpy as np

from sknumembed._forecast import recipe
from sknumembed._warnings import warn


def find_strays(name: str | int, times: np.ndarray, span: float) -> np.ndarray:
    """Mark, and warn of, a few rows that lie far from all the others in time.

    A small update has too few times to judge by, so the `span` of the earlier rows judges too.
    """
    distances = np.abs(times - np.median(times))
    is_stray = distances > recipe.STRAY_GAP * max(span, np.quantile(distances, 0.75))
    is_stray |= _lie_past_a_gap(times)
    if is_stray.any():
        warn(
            f"time_feature {name!r} lies far from all other times in "
            f"{is_stray.sum()} rows, first in row {is_stray.argmax()}. They are left out, as they "
            "would bend the trend. Correct those times, or drop the rows."
        )
    return is_stray


def _lie_past_a_gap(times: np.ndarray) -> np.ndarray:
    """Mark the few rows that a wide gap parts from the others, unless they follow a pause.

    Mistyped times are missing where they belong. So a run of late rows is taken to follow a pause
    only if it has more rows than the widest gap between the ordinary times could have held.
    """
    low = np.quantile(times, recipe.ODD_ROWS, method="higher")
    high = np.quantile(times, 1 - recipe.ODD_ROWS, method="lower")
    distinct, places, counts = np.unique(times, return_inverse=True, return_counts=True)
    gaps, is_inner = np.diff(distinct, prepend=distinct[0]), (low < distinct) & (distinct <= high)
    if counts[is_inner].sum() < recipe.STRAY_GAP:
        return np.zeros(len(times), bool)
    widest, span = gaps[is_inner].max(), high - low
    # An early row does harm only by bending the trend, which takes some distance. A late one also
    # hides where its series ends.
    is_wide = gaps > recipe.STRAY_GAP * widest
    is_wide &= (distinct > high) | (gaps > span / recipe.STRAY_GAP)
    stretches = is_wide.cumsum()
    is_apart = stretches != stretches[is_inner][0]

    usual = np.median(counts[is_inner])  # the most that count, as rows may share a placeholder
    runs = (gaps > widest).cumsum()
    sizes = np.bincount(runs, counts.clip(max=usual))[runs]
    goes_on = sizes > usual * widest / np.median(gaps[is_inner])
    goes_on &= (high < distinct) & (distinct < high + recipe.STRAY_GAP * span)
    return np.asarray(is_apart & ~goes_on)[places]


def warn_of_numbered_dates(name: str | int, times: np.ndarray) -> None:
    """As a number, 201601 lies 89 steps after 201512."""
    years, months = np.divmod(times, 100)
    is_date = (years >= 1900) & (years <= 2100) & (months >= 1) & (months <= 12)
    if is_date.all() and (times == times.round()).all() and np.ptp(times):
        warn(
            f"time_feature {name!r} holds numbers such as {times[0]:.0f}, which look like "
            "dates. As numbers they have no seasons, and jump at the turn of the year. Convert "
            "them to dates, for example with pandas.to_datetime."
        )
