"""The topics that `transform` gives: the main directions of the documents, without the target."""

import numpy as np
import torch
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from torch import Tensor

from sknumembed._paths.linear.paths import learn_topics
from sknumembed._paths.linear.terms import Bag, Cells, LinearConfig, TermConfig
from sknumembed._text import recipe
from sknumembed.encoding import SequenceEncoder
from sknumembed.encoding._sequence import FIRST_TOKEN, Sequences


def topics_config(encoder: SequenceEncoder) -> LinearConfig:
    """Configure topics over the n-grams or, if there are none, over the commonest tokens."""
    n_ids = FIRST_TOKEN + min(len(encoder.vocabulary), recipe.TOPIC_TOKENS)
    term = (
        TermConfig("ngrams", bag=0) if encoder.ngrams else TermConfig("cells", bag=0, n_ids=n_ids)
    )
    return LinearConfig("topics", recipe.N_TOPICS, [term], None)


def fit_topics(term: Cells, sequences: Sequences) -> None:
    rows = np.arange(0, len(sequences.ids), 1 + len(sequences.ids) // recipe.TOPIC_ROWS)
    if sequences.ngrams is not None:
        learn_topics(term, sequences.ngrams[rows])
        return
    ids, n_ids = sequences.ids.take(rows), len(term.evidence)
    ids = ids.keep((ids.values >= FIRST_TOKEN) & (ids.values < n_ids))
    weights = (ids.lengths.clip(1) ** -0.5).repeat(ids.lengths)
    counts = sparse.csr_array((weights, ids.values, ids.offsets), shape=(len(ids), n_ids))
    counts.sum_duplicates()
    idf = TfidfTransformer().fit(counts).idf_
    learn_topics(term, sparse.csr_array(counts * idf))
    term.table.weight.mul_(torch.from_numpy(idf)[:, None])


def bag_of_tokens(token_ids: Tensor, n_ids: int) -> Bag:
    """Weigh the ids below `n_ids` as `fit_topics` does."""
    is_known = (token_ids >= FIRST_TOKEN) & (token_ids < n_ids)
    weights = is_known / is_known.sum(1, keepdim=True).clamp(min=1).sqrt()
    return Bag(token_ids * is_known, None, weights)
