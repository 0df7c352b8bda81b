"""What every public estimator shares, whether it has a target or not."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from sknumembed._estimators.checks import check_parameters
from sknumembed._estimators.columns import check_columns
from sknumembed._storage.pickles import pickled_state, restore_pickled
from sknumembed._training.device import on_cpu
from sknumembed.encoding._documents import Corpus


class Estimator(TransformerMixin, BaseEstimator):
    """A transformer whose fit either succeeds or changes nothing."""

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> np.ndarray:
        """Fit, and return the embeddings of `X`. The arguments are those of `fit`."""
        X = list(X) if isinstance(X, Iterator) else X  # a generator can be read only once
        return self.fit(X, y, **fit_params).transform(X)

    def __getstate__(self) -> dict[str, Any]:
        return pickled_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore_pickled(self, state)

    # `copy` and `deepcopy` bypass the saved file that a pickle uses, and so keep a stream's state.

    def __copy__(self) -> Self:
        copied = object.__new__(type(self))
        copied.__dict__.update(vars(self))
        return copied

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copied = memo[id(self)] = object.__new__(type(self))
        copied.__dict__.update(copy.deepcopy(vars(self), memo))
        return copied

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @contextmanager
    def _draft(self, resume: bool) -> Iterator[Self]:
        """Yield a shallow copy to train, and take its state only if that succeeds."""
        check_parameters(self)
        draft = copy.copy(self)
        if not resume:
            for name in [name for name in vars(draft) if name[-1] == "_" and name[:2] != "__"]:
                delattr(draft, name)
        with torch.inference_mode(False), torch.enable_grad(), on_cpu():
            yield draft
        self.__dict__ = draft.__dict__


def read_corpus(estimator: Estimator, X: Any, reset: bool) -> Corpus:
    """Wrap documents, and record their columns on `estimator` or check them, if they have any."""
    corpus = Corpus.read(X)
    if corpus.is_matrix and (reset or hasattr(estimator, "n_features_in_")):
        named = X if hasattr(X, "columns") else corpus.rows
        try:
            check_columns(estimator, named, reset)
        except ValueError as error:
            error.add_note("To pass sequences of another length, pass lists: X.tolist().")
            raise
    elif reset and (width := corpus.common_width()):
        estimator.n_features_in_ = width
    return corpus
