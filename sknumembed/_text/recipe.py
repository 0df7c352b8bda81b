"""Every tuned number of the sequence model, with its reason."""

import numpy as np
from scipy import sparse

from sknumembed._targets.base import Target
from sknumembed._text.parameters import SequenceParameters
from sknumembed._training.parameters import AutoParams
from sknumembed._training.recipe import Demand
from sknumembed.encoding._ngrams import NgramIndex, Weighting
from sknumembed.encoding._ragged import Ragged

MANY_TOKENS = 1_000_000  # past this, the LSTM would memorise documents by their rare tokens
PRIOR_DOCUMENTS = 50  # empty documents follow the prior until about this many were seen
POOL_BATCHES = 200  # lengths are sorted within pools, so that batches differ between epochs
BLOCK_PADDING = 400  # tokens: about what starting another block costs in prediction
# Where validation can judge it, the LSTM starts with a short round beside the quick paths...
FIRST_EPOCHS, FIRST_PASSES, MIN_FIRST_STEPS = 6, 1, 18
FIRST_TOKENS = 3_500_000  # at most; in a larger corpus, part of a pass shows what it adds
# ...and gets rounds of twice the length while it cuts the loss by this, then twice this share...
WORTHWHILE_GAIN = 0.05
# ...or while the loss is above this share of a constant's: order may take long to be noticed.
UNEXPLAINED = 0.9
ROUND_EPOCHS = 4
VECTOR_UNITS, VECTOR_DROPOUT = 256, 0.5  # a hidden layer gains over a linear head
VECTOR_RATE = 0.2  # of the learning rate: the head has many inputs
SEED_PRIOR, SEED_SCALE = 5.0, 1.0  # documents that temper a token's first vector, and its size
# A document's vector has unit length, so a step of 0.5 closes half of its gap to the target.
DOCUMENT_STEP = 0.5
VISIT_WEIGHT = 1 / DOCUMENT_STEP  # a document of this weight closes all of it
FEW_VISITS = 4  # a row may always have these, so that weights tell on a handful of rows too
CROWDING = 3  # how much an n-gram that many documents share is held back
WEIGHTING = Weighting(
    piece=0.5,  # pieces and longer n-grams overlap what words and pairs already say
    long=0.65,
    length=0.1,  # about as much as a word; a longer review is often a better one
    idf_power=1.3,  # common n-grams would slow the rare ones down
    smoothing=0.3,  # documents added to each count
    contrast_floor=0.05,  # a raw naive-Bayes ratio would silence n-grams that tell only together
    contrast_power=0.6,
)


def automatic(
    params: SequenceParameters, codes: Ragged, n_symbols: int, demand: Demand
) -> AutoParams:
    is_large, has_help = len(codes.values) > MANY_TOKENS, has_quick_paths(params)
    width = 32 if is_large or has_help else 64  # alone, the LSTM must also hold what n-grams would
    values = {
        "embed_dim": width,
        "hidden_size": width,
        "learning_rate": 0.02 if width == 32 else 0.01,  # a narrower LSTM bears larger steps
        "min_df": _affordable_min_df(codes, n_symbols) if is_large else 1,
        "weight_decay": 0.1,
        "batch_size": 32,
        "n_steps": full_budget(len(codes)) * (1 if has_help else 1.75),
    }
    if demand.is_validated and is_adaptive(params):  # the rounds end by their own rule
        values |= {"max_epochs": FIRST_EPOCHS, "n_iter_no_change": 100}
        values["batch_size"] = 96 if len(codes) > 2000 else 32  # small steps are mostly overhead
    return values


def has_quick_paths(params: SequenceParameters) -> bool:
    return params.ngram_range is not None or params.pretrained is not None


def is_adaptive(params: SequenceParameters) -> bool:
    return params.max_epochs == "auto" and has_quick_paths(params)


def full_budget(n_rows: int) -> float:
    """Return the steps in which an LSTM learns what it can."""
    return float(max(60, min(14 * n_rows**0.5, 60 * n_rows ** (1 / 3))))


def longest_budget(n_rows: int) -> float:
    """Return the steps of all rounds together. Small sets get more, as theirs cost little."""
    return float(max(2 * full_budget(n_rows), min(4 * n_rows, 1000)))


def quick_batch_size(n_rows: int, n_outputs: int) -> int:
    """Larger batches are cheaper, but an epoch needs its steps, and more with many classes."""
    return int(np.clip(n_rows // (10 + n_outputs // 3), 8, 512))


def default_mix(has_ngrams: bool, has_vectors: bool, target: Target) -> list[float]:
    """Weigh the LSTM, the n-grams and the vectors, until validation knows better."""
    shares = np.array([0.2, *[1.0] * has_ngrams, *[1.0] * has_vectors])
    shares /= shares.sum()
    if has_ngrams and target.is_discrete:  # hinge scores aim at -1 and 1, and need stretching
        shares[1] *= 3.5 if target.n_outputs == 1 else 2.5
    return [float(share) for share in shares]


def ngram_index(ngram_range: tuple[int, int], has_words: bool, n_tokens: int) -> NgramIndex:
    """Short texts gain from more kinds of n-gram. In a large corpus those cost too much."""
    low, high = map(int, ngram_range)
    if n_tokens > MANY_TOKENS:
        return NgramIndex((low, high), (4,) if has_words else (), ())
    return NgramIndex((low, high), (3, 5) if has_words else (), (1, 2) if low <= 2 < high else ())


def ngram_steps(
    ngrams: sparse.csr_array, batch_size: int, learning_rate: float
) -> tuple[float, np.ndarray]:
    """Return an SGD step for a batch's mean loss, and a factor on it for each n-gram.

    Documents that share an n-gram push the same row, so their steps add up. Common n-grams are
    held back, which lets the step for the others be large.
    """
    sample = ngrams[:: 1 + ngrams.nnz // 2_000_000]
    means, squares = (part.sum(axis=0) / sample.shape[0] for part in (sample, sample.power(2)))
    factors = 1 / (1 + CROWDING * batch_size * squares)
    similarity = float(np.square(means) @ factors)
    step = min(DOCUMENT_STEP, 2 / (1 + (batch_size - 1) * similarity))
    return step * batch_size * min(1, learning_rate / 1e-3), factors  # a tiny rate slows it too


def _affordable_min_df(codes: Ragged, n_symbols: int) -> int:
    """Drop rare tokens, by which the LSTM memorises documents, unless the text is made of them."""
    uses = np.bincount(codes.values, minlength=n_symbols)
    lost = np.bincount(codes.rows_holding(n_symbols), uses).cumsum()[:10]  # for min_df = 1 to 10
    return int(np.count_nonzero(lost <= 0.05 * uses.sum()))
