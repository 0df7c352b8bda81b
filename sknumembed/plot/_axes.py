"""Import matplotlib only when something is drawn."""

from collections.abc import Sequence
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


def label_points(ax: Any, labels: Sequence[str], points: np.ndarray) -> None:
    """Write each label beside its point, some lines up or down if that place is taken."""
    size, line_height = 8, 10
    ax.autoscale_view()
    places = ax.transData.transform(points) * 72 / ax.figure.dpi
    shifts = line_height * np.array(sorted(range(-5, 6), key=abs))
    taken = np.empty((0, 3))  # left, right and height of each label so far
    for label, point, (x, y) in zip(labels, points, places, strict=True):
        right = x + 0.65 * size * (len(label) + 1)
        heights = taken[(taken[:, 0] < right) & (x < taken[:, 1]), 2]
        clashes = (np.abs(y + shifts[:, None] - heights) < line_height - 1).sum(1)
        shift = shifts[clashes.argmin()]
        taken = np.vstack([taken, [x, right, y + shift]])
        leader = {"arrowstyle": "-", "color": "lightgrey", "relpos": (0, 0.5), "shrinkA": 0}
        style = {"fontsize": size, "va": "center", "arrowprops": leader if shift else None}
        ax.annotate(label, point, (6, shift), textcoords="offset points", **style, **LITERAL)
