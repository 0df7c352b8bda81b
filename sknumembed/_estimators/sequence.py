"""The public estimator for text and other token sequences."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sknumembed._batches.base import Rows
from sknumembed._batches.sequence import SequenceSource
from sknumembed._estimators.base import Job
from sknumembed._estimators.feature_names import check_columns
from sknumembed._estimators.parameters import ATTRIBUTES_DOC, CLASS_WEIGHT_DOC, TRAINING_DOC
from sknumembed._estimators.tasks import EmbedClassifier
from sknumembed._networks.sequence import SequenceNetwork, SequenceSpec
from sknumembed._training.losses import Loss, hinge_loss, log_loss
from sknumembed._training.ngram_path import max_ngrams, ngram_step, train_on_all_rows
from sknumembed._training.run import Plan
from sknumembed.encoding import SequenceEncoder
from sknumembed.encoding._documents import Analyzer, Corpus, Documents, Symbol
from sknumembed.encoding._ngrams import NgramIndex
from sknumembed.encoding._rows import chance_of_equal_values
from sknumembed.encoding._sequence import FIRST_TOKEN

_CHUNK_ROWS = 2048
# Past this, the LSTM takes most of the time while the n-grams give most of the accuracy.
_MANY_TOKENS = 1_000_000
_MAX_MIN_DF, _MAX_UNKNOWN_SHARE = 10, 0.05


class TokenSequenceClassifier(EmbedClassifier):
    __doc__ = f"""Classify text or token ids with an LSTM and a table of n-grams, both from scratch.

    `X` holds one document for each row: a string, a list of tokens or ids, or a row of an id
    matrix. Ids are symbols, so they may be any integers.

    Parameters
    ----------
    embed_dim : int or "auto", default="auto"
        Length of each token's vector. "auto" is 64, or 32 for more than a million training tokens.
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
        their four-character pieces. None leaves the LSTM alone.
    analyzer : {{"word", "char"}} or callable, default="word"
        How strings are split. A callable gets the raw string and its tokens are used as they are.
    lowercase : bool, default=True
        Lower-case strings and lists of string tokens.
    min_df : int or "auto", default="auto"
        Tokens in fewer training documents than this are unknown. "auto" is 1. Past a million
        training tokens it is up to 10, as far as that leaves 95% of them known.
    max_features : int or None, default=1_000_000
        Keep at most this many tokens, those in the most documents.
    max_length : int, default=2000
        Only the first `max_length` tokens of a document are read.
    padding_idx : int or None, default=0
        The id that is padding. It is dropped wherever it stands.
    optimizer : {{"adamw", "adam", "sgd"}}, default="adamw"
        "sgd" has no momentum.
    learning_rate : float or "auto", default="auto"
        Peak learning rate. "auto" is 0.01, 0.02 past a million tokens, or 0.1 with "sgd". The
        n-gram table takes SGD steps whose size is set from the data.
    weight_decay : float or "auto", default="auto"
        Decoupled for "adamw", where "auto" is 0.1. Otherwise an L2 penalty, and "auto" is 0.
    batch_size : int or "auto", default="auto"
        Documents in a step. "auto" is 32.
    max_epochs : int or "auto", default="auto"
        "auto" gives a number of steps that grows slowly with the documents, and more of
        them for the LSTM alone.
    {TRAINING_DOC}
    {CLASS_WEIGHT_DOC}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    vocabulary_ : dict
        Each token's row in ``module_.embedding.weight``. Row 0 is padding, row 1 is unknown.
    encoder_ : sknumembed.encoding.SequenceEncoder
        How documents are read.
    {ATTRIBUTES_DOC}

    Examples
    --------
    >>> texts = ["a fine film", "a dull film", "fine acting", "dull plot"]
    >>> clf = TokenSequenceClassifier(random_state=0).fit(texts, ["good", "bad", "good", "bad"])
    >>> clf.predict(["What a dull evening!"]).tolist()
    ['bad']
    """

    module_: SequenceNetwork
    encoder_: SequenceEncoder
    _optimizers = "adamw", "adam", "sgd"
    _size_parameters = "max_length, hidden_size or embed_dim"

    def __init__(
        self,
        *,
        embed_dim: int | str = "auto",
        hidden_size: int | str = "auto",
        n_layers: int = 1,
        bidirectional: bool = True,
        pooling: str = "max",
        dropout: float = 0.3,
        token_dropout: float = 0.2,
        ngram_range: tuple[int, int] | None = (1, 3),
        analyzer: Analyzer = "word",
        lowercase: bool = True,
        min_df: int | str = "auto",
        max_features: int | None = 1_000_000,
        max_length: int = 2000,
        padding_idx: int | None = 0,
        optimizer: str = "adamw",
        learning_rate: float | str = "auto",
        lr_schedule: str = "cosine",
        weight_decay: float | str = "auto",
        batch_size: int | str = "auto",
        max_epochs: int | str = "auto",
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int | str = "auto",
        class_weight: dict[Any, float] | str | None = None,
        warm_start: bool = False,
        callbacks: list[Any] | None = None,
        device: str | torch.device = "cpu",
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store_parameters(locals())

    @property
    def vocabulary_(self) -> dict[Symbol, int]:
        return self.encoder_.vocabulary

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns of `transform`.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the names seen at fit.

        Returns
        -------
        ndarray of str
            ``tokensequenceclassifier0``, ``tokensequenceclassifier1`` and so on.
        """
        self._input_names(input_features)
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{i}" for i in range(self.module_.spec.pooled_size)], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags

    def _read(self, X: Any, reset: bool) -> Corpus:
        corpus = Corpus.read(X)
        if corpus.is_matrix and (reset or hasattr(self, "n_features_in_")):
            named = X if hasattr(X, "columns") else corpus.rows
            try:
                check_columns(self, named, reset)
            except ValueError as error:
                error.add_note("To pass sequences of another length, pass lists: X.tolist().")
                raise
        elif reset and (width := corpus.common_width()):
            self.n_features_in_ = width
        return corpus

    def _learn_input(self, data: Corpus, counts: np.ndarray) -> tuple[Any, Iterable[np.ndarray]]:
        if hasattr(self, "encoder_"):  # learning replaces attributes, so shallow copies do
            self.encoder_ = replace(self.encoder_, ngrams=copy.copy(self.encoder_.ngrams))
        else:
            padding_idx = None if self.padding_idx is None else int(self.padding_idx)
            self.encoder_ = SequenceEncoder(
                self.analyzer,
                bool(self.lowercase),
                int(self.max_length),
                padding_idx,
                data.has_single_cells(),
                {},
            )
        documents = self.encoder_.read(data)
        return documents, [documents.codes.ranks()]

    def _match_chance(self, encoded: Documents, rows: np.ndarray) -> float:
        codes = encoded.codes.take(rows)
        return float(chance_of_equal_values(codes.values) ** codes.lengths.mean())

    def _automatic(
        self, encoded: Documents, order: np.ndarray, is_streaming: bool
    ) -> dict[str, Any]:
        n_rows = len(order)
        is_large = encoded.codes.lengths[order].sum() > _MANY_TOKENS
        width = 32 if is_large else 64
        n_steps = max(60, min(14 * n_rows**0.5, 60 * n_rows ** (1 / 3)))
        return {
            "embed_dim": width,
            "hidden_size": width,
            "learning_rate": 0.02 if is_large else 0.01,
            "min_df": _affordable_min_df(encoded, order) if is_large else 1,
            "weight_decay": 0.1,
            "batch_size": 32,
            "n_steps": n_steps if self.ngram_range is not None else 1.75 * n_steps,
        }

    def _build(self, job: Job) -> tuple[SequenceNetwork, Rows]:
        encoder = self.encoder_
        documents = replace(job.encoded, codes=job.encoded.codes.take(job.order))
        encoder.learn_tokens(documents, self.auto_params_["min_df"], self.max_features)
        if not job.earlier and self.ngram_range is not None:
            use_pieces = encoder.kind == "text" and encoder.analyzer != "char"
            encoder.ngrams = NgramIndex.empty(self.ngram_range, use_pieces)
        labels = np.full(len(job.targets), -1)
        labels[job.train_rows] = job.targets[job.train_rows]  # held-out labels must stay unseen
        sequences = encoder.learn_ngrams(documents, labels, max_ngrams(self._n_outputs()))

        spec = job.earlier.spec if job.earlier else self._architecture()
        spec = replace(
            spec,
            vocab_size=FIRST_TOKEN + len(encoder.vocabulary),
            n_ngrams=len(encoder.ngrams.keys) if encoder.ngrams else None,
            dropout=float(self.dropout),
            token_dropout=float(self.token_dropout),
        )
        network = SequenceNetwork(spec, job.generator)
        if job.earlier:
            network.adopt(job.earlier)
        network.count_classes(job.targets, job.weights, sequences.ids.lengths == 0)
        return network, Rows(
            SequenceSource(sequences, spec), job.targets, job.weights, job.train_rows
        )

    def _architecture(self) -> SequenceSpec:
        return SequenceSpec(
            embed_dim=self.auto_params_["embed_dim"],
            hidden_size=self.auto_params_["hidden_size"],
            n_layers=int(self.n_layers),
            bidirectional=bool(self.bidirectional),
            pooling=self.pooling,
            n_outputs=self._n_outputs(),
        )

    def _losses(self) -> list[Loss]:
        return [log_loss] if self.encoder_.ngrams is None else [log_loss, hinge_loss]

    def _plan(self, rows: Rows, is_streaming: bool) -> Plan:
        plan = super()._plan(rows, is_streaming)
        if self.encoder_.ngrams is not None:
            plan.optimizer.sgd_tables["ngram_table.weight"] = ngram_step(rows, plan)
        return plan

    def _use_held_out_rows(self, rows: Rows, plan: Plan, rng: np.random.Generator) -> None:
        if self.encoder_.ngrams is not None:
            train_on_all_rows(self.module_, rows, plan, rng)

    def _source(self, data: Corpus) -> SequenceSource:
        return SequenceSource(self.encoder_.encode(data), self.module_.spec)

    def _values_per_row(self, rows: Rows) -> int:
        assert isinstance(rows.source, SequenceSource)
        return int(rows.source.lengths.max()) * rows.source.values_per_token

    def _chunks(self, data: Corpus) -> Iterator[Corpus]:
        return data.chunks(_CHUNK_ROWS)

    def _outputs(self, chunk: Corpus) -> np.ndarray:
        return self._apply(self.module_, chunk)

    def _embeddings(self, chunk: Corpus) -> np.ndarray:
        return self._apply(lambda token_ids, *_: self.module_.pool(token_ids).double(), chunk)

    def _apply(self, function: Callable[..., Tensor], chunk: Corpus) -> np.ndarray:
        source = self._source(chunk)
        blocks = [block[0] for block in source.in_blocks(np.arange(chunk.n_rows)[None])]
        results = []
        for rows in blocks:
            # The LSTM kernel rounds a lone row differently, so that one is run twice.
            inputs = source.gather(np.resize(rows, max(2, len(rows))))
            results.append(function(*inputs)[: len(rows)].numpy())
        return np.concatenate(results)[np.argsort(np.concatenate(blocks))]


def _affordable_min_df(documents: Documents, rows: np.ndarray) -> int:
    """Drop rare tokens, by which the LSTM memorises documents, unless the text is made of them."""
    codes, n_symbols = documents.codes.take(rows), len(documents.symbols)
    frequency = codes.rows_holding(n_symbols)
    uses = np.bincount(codes.values, minlength=n_symbols)
    lost = np.bincount(frequency, uses).cumsum()[:_MAX_MIN_DF]  # entry i is for min_df = i + 1
    return int(np.count_nonzero(lost <= _MAX_UNKNOWN_SHARE * uses.sum()))
