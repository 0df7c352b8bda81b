"""The tuned numbers of the split and the blend, each with its reason."""

MIN_ROWS_TO_HOLD_OUT = 10  # even one held-out row for each member calibrates better than none
FEW_ROWS = 50  # below this, equal rows become one row with their total weight
N_FOLDS = 5  # each copy of a solved path then sees four fifths of the rows
MIN_PATIENCE = 5  # epochs: a cosine schedule often gains most at its end
PEER_WEIGHT = 2  # one member's few rows are noisy, so the others have a say in its best epoch
ANNEALING = 30  # a finished fit has settled like a stream that is this many times as long
# Inputs are distinctive if fewer than this share of the rows would have a twin by chance.
RARE_COINCIDENCE = 0.05
COPIED_SHARE = 0.25  # of the rows, past which copies are told; a bootstrap has 0.37
MANY_REPEATS = 10  # of each of a few inputs make them levels, and no copies
