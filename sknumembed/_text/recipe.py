"""Every tuned number of the sequence model, with its reason."""

import math
from dataclasses import replace

import numpy as np

from sknumembed._fit.plan import DataSummary, Defaults
from sknumembed._fit.recipe import VALIDATION_FRACTION
from sknumembed._text.parameters import SequenceParameters
from sknumembed.encoding._ngrams import NgramIndex, Weighting
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._sources import MIN_SOURCES

MANY_TOKENS = 1_000_000  # past this, the LSTM would memorise documents by their rare tokens
PRIOR_DOCUMENTS = 50  # empty ones get the overall mean until about so many were seen
JUDGED_DOCUMENTS = 100  # fewer validation documents set the blend and the quantiles by chance
POOL_BATCHES = 200  # lengths are sorted within pools, so that batches differ between epochs
BLOCK_PADDING = 400  # padding tokens that cost about as much as starting another block

# Where validation can judge it, the LSTM starts with part of a pass, and at least this many steps.
FIRST_PASS, MIN_FIRST_STEPS, ROUND_EPOCHS = 0.5, 18, 2
# The LSTM gets a round of twice the length if it has cut the loss by this share, which doubles each
# round.
WORTHWHILE_GAIN = 0.05
# The LSTM also goes on while the loss is above this share of a constant's, since it takes long to
# start learning from word order.
UNEXPLAINED = 0.9

# Features of word order are sought in this many rows, within this many tokens of either end, and
# among this many of the commonest tokens.
ORDER_ROWS, ORDER_POSITIONS, ORDER_TOKENS = 4000, 200, 32
ORDER_MIN_ROWS = 10  # a rarer feature cannot pass the test, and would raise the bar for the others
# The false discovery rate of the features of word order, and the most that are kept.
ORDER_FALSE_SHARE, ORDER_FEATURES = 0.01, 256
STRING_LENGTH = 20  # a median word of more characters is a sequence itself, as in DNA

# Before validation a path has a weight of 1, except for these. On few rows the linear path on the
# pretrained vectors is far the best, and validation could not tell.
FIRST_WEIGHTS = {"lstm": 0.2, "vectors": 2.0}
VECTOR_UNITS, VECTOR_DROPOUT = 256, 0.5  # a hidden layer gains over a linear head
VECTOR_RATE = 0.2  # of the learning rate: the head has many inputs
N_TOPICS, TOPIC_ROWS = 16, 2000  # that `transform` gives, and the documents that they come from
TOPIC_TOKENS = 5000  # the commonest, from which the topics come where there are no n-grams
SEED_PRIOR = 5.0  # documents' worth of shrinkage in a token's initial vector
# So many documents tell how the vectors go with the targets, under this relative ridge penalty.
DIRECTION_ROWS, DIRECTION_RIDGE = 2000, 0.1
# In so few tokens most words come only once, so more of their pieces are read, and weigh more.
FEW_TOKENS, ALL_PIECES, FEW_TOKENS_PIECE = 40_000, (2, 3, 4, 5), 0.9
WEIGHTING = Weighting(
    piece=0.5,  # pieces and longer n-grams overlap what words and pairs already say
    long=0.65,
    length=0,  # the linear path has a separate term for the length
    idf_power=1.3,  # common n-grams would slow the rare ones down
)


def defaults(
    params: SequenceParameters, codes: Ragged, n_symbols: int, data: DataSummary
) -> Defaults:
    is_large, has_help = len(codes.values) > MANY_TOKENS, has_other_paths(params)
    width = 32 if is_large or has_help else 64  # alone, the LSTM must also hold what n-grams would
    values = {
        "early_stopping": data.is_validated,
        "optimizer": "adamw",
        "dropout": 0.3,
        "embed_dim": width,
        "hidden_size": width,
        "learning_rate": 0.02 if width == 32 else 0.01,  # a narrower LSTM bears larger steps
        "min_df": max(MIN_SOURCES, _affordable_min_df(codes, n_symbols) if is_large else 0),
        "weight_decay": 0.1,
        "batch_size": 32,
    }
    if params.ngram_range is not None:  # the n-gram path still learns the held-out documents
        share = JUDGED_DOCUMENTS / len(codes)
        values["validation_fraction"] = float(np.clip(share, VALIDATION_FRACTION, 0.5))
    if data.is_validated and is_adaptive(params):  # the rounds end by their own rule
        values |= {"max_epochs": ROUND_EPOCHS, "n_iter_no_change": 100}
        values["batch_size"] = 96 if len(codes) > 2000 else 32  # small steps are mostly overhead
    n_steps = full_budget(len(codes)) * (1 if has_help else 1.75)
    return Defaults(values, n_steps, architecture=("embed_dim", "hidden_size"))


def has_other_paths(params: SequenceParameters) -> bool:
    return params.ngram_range is not None or params.pretrained is not None


def is_adaptive(params: SequenceParameters) -> bool:
    return params.max_epochs == "auto" and has_other_paths(params)


def full_budget(n_rows: int) -> float:
    """Return the steps in which an LSTM learns what it can."""
    return float(max(60, min(14 * math.sqrt(n_rows), 60 * math.cbrt(n_rows))))


def longest_budget(n_rows: int) -> float:
    """Return the steps of all rounds together. Small sets get more, as theirs cost little."""
    return float(max(2 * full_budget(n_rows), min(4 * n_rows, 1000)))


def first_weights(paths: tuple[str, ...]) -> dict[str, float]:
    """Weigh the named paths, until validation knows better."""
    shares = [FIRST_WEIGHTS.get(name, 1.0) for name in paths]
    return {name: share / sum(shares) for name, share in zip(paths, shares, strict=True)}


def weighting(ngrams: NgramIndex | None) -> Weighting:
    has_all_pieces = ngrams is not None and ngrams.piece_lengths == ALL_PIECES
    return replace(WEIGHTING, piece=FEW_TOKENS_PIECE) if has_all_pieces else WEIGHTING


def ngram_index(
    ngram_range: tuple[int, int], has_words: bool, n_tokens: int, has_all_rows: bool
) -> NgramIndex:
    """Short texts gain from more kinds of n-gram. In a large corpus those cost too much."""
    low, high = map(int, ngram_range)
    if n_tokens > MANY_TOKENS:
        return NgramIndex((low, high), (4,) if has_words else (), ())
    pieces = ALL_PIECES if has_all_rows and n_tokens < FEW_TOKENS else (3, 5)
    return NgramIndex((low, high), pieces if has_words else (), (1, 2) if low <= 2 < high else ())


def _affordable_min_df(codes: Ragged, n_symbols: int) -> int:
    """Drop rare tokens, by which the LSTM memorises documents, unless the text is made of them."""
    uses = np.bincount(codes.values, minlength=n_symbols)
    lost = np.bincount(codes.rows_holding(n_symbols), uses).cumsum()[:10]  # for min_df = 1 to 10
    return int(np.count_nonzero(lost <= 0.05 * uses.sum()))
