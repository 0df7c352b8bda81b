"""Check an estimator's parameters."""

import os
from collections.abc import Callable, Mapping
from dataclasses import fields
from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer_names
from sklearn.utils import get_tags
from skorch.callbacks import Callback

from sknumembed._estimators.constraints import (
    BOOLEAN,
    CALLABLE,
    NONE,
    Constraint,
    check_value,
    instance_of,
    integer,
    is_number,
    one_of,
    real,
)
from sknumembed._limits import MAX_BINS, MAX_LANDMARKS, MAX_LAYERS, MAX_LENGTH, MAX_MEMBERS
from sknumembed.encoding._ngrams import MAX_NGRAM_LENGTH


def _is_list(value: Any, item: Callable[[Any], bool] = lambda item: True) -> bool:
    is_flat = isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1
    return is_flat and all(map(item, value))


def _is_callback(item: Any) -> bool:
    callback = item[1] if isinstance(item, tuple | list) and len(item) == 2 else item
    return issubclass(callback if isinstance(callback, type) else type(callback), Callback)


def _is_device(value: Any) -> bool:
    gpus = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    return str(value) in ("cpu", "cpu:0", *gpus * torch.cuda.is_available())


def _are_signs(value: Any) -> bool:
    signs = list(value.values()) if isinstance(value, Mapping) else value
    return _is_list(signs, lambda sign: isinstance(sign, Real) and sign in (1, 0, -1))


def _are_weights(value: Any) -> bool:
    return isinstance(value, Mapping) and all(map(_NOT_NEGATIVE.accepts, value.values()))


def _are_layers(value: Any) -> bool:
    return _is_list(value, _COUNT.accepts) and len(value) <= MAX_LAYERS


def _is_ngram_range(value: Any) -> bool:
    are_lengths = _is_list(value, integer(1, MAX_NGRAM_LENGTH).accepts)
    return are_lengths and len(value) == 2 and value[0] <= value[1]


def _are_quantiles(value: Any) -> bool:
    return _is_list(value, _SHARE.accepts) and 0 < len(set(value)) == len(value)


_AUTO, _COUNT = one_of("auto"), integer()
_POSITIVE, _NOT_NEGATIVE = real(0, includes_low=False), real(0, includes_low=True)
_SHARE, _RATE = real(0, 1, includes_low=False), real(0, 1, includes_low=True)
_TOKEN_ID = Constraint("an int", lambda value: is_number(value, Integral))
_COLUMNS = Constraint("a list of names, positions or bools", _is_list)
_CONSTRAINTS: dict[str, list[Constraint]] = {
    "batch_size embed_dim hidden_size max_epochs min_df n_iter_no_change": [_COUNT, _AUTO],
    "bidirectional lowercase warm_start": [BOOLEAN],
    "calendar_features series_features text_features": [_COLUMNS, _AUTO, NONE],
    "frequency_scale learning_rate": [_POSITIVE, _AUTO],
    "offset_feature time_feature": [instance_of(str, "a name"), integer(0), NONE],
    "analyzer": [one_of("word", "char"), CALLABLE],
    "callbacks": [
        Constraint("a list of skorch callbacks", lambda v: _is_list(v, _is_callback)),
        NONE,
    ],
    "categorical_features": [_COLUMNS, one_of("from_dtype"), NONE],
    "class_weight": [
        Constraint("a dict of weights from 0 up", _are_weights),
        one_of("balanced"),
        NONE,
    ],
    "device": [Constraint("'cpu' or a CUDA device that this machine has", _is_device)],
    "dropout": [_RATE, _AUTO],
    "early_stopping": [BOOLEAN, _AUTO],
    "embedding": [one_of("piecewise_linear", "periodic", "linear", "auto"), NONE],
    "hidden_layer_sizes": [
        Constraint(f"up to {MAX_LAYERS} layer sizes", _are_layers),
        _COUNT,
        _AUTO,
    ],
    "max_features": [_COUNT, NONE],
    "max_length": [integer(1, MAX_LENGTH)],
    "max_time": [_POSITIVE, NONE],
    "min_frequency": [_COUNT],
    "monotonic_cst": [
        Constraint("a dict or a list with 1, 0 or -1 for a column", _are_signs),
        NONE,
    ],
    "n_bins": [integer(1, MAX_BINS), _AUTO],
    "n_estimators": [integer(1, MAX_MEMBERS), _AUTO],
    "n_landmarks": [integer(0, MAX_LANDMARKS), _AUTO],
    "n_layers": [integer(1, MAX_LAYERS)],
    "ngram_range": [Constraint(f"(low, high) from 1 to {MAX_NGRAM_LENGTH}", _is_ngram_range), NONE],
    "padding_idx": [_TOKEN_ID, NONE],
    "power": [real(1, includes_low=True)],
    "pretrained": [
        Constraint("a name", lambda v: isinstance(v, str) and v),
        instance_of(os.PathLike, "a path"),
        NONE,
    ],
    "quantile": [_SHARE, Constraint("a list of such numbers, all different", _are_quantiles), NONE],
    "random_state": [
        integer(0, 2**32 - 1),
        instance_of(np.random.RandomState, "a RandomState"),
        NONE,
    ],
    "scaling": [one_of("robust"), NONE],
    "scoring": [
        Constraint("'loss' or a scorer's name", lambda v: str(v) in ("loss", *get_scorer_names())),
        CALLABLE,
        NONE,
    ],
    "sequence_features": [_COLUMNS, NONE],
    "token_dropout": [_RATE],
    "validation_fraction": [_SHARE, _AUTO],
    "verbose": [integer(0), BOOLEAN],
    "weight_decay": [_NOT_NEGATIVE, _AUTO],
}
# Where the estimator without a target differs from the supervised ones.
_EMBEDDER_CONSTRAINTS: dict[str, list[Constraint]] = {
    "embed_dim": [_COUNT],
    "lowercase": [BOOLEAN, _AUTO],
    "min_df": [_COUNT],
    "padding_idx": [_TOKEN_ID, _AUTO, NONE],
    "window": [_COUNT, _AUTO, NONE],
}


def check_parameters(estimator: BaseEstimator) -> None:
    constraints = {name: own for names, own in _CONSTRAINTS.items() for name in names.split()}
    if not get_tags(estimator).target_tags.required:
        constraints |= _EMBEDDER_CONSTRAINTS
    for field in fields(estimator):
        if get_origin(field.type) is Literal:
            constraints[field.name] = [one_of(*get_args(field.type))]
    for name, value in estimator.get_params(deep=False).items():
        if name in constraints:  # a subclass may have parameters of its own
            check_value(type(estimator).__name__, name, value, constraints[name])
