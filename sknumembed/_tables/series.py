"""Look at the times of a table: which columns name its series, and which times cannot be right."""

from itertools import combinations

import numpy as np

from sknumembed._tables import recipe
from sknumembed._tables.roles import Roles
from sknumembed._warnings import warn
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._containers import Table
from sknumembed.encoding._features import CATEGORIES, NUMBERS
from sknumembed.encoding._hashing import hash_rows

_MAX_CANDIDATES, _MAX_COLUMNS, _MAX_ROWS = 10, 3, 50_000  # bound the search


def find_series(table: Table, encoder: TableEncoder, roles: Roles) -> list[int]:
    """Return the fewest columns whose values recur over time and, with it, tell the rows apart."""
    assert roles.time is not None
    times = encoder.encode_column(table, roles.time)
    rows = np.flatnonzero(times >= np.sort(times)[-_MAX_ROWS:][0])
    steps = np.unique(times[rows], return_inverse=True)[1]
    candidates: dict[int, np.ndarray] = {}
    # Strings come first: a store's size may tell the stores apart as well as its name does.
    for wanted in CATEGORIES, NUMBERS:
        for index, column in enumerate([] if table.is_sparse else encoder.columns):
            if (
                encoder.features[index].role in wanted
                and not column.takes_lists
                and index not in roles.columns
                and len(candidates) < _MAX_CANDIDATES
            ):
                values = encoder.encode_column(table, index)[rows]
                if (values == values.round()).all() and 1 < len(np.unique(values)) <= len(rows) / 2:
                    candidates[index] = values
    for size in range(_MAX_COLUMNS + 1):
        for columns in combinations(candidates, size):
            codes = np.column_stack([np.ones(len(rows)), *(candidates[index] for index in columns)])
            if _are_series(np.unique(hash_rows(codes), return_inverse=True)[1], steps):
                return sorted(columns)
    return []


def _are_series(series: np.ndarray, steps: np.ndarray) -> bool:
    """A series has at most one row at a time, and has one at most times during its life."""
    n_steps = int(steps.max(initial=0)) + 1
    pairs = np.unique(series * n_steps + steps)
    sizes = np.bincount(pairs // n_steps)
    spans = pairs[sizes.cumsum() - 1] - pairs[sizes.cumsum() - sizes] + 1
    is_apart = len(pairs) >= (1 - recipe.ODD_ROWS) * len(steps)
    return bool(is_apart and 2 * len(pairs) > spans.sum() and len(pairs) >= 2 * len(sizes))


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
