"""The tuned numbers of the linear path, each with its reason."""

from sknumembed._fit.recipe import N_FOLDS
from sknumembed._limits import DENSE_CELLS, DENSE_OUTPUTS

# The scale of each kind of feature, where a text's n-grams have length 1. A smaller scale means a
# stronger penalty.
NUMBER_SIZE, LEVEL_SIZE, PAIR_SIZE = 0.4, 0.4, 0.35

# The step size of each epoch. Growing steps act like a falling L2 penalty, so stopping when the
# out-of-fold loss gains less than MIN_GAIN chooses that penalty.
STEPS, MIN_GAIN = [0.125, 1, 4, 4, 4, 4], 0.01
CROWDING = 3  # damps a feature's step for each further row of the batch that has it
MAX_MOVE = 8.0  # bounds an output's change in one step, where the loss is nearly flat
LABEL_SMOOTHING = 0.2  # without it, rare words in correctly classified rows get no gradient
# The naive-Bayes ratio of an n-gram: rows added to each count, and the least that it can be.
COUNT_PRIOR, RATIO_FLOOR = 0.3, 0.05
SCALE_QUANTILE = 0.99  # leaves out the few texts that are nearly empty
TIME_SHARE = 0.7  # of what is left of `max_time`, so that the networks get the rest

TOPIC_GAIN = 0.2  # topics are many and invite overfitting, so they are small
# The rows that topics are found from, and the fewest that must have an n-gram.
TOPIC_ROWS, MIN_TOPIC_ROWS = 20_000, 5

# A chunk rescales the path by this many times its share of all rows, of what its out-of-fold loss
# asks for.
TEMPERING = 2
MEMORY = 1000.0  # caps a weight's sum of squared inputs, so that it can still follow a drift


def batch_size(n_rows: int, n_outputs: int) -> int:
    """Return the batch size. Large ones are cheaper, but many classes need more steps."""
    return min(max(n_rows // (10 + n_outputs // 3), 8), 512)


RIDGE_ITERATIONS, LASSO_ITERATIONS = 8, 30  # for each penalty, from the solution for the last
# Past this many classes the ridge path takes conjugate gradients: at most so many steps for each of
# so many penalties, until a step moves the weights by less than this share.
MANY_CLASSES, CONJUGATE_ITERATIONS, N_PENALTIES, CONJUGATE_TOLERANCE = 8, 6, 16, 0.02
LASSO_ROWS = 10  # for each feature, below which the L1 penalty is tried too


def is_small(n_rows: int, n_features: int, n_outputs: int) -> bool:
    """Tell whether a dense solve costs little beside the networks."""
    cells = n_rows * n_features
    return cells * min(n_rows, n_features) < 2e9 and (cells + 10 * n_rows) * n_outputs < 4e6


def is_affordable(n_rows: int, n_features: int, n_outputs: int) -> bool:
    """Tell whether a dense solve fits in memory. It costs about as much as encoding the texts."""
    return n_rows * n_features <= DENSE_CELLS and n_rows * n_outputs <= DENSE_OUTPUTS


def count_folds(n_outputs: int) -> int:
    """A sparse path keeps a copy of its tables for each fold, so many outputs afford fewer."""
    return N_FOLDS if n_outputs <= 8 else 3
