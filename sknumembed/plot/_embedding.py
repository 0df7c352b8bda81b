"""A numeric column's effect along its values, or a map of categories or tokens."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sknumembed._embeddings.columns import embedding_size, points_across
from sknumembed._embeddings.embeddings import Embeddings
from sknumembed._estimators.explain import column_names, last_step
from sknumembed._explaining.typical import column_effects
from sknumembed._tables.features import main_places
from sknumembed.encoding._features import ORDERED, Role
from sknumembed.plot._common import (
    LITERAL,
    get_axes,
    output_names,
    output_unit,
    settled_size,
    shorten,
)

_MAX_CURVES = 10  # as many as there are colours
_GAP = 3  # points around a label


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
    >>> EmbeddingDisplay.from_estimator(clf, "petal length (cm)").values[[0, -1]].round()
    array([1., 7.])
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
        keys: Sequence[Any] | None = None,
        tokens: Sequence[Any] | None = None,
        max_labels: int = 40,
        ax: Any = None,
    ) -> Self:
        """Draw what a fitted estimator has learnt.

        A numeric column gives the model's output along its values; a date, its trend without
        the calendar parts. A map shows the vectors of ``get_embeddings``.

        Parameters
        ----------
        estimator : estimator
            Any fitted estimator of this package, also inside a Pipeline, a search or a threshold.
        feature : str or int, default=None
            For a table, the name or position of a column; the first by default.
        keys : sequence, default=None
            The levels or tokens to show; the commonest by default.
        tokens : sequence, default=None
            For sequences, another name for `keys`.
        max_labels : int, default=40
            Most categories or tokens to show, the commonest first, unless `keys` names them.
        ax : matplotlib Axes, default=None
            Where to draw; a new figure by default.

        Returns
        -------
        EmbeddingDisplay
        """
        last = last_step(estimator, needs_target=False)
        is_sequence = hasattr(last, "vocabulary_")
        if (feature if is_sequence else tokens) is not None:
            raise ValueError("Give feature for a table model, and tokens for a sequence model.")
        if is_sequence:
            points = _map_points(
                last.get_embeddings(), tokens if keys is None else keys, max_labels
            )
            return cls(**points, name="Tokens").plot(ax)
        names = column_names(estimator)
        index = _column_index(feature or 0, names)
        if (
            keys is None
            and last.encoder_.features[index].role in ORDERED
            and last.encoder_.levels_of(index) is None
        ):
            return cls(**_curve_points(last, index, names[index])).plot(ax)
        points = _map_points(last.get_embeddings(index), keys, max_labels)
        return cls(**points, name=names[index]).plot(ax)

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


def _map_points(embeddings: Embeddings, keys: Sequence[Any] | None, limit: int) -> dict[str, Any]:
    keys = embeddings.keys[:limit] if keys is None else list(keys)
    unknown = [key for key in keys if key not in embeddings]
    if unknown or not keys:
        raise ValueError(f"keys must be one or more keys of get_embeddings, got {unknown}.")
    labels = ["(missing)" if key is None else str(key) for key in keys]
    return {"vectors": embeddings[keys], "labels": labels}


def _column_index(feature: Any, names: list[str]) -> int:
    if isinstance(feature, Integral) and 0 <= int(feature) < len(names):
        return int(feature)
    if feature not in names:
        raise ValueError(f"feature={feature!r} is not a column. The columns are {names!r:.300}.")
    return names.index(feature)


def _curve_points(estimator: Any, index: int, name: str) -> dict[str, Any]:
    model, role = estimator.model_, estimator.encoder_.features[index].role
    values = points_across(model, index)
    is_embedded = embedding_size(model, main_places(model.features())[index]) > 0
    vectors = estimator.get_embeddings(index).vectors if is_embedded else values[:, None]
    curves = column_effects(model, estimator.target_, index, values).T
    effects = dict(zip(output_names(estimator), curves, strict=True))
    if role is Role.DATE:
        values = (values * 1e3).astype("datetime64[ms]")
    name += " (seconds)" if role is Role.DURATION else ""
    unit = output_unit(estimator, next(iter(effects)) if len(effects) == 1 else None)
    return {"vectors": vectors, "values": values, "name": name, "effects": effects, "unit": unit}


def label_points(ax: Any, labels: Sequence[str], points: np.ndarray) -> None:
    """Give each label in turn the nearest free place in the axes, with a line if that is far."""
    size = settled_size(ax)
    scale = 72 / ax.figure.dpi
    places = (ax.transData.transform(points) - ax.bbox.p0) * scale
    axes = [np.arange(0, length, _GAP) for length in size]
    grid = np.stack(np.meshgrid(*axes), axis=2).reshape(-1, 2)
    centres, halves = list(places), [np.zeros(2)] * len(places)  # of the boxes that are taken
    for label, point, place in zip(labels, points, places, strict=True):
        style = {"fontsize": 8, "ha": "center", "va": "center", **LITERAL}
        probe = ax.text(0, 0, shorten(label), **style)
        half = probe.get_window_extent().size * scale / 2
        probe.remove()
        clashes = ((grid < half) | (grid + half > size)).any(1).astype(int)
        for centre, other in zip(centres, halves, strict=True):
            near = np.abs(grid - centre) < half + other + _GAP
            clashes += near[:, 0] & near[:, 1]
        gaps = np.hypot(*np.maximum(np.abs(grid - place) - half, 0).T)
        best = np.lexsort([gaps + np.hypot(*(grid - place).T) / 10, clashes])[0]
        centres.append(grid[best])
        halves.append(half)
        leader = {"arrowstyle": "-", "color": "grey", "alpha": 0.5, "lw": 0.5, "shrinkA": 0}
        ax.annotate(
            shorten(label),
            point,
            grid[best] - place,
            textcoords="offset points",
            arrowprops=leader if gaps[best] > 2 * _GAP else None,
            in_layout=False,
            **style,
        )
