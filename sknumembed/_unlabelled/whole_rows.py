"""Vectors from the rows that tokens share, as the items of baskets do.

The scores are those of a ridge regression of each token on all the others (EASE; Steck 2019),
within the main directions of the matrix of rows and tokens.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from tqdm.auto import tqdm

from sknumembed._unlabelled import recipe
from sknumembed._unlabelled.model import TokenVectors, count_rows
from sknumembed._unlabelled.ranking import Queries
from sknumembed._unlabelled.svd import main_directions


@dataclass(frozen=True)
class Settings:
    """The settings that each fit chooses on held-out rows. `recipe.py` explains them."""

    damping: float = recipe.DAMPINGS[0]
    halved_rank: int = recipe.HALVED_RANKS[0]
    popularity: float = recipe.POPULARITIES[0]


_CHOICES = {
    "halved_rank": recipe.HALVED_RANKS,
    "popularity": recipe.POPULARITIES,
    "damping": recipe.DAMPINGS,
}


def fit_whole_rows(
    bags: sparse.csr_array, rank: int, rng: np.random.Generator, verbose: bool
) -> TokenVectors:
    """The rows must be shuffled, with equal ones side by side, since the first are held out."""
    settings = _choose(bags, rank, rng, verbose)
    directions = main_directions(_damped(bags, settings.damping), rank, rng, verbose)
    return _vectors(*directions, count_rows(bags), settings)


def _choose(bags: sparse.csr_array, rank: int, rng: np.random.Generator, verbose: bool) -> Settings:
    """Hold out the first rows, and improve one setting after another on them."""
    bags = bags[: recipe.MAX_CHOOSING_ROWS]
    usable = np.flatnonzero(np.diff(bags.indptr) > 1)
    held = usable[: min(int(recipe.HELD_OUT_SHARE * len(usable)), recipe.N_QUERIES)]
    if len(held) < recipe.MIN_HELD_OUT:
        return Settings()
    queries = Queries.hide(bags[np.resize(held, recipe.N_QUERIES)], rng)
    training = bags[np.setdiff1d(np.arange(bags.shape[0]), held)]
    counts = count_rows(training)

    @cache
    def directions(damping: float) -> tuple[np.ndarray, np.ndarray]:
        return main_directions(_damped(training, damping), rank, rng)

    @cache
    def score(settings: Settings) -> float:
        return float(queries.ndcg(_vectors(*directions(settings.damping), counts, settings)).mean())

    best = Settings()
    for name, values in tqdm(_CHOICES.items(), desc="Choosing settings", disable=not verbose):
        best = max((replace(best, **{name: value}) for value in values), key=score)
    return best


def _damped(bags: sparse.csr_array, damping: float) -> sparse.csr_array:
    """Damp common tokens and long rows. A long row would otherwise get its own direction."""
    damped = sparse.csr_array(bags * count_rows(bags) ** -damping)
    lengths = np.sqrt(damped.power(2).sum(1))
    limit = np.median(lengths[lengths > 0])
    damped.data *= np.repeat(limit / lengths.clip(limit), np.diff(damped.indptr))
    return damped


def _vectors(
    directions: np.ndarray, values: np.ndarray, counts: np.ndarray, settings: Settings
) -> TokenVectors:
    penalty = values[: settings.halved_rank][-1] ** 2
    vectors = directions * np.sqrt(values**2 / (values**2 + penalty))
    lengths = np.linalg.norm(vectors, axis=1)
    # This factor is EASE's constraint that no token predicts itself.
    outputs = lengths / (1 - lengths**2) * counts ** (settings.damping + settings.popularity)
    inputs = lengths * counts**-settings.damping
    return TokenVectors.of(normalize(vectors), inputs, outputs / outputs.max())
