"""Every tuned number of the table model, with its reason."""

import numpy as np

from sknumembed._tables.parameters import TableParameters
from sknumembed._training.parameters import AutoParams
from sknumembed._training.recipe import Demand
from sknumembed.encoding._ngrams import Weighting

SOFT_RANGE = 0.7  # interquartile ranges from the median, past which tails are compressed
UNKNOWN_RATE = 0.02  # of training cells are shown as unknown, which is how that slot is trained
MANY_LEVELS = 30  # with more, a level seen once says nothing and joins the unknown slot
RECALL_PRIOR = 0.1  # rows of average target that temper a recalled class
DENSE_CODES = 4096  # with more, updating only the rows in use is the quicker way
# A piecewise-linear step is stiff, which keeps the curve smooth. It starts to gain freedom at this
# chi-squared of the target's jump there, and has all of JUMP_SCALE at twice this.
JUMP_CHI_SQUARED, JUMP_SCALE = 4.0, 0.8
# The linear model. A feature's weight sets its penalty beside that of an n-gram.
NUMBER_WEIGHT, LEVEL_WEIGHT, PAIR_WEIGHT, COUNT_WEIGHT = 0.4, 0.4, 0.35, 0.2
LINEAR_RANGE = 8.0  # soft ranges from the median, past which an outlier would rule the fit
PENALTIES = [100, 30, 10, 3, 1, 0.3, 0.1, 0.01, 0.001]  # tried in turn, each from the last solution
RIDGE_STEPS, RIDGE_TOLERANCE = 5, 1e-4
STREAM_PENALTY, STREAM_MEMORY = 1.0, 1000.0  # the bounds on how firmly a weight is known
CONTRAST_PRIOR, CONTRAST_FLOOR, CONTRAST_UNIT, CONTRAST_POWER = 2.0, 0.1, 0.4, 1.2
MAX_PAIRED_COLUMNS = 10  # those with the most levels: pairs tell ids apart in their context
MIN_EMBEDDED_ROWS = 20  # a rarer level's embedding only memorises; its linear score serves better
TOPICS_PER_DIMENSION, TOPIC_ROWS = 3, 20_000
TOPIC_GAIN = 0.5  # topics matter less than scores, and are many
ENSEMBLE_POWER = 1.0
DEFAULT_MIX = [0.8, 0.25]  # of the network and the linear path, until validation knows better
# Past this many columns, if mostly zeros, the network takes only the fullest as columns.
WIDE_COLUMNS, WIDE_DENSITY, KEPT_COLUMNS = 512, 0.1, 64
FOLDS = 5
STEPS, REG_STEPS, BATCH = 1, 2, 3
WEIGHTING = Weighting(
    piece=0.5, long=1, idf_power=1.2, smoothing=1, contrast_floor=0, contrast_power=0
)


def n_folds(spec: object) -> int:
    return FOLDS


def automatic(params: TableParameters, n_columns: int, demand: Demand) -> AutoParams:
    n_rows, root = demand.n_rows, demand.n_rows**0.5
    # Muon's cost for a step does not depend on the batch, so batches are large.
    ideal_batch = int(np.clip(2 ** round(np.log2(BATCH * root)), 64, 1024))
    # Wide tables take the same rows in more, smaller steps, to bound the activations.
    batch_size = min(ideal_batch, max(256, 16_384 // n_columns))
    n_steps = max(50, min(7.5 * root, 0.3 * n_rows)) * ideal_batch / batch_size
    decay = 0 if demand.is_streaming else n_rows**-0.25  # a small chunk does not mean little data
    is_mlp = params.backbone == "mlp"
    return {
        "embed_dim": 4 if is_mlp else 16,  # a token is also the Transformer's whole width
        "n_bins": int(np.clip(min(n_rows // 24, 4096 // n_columns), 4, 192)),  # rows to fill each
        "n_estimators": 8 if is_mlp else 2,  # many small networks beat one of the same cost
        "learning_rate": 0.07 if params.optimizer == "muon" else 0.025,  # Muon's steps are scaled
        "weight_decay": round(float(np.clip(decay, 0.05, 0.25)), 3),  # fewer rows overfit sooner
        "batch_size": batch_size,
        "n_steps": n_steps
        * (STEPS if demand.is_discrete else REG_STEPS),  # a number takes longer to fit
    }


def first_layer_decay(n_columns: int) -> float:
    """Return a factor on the weight decay: the more columns, the more ways to overfit."""
    return min(max(n_columns, 10), 60) / 10
