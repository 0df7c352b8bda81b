"""Rewrite a model of format 3 in format 4, so that it computes the same function."""

from typing import Any

State = dict[str, Any]


def to_version_4(state: State) -> State:
    network = state["network"]
    for variant in network.get("variants", []):
        variant.pop("length", None)  # some networks took more or fewer steps than the others
    if "networks" in network:
        network["kernel"] = None
        state["values"]["auto_params_"]["dict"].append(["n_landmarks", 0])
    return state
