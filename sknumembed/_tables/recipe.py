"""Every tuned number of the table model, with its reason."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sknumembed._fit.plan import DataSummary, Defaults, Job
from sknumembed._fit.recipe import VALIDATION_FRACTION
from sknumembed._paths.factors.recipe import MAX_COLUMNS, MAX_OUTPUTS
from sknumembed._paths.kernel.recipe import BUDGETS
from sknumembed._paths.linear.recipe import is_small
from sknumembed._paths.lstm import LSTMConfig
from sknumembed._paths.network.recipe import LEARNING_RATES
from sknumembed._tables.parameters import Effort, Embedding, TableParameters
from sknumembed._targets.quantiles import Quantiles
from sknumembed._text.recipe import full_budget
from sknumembed._training.parameters import Optimizer
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._cells import MANY_LEVELS
from sknumembed.encoding._features import Role
from sknumembed.encoding._ngrams import Weighting

# Columns.
SOFT_RANGE = 0.7  # interquartile ranges from the median, past which tails are compressed
MAX_AUTO_BINS = 192  # more only slow the step down
SCATTER = 4  # the median gap between ids is this many times the smallest, unlike in amounts
ID_REACH = 0.05  # of the usual gap between ids, so that a tiny change of a number is no new id
# Among many levels, a rarer one's vector would only memorise, and its linear score serves better.
MIN_EMBEDDED_ROWS = 5
INPUTS_PER_LEVEL = 1.5  # up to this, the other columns only describe the level
EMBEDDED_COLUMNS = 256  # an embedding costs ten times a plain value, so further numbers get none
# Past this many columns, if mostly zeros, the network takes only the fullest as columns.
WIDE_COLUMNS, WIDE_DENSITY, KEPT_COLUMNS = 512, 0.1, 64

# Telling ids from amounts.
ID_EVIDENCE = 4  # standard errors; a false alarm costs time, as it brings a further path
FURTHER_ID_EVIDENCE = 2.5  # beside a column that has the evidence above
ID_SMOOTHNESS = 0.15  # of the variance between its values' effects, by which an amount may be rough
MIN_IDS = 8  # fewer values cannot give that much evidence
ID_BINS, ID_SHRINKAGE = 16, 5  # of each column's rough effect; the shrinkage is in rows
ID_TARGETS = 8  # classes or outputs that are looked at
ID_PARTNERS = 4  # the columns with the most values are also tested in pairs
ID_ITERATIONS = 12
ID_FOLDS = 3  # each tests the product of two columns that the others have found

# The linear models.
MAX_PAIRED_COLUMNS = 10  # those with the most levels: pairs tell ids apart in their context
# Pieces of words let a misspelt word share the weights of similar ones.
WEIGHTING = Weighting(piece=0.8, idf_power=1.2, length=0.1)
TOPICS_PER_DIMENSION = 3  # they let a text interact with other columns

# Vectors. Hundreds of dimensions together weigh only as much as this many columns.
VECTOR_WEIGHT = 16

# Sequences. Token dropout is slight, since a single event may decide.
READER = LSTMConfig(32, 32, n_layers=1, bidirectional=True, pooling="max", token_dropout=0.02)
READER_BATCH, READER_MEMBERS = 64, 3

ROWS_PER_EVENT = 5  # rows beyond this many for each event add little information
TOKEN_SIZE = 16  # a token is also the Transformer's whole width


@dataclass(frozen=True)
class NetworkRecipe:
    """One network's values for the parameters that are left at "auto"."""

    embedding: Embedding | None = "piecewise_linear"
    embed_dim: int = 4
    frequency_scale: float = 0.3
    optimizer: Optimizer = "muon"
    dropout: float = 0.0
    hidden_layer_sizes: tuple[int, ...] = (64, 64)


# Bins suit columns whose effect has jumps, and periodic embeddings suit fine but smooth detail.
BINS, WAVES = NetworkRecipe(), NetworkRecipe("periodic", frequency_scale=1.5)
MANY_ROWS = 25_000
MANY_OUTPUTS, WIDE_LAYERS = 10, (128, 128)  # many classes need more units, and more steps


def network_recipes(effort: Effort, n_outputs: int) -> list[NetworkRecipe]:
    bins = NetworkRecipe(hidden_layer_sizes=WIDE_LAYERS) if n_outputs >= MANY_OUTPUTS else BINS
    if effort == "thorough":
        return [bins, WAVES, NetworkRecipe(dropout=0.1, hidden_layer_sizes=WIDE_LAYERS)]
    return [bins]


# The number of members below FEW_ROWS, below MANY_ROWS, and above. On few rows they cost little,
# and their held-out rows steady the blend.
MEMBERS, FEW_ROWS = (10, 5, 4), 2500
BOLD_RATE = 0.14  # for Muon on few rows: the larger steps keep the members apart
# So many held-out rows, over all members, settle the blend and the epoch. All others train.
HELD_OUT_ROWS, MIN_FRACTION = 2000, 0.03
LONG_RUN = 1.5  # times the steps, where more is to be learnt; early stopping limits the cost
SHORT_RUN = 0.25  # where a factorisation reads every column, and leaves the networks little
N_FREQUENCIES = 6  # more cost time and gain nothing

MIN_KERNEL_EVENTS = 30  # with fewer, the kernel's scales overfit
MIN_DECAY = 0.05  # even very many rows gain from some


def defaults(
    params: TableParameters,
    first: NetworkRecipe,
    n_columns: int,
    encoder: TableEncoder,
    data: DataSummary,
) -> Defaults:
    n_rows, root = data.n_rows, math.sqrt(data.n_rows)
    # Muon's cost for a step does not depend on the batch, so batches are large.
    ideal_batch = int(np.clip(6 * root, 64, 2048))
    # Wide tables take the same rows in more, smaller steps, to bound the activations.
    batch_size = min(ideal_batch, max(256, 32_768 // n_columns))
    chunk_batch = min(batch_size, ideal_batch // 2)  # a chunk that is seen once needs more steps
    length = LONG_RUN if data.target.n_outputs >= MANY_OUTPUTS else 1
    n_steps = length * max(75, 4.5 * root) * ideal_batch / batch_size
    # Fewer rows, or fewer events, overfit sooner, and a shorter run must shrink its weights faster.
    decay = min(0.3, 2.3 / math.cbrt(telling_rows(n_rows, data.n_events))) / length
    is_thorough, has_many_rows = params.effort == "thorough", n_rows >= MANY_ROWS
    n_steps *= LONG_RUN if is_thorough or has_many_rows else 1
    n_steps *= SHORT_RUN if _has_only_factored_columns(encoder, data) else 1
    n_members = MEMBERS[(n_rows >= FEW_ROWS and not is_thorough) + has_many_rows]
    if params.backbone == "transformer":
        n_members = 2
    if data.is_validated and is_short(n_rows, n_columns, data.target.n_outputs):
        n_members, n_steps = 1, n_steps / 2
    if encoder.sequence_texts():  # an LSTM needs many small steps, and costs for each member
        n_members = READER_MEMBERS if n_rows < FEW_ROWS else 1
        batch_size, n_steps = READER_BATCH, full_budget(n_rows)
        chunk_batch = READER_BATCH
    # On many rows the networks no longer need a kernel, and among many columns all rows are far.
    pays = n_rows < MANY_ROWS and n_columns <= WIDE_COLUMNS
    pays &= data.n_events >= min(MIN_KERNEL_EVENTS, n_rows / ROWS_PER_EVENT)
    pays &= data.is_validated and not isinstance(data.target, Quantiles)
    is_bold = n_rows < FEW_ROWS and first.optimizer == "muon" and not encoder.sequence_texts()
    # A few groups would say little, however many rows they have.
    needed = HELD_OUT_ROWS / n_members / telling_rows(n_rows, data.n_events) + data.is_grouped
    values = {
        "validation_fraction": round(float(np.clip(needed, MIN_FRACTION, VALIDATION_FRACTION)), 3),
        "early_stopping": data.is_validated,
        "n_landmarks": BUDGETS[params.effort].n_landmarks if pays else 0,
        "embedding": first.embedding,
        "embed_dim": first.embed_dim,
        "frequency_scale": first.frequency_scale,
        "dropout": first.dropout,
        "optimizer": first.optimizer,
        "hidden_layer_sizes": first.hidden_layer_sizes,
        # Each bin needs rows to fill it.
        "n_bins": int(
            np.clip(min(n_rows // 24, 4096 // min(n_columns, EMBEDDED_COLUMNS)), 4, MAX_AUTO_BINS)
        ),
        "n_estimators": n_members,
        "learning_rate": BOLD_RATE if is_bold else LEARNING_RATES[first.optimizer],
        "weight_decay": float(f"{max(decay, MIN_DECAY):.2}"),
        "batch_size": batch_size,
    }
    # A small chunk does not mean little data, so it gets the least decay.
    for_one_pass = {"batch_size": chunk_batch, "weight_decay": MIN_DECAY}
    for_one_pass["learning_rate"] = LEARNING_RATES[first.optimizer]
    shape = "embedding", "frequency_scale", "embed_dim", "hidden_layer_sizes"
    return Defaults(values, n_steps, for_one_pass, (*shape, "n_estimators", "n_landmarks"))


def _has_only_factored_columns(encoder: TableEncoder, data: DataSummary) -> bool:
    levels = (own for own in encoder.categories.values() if own.role is Role.LEVEL)
    n_rich = sum(len(own.levels) > MANY_LEVELS for own in levels)
    is_served = 2 <= n_rich <= MAX_COLUMNS and data.target.n_outputs <= MAX_OUTPUTS
    return is_served and n_rich == len(encoder.columns)


def telling_rows(n_rows: int, n_events: int) -> int:
    return min(n_rows, 1 + ROWS_PER_EVENT * n_events)


def is_short(n_rows: int, n_columns: int, n_outputs: int) -> bool:
    """Tell whether columns far outnumber rows. The linear path then dominates the networks."""
    return n_columns > max(2 * n_rows, WIDE_COLUMNS) and is_small(n_rows, n_columns, n_outputs)


def vector_gain(n_dimensions: int) -> float:
    return math.sqrt(min(1, VECTOR_WEIGHT / n_dimensions))


SPARSE_SHARE, DENSE_SHARE = 0.2, 0.1  # of a linear path beside the networks, before validation
LONE_SHARE = 4.0  # of the sparse path if a column of levels is all that there is: that is exact
# So few rows can be separated by chance, so their outputs start at half their size.
TEMPERING_ROWS = 15
# On fewer rows the dense path starts with most of the blend, as validation could not correct that.
EVEN_ROWS = 150
FEW_ROWS_PER_CLASS = 10  # below this, the dense path cuts the errors on sentence vectors by 5%


def first_weights(config: Any, shares_of_others: dict[str, float], job: Job) -> dict[str, float]:
    """Weigh the paths of a `TableConfig`, until validation knows better."""
    n_rows = telling_rows(len(job.y), job.n_events)
    dense = DENSE_SHARE + config.n_features / n_rows + (EVEN_ROWS / n_rows) ** 2
    is_lone = config.n_features == 1 and not any(own.bags for own in config.linears)
    is_lone &= not job.plan.is_validated and not job.encoded.sequences
    of_solvers = {"sparse": LONE_SHARE if is_lone else SPARSE_SHARE, "dense": dense}
    # The others take their shares from the networks, so that on few rows the dense path leads.
    of_a_network = (1 - sum(shares_of_others.values())) / len(config.networks)
    by_name = dict.fromkeys(config.network_names, of_a_network)
    by_name |= {own.name: of_solvers[own.solver] for own in config.linears if own.solver}
    by_name |= shares_of_others
    shares = np.array(list(by_name.values()))
    shares /= shares.sum()
    if job.plan.is_validated and job.target.link != "identity":
        shares /= 1 + TEMPERING_ROWS / n_rows
    return dict(zip(by_name, shares.tolist(), strict=True))
