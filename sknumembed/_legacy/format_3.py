"""Rewrite a model of format 3 in format 4, so that it computes the same function."""

from typing import Any

import numpy as np

State = dict[str, Any]


def to_version_4(state: State) -> State:
    network, target, records = state["network"], state["target"], state["records"]
    if target["kind"] in ("numbers", "positives"):
        highest = target.pop("ceiling", {"items": [np.inf]})["items"]
        target["limits"] = {"items": [[-np.inf] * len(highest), highest], "dtype": "<f8"}
    for variant in network.get("variants", []):
        variant.pop("length", None)  # some networks took more or fewer steps than the others
    for number, linear in enumerate(network["linears"]):
        for place, term in enumerate(linear["terms"]):
            if term["kind"] == "ngrams":
                state["weights"][f"linears.{number}.terms.{place}.max_scale"] = np.full(1, np.inf)
    if "networks" in network:
        network["kernel"], records["roles"]["series"] = None, []
        if baseline := records["baseline"]:
            baseline |= {"middle": 0.0, "lead_share": 0.0, "memory": 0.0, "keys": -np.ones(1)}
            baseline |= {"own_slopes": np.zeros((1, 1)), "leads": np.zeros((1, 1))}
            baseline["trend_share"] = baseline.pop("continuation")
            baseline["last_times"] = np.full(1, -np.inf)
        state["values"]["auto_params_"]["dict"].append(["n_landmarks", 0])
    return state
