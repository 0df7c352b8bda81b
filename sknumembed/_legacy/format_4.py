"""Rewrite a model of format 4 in format 5, so that it computes the same function."""

from typing import Any

State = dict[str, Any]


def to_version_5(state: State) -> State:
    return state
