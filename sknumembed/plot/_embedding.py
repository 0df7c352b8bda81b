"""A numeric column's effect along its values, or a map of categories or tokens."""

from collections.abc import Mapping, Sequence
from itertools import islice
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sknumembed._estimators.pipelines import column_names, last_step
from sknumembed._explaining.effects import column_effects
from sknumembed._tables.model import TableModel
from sknumembed.encoding._categories import Categories
from sknumembed.plot._axes import LITERAL, get_axes
from sknumembed.plot._labels import label_points
from sknumembed.plot._outputs import output_names, output_unit

_N_POINTS = 500
_MAX_CURVES = 10  # as many as there are colours


class EmbeddingDisplay:
    """The curve learnt for a numeric column, or a labelled 2-D map of categories or tokens.

    Parameters
    ----------
    vectors : array-like of shape (n_points, embed_dim)
        The embedding of each point.
    values : array-like of shape (n_points,), default=None
        The column's value at each point. Gives curves: the `effects`, or else each dimension.
    labels : sequence of str, default=None
        The name of each point. Gives a map on the first two principal components.
    name : str, default=""
        What the points are.
    effects : mapping from str to array-like of shape (n_points,), default=None
        For each output's name, its mean over typical rows that are given each of the `values`.
    unit : str, default="Output"
        What the `effects` are measured in.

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
        effects: Mapping[str, ArrayLike] | None = None,
        unit: str = "Output",
    ) -> None:
        self.vectors = vectors
        self.values = values
        self.labels = labels
        self.name = name
        self.effects = effects
        self.unit = unit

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
        """Draw what a fitted estimator has learnt.

        A numeric column gives the model's output along its values; a date, its trend without
        the calendar parts. A map shows the embeddings in the ensemble's first network.

        Parameters
        ----------
        estimator : estimator
            Any fitted estimator of this package, or a Pipeline that ends in one.
        feature : str or int, default=None
            For a table, the name or position of a column; the first by default.
        tokens : sequence, default=None
            For sequences, the keys of `vocabulary_` to show; the most frequent by default.
        max_labels : int, default=40
            Most categories or tokens to show, the commonest first, unless `tokens` names them.
        ax : matplotlib Axes, default=None
            Where to draw; a new figure by default.

        Returns
        -------
        EmbeddingDisplay
        """
        is_sequence = hasattr(last_step(estimator), "vocabulary_")
        if (feature if is_sequence else tokens) is not None:
            raise ValueError("Give feature for a table model, and tokens for a sequence model.")
        if is_sequence:
            return cls(**_token_points(last_step(estimator), tokens, max_labels)).plot(ax)
        return cls(**_column_points(estimator, feature or 0, max_labels)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or in a new figure."""
        if (self.values is None) == (self.labels is None):
            raise ValueError("Give either values, for curves, or labels, for a map.")
        self.ax_ = ax = get_axes(ax)
        self.figure_ = ax.figure
        vectors = np.asarray(self.vectors)
        if self.labels is None:
            self._draw_curves(ax, vectors)
            return self
        left, lengths, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
        points = np.pad(left * lengths, [(0, 0), (0, 1)])[:, :2]
        ax.scatter(*points.T, s=12)
        ax.margins(0.15)
        ax.set_title(self.name, **LITERAL)
        ax.set(xlabel="First principal component", ylabel="Second principal component")
        label_points(ax, self.labels, points)
        return self

    def _draw_curves(self, ax: Any, vectors: np.ndarray) -> None:
        curves = self.effects or {f"dimension {i}": curve for i, curve in enumerate(vectors.T)}
        lines = [ax.plot(self.values, curve)[0] for curve in curves.values()]
        ax.set_xlabel(self.name, **LITERAL)
        ax.set_ylabel(self.unit if self.effects else "Embedding", **LITERAL)
        if np.asarray(self.values).dtype.kind == "M":
            from matplotlib.dates import ConciseDateFormatter

            ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
        if 1 < len(lines) <= _MAX_CURVES:
            legend = ax.legend(lines, [""] * len(lines), fontsize="small")
            for text, line, name in zip(legend.get_texts(), lines, curves, strict=True):
                text.set(text=name, **LITERAL)
                line.set_label(name)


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
    names, estimator = column_names(estimator), last_step(estimator)
    if isinstance(feature, Integral) and 0 <= int(feature) < len(names):
        index = int(feature)
    elif feature in names:
        index = names.index(feature)
    else:
        raise ValueError(f"feature={feature!r} is not a column. The columns are {names!r:.300}.")
    column, name = estimator.encoder_.columns[index], names[index]
    if index in estimator.model_.selection.ranked_columns:
        labels = [level for level in column.order if level in column.levels]
        codes = [column.codes[column.levels.index(level)] for level in labels]
        vectors = estimator.model_.column_vectors(index, codes)
        return {"vectors": vectors, "labels": labels, "name": name}
    if isinstance(column, Categories):
        labels, codes = _commonest_levels(column, estimator.model_, limit)
        vectors = estimator.model_.column_vectors(index, codes)
        return {"vectors": vectors, "labels": labels, "name": name}
    model = estimator.model_
    if (index, "") not in model.owners():
        raise ValueError(
            f"Column {column.name!r} is mostly zero, so only the linear path reads it."
        )
    place = model.owners().index((index, ""))
    low, high = model.scaler.low[place], model.scaler.high[place]
    if index == model.roles.offset:
        raise ValueError(f"Column {column.name!r} is the offset, so it has no embedding.")
    if low > high:
        raise ValueError(f"Column {column.name!r} had no values at fit, so it has no embedding.")
    values = np.linspace(low, high, _N_POINTS)
    vectors = estimator.model_.column_vectors(index, values)
    curves = column_effects(model, estimator.target_, index, values).T
    effects = dict(zip(output_names(estimator), curves, strict=True))
    if column.kind == "datetime":
        values = (values * 1e3).astype("datetime64[ms]")
    name += " (seconds)" if column.kind == "timedelta" else ""
    unit = output_unit(estimator, next(iter(effects)) if len(effects) == 1 else None)
    return {"vectors": vectors, "values": values, "name": name, "effects": effects, "unit": unit}


def _commonest_levels(
    column: Categories, model: TableModel, limit: int
) -> tuple[list[str], list[int]]:
    """Return labels and codes. Levels without a vector of their own are the last point."""
    embedded = set(model.network.spec["networks"][0]["blocks"]["codes"]["embedded_codes"])
    own = [pair for pair in zip(column.levels, column.codes, strict=True) if pair[1] in embedded]
    own.sort(key=lambda pair: -model.level_counts[pair[1]])
    labels = ["(missing)" if level is None else level for level, _ in own[:limit]]
    last = "(unknown)" if len(own) == len(column.codes) else "(rare or unknown)"
    return [*labels, last], [*(code for _, code in own[:limit]), column.unknown_code]
