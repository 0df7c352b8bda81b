"""Vectors from the tokens that stand near each other, as the words of a text do.

They are the main directions of how much more often each pair meets than chance would have it,
which is what word2vec learns too (Levy and Goldberg 2014).
"""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from tqdm.auto import tqdm

from sknumembed import _limits
from sknumembed._unlabelled import recipe
from sknumembed._unlabelled.model import TokenVectors, bags_of, count_rows
from sknumembed._unlabelled.svd import main_directions
from sknumembed.encoding._ragged import Ragged


def fit_windows(
    ids: Ragged, n_ids: int, window: int, rank: int, rng: np.random.Generator, verbose: bool
) -> TokenVectors:
    bags = bags_of(ids, n_ids)
    counts, occurrences = count_rows(bags), bags.sum(0)
    pairs = _count_pairs(_thinned(ids, rng), n_ids, window, verbose)
    directions, values = main_directions(
        _association(pairs), rank, rng, verbose, recipe.WINDOW_ITERATIONS
    )
    vectors = normalize(directions * values**recipe.SINGULAR_VALUE_POWER)
    inputs = (1 + np.log(len(ids) / counts)) ** recipe.IDF_POWER
    # All tokens share one direction, which would make all rows look alike.
    vectors -= np.average(vectors, 0, occurrences * inputs) * vectors.any(1, keepdims=True)
    outputs = (counts / counts.max()) ** recipe.WINDOW_POPULARITY
    return TokenVectors.of(normalize(vectors), inputs * np.linalg.norm(vectors, axis=1), outputs)


def _thinned(ids: Ragged, rng: np.random.Generator) -> Ragged:
    chances = np.sqrt(recipe.COMMON_COUNT / np.bincount(ids.values).clip(1), dtype=np.float32)
    return ids.keep(rng.random(len(ids.values), np.float32) < chances[ids.values])


def _count_pairs(ids: Ragged, n_ids: int, window: int, verbose: bool) -> sparse.csr_array:
    """Count how often two ids stand at most `window` apart. Each also meets itself once."""
    pairs, rows = sparse.csr_array((n_ids, n_ids), dtype=np.float32), ids.row_of_values()
    distances = range(1, min(window + 1, ids.lengths.max()))
    for distance in tqdm(distances, desc="Counting pairs", disable=not verbose):
        in_one_row = rows[distance:] == rows[:-distance]
        first, second = ids.values[:-distance][in_one_row], ids.values[distance:][in_one_row]
        entries = np.ones(len(first), np.float32), (first, second)
        pairs += sparse.csr_array(entries, shape=pairs.shape)
        remedy = "Lower window or max_features, or raise min_df."
        _limits.check_limit("The number of pairs of tokens", pairs.nnz, _limits.MAX_PAIRS, remedy)
    own = sparse.diags_array(np.bincount(ids.values, minlength=n_ids), dtype=np.float32)
    return sparse.csr_array(pairs + (pairs.T + own).tocsr())


def _association(pairs: sparse.csr_array) -> sparse.csr_array:
    """Replace each count by log(1 + observed / expected), in place."""
    occurrences = pairs.sum(1)
    expected = np.repeat(occurrences / occurrences.sum(), np.diff(pairs.indptr))
    expected *= occurrences[pairs.indices]
    pairs.data /= expected + recipe.PRIOR_COUNT
    np.log1p(pairs.data, out=pairs.data)
    return pairs
