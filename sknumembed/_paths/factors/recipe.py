"""The tuned numbers of the factorisation, each with its reason."""

EMBED_DIM = 16  # a level among many may have a taste or a curve of its own, unlike a number
MAX_COLUMNS = 4  # those with the most levels get vectors; the time grows with each
MAX_OUTPUTS = 10  # each has a factorisation of its own
MIN_GAIN = 0.002  # of the sparse path's loss out of fold, below which the path does not pay
FIRST_SHARE = 0.4  # of the blend, until validation knows better

# The biases come first, so that the first vectors are found in what they leave. The priors are
# learnt only once the vectors have taken shape, or they would shrink faint ones to nothing. For
# the same reason the partners' uncertainty counts in full only after DOUBT_SWEEPS.
BIAS_SWEEPS, N_SWEEPS, WARM_SWEEPS, DOUBT_SWEEPS = 2, 20, 4, 12
UPDATE_SWEEPS = 10
FIRST_VARIANCE, FIRST_SLOPE_VARIANCE = 0.2, 0.05  # of the priors, for a standardised target
VARIANCES = 1e-6, 30.0  # the least and the most that a prior may learn
# The typical entry of the strongest first vector, and how many times that the largest may be.
# A singular vector may lie on a few levels, whose first vectors would be absurdly long.
FIRST_LENGTH, LONGEST = 0.4, 2.0
PRIOR_ROWS = 5  # are added to each level's, so that rare levels do not decide the first vectors
MIN_EFFECT = 1e-4  # the variance that a dimension must add to the outputs, as a share of the noise
MIN_NOISE = 1e-3  # of a standardised target; with less, the priors would no longer steady a step
MAX_MOVE = 2.0  # of an output in one sweep, about, where the loss is too flat to set a limit
MAX_LEVERAGE = 0.8  # a level's only row would otherwise be corrected without bound

N_CONTEXTS = 32  # directions in who meets whom; twice as many gain 0.2%
# A direction must be stronger than its like in a shuffled table. Among n levels, such strengths
# vary by chance as n ** (-2/3) (the Tracy-Widom law), and the margin is this many times that.
CHANCE_MARGIN = 2.5
COMPANY_ROWS = 2  # a level with so many rows gets half of its company's variance
COUNT_SIZE = 0.3  # brings the logarithm of a level's rows to the size of its company

# In the vectors that are handed out, in units of the noise. A level's company has length 1.
BIAS_SIZE, TASTE_SIZE = 0.2, 2.0
