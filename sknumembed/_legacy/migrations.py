"""Bring the content of an older file up to the present format, one version at a time."""

from collections.abc import Callable
from typing import Any

from sknumembed._legacy.format_1 import to_version_2
from sknumembed._legacy.format_2 import to_version_3
from sknumembed._legacy.format_3 import to_version_4
from sknumembed._legacy.format_4 import to_version_5

State = dict[str, Any]


# Step i turns version i + 1 into version i + 2. A step sees stored names only, never our classes.
_STEPS: list[Callable[[State], State]] = [to_version_2, to_version_3, to_version_4, to_version_5]
FORMAT_VERSION = 1 + len(_STEPS)


def upgrade(state: State, version: int) -> State:
    for step in _STEPS[version - 1 :]:
        state = step(state)
    return state
