"""Learn the vocabulary of some rows, and then its vectors."""

import numpy as np

from sknumembed import _limits
from sknumembed._fit.rows import arrange_unlabelled
from sknumembed._unlabelled import recipe
from sknumembed._unlabelled.model import TokenVectors, bags_of
from sknumembed._unlabelled.whole_rows import fit_whole_rows
from sknumembed._unlabelled.windows import fit_windows
from sknumembed._warnings import warn
from sknumembed.encoding import SequenceEncoder
from sknumembed.encoding._documents import Documents
from sknumembed.encoding._hashing import hash_texts, sum_rows
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._sequence import FIRST_TOKEN
from sknumembed.encoding._sources import MIN_SOURCES


def learn_vocabulary(
    encoder: SequenceEncoder, documents: Documents, min_df: int, max_features: int | None
) -> Ragged:
    """Fill the vocabulary, and return the rows as its ids, in an order that their content sets."""
    if not documents.kind:
        raise ValueError("X has no tokens. Check that it is not empty or all padding.")
    order, sources = arrange_unlabelled(
        _hash_rows(documents.codes, hash_texts(documents.symbols)), min_df
    )
    documents = documents.take(order)
    encoder.learn_tokens(documents, sources, max_features)
    if not encoder.vocabulary:
        warn(
            f"No token is in min_df={min_df} different rows, so nothing is learnt and every row "
            "gets a vector of zeros. A row should hold the tokens that belong together, such as "
            "all the items of one user."
        )
    return known_ids(encoder, documents)


def known_ids(encoder: SequenceEncoder, documents: Documents) -> Ragged:
    ids = encoder.ids(documents)
    return ids.keep(ids.values >= FIRST_TOKEN)


def fit_vectors(
    ids: Ragged, embed_dim: int, window: int | None, rng: np.random.Generator, verbose: bool
) -> TokenVectors:
    """Every id of the vocabulary must occur in `ids`."""
    n_ids = 1 + int(ids.values.max(initial=FIRST_TOKEN - 1))
    what, remedy = "The size of the table of vectors", "Lower embed_dim or max_features."
    _limits.check_limit(what, n_ids * embed_dim, _limits.MAX_PARAMETERS, remedy)
    if not len(ids.values):
        return TokenVectors.of(np.zeros((n_ids, embed_dim)), np.zeros(n_ids), np.zeros(n_ids))
    rank = min(embed_dim, _max_rank(ids, window))
    if window is None:
        return fit_whole_rows(bags_of(ids, n_ids), rank, rng, verbose).widened(embed_dim)
    return fit_windows(ids, n_ids, window, rank, rng, verbose).widened(embed_dim)


def _max_rank(ids: Ragged, window: int | None) -> int:
    """Limit the dimensions, so that single rows cannot be rebuilt from the vectors.

    Several different rows must share each dimension, but a row that comes three times or more is
    no secret, and may have its own. Under a window, a long row counts as several.
    """
    hashes = _hash_rows(ids, hash_texts(range(ids.values.max() + 1)))
    _, rows, n_equal = np.unique(hashes, return_index=True, return_counts=True)
    n_pieces = 1 + (0 if window is None else ids.lengths[rows] // (2 * window + 1))
    shares = np.where(n_equal > MIN_SOURCES, 1, 1 / recipe.ROWS_PER_DIMENSION)
    return max(recipe.MIN_DIMENSIONS, int((n_pieces * shares).sum()))


def _hash_rows(codes: Ragged, token_hashes: np.ndarray) -> np.ndarray:
    """Rows with the same tokens in another order are equal, as two baskets are."""
    return sum_rows(token_hashes[codes.values], codes.offsets)
