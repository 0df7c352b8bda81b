"""The public estimators for text and other token sequences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sknumembed._embeddings.embeddings import Embeddings
from sknumembed._embeddings.tokens import token_embeddings
from sknumembed._estimators.base import EmbedEstimator
from sknumembed._estimators.docs import ATTRIBUTES_DOC, CLASS_WEIGHT_DOC, LOSS_DOC, TRAINING_DOC
from sknumembed._estimators.estimator import read_corpus
from sknumembed._estimators.tasks import EmbedClassifier, EmbedRegressor
from sknumembed._fit.call import Call, Fitted
from sknumembed._fit.fit import fit
from sknumembed._fit.left_out import LeftOut
from sknumembed._text.model import SequenceModel
from sknumembed._text.parameters import SequenceParameters
from sknumembed._text.reading import read_documents
from sknumembed.encoding import SequenceEncoder
from sknumembed.encoding._documents import Corpus, Symbol
from sknumembed.encoding._sources import SLOTS, has_slots

_PARAMETERS_DOC = f"""embed_dim : int or "auto", default="auto"
        Length of each token's vector. "auto" is 32, or 64 for the LSTM alone on at most a million
        training tokens.
    hidden_size : int or "auto", default="auto"
        Size of the LSTM's state in each direction. "auto" is as for `embed_dim`.
    n_layers : int, default=1
        Stacked LSTM layers.
    bidirectional : bool, default=True
        Also read each document backwards.
    pooling : {{"max", "mean", "last"}}, default="max"
        How the LSTM's states become one vector.
    dropout : float, default=0.3
        Applied to that vector.
    token_dropout : float, default=0.2
        Share of training tokens that the LSTM sees as unknown. This trains the unknown row.
    ngram_range : (int, int) or None, default=(1, 3)
        Shortest and longest runs of tokens in the n-gram table. For words, the table also holds
        their pieces. If the range spans 2 and 3, it holds pairs of tokens across a short gap too,
        up to a million training tokens. None leaves the n-grams out, and with them the features
        for order and position.
    analyzer : {{"word", "char"}} or callable, default="word"
        How strings are split. If they are long, unique and without spaces, as DNA is, "word" falls
        back on characters. A callable gets the raw string and its tokens are used as they are.
    lowercase : bool, default=True
        Lower-case strings and lists of string tokens.
    min_df : int or "auto", default="auto"
        Tokens in fewer training documents than this are not stored. Two equal documents count
        as one, and so do the documents of a group. "auto" is 2, and past a million training tokens
        up to 10, as far as that leaves 95% of them known. 1 also stores the tokens and n-grams of
        single documents, from which those can be rebuilt.
    max_features : int or None, default=1_000_000
        Keep at most this many tokens, those in the most documents.
    max_length : int, default=2000
        The LSTM and a `pretrained` encoder read at most this many tokens of a document. The
        n-grams are taken from all of it.
    truncation_side : {{"right", "left"}}, default="right"
        The end of a longer document that is cut off for those. "left" keeps the latest events.
    padding_idx : int or None, default=0
        The id that is padding. It is dropped wherever it stands, with a warning if that is
        between other ids.
    pretrained : str, path or None, default=None
        The Hugging Face name or the folder of a sentence encoder. It stays frozen, and its vectors
        feed one more path. Needs the ``pretrained`` extra; no code from the hub is run.
    optimizer : {{"adamw", "adam", "sgd"}}, default="adamw"
        "sgd" has no momentum.
    learning_rate : float or "auto", default="auto"
        Peak learning rate. "auto" is 0.02 at a width of 32, 0.01 at 64, and 0.1 with "sgd". The
        linear paths set their own steps.
    weight_decay : float or "auto", default="auto"
        Decoupled for "adamw", where "auto" is 0.1. Otherwise an L2 penalty, and "auto" is 0.
    batch_size : int or "auto", default="auto"
        Documents in a step. "auto" is 32 or 96.
    max_epochs : int or "auto", default="auto"
        Passes of the LSTM over the documents. With "auto" and validation, it first gets half
        a pass or more, and then longer rounds while it lowers the validation loss,
        or while nothing has. Otherwise "auto" gives a number of steps that grows slowly with the
        documents. The linear paths are fitted before the first epoch.
    {TRAINING_DOC}"""

_ATTRIBUTES_DOC = f"""vocabulary_ : dict
        Each token's row in ``module_.embedding.weight``. Row 0 is padding, row 1 is unknown.
    encoder_ : sknumembed.encoding.SequenceEncoder
        How documents are read.
    {ATTRIBUTES_DOC}"""


class SequenceEstimator(SequenceParameters, EmbedEstimator):
    """What the estimators for sequences share."""

    model_: SequenceModel

    @property
    def encoder_(self) -> SequenceEncoder:
        return self.model_.encoder

    @property
    def vocabulary_(self) -> dict[Symbol, int]:
        rows = self.encoder_.vocabulary
        return {t: row for t, row in rows.items() if t not in SLOTS} if has_slots(rows) else rows

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Name the columns of `transform`.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the names seen at fit.

        Returns
        -------
        ndarray of str
            ``score0`` and so on for the outputs of the linear paths, if there are any, ``topic0``
            and so on for the main directions of the n-grams or else of the tokens, and
            ``pretrained0`` and so on for an encoder's vector. The LSTM adds none.
        """
        self._input_names(input_features)
        return np.array(self.model_.network.embedding_names(type(self).__name__), object)

    def get_embeddings(self, column: None = None) -> Embeddings:
        """Return the vector of each token in `vocabulary_`.

        Parameters
        ----------
        column : None
            Documents have no columns.

        Returns
        -------
        Embeddings
            Tokens are near if they go with the same targets.

        Examples
        --------
        >>> texts = ["a fine film", "a dull film", "fine acting", "dull acting"]
        >>> clf = TokenSequenceClassifier(random_state=0).fit(texts, [1, 0, 1, 0])
        >>> clf.get_embeddings().keys
        ['a', 'acting', 'dull', 'film', 'fine']
        """
        check_is_fitted(self)
        if column is not None:
            raise ValueError(f"Documents have no column {column!r}. Call get_embeddings().")
        table = self.model_.network.embedding.weight.detach().numpy()
        return token_embeddings(self.encoder_, table)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags

    def _embedder(self) -> Callable[[Corpus, LeftOut], np.ndarray]:
        return self.model_.embeddings

    def _run(self, call: Call) -> Fitted:
        return fit(call, read_documents)

    def _read(self, X: Any, reset: bool) -> Corpus:
        return read_corpus(self, X, reset)


@dataclass(kw_only=True, eq=False, repr=False)
class TokenSequenceClassifier(SequenceEstimator, EmbedClassifier):
    __doc__ = f"""Classify text or token ids with an LSTM and a table of n-grams, both from scratch.

    `X` holds one document for each row: a string, a list of tokens or ids, or a row of an id
    matrix. Ids are symbols, so they may be any integers.

    Parameters
    ----------
    {_PARAMETERS_DOC}
    {CLASS_WEIGHT_DOC}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, or for a 0/1 matrix the positions of its columns.
    {_ATTRIBUTES_DOC}

    Examples
    --------
    >>> texts = ["a fine film", "a dull film", "fine acting", "dull plot"]
    >>> clf = TokenSequenceClassifier(random_state=0).fit(texts, ["good", "bad", "good", "bad"])
    >>> clf.predict(["What a dull evening!"]).tolist()
    ['bad']
    """


@dataclass(kw_only=True, eq=False, repr=False)
class TokenSequenceRegressor(SequenceEstimator, EmbedRegressor):
    __doc__ = f"""Predict one or several numbers from text or token ids.

    It takes the same documents as `TokenSequenceClassifier`, and has the same paths.

    Parameters
    ----------
    {_PARAMETERS_DOC}
    {LOSS_DOC}

    Attributes
    ----------
    {_ATTRIBUTES_DOC}

    Examples
    --------
    >>> texts = ["a fine film", "a dull film", "fine acting", "dull plot"]
    >>> reg = TokenSequenceRegressor(random_state=0).fit(texts, [9.0, 2.0, 8.0, 3.0])
    >>> (reg.predict(["A fine evening", "A dull evening"]) > 5.5).tolist()
    [True, False]
    """
