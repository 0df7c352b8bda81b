"""What the displays share: their axes, and the choice of an output."""

from typing import Any

import numpy as np

from sknumembed._targets.numbers import Positives
from sknumembed._targets.quantiles import Quantiles

# User text is drawn as typed: "$x$" is not a formula.
LITERAL = {"parse_math": False, "usetex": False}


def get_axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plotting needs the plot extra: pip install matplotlib") from error
    return pyplot.subplots(layout="constrained")[1]


def settled_size(ax: Any) -> np.ndarray:
    """Lay out the whole figure, and return the width and height of the axes in points."""
    ax.figure.canvas.figure.draw_without_rendering()
    return np.asarray(ax.bbox.size * 72 / ax.figure.dpi)


def shorten(text: object, limit: int = 24) -> str:
    """Return the text on one line, cut to `limit` characters."""
    line = " ".join(str(text).splitlines())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def output_names(estimator: Any) -> list[str]:
    target = estimator.target_
    if target.is_discrete:
        return [str(label) for label in target.classes[-target.n_outputs :]]
    if isinstance(target, Quantiles) and isinstance(target.levels, list):
        return [f"quantile {level:g}" for level in target.levels]
    return [f"target {i}" for i in range(target.width)] if target.width > 1 else [""]


def output_unit(estimator: Any, name: str | None) -> str:
    """Say what an explanation is measured in, for the output of that name or for any."""
    target = estimator.target_
    unit = "Log of the prediction" if isinstance(target, Positives) else "Prediction"
    if target.is_discrete:
        unit = "Log-odds" if target.n_outputs == 1 else "Logit"
    return f"{unit} for {name}" if name else unit
