"""Import matplotlib only when something is drawn."""

from typing import Any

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


def shorten(text: object, limit: int = 24) -> str:
    """Return the text on one line, cut to `limit` characters."""
    line = " ".join(str(text).splitlines())
    return line if len(line) <= limit else line[: limit - 1] + "…"
