"""Take a fitted estimator apart into plain data, and put it together again."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from sknumembed._estimators.numeric import NumericEmbedClassifier, NumericEmbedRegressor
from sknumembed._estimators.sequence import TokenSequenceClassifier
from sknumembed._networks.base import Network
from sknumembed._networks.columns import ColumnSpec
from sknumembed._networks.sequence import SequenceNetwork, SequenceSpec
from sknumembed._networks.table import TableSpec, build_table_network
from sknumembed._training.optimizers import OptimizerSettings
from sknumembed._training.run import Plan, make_net
from sknumembed.encoding import SequenceEncoder, TableEncoder
from sknumembed.encoding._scaling import Scaler
from sknumembed.encoding._targets import TargetScale

_ESTIMATORS = {
    kind.__name__: kind
    for kind in (NumericEmbedClassifier, NumericEmbedRegressor, TokenSequenceClassifier)
}
_VALUES = (
    "auto_params_",
    "best_epochs_",
    "class_weight_",
    "classes_",
    "feature_names_in_",
    "n_features_in_",
    "weight_scale_",
    "_sklearn_output_config",
)
_RECORDS = {"scaler_": Scaler, "target_scale_": TargetScale}


def check_own_estimator(estimator: Any) -> None:
    if not isinstance(estimator, tuple(_ESTIMATORS.values())):
        raise TypeError(
            f"Expected a fitted {', '.join(_ESTIMATORS)}; got {type(estimator).__name__}. From a "
            "Pipeline pass the last step, and from a search its best_estimator_."
        )
    check_is_fitted(estimator)


def to_state(estimator: Any) -> dict[str, Any]:
    """Return what JSON can hold, and numeric arrays."""
    check_own_estimator(estimator)
    if type(estimator) not in _ESTIMATORS.values():
        raise TypeError(f"The subclass {type(estimator).__name__} is code. Use pickle or joblib.")
    encoder, fitted = estimator.encoder_.to_dict(), vars(estimator)
    params = {}
    for name, value in estimator.get_params(deep=False).items():
        try:
            params[name] = _pack(value)
        except TypeError:
            default = getattr(type(estimator)(), name)
            raise ValueError(
                f"{name}={value!r:.80} cannot be stored as data. Prediction does not need it: "
                f"call set_params({name}={default!r}) and save again, or use pickle or joblib."
            ) from None
    return {
        "class": type(estimator).__name__,
        "params": params,
        "encoder": encoder,
        "network": asdict(estimator.module_.spec),
        "values": {name: _pack(fitted[name]) for name in _VALUES if name in fitted},
        "records": {name: vars(fitted[name]) for name in _RECORDS if name in fitted},
        "history": [
            {key: _pack(value) for key, value in epoch.items() if np.isscalar(value)}
            for epoch in estimator.net_.history
        ],
        "weights": {name: t.numpy() for name, t in estimator.module_.state_dict().items()},
    }


def from_state(state: dict[str, Any]) -> Any:
    estimator = _ESTIMATORS[state["class"]](**{n: _unpack(v) for n, v in state["params"].items()})
    fitted = estimator.__dict__
    fitted.update({n: _unpack(v) for n, v in state["values"].items() if n in _VALUES})
    fitted.update({name: _RECORDS[name](**record) for name, record in state["records"].items()})
    spec = state["network"]
    network: Network
    if isinstance(estimator, TokenSequenceClassifier):
        fitted["encoder_"] = SequenceEncoder.from_dict(state["encoder"])
        network = SequenceNetwork(SequenceSpec(**spec), torch.Generator())
    else:
        fitted["encoder_"] = TableEncoder.from_dict(state["encoder"])
        spec = TableSpec(**{**spec, "columns": ColumnSpec(**spec["columns"])})
        network = build_table_network(spec, torch.Generator())
    network.load_state_dict({name: torch.from_numpy(a) for name, a in state["weights"].items()})
    auto = fitted["auto_params_"]
    optimizer = OptimizerSettings("adamw", auto["learning_rate"], auto["weight_decay"])
    history = [{"batches": [], **epoch} for epoch in state["history"]]
    plan = Plan(estimator._losses(), estimator._n_classes(), optimizer)
    fitted.update(module_=network.eval(), net_=make_net(network, plan, history))
    return estimator


def _pack(value: Any) -> Any:
    """Spell a value in JSON so that tuples, arrays and the types of dict keys survive."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, torch.device):
        return str(value)
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, list):
        return [_pack(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _pack(list(value))}
    if isinstance(value, Mapping):
        return {"dict": [[_pack(key), _pack(item)] for key, item in value.items()]}
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.kind == "T":  # variable-width strings have no name that numpy reads back
            array = array.astype(object)
        items = array.astype(np.int64) if array.dtype.kind in "Mm" else array
        return {"items": _pack(items.tolist()), "dtype": array.dtype.str}
    raise TypeError(f"Cannot store {value!r}.")


def _unpack(value: Any) -> Any:
    if isinstance(value, list):
        return [_unpack(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "bytes" in value:
        return bytes.fromhex(value["bytes"])
    if "tuple" in value:
        return tuple(_unpack(value["tuple"]))
    if "dict" in value:
        return dict(_unpack(value["dict"]))
    return np.array(_unpack(value["items"]), dtype=value["dtype"])
