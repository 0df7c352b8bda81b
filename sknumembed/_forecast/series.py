"""Find the columns that name a table's series."""

from itertools import combinations

import numpy as np

from sknumembed._forecast import recipe
from sknumembed._tables.roles import Roles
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
