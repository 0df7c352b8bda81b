"""Split the rows once: those that each member holds out, and the folds of the solved paths.

Rows are held out by their content, so that a later fit finds them again. A *unit* always stays on
one side: it is a row, the rows of one input or of one group, or one part of an aggregated count.
"""

from dataclasses import dataclass

import numpy as np

from sknumembed import _limits
from sknumembed._fit import recipe
from sknumembed._fit.rows import TrainingSet
from sknumembed.encoding._hashing import scramble


@dataclass
class Holdout:
    """The rule by which members hold rows out, which a later fit can apply again.

    A seeded hash gives each unit a place between 0 and 1. A member holds out the units whose place
    lies within its bounds for their stratum, such as their class.
    """

    seed: int
    is_grouped: bool
    bounds: np.ndarray  # (members, strata, 2)

    @classmethod
    def for_rows(cls, data: TrainingSet, fraction: float, n_members: int, seed: int) -> "Holdout":
        n_values = n_members * len(data.y) * data.target.n_outputs
        fraction = min(fraction, _limits.HELD_OUT_VALUES / n_values)
        return cls.choose(*_units(data), fraction, n_members, seed, data.sample.is_grouped)

    def held_rows(self, data: TrainingSet) -> np.ndarray:
        """Return a mask of shape (members, rows)."""
        return self.is_held(*_units(data))[:, data.sample.units]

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
        floors, ceilings = _coarse_bounds(places)
        bounds = np.tile([1.0, -1.0], (n_members, strata.max() + 1, 1))
        for member, (low, high) in enumerate(bounds.transpose(0, 2, 1)):
            start = min(member * len(line) // n_members, len(line) - n_held)
            held = line[start : start + n_held]
            np.minimum.at(low, strata[held], floors[held])
            np.maximum.at(high, strata[held], ceilings[held])
        return cls(seed, is_grouped, bounds)

    def is_held(self, fingerprints: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """Return a mask of shape (members, units)."""
        places, n_strata = _places(fingerprints, self.seed), self.bounds.shape[1]
        known = np.minimum(strata, n_strata - 1)
        masks = [(b[known, 0] <= places) & (places <= b[known, 1]) for b in self.bounds]
        return np.array(masks) & (strata < n_strata)


@dataclass(frozen=True)
class Split:
    """Which rows each member validates on, and each copy of a solved path leaves out."""

    holdout: Holdout | None
    is_held: np.ndarray  # (members, rows)
    folds: np.ndarray  # of each row; -1 if every copy trains on it

    @classmethod
    def of(
        cls,
        data: TrainingSet,
        holdout: Holdout | None,
        n_members: int,
        seed: int,
    ) -> "Split":
        n_rows = len(data.y)
        is_held = holdout.held_rows(data) if holdout else np.zeros((n_members, n_rows), bool)
        has_folds = (
            bool(holdout) or n_rows >= recipe.MIN_ROWS_TO_HOLD_OUT
        ) and data.sample.units.any()
        return cls(holdout, is_held, _deal_folds(data, seed) if has_folds else np.full(n_rows, -1))


def _deal_folds(data: TrainingSet, seed: int) -> np.ndarray:
    """Deal the units to the folds in turn, class by class."""
    units = data.sample.units
    first = np.unique(units, return_index=True)[1]
    classes = data.targets[first] if data.targets.ndim == 1 else np.zeros(len(first))
    order = np.lexsort([np.random.default_rng(seed).random(len(first)), classes])
    folds = np.argsort(order) % recipe.N_FOLDS
    # No fold may hold all rows of a class, or its copy of the path could not predict that class.
    if data.target.is_discrete:
        folds[_holds_a_whole_class(units, data.y)] = -1
    return np.asarray(folds[units])


def _units(data: TrainingSet) -> tuple[np.ndarray, np.ndarray]:
    """Return each unit's fingerprint and its stratum."""
    sample, y, is_discrete = data.sample, data.y, data.target.is_discrete
    first = np.unique(sample.units, return_index=True)[1]
    by_class = is_discrete and y.ndim == 1 and not (sample.is_grouped or sample.is_aggregated)
    strata = y[first] if by_class else np.zeros_like(first)
    fingerprints = _tell_apart(sample.fingerprints[first], strata)
    if sample.is_grouped and is_discrete:
        # Never hold out a group that contains every row of some class: give it its own stratum.
        is_needed = _holds_a_whole_class(sample.units, y)
        strata = is_needed * is_needed.cumsum()
    return fingerprints, strata


def _tell_apart(fingerprints: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Make equal fingerprints distinct, by hashing in their stratum and a running number."""
    mixed = scramble(fingerprints + scramble(strata))
    order = np.argsort(mixed, kind="stable")
    number = np.empty_like(order)
    number[order] = np.arange(len(order)) - np.searchsorted(mixed[order], mixed[order])
    return scramble(mixed + number.astype(np.uint64))


def member_rows(mask: np.ndarray) -> np.ndarray:
    """List each member's rows. Pad shorter lists by repeating their rows."""
    width = mask.sum(1).max()
    return np.stack([np.resize(np.flatnonzero(row), width) for row in mask])


def _places(fingerprints: np.ndarray, seed: int) -> np.ndarray:
    salted = fingerprints + scramble(np.array([seed + 1]))
    return (scramble(salted) >> np.uint64(11)) / 2**53


def _coarse_bounds(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a round number below and one above each unit's place, short of its neighbours'.

    The bounds of the hold-out are stored, and an exact place would be the hash of a row.
    """
    line = np.unique(np.append(places, [-0.5, 1.5]))
    index = np.searchsorted(line, places)
    down, up = (2 ** np.floor(np.log2(np.diff(line)[index - side])) for side in (1, 0))
    return np.floor(places / down) * down, np.ceil(places / up) * up


def _holds_a_whole_class(units: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Mark the units outside which some class or label does not occur."""
    rows, classes = (
        (np.arange(len(units)), targets) if targets.ndim == 1 else np.nonzero(targets == 1)
    )
    classes, holders = np.unique([classes, units[rows]], axis=1)
    return np.isin(np.arange(units.max() + 1), holders[np.bincount(classes)[classes] == 1])
