"""Every tuned number of the table model, with its reason."""

import numpy as np

from sknumembed._tables.parameters import TableParameters
from sknumembed._training.parameters import AutoParams
from sknumembed._training.recipe import Demand
from sknumembed.encoding._ngrams import Weighting

# Columns.
SOFT_RANGE = 0.7  # interquartile ranges from the median, past which tails are compressed
# A piecewise-linear step is stiff, which keeps the curve smooth. It starts to gain freedom at this
# chi-squared of the target's jump there, and has all of JUMP_SCALE at twice this.
JUMP_CHI_SQUARED, JUMP_SCALE = 4.0, 0.8
MAX_BINS = 192  # more only slow the step down
SCATTER = 4  # ids have gaps of this many times their smallest; a rounded amount has few such gaps
UNKNOWN_RATE = 0.02  # of training cells are shown as unknown, which is how that slot is trained
MANY_LEVELS = 30  # with more, some are rare, and the linear model has to speak for them
# A rarer level's embedding only memorises, and its linear score serves better. The commonest few
# need less, so that there is a map of them to look at.
MIN_EMBEDDED_ROWS, MIN_COMMONEST_ROWS = 50, 10
DENSE_CODES = 4096  # with more, updating only the rows in use is the quicker way
RECALL_PRIOR = 0.1  # rows of average target that temper a recalled class
# Past this many columns, if mostly zeros, the network takes only the fullest as columns.
WIDE_COLUMNS, WIDE_DENSITY, KEPT_COLUMNS = 512, 0.1, 64

# The linear model. A feature's weight sets its penalty beside that of a text of unit length.
NUMBER_WEIGHT, LEVEL_WEIGHT, PAIR_WEIGHT, COUNT_WEIGHT = 0.4, 0.4, 0.35, 0.2
LINEAR_RANGE = 8.0  # soft ranges from the median, past which an outlier would rule the fit
MAX_PAIRED_COLUMNS = 10  # those with the most levels: pairs tell ids apart in their context
PENALTIES = [100, 30, 10, 3, 1, 0.3, 0.1, 0.01, 0.001]  # tried in turn, each from the last solution
RIDGE_STEPS, RIDGE_TOLERANCE = 5, 1e-4  # three times the steps gained nothing
STREAM_PENALTY, STREAM_MEMORY = 1.0, 1000.0  # a weight starts loose, and never becomes fixed
# An n-gram's penalty falls as its rows' targets stand out, much as naive Bayes would weigh it.
CONTRAST_PRIOR, CONTRAST_FLOOR, CONTRAST_UNIT, CONTRAST_POWER = 2.0, 0.1, 0.4, 1.2
# Pieces carry a misspelt word to its kin.
WEIGHTING = Weighting(piece=0.8, idf_power=1.2, length=0.1)
# Topics let a text interact with other columns. They are many and invite overfitting, so are small.
TOPICS_PER_DIMENSION, TOPIC_GAIN, TOPIC_ROWS = 3, 0.2, 20_000
FEW_EVENTS = 40  # rows outside the commonest class, below which a line is all that can be learnt
ENSEMBLE_POWER = 1.5  # by which the linear path's share falls from one member to very many


def automatic(
    params: TableParameters, n_columns: int, has_text: bool, demand: Demand
) -> AutoParams:
    n_rows, root = demand.n_rows, demand.n_rows**0.5
    # Muon's cost for a step does not depend on the batch, so batches are large. A stream's chunk
    # is seen once, and needs its steps.
    size = 3 * root if demand.is_streaming else 6 * root
    ideal_batch = int(np.clip(2 ** round(np.log2(size)), 64, 2048))
    # Wide tables take the same rows in more, smaller steps, to bound the activations.
    batch_size = min(ideal_batch, max(256, 32_768 // n_columns))
    # A number, or one of many classes, takes longer to fit than a single boundary.
    effort = (1 if demand.n_outputs < 10 else 2.1) if demand.is_discrete else 1.6
    n_steps = effort * max(50, min(3.2 * root, 0.2 * n_rows)) * ideal_batch / batch_size
    # Fewer rows overfit sooner, and a shorter run must shrink its weights faster. A stream's small
    # chunk does not mean little data.
    decay = 0 if demand.is_streaming else min(0.45, 3 * n_rows ** (-1 / 3)) / effort
    is_mlp = params.backbone == "mlp"
    return {
        "embed_dim": 4 if is_mlp else 16,  # a token is also the Transformer's whole width
        # Each bin needs rows to fill it.
        "n_bins": int(np.clip(min(n_rows // 24, 4096 // n_columns), 4, MAX_BINS)),
        # On few rows members cost little, and each one's held-out rows steady the calibration.
        # On text, single members are noisier.
        "n_estimators": (8 if n_rows < 2500 or has_text else 4) if is_mlp else 2,
        "learning_rate": 0.09 if params.optimizer == "muon" else 0.025,  # Muon's steps are scaled
        "weight_decay": round(max(decay, 0.05), 3),
        "batch_size": batch_size,
        "n_steps": n_steps,
    }


def first_layer_decay(n_columns: int) -> float:
    """Return a factor on the weight decay: the more columns, the more ways to overfit."""
    return min(max(n_columns, 10), 60) / 10


def default_mix(n_events: float, n_weights: int) -> list[float]:
    """Weigh the network and the linear path, until validation knows better.

    The line leads where events are few, in themselves or beside the line's weights.
    """
    enough = max(FEW_EVENTS, min(n_weights / 10, 50 * FEW_EVENTS))
    share = 0.05 + 0.92 / (1 + (n_events / enough) ** 2)
    return [1 - share, share]


def head_rate(n_events: float) -> float:
    """Return a factor on the rate of the linear path's head, which few events would mislead."""
    return min(1, (n_events / (4 * FEW_EVENTS)) ** 2)


def count_folds(n_scores: int, n_cells: int) -> int:
    """More folds leave each head more rows, but the heads grow with their square."""
    return 8 if n_scores * n_cells < 1_000_000 else 5
