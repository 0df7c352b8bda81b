"""Check an estimator's parameters, and the number and names of its columns."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, Self, get_args, get_origin

import torch
from narwhals.dependencies import is_polars_dataframe
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer_names
from sklearn.utils import get_tags
from sklearn.utils._param_validation import (
    Interval,
    Options,
    StrOptions,
    validate_parameter_constraints,
)
from sklearn.utils.validation import validate_data
from skorch.callbacks import Callback

from sknumembed._limits import MAX_BINS, MAX_LANDMARKS, MAX_LAYERS, MAX_LENGTH, MAX_MEMBERS
from sknumembed.encoding._ngrams import MAX_NGRAM_LENGTH


class _Rule(Options):
    """A constraint that scikit-learn lacks. It takes only subclasses of its own kinds."""

    def __init__(self, text: str, accepts: Callable[[Any], Any]) -> None:
        super().__init__(object, set())
        self.text, self.accepts = text, accepts

    def is_satisfied_by(self, value: Any) -> bool:
        return bool(self.accepts(value))

    def __str__(self) -> str:
        return self.text


def _is_list(value: Any, item: Callable[[Any], bool] = lambda item: True) -> bool:
    is_flat = isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1
    return is_flat and all(map(item, value))


def _is_callback(item: Any) -> bool:
    callback = item[1] if isinstance(item, tuple | list) and len(item) == 2 else item
    return issubclass(callback if isinstance(callback, type) else type(callback), Callback)


def _is_device(value: Any) -> bool:
    gpus = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    return str(value) in ("cpu", "cpu:0", *gpus * torch.cuda.is_available())


def _integer(low: int = 1, high: int | None = None) -> _Rule:
    """scikit-learn's own interval would take True for 1."""
    interval = Interval(Integral, low, high, closed="left" if high is None else "both")
    return _Rule(str(interval), lambda v: not isinstance(v, bool) and interval.is_satisfied_by(v))


def _are_signs(value: Any) -> bool:
    signs = list(value.values()) if isinstance(value, Mapping) else value
    return _is_list(signs, lambda sign: isinstance(sign, Real) and sign in (1, 0, -1))


def _are_weights(value: Any) -> bool:
    return isinstance(value, Mapping) and all(map(_NOT_NEGATIVE.is_satisfied_by, value.values()))


def _are_layers(value: Any) -> bool:
    return _is_list(value, _COUNT.is_satisfied_by) and len(value) <= MAX_LAYERS


def _is_ngram_range(value: Any) -> bool:
    are_lengths = _is_list(value, _integer(1, MAX_NGRAM_LENGTH).is_satisfied_by)
    return are_lengths and len(value) == 2 and value[0] <= value[1]


def _are_quantiles(value: Any) -> bool:
    return _is_list(value, _SHARE.is_satisfied_by) and 0 < len(set(value)) == len(value)


_AUTO, _COUNT = StrOptions({"auto"}), _integer()
_POSITIVE, _NOT_NEGATIVE = (Interval(Real, 0, None, closed=side) for side in ("neither", "left"))
_SHARE, _RATE = (Interval(Real, 0, 1, closed=side) for side in ("neither", "left"))
_COLUMNS = _Rule("a list of names, positions or bools", _is_list)
_CONSTRAINTS: dict[str, list[Any]] = {
    "batch_size embed_dim hidden_size max_epochs min_df n_iter_no_change": [_COUNT, _AUTO],
    "bidirectional lowercase warm_start": ["boolean"],
    "calendar_features series_features text_features": [_COLUMNS, _AUTO, None],
    "frequency_scale learning_rate": [_POSITIVE, _AUTO],
    "offset_feature time_feature": [str, _integer(0), None],
    "analyzer": [StrOptions({"word", "char"}), callable],
    "callbacks": [_Rule("a list of skorch callbacks", lambda v: _is_list(v, _is_callback)), None],
    "categorical_features": [_COLUMNS, StrOptions({"from_dtype"}), None],
    "class_weight": [
        _Rule("a dict of weights from 0 up", _are_weights),
        StrOptions({"balanced"}),
        None,
    ],
    "device": [_Rule("'cpu' or a CUDA device that this machine has", _is_device)],
    "dropout": [_RATE, _AUTO],
    "early_stopping": ["boolean", _AUTO],
    "embedding": [StrOptions({"piecewise_linear", "periodic", "linear", "auto"}), None],
    "hidden_layer_sizes": [_Rule(f"up to {MAX_LAYERS} layer sizes", _are_layers), _COUNT, _AUTO],
    "max_features": [_COUNT, None],
    "max_length": [_integer(1, MAX_LENGTH)],
    "max_time": [_POSITIVE, None],
    "min_frequency": [_COUNT],
    "monotonic_cst": [_Rule("a dict or a list with 1, 0 or -1 for a column", _are_signs), None],
    "n_bins": [_integer(1, MAX_BINS), _AUTO],
    "n_estimators": [_integer(1, MAX_MEMBERS), _AUTO],
    "n_landmarks": [_integer(0, MAX_LANDMARKS), _AUTO],
    "n_layers": [_integer(1, MAX_LAYERS)],
    "ngram_range": [_Rule(f"(low, high) from 1 to {MAX_NGRAM_LENGTH}", _is_ngram_range), None],
    "padding_idx": [Integral, None],
    "power": [Interval(Real, 1, None, closed="left")],
    "pretrained": [_Rule("a name", lambda v: isinstance(v, str) and v), os.PathLike, None],
    "quantile": [_SHARE, _Rule("a list of such numbers, all different", _are_quantiles), None],
    "random_state": ["random_state"],
    "scaling": [StrOptions({"robust"}), None],
    "scoring": [
        _Rule("'loss' or a scorer's name", lambda v: str(v) in ("loss", *get_scorer_names())),
        callable,
        None,
    ],
    "sequence_features": [_COLUMNS, None],
    "token_dropout": [_RATE],
    "validation_fraction": [_SHARE, _AUTO],
    "verbose": ["verbose"],
    "weight_decay": [_NOT_NEGATIVE, _AUTO],
}
# Where the estimator without a target differs from the supervised ones.
_EMBEDDER_CONSTRAINTS: dict[str, list[Any]] = {
    "embed_dim": [_COUNT],
    "lowercase": ["boolean", _AUTO],
    "min_df": [_COUNT],
    "padding_idx": [Integral, _AUTO, None],
    "window": [_COUNT, _AUTO, None],
}


def check_parameters(estimator: BaseEstimator) -> None:
    constraints = {name: own for names, own in _CONSTRAINTS.items() for name in names.split()}
    if not get_tags(estimator).target_tags.required:
        constraints |= _EMBEDDER_CONSTRAINTS
    for field in fields(estimator):
        if get_origin(field.type) is Literal:
            constraints[field.name] = [StrOptions(set(get_args(field.type)))]
    params = estimator.get_params(deep=False)
    validate_parameter_constraints(constraints, params, type(estimator).__name__)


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
