"""What the supervised estimators share: one `fit`, which joins a model to a target."""

import copy
import math
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.metrics import get_scorer
from sklearn.utils.validation import check_is_fitted

from sknumembed._estimators.estimator import Estimator
from sknumembed._fit.call import Call, Fitted, Scorer
from sknumembed._fit.examples import Examples, read_groups, read_weights
from sknumembed._fit.left_out import LeftOut
from sknumembed._fit.mode import Mode
from sknumembed._fit.model import Model, finite
from sknumembed._limits import TIME_RESERVE
from sknumembed._targets.base import Target
from sknumembed._training.net import EmbeddingNet
from sknumembed._training.network import Ensemble
from sknumembed._training.parameters import AutoParams, TrainingParameters
from sknumembed.encoding._containers import Table
from sknumembed.encoding._documents import Corpus


class EmbedEstimator(Estimator, TrainingParameters):
    """Base of the supervised estimators. One subclass names the input, and another the target."""

    model_: Model
    target_: Target
    fitted_: Fitted
    # Groups are often meant for a splitter alone, so routing passes them on only when asked to.
    __metadata_request__fit: ClassVar = {"groups": False}

    def _read(self, X: Any, reset: bool) -> Table | Corpus:
        """Wrap `X`, after checking its columns against those of fit."""
        raise NotImplementedError

    def _next_target(self, classes: Collection | None, y: ArrayLike) -> Target:
        """Return a new target or a copy of the fitted one, under the present parameters."""
        raise NotImplementedError

    def _run(self, call: Call) -> Fitted:
        """Fit the model for this kind of input."""
        raise NotImplementedError

    def _embedder(self) -> Callable[[Any, LeftOut], np.ndarray]:
        """Return the function that `transform` applies to each chunk."""
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train the model. If this raises, the estimator is left as it was.

        Parameters
        ----------
        X : table or documents
            Training input, in any form that the class accepts.
        y : array-like of shape (n_samples,)
            Labels or targets. Classifiers also take a 0/1 matrix (n_samples, n_labels), dense or
            sparse, and regressors a matrix (n_samples, n_targets). NaN marks an unknown cell there.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts in the loss. Weight 0 removes a row, and multiplying all the
            weights by one number changes nothing.
        X_val, y_val : default=None
            Validation data, used in place of held-out rows.
        sample_weight_val : array-like of shape (n_samples_val,), default=None
            Weights of the validation rows.
        groups : array-like of shape (n_samples,), default=None
            Each row's person, shop or other group. Whole groups are held out, so the model is
            chosen for groups that it has not seen. With `X_val` they have no effect on the split.
            A level or a token that only one group has is not learnt.

        Returns
        -------
        self
        """
        self._fit(X, y, sample_weight, X_val, y_val, sample_weight_val, groups)
        return self

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> np.ndarray:
        """Fit, and return the embeddings of `X` for a next model that has the same target.

        Each row's scores, and the vectors of its users and items, come from a copy of the model
        that has not learnt the row. So, as with `TargetEncoder`, the result can differ from
        ``fit(X, y).transform(X)``.

        Parameters
        ----------
        X, y, **fit_params
            The arguments of `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
        """
        X = list(X) if isinstance(X, Iterator) else X  # a generator can be read only once
        return self._transform(X, self._fit(X, y, **fit_params, keeps_left_out=True))

    def transform(self, X: Any) -> np.ndarray:
        """Return the learnt embeddings.

        Parameters
        ----------
        X : table or documents
            Input in the form used at fit.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            For a table, each column's embedding; for documents, scores, topics and any
            pretrained encoder's vector. `get_feature_names_out` names them. For the training
            rows use `fit_transform`, as a Pipeline does.
        """
        return self._transform(X, LeftOut())

    @property
    def module_(self) -> Ensemble:
        return self.model_.network

    @property
    def net_(self) -> EmbeddingNet:
        return self.fitted_.net

    @property
    def best_epochs_(self) -> np.ndarray:
        return self.fitted_.best_epochs

    @property
    def auto_params_(self) -> AutoParams:
        return self.fitted_.auto

    @property
    def n_iter_(self) -> int:
        return len(self.net_.history)

    @property
    def loss_curve_(self) -> list[float]:
        return [epoch["train_loss"] for epoch in self.net_.history]

    @property
    def validation_scores_(self) -> list[float] | None:
        scores = [epoch.get("valid_score", np.nan) for epoch in self.net_.history]
        return None if np.isnan(scores).all() else scores

    def _fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        keeps_left_out: bool = False,
    ) -> LeftOut:
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        if X_val is None and sample_weight_val is not None:
            raise ValueError("sample_weight_val needs X_val and y_val.")
        validation = None if X_val is None else (X_val, y_val, sample_weight_val)
        with self._draft(resume=bool(self.warm_start)) as draft:
            return draft._train(
                X,
                y,
                sample_weight,
                validation=validation,
                groups=groups,
                keeps_left_out=keeps_left_out,
            )

    def _transform(self, X: Any, left_out: LeftOut) -> np.ndarray:
        check_is_fitted(self)
        embed, n_done = self._embedder(), 0

        def embed_next(chunk: Table | Corpus) -> np.ndarray:
            nonlocal n_done
            n_done += chunk.n_rows
            return finite(embed(chunk, left_out.part(n_done - chunk.n_rows, chunk.n_rows)))

        return self._evaluate(X, embed_next)

    def _train(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        *,
        validation: tuple[Any, Any, ArrayLike | None] | None = None,
        groups: ArrayLike | None = None,
        classes: Collection | None = None,
        is_partial_fit: bool = False,
        keeps_left_out: bool = False,
    ) -> LeftOut:
        deadline = time.monotonic() + (self.max_time or math.inf) * (1 - TIME_RESERVE)
        earlier = self.fitted_ if self.__sklearn_is_fitted__() else None
        data = self._read(X, reset=earlier is None)
        self.target_ = self._next_target(classes, y)
        examples = self._examples(data, y, sample_weight, "")
        examples.groups = read_groups(groups, data.n_rows)
        valid = None
        if validation:
            X_val, y_val, sample_weight = validation
            valid = self._examples(self._read(X_val, reset=False), y_val, sample_weight, "_val")
        scorer = make_scorer(self.scoring, self._answering, is_weighted=sample_weight is not None)
        examples, valid = examples.weighted(), valid and valid.weighted()
        mode = Mode.of(
            examples.data.n_rows, earlier.n_given_rows if earlier else None, is_partial_fit
        )
        call = Call(
            self, self.target_, examples, deadline, earlier, valid, scorer, mode, keeps_left_out
        )
        self.fitted_ = fitted = self._run(call)
        self.model_, fitted.net.predict_raw = fitted.model, fitted.model.predict_raw
        left_out, fitted.left_out = fitted.left_out, LeftOut()
        return left_out

    def _train_on_chunk(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None, classes: Collection | None
    ) -> Self:
        with self._draft(resume=True) as draft:
            draft._train(X, y, sample_weight, classes=classes, is_partial_fit=True)
        return self

    def _examples(
        self, data: Table | Corpus, y: ArrayLike, weights: ArrayLike | None, suffix: str
    ) -> Examples:
        weights = read_weights(weights, data.n_rows, f"sample_weight{suffix}")
        return Examples(data, self.target_.read(y, weights, f"y{suffix}"), weights)

    def _answering(self, model: Model, known: object, outputs: np.ndarray) -> Self:
        """Return a copy that predicts with `model`, but gives `outputs` for the object `known`."""
        plain = copy.copy(self)
        plain.model_ = model
        stand_in = copy.copy(plain)
        stand_in.__dict__["_predict"] = lambda X, finish: (
            finish(outputs) if X is known else plain._predict(X, finish)
        )
        return stand_in

    def _predict(self, X: Any, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply `finish` to the network's raw outputs."""
        return self._evaluate(X, lambda chunk: finish(finite(self.model_.outputs(chunk))))

    def _inverse_link(self, outputs: np.ndarray) -> np.ndarray:
        return self.target_.inverse_link(torch.from_numpy(outputs)).numpy()

    def _evaluate(self, X: Any, compute: Callable[[Any], np.ndarray]) -> np.ndarray:
        check_is_fitted(self)
        return self.model_.evaluate(self._read(X, reset=False), compute)

    def _read_input(self, X: Any) -> Table | Corpus:
        """Wrap `X` for `model_`, with the checks that `predict` makes."""
        check_is_fitted(self)
        return self._read(X, reset=False)

    def _input_names(self, input_features: Any) -> list[str]:
        """Check `input_features` against fit, by scikit-learn's rules, and return the names."""
        check_is_fitted(self)
        if not hasattr(self, "n_features_in_"):
            return []
        return list(OneToOneFeatureMixin.get_feature_names_out(self, input_features))


def make_scorer(
    scoring: str | Callable[..., float] | None,
    answering: Callable[[Model, object, np.ndarray], BaseEstimator],
    is_weighted: bool,
) -> Scorer | None:
    """Return None for "loss". `answering` makes an estimator that gives `outputs` for `X`."""
    if scoring == "loss":
        return None
    scorer = _own_score if scoring is None else get_scorer(scoring)

    def score(model: Model, examples: Examples, outputs: np.ndarray) -> float:
        assert isinstance(examples.data, Table | Corpus)
        X = examples.data.native() if isinstance(examples.data, Table) else examples.data.rows
        weights = {"sample_weight": examples.weights} if is_weighted else {}
        with config_context(enable_metadata_routing=False):  # the weights need no request
            return float(scorer(answering(model, X, outputs), X, examples.y, **weights))

    return score


def _own_score(estimator: BaseEstimator, *args: object, **kwargs: object) -> float:
    return float(estimator.score(*args, **kwargs))
