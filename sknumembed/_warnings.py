"""Warn at the user's own call, however deep in the library the cause was found."""

import sys
import traceback
import warnings

# A Pipeline, a search or skorch may stand between the user's call and ours.
_LIBRARIES = {"sknumembed", "sklearn", "skorch", "torch", "joblib", "contextlib", "functools"}


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Point at the innermost frame that belongs to no library."""
    packages = (
        frame.f_globals.get("__name__", "").partition(".")[0]
        for frame, _ in traceback.walk_stack(sys._getframe())
    )
    level = next((n for n, name in enumerate(packages, 1) if name not in _LIBRARIES), 1)
    warnings.warn(message, category, stacklevel=level)
