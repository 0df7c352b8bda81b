"""Choose the category levels that are kept."""

import numpy as np

from sknumembed._fit.rows import Sample
from sknumembed._limits import MAX_LEVELS, check_limit
from sknumembed._warnings import warn
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._categories import MANY_LEVELS, Categories


def drop_lone_levels(
    encoder: TableEncoder, matrix: np.ndarray, sample: Sample, first_new: int, kept: list[int]
) -> None:
    """Make unknown, in `encoder` and `matrix`, the new levels that only one row or group has.

    That is done where they will not come again or would pile up: in identifiers, free text and
    later chunks, and under `groups`. Codes from `first_new` on are new. The columns `kept`,
    which name series, keep all their levels.
    """
    columns = {i: c for i, c in enumerate(encoder.columns) if isinstance(c, Categories)}
    is_kept = np.ones(encoder.n_codes, bool)
    for index, column in ((i, c) for i, c in columns.items() if i not in kept):
        pairs = np.unique(matrix[sample.order, index].astype(np.int64) << 32 | sample.units)
        codes, n_units = np.unique(pairs >> 32, return_counts=True)
        is_crowded = len(codes) > MANY_LEVELS
        lone = codes[(n_units == 1) & (codes >= first_new) & (codes != column.unknown_code)]
        is_identifier = is_crowded and len(lone) > 0.8 * len(sample.order)
        is_endless = is_crowded and (first_new or len(codes) > MAX_LEVELS)
        is_endless |= column.kind != "categorical" and bool(is_crowded or first_new)
        if is_identifier or is_endless or sample.is_grouped:
            is_kept[lone] = False
        if is_identifier and not first_new and index not in {text.column for text in encoder.texts}:
            _warn_of_identifier(column)
    new_codes = is_kept.cumsum() - 1
    for index, column in columns.items():
        old = matrix[:, index].astype(np.int64)
        matrix[:, index] = new_codes[np.where(is_kept[old], old, column.unknown_code)]
        column.renumber(np.where(is_kept, new_codes, -1))
        what = f"The number of levels in column {column.name!r}"
        check_limit(what, len(column.levels), MAX_LEVELS, "Group its rare levels or drop it.")
    encoder.n_codes = int(is_kept.sum())


def _warn_of_identifier(column: Categories) -> None:
    warn(
        f"Column {column.name!r} has {len(column.levels):,} distinct values, such as "
        f"{column.levels[-1]!r:.60}, and few repeat. It looks like an identifier: "
        "values seen once are not learnt. Drop the column, convert it if it holds numbers or "
        "dates, or name it in text_features if its parts have a meaning."
    )
