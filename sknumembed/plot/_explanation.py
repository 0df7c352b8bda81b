"""Importances over many rows, or the contributions to one row or document."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax

from sknumembed._estimators.explain import column_names, explain, last_input, last_step
from sknumembed._targets.classes import Classes
from sknumembed.encoding._cells import is_missing
from sknumembed.encoding._containers import Table
from sknumembed.plot._common import (
    LITERAL,
    get_axes,
    output_names,
    output_unit,
    settled_size,
    shorten,
)

Picture = Literal["importances", "row", "document"]
RAISES, LOWERS = "#e8684a", "#5b9bd5"
_SIZES = 12, 10, 8, 7, 6, 5  # of the font: the largest at which the document fits is taken
_SPACE, _LINE = 0.5, 1.6  # in font sizes


class ExplanationDisplay:
    """Bars of importances or of one row's contributions, or a document with coloured tokens.

    Red raises the output and blue lowers it. With more than two classes, `from_estimator` centres
    the logits over the classes, so that red speaks for the class shown and against the others.

    Parameters
    ----------
    values : array-like of shape (n_labels,)
        The importance or contribution of each column or token.
    labels : sequence of str
        Their names.
    kind : {"importances", "row", "document"}, default="importances"
        What the values are.
    base_value : float, default=0.0
        The output that contributions start from.
    unit : str, default="Output"
        What the values are measured in.
    max_labels : int, default=15
        Most bars to draw, the largest first. For a row, one more adds up the rest.
    probability : float, default=None
        Shown in the title, for a classifier.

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
    >>> ExplanationDisplay.from_estimator(clf, X, row=0).labels[0]
    'sepal length (cm) = 5.1'
    """

    def __init__(
        self,
        *,
        values: ArrayLike,
        labels: Sequence[str],
        kind: Picture = "importances",
        base_value: float = 0.0,
        unit: str = "Output",
        max_labels: int = 15,
        probability: float | None = None,
    ) -> None:
        self.values = values
        self.labels = labels
        self.kind = kind
        self.base_value = base_value
        self.unit = unit
        self.max_labels = max_labels
        self.probability = probability

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        row: int | None = None,
        *,
        output: int | None = None,
        max_labels: int = 15,
        ax: Any = None,
    ) -> Self:
        """Explain `X`, or one row of it, and draw the result.

        Parameters
        ----------
        estimator : estimator
            Whatever `sknumembed.explain` takes.
        X : table or documents
            Input in the form used at fit.
        row : int, default=None
            The position of the row to show. None shows the mean absolute contribution of each
            column or token over all rows.
        output : int, default=None
            The position of the class, label, target or quantile to show. By default importances
            average over all, and a row shows its likeliest class or a regressor's first output.
        max_labels : int, default=15
            Most bars to draw.
        ax : matplotlib Axes, default=None
            Where to draw; a new figure by default.

        Returns
        -------
        ExplanationDisplay
        """
        last = last_step(estimator)
        names = output_names(last)
        if output is not None:
            output = _position("output", output, len(names))
        elif len(names) == 1:
            output = 0
        if row is None:
            values, labels = _importances(estimator, X, output)
            unit = output_unit(last, None if output is None else names[output])
            return cls(values=values, labels=labels, unit=unit, max_labels=max_labels).plot(ax)

        data = last._read_input(last_input(estimator, X))
        one = data.take(np.array([_position("row", row, data.n_rows)]))
        explanation = explain(last, one.native() if isinstance(one, Table) else one.rows)
        values = explanation.values[0].reshape(-1, len(names))
        bases = explanation.base_values.ravel()
        if _has_several_classes(last):
            values, bases = _centred(values), _centred(bases)
        outputs = bases + values.sum(0)
        if output is None:
            output = int(outputs.argmax()) if last.target_.is_discrete else 0
        probability = None
        if last.target_.is_discrete:
            probability = (softmax if _has_several_classes(last) else expit)(outputs)[output]
        if explanation.tokens:
            labels = [str(token) for token in explanation.tokens[0]]
        else:
            pairs = zip(column_names(estimator), _cells(one), strict=True)
            labels = [f"{shorten(name)} = {_spelt(cell)}" for name, cell in pairs]
        return cls(
            values=values[:, output],
            labels=labels,
            kind="document" if explanation.tokens else "row",
            base_value=float(bases[output]),
            unit=output_unit(last, names[output]),
            probability=probability,
            max_labels=max_labels,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or in a new figure."""
        values = np.asarray(self.values, float)
        if values.shape != (len(self.labels),):
            raise ValueError(f"Give one value for each of the {len(self.labels)} labels.")
        if self.max_labels < 1:
            raise ValueError(f"max_labels must be 1 or more, got {self.max_labels}.")
        self.ax_ = ax = get_axes(ax)
        self.figure_ = ax.figure
        title = self.unit
        if self.kind != "importances":
            total, base = _number(self.base_value + values.sum()), _number(self.base_value)
            title += f": {total} (base {base})"
        if self.probability is not None:
            title += f", probability {self.probability:.2f}"
        ax.set_title(title, fontsize="medium", **LITERAL)
        if self.kind == "document":
            draw_tokens(ax, self.labels, values)
        else:
            self._draw_bars(ax, values)
        return self

    def _draw_bars(self, ax: Any, values: np.ndarray) -> None:
        shown, rest = np.split(np.argsort(-np.abs(values), kind="stable"), [self.max_labels])
        labels, widths = [shorten(self.labels[i], 52) for i in shown], values[shown]
        is_row = self.kind == "row"
        if is_row and len(rest):
            labels, widths = [*labels, f"{len(rest):,} more"], np.append(widths, values[rest].sum())
        colours = [RAISES if width > 0 else LOWERS for width in widths] if is_row else "grey"
        bars = ax.barh(-np.arange(len(widths)), widths, color=colours)
        ax.set_yticks(-np.arange(len(widths)), labels, **LITERAL)
        ax.bar_label(bars, [_number(width) for width in widths], padding=2, fontsize="small")
        ax.axvline(0, color="black", linewidth=0.8)
        ax.use_sticky_edges = not is_row
        ax.margins(x=0.3)
        ax.set_xlabel("Contribution" if is_row else "Mean absolute contribution")


def _has_several_classes(estimator: Any) -> bool:
    return isinstance(estimator.target_, Classes) and estimator.target_.n_outputs > 1


def _centred(logits: np.ndarray) -> np.ndarray:
    """Remove what all classes share, which changes no probability."""
    return np.asarray(logits - logits.mean(-1, keepdims=True))


def _position(name: str, value: object, size: int) -> int:
    if not isinstance(value, int | np.integer) or not -size <= value < size:
        raise ValueError(f"{name} must be a position from 0 to {size - 1}, got {value!r}.")
    return int(value) % size


def _importances(estimator: Any, X: Any, output: int | None) -> tuple[np.ndarray, list[str]]:
    explanation = explain(estimator, X)
    if _has_several_classes(last_step(estimator)):
        explanation.values = [_centred(values) for values in explanation.values]
    n_rows, n_outputs = len(explanation.values), explanation.base_values[0].size
    by_token: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(n_outputs))
    if explanation.tokens:
        for tokens, values in zip(explanation.tokens, explanation.values, strict=True):
            for token, size in zip(tokens, np.abs(values), strict=True):
                by_token[str(token)] += size
    labels = explanation.feature_names or list(by_token)
    sums = list(by_token.values()) if explanation.tokens else sum(map(np.abs, explanation.values))
    means = np.reshape(sums, (len(labels), n_outputs)) / n_rows
    return means.mean(1) if output is None else means[:, output], labels


def _cells(table: Table) -> Sequence[Any]:
    """Return the cells of the first row, as the user gave them."""
    if table.is_frame:
        return list(table.data.row(0))
    return list((table.data.toarray() if table.is_sparse else table.data)[0])


def _spelt(cell: object) -> str:
    if is_missing(cell):
        return "(missing)"
    if isinstance(cell, float | np.floating):
        return f"{cell:.6g}"
    return shorten(str(cell).removesuffix(" 00:00:00"))


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def draw_tokens(ax: Any, tokens: Sequence[str], values: np.ndarray) -> None:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LinearSegmentedColormap, Normalize

    limit = np.abs(values).max(initial=0) or 1
    palette = LinearSegmentedColormap.from_list("contribution", [LOWERS, "white", RAISES])
    colours = ScalarMappable(Normalize(-limit, limit), palette)
    ax.figure.colorbar(colours, ax=ax, location="bottom", label="Contribution", aspect=40)
    ax.set_axis_off()
    width, height = settled_size(ax)
    scale = 72 / ax.figure.dpi
    style = {"transform": ax.transAxes, "fontsize": _SIZES[0], "in_layout": False, **LITERAL}
    texts = [ax.text(0, 0, shorten(token, 40), **style) for token in tokens]
    lengths = [text.get_window_extent().width * scale / _SIZES[0] for text in texts]
    for size in _SIZES:
        starts, lines = _wrap(lengths, width / size)
        n_lines = max(1, int(height / size / _LINE))
        if max(lines, default=0) < n_lines:
            break
    else:  # the last line is kept for a note
        n_lines -= 1
        note = f"… and {sum(line >= n_lines for line in lines):,} more tokens"
        ax.text(0, 0, note, **style | {"fontsize": size})
    for text, value, start, line in zip(texts, values, starts, lines, strict=True):
        box = {"facecolor": colours.to_rgba(value), "edgecolor": "none", "pad": size / 8}
        place = start * size / width, 1 - (line + 1) * _LINE * size / height
        text.set(position=place, fontsize=size, bbox=box, visible=line < n_lines)


def _wrap(lengths: list[float], width: float) -> tuple[list[float], list[int]]:
    """Return where each token starts, and on which line."""
    starts, lines, start, line = [], [], 0.0, 0
    for length in lengths:
        if start and start + length > width:
            start, line = 0.0, line + 1
        starts.append(start)
        lines.append(line)
        start += length + _SPACE
    return starts, lines
