"""Hide some tokens of each row, and measure how well they are found again."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from sknumembed._unlabelled import recipe
from sknumembed._unlabelled.model import TokenVectors
from sknumembed.encoding._ragged import Ragged


@dataclass(frozen=True)
class Queries:
    """Rows of two or more different tokens, each split into a shown and a hidden part."""

    shown: sparse.csr_array
    hidden: sparse.csr_array
    n_hidden: np.ndarray  # also counts the tokens that have no id, which cannot be found

    @classmethod
    def hide(cls, bags: sparse.csr_array, rng: np.random.Generator) -> Self:
        bags = bags[np.diff(bags.indptr) > 1]
        rows = Ragged(bags.indices, bags.indptr)
        n_hidden = np.rint(recipe.HIDDEN_SHARE * rows.lengths).astype(np.int64)
        shuffled = np.argsort(rows.row_of_values() + rng.random(bags.nnz))
        is_hidden = np.empty(bags.nnz, bool)
        is_hidden[shuffled] = rows.positions() < n_hidden.repeat(rows.lengths)
        shown = bags.copy()
        shown.data[is_hidden] = 0
        shown.eliminate_zeros()
        return cls(shown, bags - shown, n_hidden)

    def renumbered(self, ids: np.ndarray, n_ids: int) -> Self:
        """Replace column `c` by `ids[c]`."""
        entries = np.ones(len(ids), np.float32), ids, np.arange(len(ids) + 1)
        mapping = sparse.csr_array(entries, shape=(len(ids), n_ids))
        return type(self)(self.shown @ mapping, self.hidden @ mapping, self.n_hidden)

    def ndcg(self, vectors: TokenVectors) -> np.ndarray:
        """Return for each row the normalised discounted cumulative gain of its best tokens."""
        ids, scores = vectors.best_tokens(self.shown, recipe.N_RANKED)
        rows = np.arange(len(ids)).repeat(ids.shape[1])
        hits = (self.hidden[rows, ids.ravel()].reshape(ids.shape) > 0) & np.isfinite(scores)
        gains = 1 / np.log2(2 + np.arange(recipe.N_RANKED))
        best = gains.cumsum()[self.n_hidden.clip(max=recipe.N_RANKED) - 1]
        return np.asarray(hits @ gains[: ids.shape[1]] / best)
