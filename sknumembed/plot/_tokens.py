"""A document as running text, with each token on the colour of its contribution."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sknumembed.plot._axes import LITERAL, settled_size, shorten

RAISES, LOWERS = "#e8684a", "#5b9bd5"
_SIZES = 12, 10, 8, 7, 6, 5  # of the font: the largest at which the document fits is taken
_SPACE, _LINE = 0.5, 1.6  # in font sizes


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
