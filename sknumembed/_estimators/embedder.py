"""The public estimator for tokens without labels."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from sknumembed import _limits
from sknumembed._embeddings.embeddings import Embeddings
from sknumembed._embeddings.tokens import token_embeddings
from sknumembed._estimators.estimator import Estimator, read_corpus
from sknumembed._training.parameters import Auto
from sknumembed._unlabelled import recipe
from sknumembed._unlabelled.fit import fit_vectors, known_ids, learn_vocabulary
from sknumembed._unlabelled.model import bags_of
from sknumembed._unlabelled.ranking import Queries
from sknumembed._unlabelled.reading import holds_text, read_first_rows, with_sets_as_lists
from sknumembed._warnings import warn
from sknumembed.encoding._documents import Analyzer, Corpus, Symbol
from sknumembed.encoding._sequence import FIRST_TOKEN, UNKNOWN
from sknumembed.layers import BagEmbedding


@dataclass(eq=False, repr=False)
class TokenEmbedder(ClassNamePrefixFeaturesOutMixin, Estimator):
    """Learn a vector for each item, tag or word from which of them occur together, without labels.

    `X` holds one basket, history or document for each row: a list or a set of tokens or ids, a
    string, or a row of an id matrix. No row is stored, and a new one needs no further fit.

    Parameters
    ----------
    embed_dim : int, default=128
        Length of the vectors. With few tokens, or under four rows for each dimension, the last
        dimensions stay zero.
    window : int, None or "auto", default="auto"
        How far apart two tokens may stand to count as together, once unknown tokens and some of
        the very common ones are dropped. None is the whole row. "auto" is 10 for text and None for
        lists, so pass 10 for text that you have split yourself.
    min_df : int, default=2
        Tokens in fewer rows than this get no vector, and are not stored. Two equal rows count as
        one. 1 also stores the tokens of single rows.
    max_features : int or None, default=1_000_000
        Keep at most this many tokens, those in the most rows.
    analyzer : {"word", "char"} or callable, default="word"
        How strings are split. A callable gets the raw string and its tokens are used as they are.
    lowercase : bool or "auto", default="auto"
        Lower-case the tokens. "auto" does so for text. The tokens of lists are otherwise kept
        exactly as they are spelt, so that they can be joined to your tables.
    padding_idx : int, None or "auto", default="auto"
        The id that is padding, and is dropped. "auto" is 0 if runs of 0 at the ends fill the rows
        up to one length, and otherwise None.
    random_state : int, RandomState or None, default=None
        Seeds a private generator. An integer gives the same vectors on the same CPU and number
        of threads.
    verbose : bool or int, default=False
        Show progress bars.

    Attributes
    ----------
    vocabulary_ : dict
        Each token's row in ``module_.weight``. Rows 0 and 1 are zeros.
    encoder_ : sknumembed.encoding.SequenceEncoder
        How rows are read.
    module_ : sknumembed.layers.BagEmbedding
        The layer that holds the vectors.
    auto_params_ : dict
        The value used for each parameter that can be "auto".
    n_features_in_ : int
        Number of columns at fit, where `X` had columns.
    feature_names_in_ : ndarray of str
        Their names, where `X` had string names.

    Examples
    --------
    >>> baskets = [["tea", "milk"], ["tea", "milk", "sugar"], ["milk", "sugar"]]
    >>> baskets += [["beer", "crisps"], ["beer", "crisps", "nuts"], ["crisps", "nuts"]]
    >>> embedder = TokenEmbedder(random_state=0).fit(baskets)
    >>> embedder.get_embeddings().most_similar("tea", n=1)[0][0]
    'milk'
    >>> [item for item, score in embedder.recommend([["beer", "nuts"]], n=1)[0]]
    ['crisps']
    >>> embedder.transform([["tea", "sugar"]]).shape
    (1, 128)
    """

    embed_dim: int = 128
    window: int | Auto | None = "auto"
    min_df: int = 2
    _: KW_ONLY
    max_features: int | None = 1_000_000
    analyzer: Analyzer = "word"
    lowercase: bool | Auto = "auto"
    padding_idx: int | Auto | None = "auto"
    random_state: int | np.random.RandomState | None = None
    verbose: bool | int = False

    def fit(self, X: Any, y: None = None) -> Self:
        """Learn the vectors. If this raises, the estimator is left as it was.

        Parameters
        ----------
        X : lists of tokens or ids, or strings
            One basket, history or document for each row.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        with self._draft(resume=False) as draft:
            corpus = with_sets_as_lists(read_corpus(draft, X, reset=True))
            is_text = holds_text(corpus, self.analyzer)
            lowercase = is_text if self.lowercase == "auto" else bool(self.lowercase)
            usual_window = recipe.TEXT_WINDOW if is_text else None
            window = usual_window if self.window == "auto" else self.window
            encoder, documents = read_first_rows(corpus, self.analyzer, lowercase, self.padding_idx)
            ids = learn_vocabulary(encoder, documents, self.min_df, self.max_features)
            rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
            draft.model_ = fit_vectors(ids, int(self.embed_dim), window, rng, bool(self.verbose))
            draft.encoder_ = encoder
            draft.auto_params_ = {
                "window": window,
                "lowercase": lowercase,
                "padding_idx": encoder.padding_idx,
            }
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return one vector for each row: a weighted mean of its tokens' vectors.

        Parameters
        ----------
        X : lists of tokens or ids, or strings
            Rows in the form used at fit.

        Returns
        -------
        ndarray of shape (n_samples, embed_dim)
            Each row has length 1, or is zero if none of its tokens is known.
        """
        corpus = self._read(X)
        vectors = np.empty((corpus.n_rows, self._n_features_out))
        starts = range(0, corpus.n_rows, _limits.CHUNK_DOCUMENTS)
        for start, bags in zip(starts, self._bags(corpus), strict=True):
            vectors[start : start + bags.shape[0]] = self.model_.embed(bags)
        return vectors

    def recommend(self, X: Any, n: int = 10) -> list[list[tuple[Any, float]]]:
        """List for each row the best tokens that it does not have.

        Parameters
        ----------
        X : lists of tokens or ids, or strings
            Rows in the form used at fit.
        n : int, default=10
            The most tokens to list for a row.

        Returns
        -------
        list of lists of (token, float)
            Tokens with their scores, the best first. The scores only rank, and are no
            probabilities. A row without a known token gets the commonest, with scores near zero.
        """
        corpus = self._read(X)
        if not isinstance(n, Integral) or isinstance(n, bool) or n < 0:
            raise ValueError(f"n must be an integer that is not negative, got {n!r}.")
        tokens, lists = [*[None] * FIRST_TOKEN, *self.vocabulary_], []
        for bags in self._bags(corpus):
            for ids, scores in zip(*self.model_.best_tokens(bags, int(n)), strict=True):
                pairs = zip(ids.tolist(), scores.tolist(), strict=True)
                lists.append([(tokens[own], score) for own, score in pairs if score > -np.inf])
        return lists

    def score(self, X: Any, y: None = None) -> float:
        """Hide 30% of each row's tokens, and measure how well `recommend` finds them again.

        The same tokens are hidden in every call on the same `X`. An unknown token counts as not
        found, so models with different vocabularies can be compared.

        Parameters
        ----------
        X : lists of tokens or ids, or strings
            Rows in the form used at fit. Those with fewer than two different tokens are skipped.
        y : None
            Ignored.

        Returns
        -------
        float
            The mean nDCG of ten recommendations, from 0 to 1.
        """
        chunks, rng = self._read(X).chunks(_limits.CHUNK_DOCUMENTS), np.random.default_rng(0)
        gains = []
        for documents in map(self.encoder_.read, chunks):
            queries = Queries.hide(bags_of(documents.codes, len(documents.symbols)), rng)
            if len(queries.n_hidden):
                ids = np.array([self.vocabulary_.get(s, UNKNOWN) for s in documents.symbols])
                gains.append(queries.renumbered(ids, self.module_.vocab_size).ndcg(self.model_))
        if not gains:
            message = "No row of X has two different tokens, so none can be hidden. The score is 0."
            warn(message, UndefinedMetricWarning)
            return 0.0
        return float(np.concatenate(gains).mean())

    def get_embeddings(self) -> Embeddings:
        """Return the vector of each token in `vocabulary_`.

        Returns
        -------
        Embeddings
            Tokens are near if they occur with the same others. The vectors have length 1, and
            share their axes with those of `transform`.
        """
        check_is_fitted(self)
        return token_embeddings(self.encoder_, self.model_.table)

    @property
    def vocabulary_(self) -> dict[Symbol, int]:
        return self.encoder_.vocabulary

    @property
    def module_(self) -> BagEmbedding:
        return self.model_.layer

    @property
    def _n_features_out(self) -> int:
        return self.module_.embed_dim

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags

    def _read(self, X: Any) -> Corpus:
        check_is_fitted(self)
        return with_sets_as_lists(read_corpus(self, X, reset=False))

    def _bags(self, corpus: Corpus) -> Iterator[sparse.csr_array]:
        """Read the rows in chunks, so that working memory does not grow with them."""
        for chunk in corpus.chunks(_limits.CHUNK_DOCUMENTS):
            ids = known_ids(self.encoder_, self.encoder_.read(chunk))
            yield bags_of(ids, self.module_.vocab_size)
