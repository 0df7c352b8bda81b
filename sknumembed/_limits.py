"""Sizes past which a job is refused, which `docs/limits.md` lists, and the memory budgets."""

MAX_COLUMNS = 200_000
MAX_LEVELS = 200_000
MAX_VOCABULARY = 5_000_000
MAX_LENGTH, MAX_DOCUMENT = 100_000, 1_000_000  # tokens for the LSTM, and for the n-grams
MAX_CELL_LENGTH, MAX_TEXT_CHARACTERS = 1_000_000, 200_000_000
TEXT_TOKENS = 2000  # the most that are read of one cell
MAX_PAIRS = 150_000_000  # of different tokens that meet within a window
MAX_VECTOR_LENGTH = 8192
MAX_BINS = 4096
MAX_LANDMARKS = 8192
MAX_LAYERS = 100
MAX_MEMBERS = 256
MAX_PARAMETERS = 200_000_000
MAX_BATCH_VALUES = 500_000_000

# Working memory. These bound temporaries, and are not tuned for accuracy.
CHUNK_CELLS = 1_000_000  # of a table, encoded at once to predict
CHUNK_DOCUMENTS = 2048
RANKED_SCORES = 8_000_000  # of rows for tokens, in a block of recommendations
SERVED_ROWS, SERVED_DOCUMENTS = 1024, 32  # in one run of an ONNX graph
SERVED_CELLS = 200_000  # in one such run for a wide table, with rows padded to the fullest
PREDICTION_VALUES = 2_000_000  # activations in a block of table rows
VALIDATION_VALUES = 1_000_000  # the same in validation, where the training data is in memory too
SEQUENCE_VALUES, SEQUENCE_ROWS = 8_000_000, 256  # the same for a block of documents
SAMPLE_ROWS, SAMPLE_VALUES = 100_000, 8_000_000  # the most that statistics are taken from
SIGHTINGS = 2_000_000  # rows, and rare values, that a stream remembers before it starts again
SPLIT_ROWS = 20_000  # aggregated counts are split into parts up to about this many rows
HELD_OUT_VALUES = 8_000_000  # outputs for held-out rows; with many classes, fewer are held out
CALIBRATION_VALUES = 150_000
MUON_VALUES = 1_000_000  # larger layers are updated a few members at a time
CACHED_VECTOR_VALUES = 100_000_000  # from each pretrained encoder
DENSE_CELLS = 8_000_000  # of a linear model that is solved; past that it is only updated
DENSE_OUTPUTS = 3_000_000  # rows times outputs of such a model, which it holds for each fold
KERNEL_VALUES = 40_000_000  # similarities of rows to landmarks; past that, rows are sampled
CACHED_VALUES = 500_000  # activations that a network computes at once, to stay in the cache
# Matrix routines round the rows left over from a full vector differently, so blocks are filled up.
ROW_MULTIPLE = 32
KERNEL_BLOCK = 100_000  # similarities that are computed at once, to stay in the cache
PAIR_WEIGHTS = 3_000_000  # of a table's pairs of levels
COMPARED_COLUMNS = 100  # the most that may explain a forecast's trend, jumps or spikes
TOPICS = 96  # of each text
# The rows that a table's summary is taken from, and the quantiles that it keeps.
SUMMARY_ROWS, SUMMARY_QUANTILES = 4000, 120
EXPLAINED_VALUES = 2_000_000  # activations or contributions in a block of explained rows
EXPLAINED_TOKENS = 10_000  # in a block of explained documents, each of which has many variants
NGRAM_ROWS, NGRAM_SCORES = 4_000_000, 20_000_000

# A fit runs on one thread below this many rows, or activations in an epoch. More threads gain
# little there, and lose much on a busy machine.
THREADED_ROWS, THREADED_VALUES = 50_000, 100_000_000
TIME_RESERVE = 0.1  # of `max_time`, for the last validation


def max_ngrams(n_scores: int) -> int:
    """Return how many n-grams are kept, if each has so many weights."""
    return min(NGRAM_ROWS, NGRAM_SCORES // n_scores)


def rows_within(n_values: int, values_per_row: int) -> int:
    """Return how many rows a block of about `n_values` has, as a multiple of `ROW_MULTIPLE`."""
    return max(1, n_values // values_per_row // ROW_MULTIPLE) * ROW_MULTIPLE


def check_limit(what: str, size: int, limit: int, remedy: str) -> None:
    """Refuse a job whose `size` is past `limit`."""
    if size > limit:
        raise ValueError(f"{what} is {size:,}, above the limit of {limit:,}. {remedy}")
