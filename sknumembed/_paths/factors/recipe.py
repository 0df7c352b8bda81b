"""The tuned numbers of the factorisation, each with its reason."""

EMBED_DIM = 16  # a level among many may have a taste or a curve of its own, unlike a number
MAX_COLUMNS = 4  # those with the most levels get vectors; the time grows with each
MAX_OUTPUTS = 10  # each has a factorisation of its own
MIN_GAIN = 0.002  # the least share of the earlier paths' loss that this path must remove
UNKNOWN_SOURCES = 10  # the rare rows that it takes to tell what an unseen level is like
FIRST_SHARE = 0.4  # of the blend, until validation knows better

# The biases come first, so that the first vectors are found in what they leave. The priors are
# learnt only once the vectors have taken shape, or they would shrink faint ones to nothing. For
# the same reason the partners' uncertainty counts in full only after DOUBT_SWEEPS.
BIAS_SWEEPS, N_SWEEPS, WARM_SWEEPS, DOUBT_SWEEPS = 2, 20, 4, 12
UPDATE_SWEEPS = 10
FIRST_VARIANCE, FIRST_SLOPE_VARIANCE = 0.2, 0.05  # of the priors, for a standardised target
VARIANCES = 1e-6, 30.0  # the least and the most that a prior may learn
# The vectors start from singular vectors. This is the typical entry along the strongest of those,
# and the most that an entry may be, in typical ones. A singular vector may be concentrated on a few
# levels, whose vectors would otherwise start absurdly long.
FIRST_LENGTH, LONGEST = 0.4, 2.0
PRIOR_ROWS = 5  # are added to each level's count, so that rare levels do not decide the axes
MIN_EFFECT = 1e-4  # the variance that a dimension must add to the outputs, as a share of the noise
MIN_NOISE = 1e-3  # of a standardised target; with less, the priors would no longer steady a step
MAX_MOVE = 2.0  # roughly the most that a sweep moves an output, where the loss is nearly flat
# The most of its own error that a row is taken to have absorbed. Leaving the row out divides by one
# minus that, which would be near zero for a level's only row.
MAX_LEVERAGE = 0.8

N_CONTEXTS = 32  # singular vectors of the table of who meets whom; twice as many gain 0.2%
# Each singular value must exceed the one of that rank in a shuffled table. Among n levels, those
# vary by chance as n ** (-2/3) (the Tracy-Widom law), and the margin is this many times that.
CHANCE_MARGIN = 2.5
COMPANY_ROWS = 2  # a level's company is shrunk to a squared length of rows / (rows + this)
COUNT_SIZE = 0.3  # brings the logarithm of a level's rows to the size of its company

# How much a level's bias and its taste count in the vector that users get. Each is measured by its
# effect on the output, in units of the noise. Beside them, its company has length 1.
BIAS_SIZE, TASTE_SIZE = 0.2, 2.0
