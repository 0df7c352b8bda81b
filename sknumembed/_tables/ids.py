"""Tell which columns of whole numbers are ids, from the training rows and their targets.

An amount's effect changes smoothly, so a number says about the same as the numbers beside it. An
id's neighbours are strangers. So each number's effect is compared with the mean of its two
neighbours' effects, and the column is read as levels too if many differ by more than noise.
"""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from sknumembed import _limits
from sknumembed._fit.rows import Sample
from sknumembed._tables import recipe
from sknumembed.encoding._features import CATEGORIES, Feature, Role
from sknumembed.encoding._ids import are_exact_integers

# A squared difference counts up to this many times its variance, so that a few odd numbers, such
# as a zero or a cap, cannot decide. Under pure noise the capped values have this mean and spread,
# allowing for the overlap between neighbours.
_CAP, _NOISE_MEAN, _NOISE_SPREAD = 4, 0.92, 1.5


def find_id_columns(
    matrix: np.ndarray,
    features: list[Feature],
    columns: list[int],
    y: np.ndarray,
    has_classes: bool,
    sample: Sample,
) -> list[int]:
    """Return those `columns` of numbers whose values tell more as levels than as amounts."""
    rows = sample.order
    groups = sample.sources.of_rows[rows] if sample.is_grouped else None
    levels = {c: own for c in columns if (own := _recurring(matrix[rows, c])) is not None}
    if not levels:
        return []
    residuals, effects = _additive_fit(matrix, features, rows, _targets(y[rows], has_classes))
    evidence = {}
    for column, own in levels.items():
        bins, effect = effects.get(column, (0, np.zeros(1)))
        evidence[column] = _roughness(own, residuals + effect[bins], groups)

    # Two ids may matter only through their interaction, as a user's taste for an item does.
    partners = levels | {
        place: np.unique(matrix[rows, place], return_inverse=True)[1]
        for place, feature in enumerate(features)
        if feature.role is Role.LEVEL
    }
    largest = sorted(partners, key=lambda place: -partners[place].max())[: recipe.ID_PARTNERS]
    for pair in combinations(largest, 2):
        if any(evidence.get(place, np.inf) <= recipe.ID_EVIDENCE for place in pair):
            first, second = (partners[place] for place in pair)
            found = _roughness_of_product(first, second, residuals[:, 0], groups)
            for column, own in zip(pair, found, strict=True):
                if column in evidence:
                    evidence[column] = max(evidence[column], own)

    # A table with one id often has more, and only the first costs a further path. So the others
    # need less evidence.
    has_ids = max(evidence.values()) > recipe.ID_EVIDENCE
    return [c for c, own in evidence.items() if has_ids and own > recipe.FURTHER_ID_EVIDENCE]


def _recurring(values: np.ndarray) -> np.ndarray | None:
    """Give each row its value's rank, if the values are whole and mostly recur."""
    if not are_exact_integers(values).all():
        return None
    _, ranks, counts = np.unique(values, return_inverse=True, return_counts=True)
    is_recurring = counts > 1
    has_enough = (
        is_recurring.sum() >= recipe.MIN_IDS and counts[is_recurring].sum() > len(ranks) / 2
    )
    return ranks if has_enough else None


def _targets(y: np.ndarray, has_classes: bool) -> np.ndarray:
    """Return a few centred targets without heavy tails, (rows, targets)."""
    if has_classes:
        commonest = np.argsort(-np.bincount(y), kind="stable")[: max(1, y.max())]
        targets = (y[:, None] == commonest[: recipe.ID_TARGETS]).astype(float)
    else:
        targets = rankdata(y.reshape(len(y), -1)[:, : recipe.ID_TARGETS], axis=0, nan_policy="omit")
    is_known = ~np.isnan(targets)
    means = np.nansum(targets, axis=0) / is_known.sum(0).clip(1)
    return np.where(is_known, targets - means, 0)


def _additive_fit(
    matrix: np.ndarray, features: list[Feature], rows: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, dict[int, tuple[np.ndarray, np.ndarray]]]:
    """Take each feature's rough effect out of the targets, so that weaker effects show.

    Return what is left, and for each feature the rows' bins and the bins' effects.
    """
    residuals, effects = targets.copy(), {}
    for place, feature in enumerate(features[: _limits.COMPARED_COLUMNS]):
        _, bins, counts = np.unique(matrix[rows, place], return_inverse=True, return_counts=True)
        if feature.role not in CATEGORIES:
            bins = ((counts.cumsum() - counts // 2 - 1) * recipe.ID_BINS // len(rows))[bins]
        effects[place] = bins, np.zeros((bins.max() + 1, targets.shape[1]))
    for _ in range(2):  # the second sweep shares out what related features have in common
        for bins, effect in effects.values():
            residuals += effect[bins]
            effect[:] = _sums(bins, residuals) / (np.bincount(bins) + recipe.ID_SHRINKAGE)[:, None]
            residuals -= effect[bins]
    return residuals, effects


def _roughness(levels: np.ndarray, values: np.ndarray, groups: np.ndarray | None) -> float:
    """Tell by how many standard errors neighbouring levels' means differ more than by noise."""
    if groups is not None:  # the rows of one group are alike, so their mean is one observation
        keys = levels * (groups.max(initial=0) + 1) + groups
        _, first, merged, sizes = np.unique(keys, True, True, True)
        levels, values = levels[first], _sums(merged, values) / sizes[:, None]
    counts = np.bincount(levels)
    means = _sums(levels, values) / counts.clip(1)[:, None]
    squared_errors = np.square(values - means[levels]).sum()
    means, counts = means[counts > 1], counts[counts > 1]
    if len(counts) < recipe.MIN_IDS:
        return 0.0
    noise = squared_errors / (counts - 1).sum() / counts
    # Among very many rows even the slight bumps of a smooth effect are significant. Bins can learn
    # those, so some roughness is allowed.
    variances = noise + recipe.ID_SMOOTHNESS * max(means.var(0).sum() - noise.mean(), 0)
    differences = np.square(means[1:-1] - (means[:-2] + means[2:]) / 2).sum(1)
    expected = variances[1:-1] + (variances[:-2] + variances[2:]) / 4
    ratios = (differences / expected.clip(1e-300)).clip(max=_CAP)
    return float((ratios.mean() - _NOISE_MEAN) / _NOISE_SPREAD * np.sqrt(len(ratios)))


def _roughness_of_product(
    first: np.ndarray, second: np.ndarray, values: np.ndarray, groups: np.ndarray | None
) -> np.ndarray:
    """Return each column's `_roughness` in the strongest product of their levels' factors.

    The factors come from the other folds. A fold's values times one column's factor then have the
    other column's factor as their mean in each of its levels.
    """
    folds = np.random.default_rng(0).integers(recipe.ID_FOLDS, size=len(values))
    sizes = [np.bincount(levels) + recipe.ID_SHRINKAGE for levels in (first, second)]
    scales = sizes[0][first] ** -0.5, sizes[1][second] ** -0.5  # so that no busy level dominates
    total = np.zeros(2)
    for fold in range(recipe.ID_FOLDS):
        tested, known = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        own = values
        for levels, size in zip((first, second), sizes, strict=True):  # take out the plain effects
            sums = np.bincount(levels[known], own[known], len(size))
            own = own - (sums / size * len(values) / max(1, len(known)))[levels]
        entries = (own * scales[0] * scales[1])[known], (first[known], second[known])
        left, right = _leading_vectors(sparse.coo_array(entries, (len(sizes[0]), len(sizes[1]))))
        factors = right[second] * scales[1], left[first] * scales[0]
        for side, (levels, factor) in enumerate(zip((first, second), factors, strict=True)):
            products = (own * factor)[tested, None]
            total[side] += _roughness(
                levels[tested], products, None if groups is None else groups[tested]
            )
    return np.asarray(total / np.sqrt(recipe.ID_FOLDS))


def _leading_vectors(table: sparse.coo_array) -> tuple[np.ndarray, np.ndarray]:
    """Approach the first singular vectors by power iteration. A rough answer serves."""
    transposed, right = table.T, np.random.default_rng(0).normal(size=table.shape[1])
    for _ in range(recipe.ID_ITERATIONS):
        left = table @ (right / (np.linalg.norm(right) or 1))
        right = transposed @ left
    return left, right


def _sums(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(levels, column) for column in values.T])
