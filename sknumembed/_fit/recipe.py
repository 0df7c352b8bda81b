"""The tuned numbers of the split and the blend, each with its reason."""

MIN_ROWS_TO_HOLD_OUT = 10  # even one held-out row for each member calibrates better than none
FEW_ROWS = 50  # below this, equal rows become one row with their total weight
MIN_SHARE = 0.05  # a path with less of the blend gains nothing on new rows, and may be dropped
N_FOLDS = 5  # each copy of a solved path then sees four fifths of the rows
MIN_PATIENCE = 3  # epochs; the averaged weights give a smooth curve, which seldom turns again
ANNEALING = 30  # `partial_fit` after `fit` steps as if so many times the rows had been seen
# Of the inputs that recur, one in so many is held out with all its rows. Equal rows may be copies,
# and then only such inputs show how the model does on new ones.
WHOLE_INPUTS = 4
CONFLICTS = 10  # so many inputs that come once for each class mark aggregated counts
# A count is split into this many parts, so that a member holds out about one part of each input.
PARTS_OF_COUNTS = 10
VALIDATION_FRACTION = 0.1
# An input with more rows than this share of the number of inputs is common: it will come again.
COMMON_INPUT = 0.1
COMMON_SHARE = 0.01  # of all rows, which it must have too: many inputs leave room for new ones
# Rows that each come more often than this are taken for a balanced design. Merging true repeats
# loses all that they teach, whereas copies that stay only make the model somewhat too sure.
MAX_COPIES = 5
# With fewer effective rows than this, the bias is corrected on held-out rows.
HEAVY_ROWS = 200
TEMPERING = 10  # times its share of the rows, by which a further pass may scale the networks down
ROWS_PER_TOTAL = 4  # held-out rows for each class; a shift from fewer adds 2 to 5% of errors
