"""Rewrite a model of format 4 in format 5, so that it computes the same function."""

from typing import Any

import numpy as np

State = dict[str, Any]


def to_version_5(state: State) -> State:
    for number, linear in enumerate(state["network"]["linears"]):
        if linear["solver"] == "sparse":
            _add_folds(linear, f"linears.{number}.terms.", state["weights"])
    if "lstm" in state["network"]:
        state["network"]["topics"] = None
    records = state["records"]
    if "roles" in records and not records["baseline"] and records["roles"]["time"] is not None:
        zeros = np.zeros((2, state["network"]["n_outputs"]))  # several classes had no trend
        records["baseline"] = (
            dict.fromkeys(["end", "middle", "trend_share", "lead_share", "memory"], 0.0)
            | {"link": "identity", "slopes": zeros[0], "means": zeros, "sizes": zeros}
            | {"units": np.ones(1), "keys": -np.ones(1), "last_times": np.full(1, -np.inf)}
            | {"own_slopes": zeros[:1], "leads": zeros[:1]}
        )
    if baseline := records.get("baseline"):
        zeros = np.zeros((len(baseline["keys"]), len(baseline["slopes"])))
        baseline |= {"powers": np.zeros(1), "reach": np.zeros(1), "last_spikes": zeros}
        baseline |= {"levels": zeros, "scales": zeros + 1, "jumps": zeros}
        baseline["jump_times"] = np.full(len(zeros), np.inf)
        baseline["sizes"] = np.vstack([baseline["sizes"], zeros[0]])
    return state


def _add_folds(linear: State, prefix: str, weights: State) -> None:
    """The copies of the folds were not kept, so each starts as the one fitted on all rows."""
    linear["n_folds"] = n_folds = 3
    for place, term in enumerate(linear["terms"]):
        name = f"{prefix}{place}."
        weights[f"{name}fold_weights"] = weights[f"{name}table.weight"][:, None].repeat(n_folds, 1)
        if term["kind"] == "ngrams":
            weights[f"{name}fold_relevance"] = weights[f"{name}relevance.weight"].repeat(n_folds, 1)
