"""Every tuned number of the explanations, with its reason."""

# The budgets of passes through the network for one explained row. A pass skips reading and
# embedding, so explaining a row costs less than a hundred predictions.
TABLE_PASSES, DOCUMENT_PASSES = 72, 60
IMPORTANCE_PASSES = 24  # the mean over rows evens out what fewer references leave
MAX_REFERENCES = 20  # more hardly change the values
PATH_STEPS = 8  # gradients on the way from a reference to a row
EFFECT_ROWS = 32  # typical rows that a column's effect is averaged over
CENTRING_ROWS = 24  # typical rows that each call explains too, to centre the contributions
