"""Every tuned number of the sequence model, with its reason."""

import numpy as np
from scipy import sparse

from sknumembed._text.parameters import SequenceParameters
from sknumembed._training.parameters import AutoParams
from sknumembed.encoding._ngrams import Weighting
from sknumembed.encoding._ragged import Ragged

MANY_TOKENS = 1_000_000  # past this the LSTM takes most of the time, for little of the accuracy
PRIOR_DOCUMENTS = 50  # empty documents follow the prior until about this many were seen
POOL_BATCHES = 200  # lengths are sorted within pools, so that batches differ between epochs
FINAL_EPOCHS = 3  # for the n-grams on all rows: they hardly overfit, and more data pays
WEIGHTING = Weighting(
    piece=0.6,  # pieces and longer n-grams overlap what words and pairs already say
    long=0.7,
    contrast_floor=0.1,  # a raw naive-Bayes ratio would silence n-grams that tell only together
    contrast_power=0.6,
)


def automatic(params: SequenceParameters, codes: Ragged, n_symbols: int) -> AutoParams:
    is_large = len(codes.values) > MANY_TOKENS
    n_steps = max(60, min(14 * len(codes) ** 0.5, 60 * len(codes) ** (1 / 3)))
    return {
        "embed_dim": 32 if is_large else 64,
        "hidden_size": 32 if is_large else 64,
        "learning_rate": 0.02 if is_large else 0.01,  # a narrower LSTM bears larger steps
        "min_df": _affordable_min_df(codes, n_symbols) if is_large else 1,
        "weight_decay": 0.1,
        "batch_size": 32,
        "n_steps": n_steps if params.ngram_range is not None else 1.75 * n_steps,
    }


def default_mix(n_outputs: int) -> list[float]:
    """Weigh the LSTM and the n-grams, whose scores aim at -1 and 1 and so need stretching."""
    return [0.3, 3.0 if n_outputs == 1 else 2.0]


def ngram_step(ngrams: sparse.csr_array, batch_size: int, learning_rate: float) -> float:
    """Return an SGD step for the mean loss of a batch that is large, yet does not overshoot."""
    # Documents that share n-grams push the same rows, so their steps add up.
    similarity = float(np.square(ngrams.sum(axis=0) / ngrams.shape[0]).sum())
    # A document's vector has unit length, so 0.5 closes half of its gap to the margin.
    step = min(0.5, 1 / (1 + (batch_size - 1) * similarity))
    return step * batch_size * min(1, learning_rate / 1e-3)  # a tiny rate slows the table too


def _affordable_min_df(codes: Ragged, n_symbols: int) -> int:
    """Drop rare tokens, by which the LSTM memorises documents, unless the text is made of them."""
    uses = np.bincount(codes.values, minlength=n_symbols)
    lost = np.bincount(codes.rows_holding(n_symbols), uses).cumsum()[:10]  # for min_df = 1 to 10
    return int(np.count_nonzero(lost <= 0.05 * uses.sum()))
