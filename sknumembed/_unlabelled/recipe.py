"""Every tuned number of the vectors without labels, with its reason."""

# The singular value decomposition
N_ITERATIONS = 3  # more hardly change the recommendations
EXTRA_DIRECTIONS = 16  # are carried along, so that the last of the wanted ones converge too
# With a dimension for each row the vectors would span the rows, which could then be rebuilt.
ROWS_PER_DIMENSION = 4
MIN_DIMENSIONS = 4  # so that even a handful of rows can show a few groups of tokens

# Whole rows. The search starts from the first value of each list, which does best on average.
HALVED_RANKS = 32, 128, 8  # the ridge penalty is the square of the singular value of this rank
DAMPINGS = 0.25, 0.0, 0.5  # a token's counts are divided by its number of rows to this power
POPULARITIES = 0.0, -0.15, 0.15  # its scores are multiplied by that number to this power
HELD_OUT_SHARE = 0.2
MAX_CHOOSING_ROWS = 50_000  # on which the settings are chosen; that takes three decompositions
MIN_HELD_OUT = 20  # rows; a choice on fewer would be chance
N_QUERIES = 1000  # held-out rows with hidden tokens; where rows are few, each is used repeatedly

# Windows
TEXT_WINDOW = 10  # a narrow window finds words of the same grammar, and a wide one of a topic
# A token that occurs more often than this is thinned out. That lets the window reach past "the",
# and saves the most time where the text is longest.
COMMON_COUNT = 1000
# Added to each pair's expected count, since one meeting of two rare tokens says little.
PRIOR_COUNT = 0.3
WINDOW_ITERATIONS = 6  # the singular values of text fall slowly, so their vectors converge slowly
SINGULAR_VALUE_POWER = 0.5  # best for the neighbours of words; 0.75 is 3% better for rows' vectors
IDF_POWER = 0.5  # common words count less in a row's vector, but in short texts they still matter
WINDOW_POPULARITY = 0.5  # as in `POPULARITIES`; similarity alone would recommend rare tokens

# The score
HIDDEN_SHARE, N_RANKED = 0.3, 10
