"""Every tuned number of the explanations, with its reason."""

# Passes through the network for one row. A pass skips reading and embedding, so that these stay
# well within a hundred predictions.
TABLE_PASSES, DOCUMENT_PASSES = 72, 60
IMPORTANCE_PASSES = 24  # the mean over rows evens out what fewer references leave
MAX_REFERENCES = 20  # more hardly change the values
PATH_STEPS = 8  # gradients on the way from a reference to a row
EFFECT_ROWS = 32  # that a curve is averaged over
CENTRING_ROWS = 24  # are explained in every call, and one row's prediction already pays for 32
