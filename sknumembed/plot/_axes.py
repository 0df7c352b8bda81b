"""Import matplotlib only when something is drawn."""

from typing import Any

import numpy as np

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
