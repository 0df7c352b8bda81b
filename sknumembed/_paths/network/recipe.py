"""The tuned numbers of the networks for tables, each with its reason."""

from sknumembed._training.recipe import SGD_RATE

# A piecewise-linear embedding's steps learn slowly, which keeps the curve smooth. A step learns
# faster once the target's jump there has this chi-squared, and gains all of JUMP_SCALE at twice
# this.
JUMP_CHI_SQUARED, JUMP_SCALE = 6.0, 0.8
# This share of the training cells is shown as new: as an unknown level, or with a faint share of
# the scores of another row. Without that, a new level could get any answer, however extreme.
UNKNOWN_RATE, FAINT_SHARE = 0.02, 0.25
PRIOR_ROWS = 10  # a level with so many rows gets half of its vector
DENSE_CODES = 4096  # with more, updating only the rows in use is the quicker way
VECTOR_DROPOUT = 0.2
READER_RATE = 0.02  # an LSTM needs a lower learning rate than the other layers
# The MLP for constrained columns. Its one-signed weights have this gain over 1 / their number.
MONOTONE_LAYERS, MONOTONE_GAIN = (32, 32), 2.0


LEARNING_RATES = {"muon": 0.09, "adamw": 0.025, "adam": 0.025, "sgd": SGD_RATE}


def first_layer_decay(n_columns: int) -> float:
    """Return a factor on the weight decay: the more columns, the more ways to overfit."""
    return min(max(n_columns, 10), 60) / 10
