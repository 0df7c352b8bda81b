"""The tuned numbers that tables and text share. Each has a recipe of its own for the rest."""

from dataclasses import dataclass

import numpy as np

from sknumembed._training.parameters import AutoParams, TrainingParameters

MIN_ROWS_TO_HOLD_OUT = 10  # even one row for each member calibrates better than none
FEW_ROWS = 50  # below this, equal rows become one row with their total weight
# Below these rows, and activations in an epoch, threads gain little, and lose much when busy.
THREADED_ROWS, THREADED_VALUES = 50_000, 100_000_000
TIME_RESERVE = 0.1  # of `max_time`, for the last validation
MIN_PATIENCE = 5  # a cosine schedule often gains most at its end
PEER_WEIGHT = 2  # one member's few rows are noisy, so the others have a say in its best epoch

BETAS = 0.9, 0.95  # a short memory of squared gradients suits short runs
ROW_BETA = 0.99  # a table's row is used seldom, so its memory is longer
SGD_RATE = 0.1  # plain gradients are much smaller than Adam's steps
MUON_STEP = 0.15  # the size of a step's entries, as a share of the learning rate
MUON_ITERATIONS = 3  # more even the step out further, to no gain
WARM_UP_SHARE = 0.05  # Adam's first steps are too bold
STREAM_WARM_UP_STEPS = 10  # likewise, where the number of steps is unknown
STREAM_BATCHES = 33  # the rate falls once the rows seen are more than this many batches
ANNEALING = 30  # a finished fit has settled like a stream that is this many times as long


@dataclass
class DataSummary:
    """What a recipe knows of the training data."""

    n_rows: int
    n_outputs: int
    is_discrete: bool
    is_streaming: bool
    is_validated: bool
    n_minority: int  # rows outside the commonest class; all rows if there are no classes


def resolve(params: TrainingParameters, defaults: AutoParams, data: DataSummary) -> AutoParams:
    """Complete a model's `defaults`, which hold a budget `n_steps`. Explicit parameters win."""

    def chosen(name: str, value: object) -> object:
        given = getattr(params, name)
        given = given.item() if isinstance(given, np.generic) else given
        return value if isinstance(given, str) and given == "auto" else given

    values = defaults | {"early_stopping": data.is_validated}
    if params.optimizer in ("adam", "sgd"):
        values["weight_decay"] = 0.0  # AdamW's values would crush a model as an L2 penalty
    if params.optimizer == "sgd":
        values["learning_rate"] = SGD_RATE
    n_steps, n_epochs = values.pop("n_steps"), values.pop("max_epochs", None)
    values = {name: chosen(name, value) for name, value in values.items()}
    n_batches = -(-data.n_rows // values["batch_size"])
    values["max_epochs"] = chosen("max_epochs", n_epochs or max(2, round(n_steps / n_batches)))
    patience = values.get("n_iter_no_change", max(MIN_PATIENCE, values["max_epochs"] // 2))
    values["n_iter_no_change"] = chosen("n_iter_no_change", patience)
    if data.is_streaming:
        values.update(max_epochs=1, early_stopping=False)
    return values
