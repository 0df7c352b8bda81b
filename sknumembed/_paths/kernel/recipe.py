"""The tuned numbers of the kernel path, each with its reason."""

# Adam on the marginal likelihood, whose cost grows with the cube of the batch.
N_STEPS, LEARNING_RATE, BATCH_SIZE = 24, 0.18, 256
MIN_NOISE = 2e-3  # of the target's variance; less makes the factorisations fail in float32
N_ITERATIONS = 12  # of conjugate gradients; more change the blend's loss by less than 0.1%

LANDMARK_SOURCES = 5  # that each landmark is the mean of, so that it gives no row away
POWER_ITERATIONS = 3  # towards the widest direction of the rows that are split among landmarks
LANDMARKS = {"standard": 384, "thorough": 2048}  # each costs time in every prediction

MAX_SHARE = 0.5  # its scales have seen the validation rows, so those may only lower its share
MAX_LEVELS = 48  # of a column; rarer ones would only let the kernel memorise rows
