"""What pickle, joblib and skops store of an estimator: the bytes of its saved file.

So they name no class of ours but the estimator's, and later releases migrate them as they do files.
"""

from typing import Any

from sknumembed._storage.file import opened, to_bytes
from sknumembed._storage.legacy.migrations import State
from sknumembed._storage.state import ESTIMATOR, restore, to_state

_FILE, _PROGRESS = "_saved_model", "_callback_progress"  # keys in old pickles too; never rename
_FITTED = {"model_", "target_", "fitted_", "encoder_", "auto_params_", *ESTIMATOR.values()}
_SCALARS = type(None), bool, int, float, str


def pickled_state(estimator: Any) -> State:
    """Return the saved file's bytes, and attributes that a file cannot hold, like callbacks."""
    attributes = dict(vars(estimator))
    if not estimator.__sklearn_is_fitted__():
        return attributes
    params = {n: v for n, v in estimator.get_params(deep=False).items() if type(v) in _SCALARS}
    try:
        content = to_bytes(to_state(estimator, params))
    except ValueError:  # the fit itself holds code, such as a callable analyzer
        return attributes
    others = {n: v for n, v in attributes.items() if n not in params and n not in _FITTED}
    if getattr(estimator, "callbacks", None):  # schedulers and checkpoints go on from these
        net = estimator.net_
        others[_PROGRESS] = {"rates": net.optimizer_.rates, "lowest_losses": net.lowest_}
    return others | {_FILE: content}


def restore_pickled(estimator: Any, pickled: State) -> None:
    vars(estimator).update({n: v for n, v in pickled.items() if n not in (_FILE, _PROGRESS)})
    if _FILE in pickled:
        with opened(pickled[_FILE], "The pickled model") as state:
            restore(estimator, state)
    if progress := pickled.get(_PROGRESS):
        estimator.net_.lowest_ = progress["lowest_losses"]
        for group in estimator.net_.optimizer_.param_groups:
            group.update(progress["rates"])
