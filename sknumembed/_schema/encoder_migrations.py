"""Bring a stored encoder up to the present format. Each step maps a dict to a new dict."""

from collections.abc import Callable
from typing import Any

State = dict[str, Any]

VERSION = 2


def migrate(state: State) -> State:
    """Return a table's or a sequence's encoder as `VERSION` stores it."""
    version = state.get("version", 1)
    if type(version) is not int or version < 1:
        raise ValueError(f"The encoder's format version, {version!r:.40}, is not valid.")
    if version > VERSION:
        raise ValueError(
            f"The encoder has the newer format version {version}, and this release reads up to "
            f"version {VERSION}. Upgrade sknumembed."
        )
    for old in range(version, VERSION):
        state = _STEPS[old](state) | {"version": old + 1}
    return state


def _from_version_1(state: State) -> State:
    """Pin the rules for reading input, and leave empty what version 1 did not record."""
    if "columns" not in state:
        if ngrams := state["ngrams"]:
            pieces = [4] if ngrams["use_pieces"] else []
            ngrams = ngrams | {"piece_lengths": pieces, "gaps": [], "length_scale": []}
        return state | {"rules": 1, "pretrained": None, "ngrams": ngrams}
    columns = [_column_from_version_1(column) for column in state["columns"]]
    return state | {"columns": columns, "calendars": [], "texts": []}


def _column_from_version_1(column: State) -> State:
    if column["kind"] == "categorical":
        return column | {"rules": 1, "forms": [], "is_open": True, "order": []}
    return column | {"rules": 1, "layouts": []}


_STEPS: dict[int, Callable[[State], State]] = {1: _from_version_1}
