"""A column's embedding along its values, or a map of categories or tokens."""

from collections.abc import Sequence
from itertools import islice
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sknumembed._storage.state import check_own_estimator
from sknumembed.encoding._categories import Categories
from sknumembed.plot._axes import LITERAL, get_axes, label_points

_N_POINTS = 500


class EmbeddingDisplay:
    """Curves of a numeric column's embedding, or a labelled 2-D map of categories or tokens.

    Parameters
    ----------
    vectors : array-like of shape (n_points, embed_dim)
        The embedding of each point.
    values : array-like of shape (n_points,), default=None
        The column's value at each point. Gives one curve for each dimension.
    labels : sequence of str, default=None
        The name of each point. Gives a map on the first two principal components.
    name : str, default=""
        What the points are.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sknumembed import NumericEmbedClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> clf = NumericEmbedClassifier(random_state=0).fit(X, y)
    >>> EmbeddingDisplay.from_estimator(clf, "petal length (cm)").values[[0, -1]]
    array([1. , 6.9])
    """

    def __init__(
        self,
        *,
        vectors: ArrayLike,
        values: ArrayLike | None = None,
        labels: Sequence[str] | None = None,
        name: str = "",
    ) -> None:
        self.vectors = vectors
        self.values = values
        self.labels = labels
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        feature: str | int | None = None,
        *,
        tokens: Sequence[Any] | None = None,
        max_labels: int = 40,
        ax: Any = None,
    ) -> Self:
        """Draw what a fitted estimator has learnt. Of an ensemble, the first network is shown.

        Parameters
        ----------
        estimator : NumericEmbedClassifier, NumericEmbedRegressor or TokenSequenceClassifier
            A fitted estimator.
        feature : str or int, default=None
            For a table, the name or position of a column; the first by default.
        tokens : sequence, default=None
            For sequences, the keys of `vocabulary_` to show; the most frequent by default.
        max_labels : int, default=40
            Most categories or tokens to show, unless `tokens` names them.
        ax : matplotlib Axes, default=None
            Where to draw; a new figure by default.

        Returns
        -------
        EmbeddingDisplay
        """
        check_own_estimator(estimator)
        is_sequence = hasattr(estimator, "vocabulary_")
        if (feature if is_sequence else tokens) is not None:
            raise ValueError("Give feature for a table model, and tokens for a sequence model.")
        if is_sequence:
            return cls(**_token_points(estimator, tokens, max_labels)).plot(ax)
        return cls(**_column_points(estimator, feature or 0, max_labels)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or in a new figure."""
        if (self.values is None) == (self.labels is None):
            raise ValueError("Give either values, for curves, or labels, for a map.")
        self.ax_ = ax = get_axes(ax)
        self.figure_ = ax.figure
        vectors = np.asarray(self.vectors)
        if self.labels is None:
            for number, curve in enumerate(vectors.T):
                ax.plot(self.values, curve, label=f"dimension {number}")
            ax.set_xlabel(self.name, **LITERAL)
            ax.set_ylabel("Embedding")
            if vectors.shape[1] <= 8:
                ax.legend(fontsize="small")
            return self
        left, lengths, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
        points = np.pad(left * lengths, [(0, 0), (0, 1)])[:, :2]
        ax.scatter(*points.T, s=12)
        ax.margins(0.15)
        label_points(ax, self.labels, points)
        ax.set_title(self.name, **LITERAL)
        ax.set(xlabel="First principal component", ylabel="Second principal component")
        return self


def _token_points(estimator: Any, tokens: Sequence[Any] | None, limit: int) -> dict[str, Any]:
    vocabulary = estimator.vocabulary_
    tokens = list(islice(vocabulary, limit) if tokens is None else tokens)
    unknown = [token for token in tokens if token not in vocabulary]
    if unknown or not tokens:
        raise ValueError(f"tokens must be one or more keys of vocabulary_, got {unknown}.")
    table = estimator.module_.embedding.weight.detach().numpy()
    vectors = table[[vocabulary[token] for token in tokens]]
    return {"vectors": vectors, "labels": [str(token) for token in tokens], "name": "Tokens"}


def _column_points(estimator: Any, feature: Any, limit: int) -> dict[str, Any]:
    columns = estimator.encoder_.columns
    names = [column.name for column in columns]
    if isinstance(feature, Integral) and 0 <= int(feature) < len(names):
        index = int(feature)
    elif feature in names:
        index = names.index(feature)
    else:
        raise ValueError(f"feature={feature!r} is not a column. The columns are {names!r:.300}.")
    column = columns[index]
    name = column.name if isinstance(column.name, str) else f"x{index}"
    if isinstance(column, Categories):
        labels = ["(missing)" if level is None else level for level in column.levels[:limit]]
        codes = [*column.codes[:limit], column.unknown_code]
        vectors = estimator.model_.column_vectors(index, codes)
        return {"vectors": vectors, "labels": [*labels, "(unknown)"], "name": name}
    model = estimator.model_
    if (index, "") not in model.sources():
        raise ValueError(
            f"Column {column.name!r} is mostly zero, so only the linear path reads it."
        )
    place = model.sources().index((index, ""))
    low, high = model.scaler.low[place], model.scaler.high[place]
    if low > high:
        raise ValueError(f"Column {column.name!r} had no values at fit, so it has no embedding.")
    values = np.linspace(low, high, _N_POINTS)
    vectors = estimator.model_.column_vectors(index, values)
    if column.kind == "datetime":
        values = (values * 1e3).astype("datetime64[ms]")
    name += " (seconds)" if column.kind == "timedelta" else ""
    return {"vectors": vectors, "values": values, "name": name}
