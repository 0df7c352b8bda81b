"""The tuned numbers of the kernel path, each with its reason."""

# Adam on the marginal likelihood, whose cost grows with the cube of the batch.
N_STEPS, LEARNING_RATE = 40, 0.12
MIN_BATCH, LANDMARKS_PER_BATCH = 256, 2  # rows; and the landmarks that pay for each further one
N_NEIGHBOURHOODS = 4  # of which every other batch is made
MIN_NOISE = 2e-3  # of the target's variance; less makes the factorisations fail in float32

# All the rows explain some of what a batch takes for noise. So the penalty is multiplied by the
# batch's share of the rows, to this power.
PENALTY_POWER = 0.25
N_ITERATIONS = 20  # of conjugate gradients; more change the blend's loss by less than 0.1%

LANDMARK_SOURCES = 5  # that each landmark is the mean of, so that it gives no row away
TARGET_WEIGHT = 0.5  # the spread of the targets beside that of the inputs, when rows are grouped
POWER_ITERATIONS = 3  # towards the widest direction of the rows that are split among landmarks

MAX_SHARE = 0.4  # its scales have seen the validation rows, so those may only lower its share
LANDMARKS = {"standard": 512, "thorough": 2048}
# A level with fewer rows, or past so many in its column, would only name its rows.
MIN_LEVEL_ROWS, MAX_LEVELS = 3, 48
