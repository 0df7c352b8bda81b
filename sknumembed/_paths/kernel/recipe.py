"""The tuned numbers of the kernel path, each with its reason."""

from typing import NamedTuple


class Budget(NamedTuple):
    """How much work goes into a kernel."""

    n_landmarks: int  # each costs time in every prediction
    n_steps: int  # of Adam on the marginal likelihood, for the scales
    batch_size: int  # a step's cost grows with the cube of this
    n_iterations: int  # of conjugate gradients, for the weights


BUDGETS = {"standard": Budget(384, 40, 256, 12), "thorough": Budget(2048, 64, 512, 24)}
LEARNING_RATE = 0.18  # of the scales
MIN_NOISE = 2e-3  # of the target's variance; less makes the factorisations fail in float32

LANDMARK_SOURCES = 5  # that each landmark is the mean of, so that it gives no row away
POWER_ITERATIONS = 3  # towards the widest direction of the rows that are split among landmarks

MAX_SHARE = 0.5  # its scales have seen the validation rows, so those may only lower its share
MAX_LEVELS = 48  # of a column; rarer ones would only let the kernel memorise rows
