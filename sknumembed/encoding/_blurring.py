"""Keep a single row's number out of what is stored: quantiles, bin edges and ends of ranges."""

import numpy as np

from sknumembed.encoding._sources import Sources

_STEPS_PER_DOUBLING = 4  # of `rounded_up`, which thus keeps about two bits beside the magnitude


def blurred(values: np.ndarray, sources: Sources, safe: np.ndarray | None = None) -> np.ndarray:
    """Replace each value that only one source has by its mean with the next such value.

    No value is in two means, so none can be solved for. One may be left over. It becomes the
    nearest of the results and of the `safe` points, or NaN if there is none.
    """
    rows = np.flatnonzero(~np.isnan(values))
    if sources.minimum == 1 or not len(rows):
        return values
    rows = rows[np.argsort(values[rows])]
    ordered, holders = values[rows], sources.of_rows[rows]
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    points = ordered[starts]
    lone = np.flatnonzero(
        np.minimum.reduceat(holders, starts) == np.maximum.reduceat(holders, starts)
    )
    if len(lone) % 2:  # leave the middle one out, since the ends of the range matter most
        middle = len(lone) // 4 * 2
        spare, lone = lone[middle], np.delete(lone, middle)
    else:
        spare = None
    points[lone] = np.repeat(points[lone[::2]] / 2 + points[lone[1::2]] / 2, 2)
    if spare is not None:
        others = np.append(np.delete(points, spare), [] if safe is None else safe)
        distances = np.nan_to_num(np.abs(others / 2 - points[spare] / 2), nan=np.inf)
        points[spare] = others[distances.argmin()] if len(others) else np.nan
    result = values.copy()
    result[rows] = np.repeat(points, np.diff(starts, append=len(rows)))
    return result


def blurred_sample(values: np.ndarray, sources: Sources, feature: int) -> np.ndarray:
    """Return the filled values, blurred and sorted, from which a feature's scale is learnt.

    Blurring leaves two or three rows without any spread. So a handful of rows gives a coarse range
    instead, and a stream of single rows remembers its first number to span one.
    """
    sample = blurred(values, sources)
    sample, filled = np.sort(sample[~np.isnan(sample)]), values[~np.isnan(values)]
    if not (sources.are_few and len(filled)) or (len(sample) and sample[0] < sample[-1]):
        return sample
    if (sightings := sources.sightings) is not None:
        sightings.first_numbers = {feature: filled[0]} | sightings.first_numbers
        filled = np.append(filled, sightings.first_numbers[feature])
    return coarse_range(filled.min(), filled.max()) if np.ptp(filled / 2) else sample


def coarse_range(low: float, high: float) -> np.ndarray:
    """Return two points beyond `low` and `high`, on a grid of a few steps between them."""
    step = 2 ** np.floor(np.log2(high / 2 - low / 2))
    # Shifting the grid by a third of a step keeps it off the round numbers that rows tend to have.
    return np.array([np.floor(low / step) - 1 / 3, np.ceil(high / step) + 1 / 3]) * step


def rounded_up(sizes: np.ndarray) -> np.ndarray:
    """Raise positive numbers, by less than a fifth, to a grid that tells little of them."""
    return np.asarray(np.exp2(np.ceil(np.log2(sizes) * _STEPS_PER_DOUBLING) / _STEPS_PER_DOUBLING))
