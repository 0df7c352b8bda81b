"""Record the number and the names of the columns at fit, and compare them later."""

from dataclasses import dataclass
from typing import Any, Self

from narwhals.dependencies import is_polars_dataframe
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data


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
