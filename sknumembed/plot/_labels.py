"""Place the labels of points so that they cover neither each other nor the points."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sknumembed.plot._axes import LITERAL, settled_size, shorten

_GAP = 3  # points around a label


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
