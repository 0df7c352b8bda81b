"""How the n-gram table is sized and trained."""

from dataclasses import replace

import numpy as np

from sknumembed._batches.base import Rows
from sknumembed._batches.sequence import SequenceSource
from sknumembed._networks.sequence import NgramPath, SequenceNetwork
from sknumembed._training.losses import hinge_loss
from sknumembed._training.run import Plan, train

_MAX_ROWS, _MAX_SCORES = 4_000_000, 20_000_000
# A document's vector has unit length, so this step closes half of its gap to the margin.
_DOCUMENT_STEP = 0.5
# A learning rate below this one slows the table down with the rest of the network.
_FULL_SPEED_RATE = 1e-3
_FINAL_EPOCHS = 3


def max_ngrams(n_outputs: int) -> int:
    return min(_MAX_ROWS, _MAX_SCORES // n_outputs)


def ngram_step(rows: Rows, plan: Plan) -> float:
    """Return an SGD step for the mean loss of a batch that is large, yet does not overshoot."""
    assert isinstance(rows.source, SequenceSource) and rows.source.sequences.ngrams is not None
    ngrams = rows.source.sequences.ngrams
    # Documents that share n-grams push the same rows, so their steps add up.
    similarity = float(np.square(ngrams.sum(axis=0) / ngrams.shape[0]).sum())
    step = min(_DOCUMENT_STEP, 1 / (1 + (plan.batch_size - 1) * similarity))
    return step * plan.batch_size * min(1, plan.optimizer.learning_rate / _FULL_SPEED_RATE)


def train_on_all_rows(
    network: SequenceNetwork, rows: Rows, plan: Plan, rng: np.random.Generator
) -> None:
    """Give the n-gram path a few more epochs, with the held-out rows back in.

    It is quick to train and hardly overfits, and a tenth more data makes a real difference.
    """
    plan = replace(
        plan,
        losses=[hinge_loss],
        lr_schedule="cosine",
        max_epochs=min(plan.max_epochs, _FINAL_EPOCHS),
        callbacks=[],
        verbose=False,
    )
    train(NgramPath(network), rows.with_rows(np.arange(len(rows.targets))[None]), None, plan, rng)
