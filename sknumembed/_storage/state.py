"""Take a fitted estimator apart into plain data, and put it together again.

Stored names are laid out as in `_schema.py`. An ensemble is stored as its config and its
`state_dict`. So the fields of the configs, the kinds of blocks and terms, and the names of their
weights are stored names too.
"""

from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
import torch
from skorch.history import History

from sknumembed._fit.call import Fitted
from sknumembed._fit.epochs import make_net
from sknumembed._fit.split import Holdout
from sknumembed._forecast.forecast import Forecast
from sknumembed._forecast.intervals import Intervals
from sknumembed._paths import PATHS
from sknumembed._paths.network.backbones import BLOCKS
from sknumembed._paths.network.configs import BlockConfig
from sknumembed._schema import read, write
from sknumembed._storage.legacy.migrations import State
from sknumembed._storage.legacy.models import (
    estimated_summary,
    sequence_ensemble,
    table_ensemble,
)
from sknumembed._storage.packing import pack, unpack
from sknumembed._tables.baseline import Baseline, Offset
from sknumembed._tables.ensemble import TableConfig
from sknumembed._tables.features import FeatureSelection
from sknumembed._tables.model import TableModel, TablePredictor
from sknumembed._tables.roles import Roles
from sknumembed._tables.summary import Summary
from sknumembed._targets.base import Target
from sknumembed._targets.classes import Classes, Labels
from sknumembed._targets.numbers import Numbers, Positives
from sknumembed._targets.quantiles import Quantiles
from sknumembed._text.ensemble import SequenceConfig
from sknumembed._text.model import SequenceModel
from sknumembed._training.network import EnsembleT
from sknumembed._training.parameters import OptimizerSettings
from sknumembed._unlabelled.model import TokenVectors
from sknumembed.encoding import SequenceEncoder, TableEncoder
from sknumembed.encoding._scaling import Scaler


def same(names: str) -> dict[str, str]:
    """List stored names whose attributes are spelt alike. Rename one with `| {stored: new}`."""
    return {name: name for name in names.split()}


ESTIMATOR = same("feature_names_in_ n_features_in_ _sklearn_output_config")
EMBEDDER = same("auto_params_")
TOKEN_VECTORS = same("table input_weights output_weights")
FITTED = {"auto_params_": "auto", "best_epochs_": "best_epochs", "weight_scale_": "weight_scale"}
FITTED |= same("n_given_rows")
PROGRESS = {"rows_seen": "rows_seen_"}
HOLDOUT = same("seed is_grouped bounds")

NUMBERS = same("center spread is_vector limits")
TARGETS = {
    "classes": same("classes weights"),
    "labels": same("classes dtype"),
    "numbers": NUMBERS,
    "quantiles": NUMBERS | same("levels factor widening"),
    "positives": NUMBERS | same("power"),
}

SCALER = same("scaled center spread gain offset low high")
SELECTION = same("kept cell_scales id_columns id_values id_reach ranked_columns ranks")
ROLES = same("signs offset time series")
OFFSET = same("link units mean size")
FORECAST = same("link units slopes end means sizes middle trend_share residual_share memory powers")
FORECAST |= same("reach keys own_slopes jumps jump_times levels scales residuals")
FORECAST |= same("last_spikes last_times")
INTERVALS = same("deviates skews shrinkage noise drift growth window n_times")
SUMMARY = same("quantiles cell_sizes n_rows")

_TARGET_TYPES: dict[str, type[Target]] = {
    "classes": Classes,
    "labels": Labels,
    "numbers": Numbers,
    "quantiles": Quantiles,
    "positives": Positives,
}


def to_state(estimator: Any, params: Mapping[str, Any]) -> State:
    """Return what JSON can hold, and numeric arrays: a fitted estimator, with these parameters."""
    for module in estimator.module_.modules():
        is_own = type(module).__module__.partition(".")[0] in ("sknumembed", "torch")
        if not (is_own or type(module) in PATHS.values()):
            raise ValueError(f"module_ holds a {type(module).__name__}, which is code. Use pickle.")
    is_embedder = isinstance(estimator.model_, TokenVectors)
    own = _embedder_state(estimator) if is_embedder else _supervised_state(estimator)
    values = write(estimator, {s: a for s, a in ESTIMATOR.items() if a in vars(estimator)})
    return own | {
        "class": type(estimator).__name__,
        "encoder": estimator.encoder_.to_dict(),
        "params": {name: _pack_parameter(estimator, name, v) for name, v in params.items()},
        "values": {name: pack(value) for name, value in (values | own["values"]).items()},
    }


def restore(estimator: Any, state: State) -> None:
    """Give a new estimator the parameters and the fit of a state in the present format."""
    values = {name: unpack(value) for name, value in state["values"].items()}
    vars(estimator).update({name: unpack(value) for name, value in state["params"].items()})
    vars(estimator).update(read(values, {s: a for s, a in ESTIMATOR.items() if s in values}))
    if "target" in state:
        _restore_supervised(estimator, state, values)
    else:
        estimator.model_ = TokenVectors.of(**read(state["weights"], TOKEN_VECTORS))
        estimator.encoder_ = SequenceEncoder.from_dict(state["encoder"])
        vars(estimator).update(read(values, EMBEDDER))


def _pack_parameter(estimator: Any, name: str, value: Any) -> Any:
    try:
        return pack(value)
    except TypeError:
        raise ValueError(
            f"{name}={value!r:.80} cannot be stored as data. Prediction does not need it: call "
            f"set_params({name}={getattr(type(estimator), name)!r}) and save again, or use pickle."
        ) from None


def _embedder_state(estimator: Any) -> State:
    return {"values": write(estimator, EMBEDDER), "weights": write(estimator.model_, TOKEN_VECTORS)}


def _supervised_state(estimator: Any) -> State:
    model, target = estimator.model_, estimator.target_
    records: State = {"progress": write(estimator.net_, PROGRESS)}
    if holdout := estimator.fitted_.holdout:
        records["holdout"] = write(holdout, HOLDOUT)
    kind = next(name for name, kind in _TARGET_TYPES.items() if kind is type(target))
    stored_target = {name: pack(v) for name, v in write(target, TARGETS[kind]).items()}
    if isinstance(model, TableModel):
        records["scaler_"] = write(model.scaler, SCALER)
        records["selection"] = write(model.selection, SELECTION)
        records["roles"] = write(model.roles, ROLES)
        records |= _baseline_records(model.baseline)
        records["level_counts"] = model.level_counts
        records["summary"] = write(model.summary, SUMMARY)
    return {
        "target": {"kind": kind, **stored_target},
        "network": asdict(model.network.config),
        "values": write(estimator.fitted_, FITTED),
        "records": records,
        "history": [
            {key: pack(value) for key, value in epoch.items() if np.isscalar(value)}
            for epoch in estimator.net_.history
        ],
        "weights": {name: tensor.numpy() for name, tensor in model.network.state_dict().items()},
    }


def _restore_supervised(estimator: Any, state: State, values: State) -> None:
    records = state["records"]
    stored_target = {name: unpack(value) for name, value in state["target"].items()}
    kind = stored_target["kind"]
    target = _TARGET_TYPES[kind](**read(stored_target, TARGETS[kind]))
    model = _table_model(state) if "scaler_" in records else _sequence_model(state)
    fitted = read(values, FITTED)
    auto = fitted["auto"]
    settings = OptimizerSettings("adamw", auto["learning_rate"], auto["weight_decay"])
    net = make_net(model, target, settings, History({"batches": [], **e} for e in state["history"]))
    net.__dict__.update(read(records["progress"], PROGRESS))
    holdout = Holdout(**read(records["holdout"], HOLDOUT)) if "holdout" in records else None
    estimator.model_, estimator.target_ = model, target
    estimator.fitted_ = Fitted(model, net, holdout=holdout, **fitted)


def _table_model(state: State) -> TableModel:
    records, config = state["records"], _config(TableConfig, state["network"])
    config.paths = {name: _config(PATHS[name].config_type, v) for name, v in config.paths.items()}
    model = TablePredictor(
        TableEncoder.from_dict(state["encoder"]),
        Roles(**read(records["roles"], ROLES)),
        _baseline(records),
        FeatureSelection(**read(records["selection"], SELECTION)),
        Scaler(**read(records["scaler_"], SCALER)),
        _with_weights(table_ensemble(config), state),
        records["level_counts"],
    )
    stored = records["summary"]
    summary = Summary(**read(stored, SUMMARY)) if stored else estimated_summary(model)
    return TableModel(**vars(model), summary=summary)


def _baseline_records(baseline: Baseline | None) -> State:
    if not isinstance(baseline, Forecast):
        return {"offset": write(baseline, OFFSET)} if baseline else {}
    intervals = baseline.intervals and write(baseline.intervals, INTERVALS)
    return {"forecast": write(baseline, FORECAST), "intervals": intervals}


def _baseline(records: State) -> Baseline | None:
    if "forecast" not in records:
        return Offset(**read(records["offset"], OFFSET)) if "offset" in records else None
    intervals = records["intervals"] and Intervals(**read(records["intervals"], INTERVALS))
    return Forecast(**read(records["forecast"], FORECAST), intervals=intervals)


def _sequence_model(state: State) -> SequenceModel:
    network = _with_weights(sequence_ensemble(_config(SequenceConfig, state["network"])), state)
    return SequenceModel(SequenceEncoder.from_dict(state["encoder"]), network)


def _with_weights(ensemble: EnsembleT, state: State) -> EnsembleT:
    ensemble.load_state_dict({name: torch.tensor(a) for name, a in state["weights"].items()})
    return ensemble.eval()


def _config(kind: Any, stored: Any) -> Any:
    """Undo `asdict` and JSON for a value of the type `kind`, such as `list[TermConfig] | None`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if is_dataclass(kind) and isinstance(kind, type):
        kind = BLOCKS[stored["kind"]].config_type if kind is BlockConfig else kind
        kinds = get_type_hints(kind)
        return kind(**{name: _config(kinds[name], value) for name, value in stored.items()})
    if origin is UnionType and stored is not None:
        return _config(arguments[0], stored)
    if origin is dict:
        return {name: _config(arguments[1], value) for name, value in stored.items()}
    if origin is list and is_dataclass(arguments[0]):
        return [_config(arguments[0], value) for value in stored]
    return tuple(stored) if origin is tuple else stored
