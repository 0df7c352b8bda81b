"""The tuned numbers of the split and the blend, each with its reason."""

MIN_ROWS_TO_HOLD_OUT = 10  # even one held-out row for each member calibrates better than none
FEW_ROWS = 50  # below this, equal rows become one row with their total weight
MIN_SHARE = 0.05  # a path with less of the blend gains nothing on new rows, and may be dropped
N_FOLDS = 5  # each copy of a solved path then sees four fifths of the rows
MIN_PATIENCE = 4  # epochs; the averaged weights give a smooth curve, which seldom turns again
ANNEALING = 30  # a finished fit has settled like a stream that is this many times as long
# Of the inputs that recur, one in so many is held out with all its rows. Equal rows may be copies,
# and then only such inputs show how the model does on new ones.
WHOLE_INPUTS = 4
CONFLICTS = 10  # inputs with several classes and no equal rows, which chance would hardly give
PARTS_OF_TOTALS = 10  # so that a member holds out about one part of each input
VALIDATION_FRACTION = 0.1
# An input with more rows than this share of the number of inputs is common: it will come again.
COMMON_INPUT = 0.1
# Rows that each come more often than this are taken for a balanced design. Merging true repeats
# loses all that they teach, whereas copies that stay only make the model somewhat too sure.
MAX_COPIES = 5
HEAVY_ROWS = 200  # where fewer carry the weight, held-out rows set the totals
