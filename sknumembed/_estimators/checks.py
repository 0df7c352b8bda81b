"""Check an estimator's parameters, and the number and names of its columns."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, Self, get_args, get_origin

import numpy as np
import torch
from narwhals.dependencies import is_polars_dataframe
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer_names
from sklearn.utils.validation import validate_data
from skorch.callbacks import Callback

from sknumembed._limits import MAX_BINS, MAX_LANDMARKS, MAX_LAYERS, MAX_LENGTH, MAX_MEMBERS
from sknumembed.encoding._ngrams import MAX_NGRAM_LENGTH

Rule = tuple[str, Callable[[Any], bool]]


def _is_bool(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def _is_int(value: Any, low: float = 1, high: float = math.inf) -> bool:
    return isinstance(value, Integral) and not _is_bool(value) and low <= int(value) <= high


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not _is_bool(value) and 0 <= float(value) < math.inf


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1


def _are_signs(value: Any) -> bool:
    signs = value.values() if isinstance(value, Mapping) else value if _is_list(value) else [None]
    return all(isinstance(sign, Real) and sign in (1, 0, -1) for sign in signs)


def _is_callback(item: Any) -> bool:
    callback = item[1] if isinstance(item, tuple | list) and len(item) == 2 else item
    return issubclass(callback if isinstance(callback, type) else type(callback), Callback)


def _is_device(value: Any) -> bool:
    try:
        device = torch.device(value) if isinstance(value, str | torch.device) else None
    except RuntimeError:
        return False
    if device is None or device.type != "cuda":
        return device is not None and device.type == "cpu"
    return (device.index or 0) < torch.cuda.device_count()


def _option(*options: str | None) -> Rule:
    text = " or ".join(map(repr, options))
    return text, lambda value: isinstance(value, str | None) and value in options


def _up_to(limit: int, low: int = 1) -> Rule:
    return f"an integer from {low} to {limit:,}", lambda value: _is_int(value, low, limit)


_AUTO, _NONE = _option("auto"), _option(None)
_BOOL: Rule = "True or False", _is_bool
_COUNT: Rule = "a positive integer", _is_int
_POSITIVE: Rule = "a positive number", lambda value: _is_number(value) and value > 0
_RATE: Rule = "a number from 0 to below 1", lambda value: _is_number(value) and value < 1
_SHARE: Rule = "a number between 0 and 1", lambda value: _is_number(value) and 0 < value < 1
_COLUMN: Rule = "the name or position of a column", lambda v: isinstance(v, str) or _is_int(v, 0)
_COLUMNS: Rule = "a list of names, positions or bools", _is_list

_RULES: dict[str, list[Rule]] = {
    "analyzer": [_option("word", "char"), ("a callable", callable)],
    "batch_size": [_COUNT, _AUTO],
    "bidirectional": [_BOOL],
    "calendar_features": [_COLUMNS, _option("auto", None)],
    "callbacks": [
        ("a list of skorch callbacks", lambda v: _is_list(v) and all(map(_is_callback, v))),
        _NONE,
    ],
    "categorical_features": [
        _COLUMNS,
        _option("from_dtype", None),
    ],
    "class_weight": [
        (
            "a dict of finite weights that are not negative",
            lambda v: isinstance(v, Mapping) and all(map(_is_number, v.values())),
        ),
        _option("balanced", None),
    ],
    "device": [("'cpu' or a CUDA device that this machine has", _is_device)],
    "dropout": [_RATE, _AUTO],
    "early_stopping": [_BOOL, _AUTO],
    "embed_dim": [_COUNT, _AUTO],
    "embedding": [_option("piecewise_linear", "periodic", "linear", "auto", None)],
    "frequency_scale": [_POSITIVE, _AUTO],
    "hidden_layer_sizes": [
        (
            f"a sequence of at most {MAX_LAYERS} positive integers",
            lambda v: _is_list(v) and len(v) <= MAX_LAYERS and all(map(_is_int, v)),
        ),
        _COUNT,
        _AUTO,
    ],
    "hidden_size": [_COUNT, _AUTO],
    "learning_rate": [_POSITIVE, _AUTO],
    "lowercase": [_BOOL],
    "max_epochs": [_COUNT, _AUTO],
    "max_features": [_COUNT, _NONE],
    "max_length": [_up_to(MAX_LENGTH)],
    "max_time": [_POSITIVE, _NONE],
    "min_df": [_COUNT, _AUTO],
    "min_frequency": [_COUNT],
    "monotonic_cst": [
        (
            "a dict from columns to 1, 0 or -1, or a list of those for all columns",
            _are_signs,
        ),
        _NONE,
    ],
    "offset_feature": [_COLUMN, _NONE],
    "time_feature": [_COLUMN, _NONE],
    "n_bins": [_up_to(MAX_BINS), _AUTO],
    "n_estimators": [_up_to(MAX_MEMBERS), _AUTO],
    "n_iter_no_change": [_COUNT, _AUTO],
    "n_landmarks": [_up_to(MAX_LANDMARKS, low=0), _AUTO],
    "n_layers": [_up_to(MAX_LAYERS)],
    "ngram_range": [
        (
            f"a pair (low, high) with 1 <= low <= high <= {MAX_NGRAM_LENGTH}",
            lambda v: (
                _is_list(v)
                and len(v) == 2
                and _is_int(v[0])
                and _is_int(v[1], v[0], MAX_NGRAM_LENGTH)
            ),
        ),
        _NONE,
    ],
    "padding_idx": [("an integer", lambda value: _is_int(value, -math.inf)), _NONE],
    "power": [("a number of 1 or more", lambda value: _is_number(value) and value >= 1)],
    "quantile": [
        _SHARE,
        (
            "a list of such numbers, all different",
            lambda v: _is_list(v) and all(map(_SHARE[1], v)) and 0 < len(set(v)) == len(v),
        ),
        _NONE,
    ],
    "pretrained": [("a name or a folder", lambda v: isinstance(v, str | os.PathLike) and v), _NONE],
    "random_state": [
        ("an integer from 0 to 2**32 - 1", lambda value: _is_int(value, 0, 2**32 - 1)),
        ("a RandomState", lambda value: isinstance(value, np.random.RandomState)),
        _NONE,
    ],
    "scaling": [_option("robust", None)],
    "scoring": [
        _option("loss", None),
        ("the name of a scorer", lambda v: isinstance(v, str) and v in get_scorer_names()),
        ("a callable", callable),
    ],
    "series_features": [_COLUMNS, _option("auto", None)],
    "sequence_features": [_COLUMNS, _NONE],
    "text_features": [_COLUMNS, _option("auto", None)],
    "token_dropout": [_RATE],
    "validation_fraction": [_SHARE, _AUTO],
    "verbose": [_BOOL, ("an integer that is not negative", lambda value: _is_int(value, 0))],
    "warm_start": [_BOOL],
    "weight_decay": [("a number that is not negative", _is_number), _AUTO],
}


def check_parameters(estimator: BaseEstimator) -> None:
    hints = {field.name: field.type for field in fields(estimator)}
    for name, value in estimator.get_params(deep=False).items():
        rules = _RULES.get(name)  # a subclass may have parameters of its own
        if get_origin(hints.get(name)) is Literal:
            rules = [_option(*get_args(hints[name]))]
        if rules and not any(accepts(value) for _, accepts in rules):
            raise ValueError(
                f"The {name!r} parameter of {type(estimator).__name__} must be "
                f"{', or '.join(text for text, _ in rules)}. Got {value!r:.200}."
            )


def check_columns(estimator: BaseEstimator, X: Any, reset: bool) -> None:
    """Record the columns of `X` on `estimator`, or compare them with those recorded."""
    if is_polars_dataframe(X) and not _names_are_seen(X):
        X = _NamedColumns(X.columns, X.shape)
    validate_data(estimator, X, reset=reset, skip_check_array=True)


def _names_are_seen(X: Any) -> bool:
    probe = BaseEstimator()
    validate_data(probe, X, skip_check_array=True)
    return hasattr(probe, "feature_names_in_")


@dataclass
class _NamedColumns:
    """Older scikit-learn reads names through the interchange protocol, which polars has dropped."""

    names: list[str]
    shape: tuple[int, int]

    def __dataframe__(self) -> Self:
        return self

    def column_names(self) -> list[str]:
        return self.names
