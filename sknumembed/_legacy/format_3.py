"""Rewrite a model of format 3 in format 4, so that it computes the same function."""

from typing import Any

import numpy as np

State = dict[str, Any]


def to_version_4(state: State) -> State:
    network = state["network"]
    state["records"]["ledger"] = {"keys": np.zeros(0, np.uint64), "sums": np.zeros(0, np.float32)}
    for variant in network.get("variants", []):
        variant.pop("length", None)  # some networks took more or fewer steps than the others
    for number, linear in enumerate(network["linears"]):
        for place, term in enumerate(linear["terms"]):
            if term["kind"] == "ngrams":
                state["weights"][f"linears.{number}.terms.{place}.max_scale"] = np.full(1, np.inf)
    if "networks" in network:
        network["kernel"] = None
        state["values"]["auto_params_"]["dict"].append(["n_landmarks", 0])
    return state
