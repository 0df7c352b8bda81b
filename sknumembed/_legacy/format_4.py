"""Rewrite a model of format 4 in format 5, so that it computes the same function."""

from typing import Any

State = dict[str, Any]


def to_version_5(state: State) -> State:
    for number, linear in enumerate(state["network"]["linears"]):
        if linear["solver"] == "sparse":
            _add_folds(linear, f"linears.{number}.terms.", state["weights"])
    if "lstm" in state["network"]:
        state["network"]["topics"] = None
    return state


def _add_folds(linear: State, prefix: str, weights: State) -> None:
    """The copies of the folds were not kept, so each starts as the one fitted on all rows."""
    linear["n_folds"] = n_folds = 3
    for place, term in enumerate(linear["terms"]):
        name = f"{prefix}{place}."
        weights[f"{name}fold_weights"] = weights[f"{name}table.weight"][:, None].repeat(n_folds, 1)
        if term["kind"] == "ngrams":
            weights[f"{name}fold_relevance"] = weights[f"{name}relevance.weight"].repeat(n_folds, 1)
