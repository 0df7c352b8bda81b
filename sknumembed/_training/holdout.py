"""Choose each member's validation rows by their content, so that a later fit finds them again."""

from dataclasses import dataclass

import numpy as np

from sknumembed.encoding._hashing import scramble


@dataclass
class Holdout:
    """A member holds out the rows whose place lies within its bounds for their stratum."""

    seed: int
    is_grouped: bool
    bounds: np.ndarray  # (members, strata, 2)

    @classmethod
    def choose(
        cls,
        fingerprints: np.ndarray,
        strata: np.ndarray,
        fraction: float,
        n_members: int,
        seed: int,
        is_grouped: bool,
    ) -> "Holdout":
        """Hold out `fraction` of the units, rows or groups, that these arrays describe.

        The units are laid on a line along which every stratum is spread evenly, and the members
        hold out equal stretches at equal distances. One unit of each stratum is never held out.
        """
        places = _places(fingerprints, seed)
        by_stratum = np.lexsort([places, strata])
        sizes = np.unique(strata, return_counts=True)[1]
        rank = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        offsets = np.random.default_rng(seed).random(len(sizes))
        spread = (rank - np.repeat(offsets, sizes)) / np.repeat(sizes - 1 + 1e-9, sizes)
        line = by_stratum[rank > 0][np.argsort(spread[rank > 0], kind="stable")]
        n_held = min(len(line), max(1, round(fraction * len(strata))))
        bounds = np.tile([1.0, -1.0], (n_members, strata.max() + 1, 1))
        for member, (low, high) in enumerate(bounds.transpose(0, 2, 1)):
            start = min(member * len(line) // n_members, len(line) - n_held)
            held = line[start : start + n_held]
            np.minimum.at(low, strata[held], places[held])
            np.maximum.at(high, strata[held], places[held])
        return cls(seed, is_grouped, bounds)

    def is_held(self, fingerprints: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """Return a mask of shape (members, units)."""
        places, n_strata = _places(fingerprints, self.seed), self.bounds.shape[1]
        known = np.minimum(strata, n_strata - 1)
        masks = [(b[known, 0] <= places) & (places <= b[known, 1]) for b in self.bounds]
        return np.array(masks) & (strata < n_strata)


def tell_apart(fingerprints: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Give equal fingerprints different ones, by their stratum and by counting them off."""
    mixed = scramble(fingerprints + scramble(strata))
    order = np.argsort(mixed, kind="stable")
    number = np.empty_like(order)
    number[order] = np.arange(len(order)) - np.searchsorted(mixed[order], mixed[order])
    return scramble(mixed + number.astype(np.uint64))


def member_rows(mask: np.ndarray) -> np.ndarray:
    """List each member's rows. A member with fewer than another starts on its own again."""
    width = mask.sum(1).max()
    return np.stack([np.resize(np.flatnonzero(row), width) for row in mask])


def _places(fingerprints: np.ndarray, seed: int) -> np.ndarray:
    salted = fingerprints + scramble(np.array([seed + 1]))
    return (scramble(salted) >> np.uint64(11)) / 2**53


def holds_a_whole_class(units: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Mark the units outside which some class or label does not occur."""
    rows, classes = (
        (np.arange(len(units)), targets) if targets.ndim == 1 else np.nonzero(targets == 1)
    )
    classes, holders = np.unique([classes, units[rows]], axis=1)
    return np.isin(np.arange(units.max() + 1), holders[np.bincount(classes)[classes] == 1])
