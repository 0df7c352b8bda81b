"""Topics: the main directions of a bag, which are found without the target."""

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from sknumembed._linear import recipe
from sknumembed._linear.terms import Bag, Cells, Ngrams


def learn_topics(term: Cells, bag: sparse.csr_array) -> None:
    """Give a bag's commonest ids their place along its main directions. No label is used."""
    common = bag[:: 1 + bag.shape[0] // recipe.TOPIC_ROWS, : recipe.TOPIC_ROWS]
    if isinstance(term, Ngrams):
        # A training text knows its own rare n-grams and a new one does not, so they must not count.
        is_common = np.bincount(common.indices, minlength=common.shape[1]) >= recipe.MIN_TOPIC_ROWS
        term.relevance.weight[: len(is_common), 0] = torch.from_numpy(is_common)
        term.limit_scales(term.row_scales(Bag.of_rows(common)))
        common = normalize(common.multiply(is_common).tocsr())
    if common.count_nonzero():
        _, sizes, topics = randomized_svd(common, term.table.embed_dim, n_iter=2, random_state=0)
        topics = topics[sizes > 1e-3 * sizes[0]].T
        spreads = np.maximum((common @ topics).std(0), 0.02)
        table = torch.from_numpy(topics * recipe.TOPIC_GAIN / spreads)
        term.table.weight[: len(table), : table.shape[1]] = table
