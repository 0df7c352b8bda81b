"""Bring the content of an older file up to the present format, one version at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sknumembed._storage.legacy.format_2 import to_version_3

State = dict[str, Any]


def to_version_2(state: State) -> State:
    """The encoder is migrated by its own `from_dict`, which also serves ONNX metadata."""
    network, values, records = state["network"], state["values"], state["records"]
    if "classes_" in values:
        target = {"classes": values.pop("classes_"), "weights": values.pop("class_weight_")}
        state["target"] = {"kind": "classes", **target}
    else:
        state["target"] = {"kind": "numbers", **records.pop("target_scale_")}
    weights = state["weights"]
    weights["offsets"] = np.zeros((len(weights["mix"]), network["n_outputs"]))
    if "columns" in network:
        network |= {"n_features": len(state["encoder"]["columns"]), "n_recalled": 0}
        network |= {"linear": None}
        records["wide"] = {"kept": None, "cell_scales": None, "id_columns": [], "id_values": []}
        records["summary"] = None
        network["columns"] |= {"derived": [], "embedded_codes": None, "level_counts": None}
        if "token_bias" in weights:
            weights["derived_vectors"] = weights["token_bias"][:, :0]
    else:
        network["vector_size"] = 0
        counts = weights.pop("class_counts")
        weights["target_sums"] = np.column_stack([counts, counts.sum(1)])
    for epoch in state["history"]:
        if "valid_loss" in epoch:
            epoch["valid_score"] = -epoch["valid_loss"]
    return state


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


def to_version_5(state: State) -> State:
    for number, linear in enumerate(state["network"]["linears"]):
        if linear["solver"] == "sparse":
            _add_folds(linear, f"linears.{number}.terms.", state["weights"])
    state["weights"]["blend"] = state["weights"].pop("mix")
    if "lstm" in (network := state["network"]):
        network |= {"topics": None, "legacy": {"embeds_all_paths": network.pop("embeds_all_paths")}}
    else:
        recall, kernel = network.pop("recall"), network.pop("kernel")
        network |= {"legacy": {"recall": recall} if recall else {}, "paths": {}}
        network["recipes"] = network.pop("variants")
        if kernel:
            network["paths"]["kernel"] = kernel
        for training in network["training"]:
            training.pop("length", None)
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


def to_version_6(state: State) -> State:
    del state["optimizer"]  # its moments could give back the rows of the last update
    _split_baseline(state["records"])
    _name_linear_models(state["network"])
    if "lstm" not in state["network"]:
        state["network"]["legacy"]["embeds_all_inputs"] = True
    else:
        text = state["network"]
        text["legacy"]["lstm_leads"] = text.pop("lstm_leads", False)
        shape = text["n_outputs"], text["lstm"]["embed_dim"]
        state["weights"]["target_directions"] = np.zeros(shape, np.float32)
    for network in state["network"].get("networks", []):
        network["blocks"] = {name: _own_fields(block) for name, block in network["blocks"].items()}
    state["values"]["n_given_rows"] = state["values"]["weight_scale_"]["tuple"][1]
    return state


def _split_baseline(records: State) -> None:
    """An offset alone was stored as a forecast whose trend and series were all zeros."""
    if not (old := records.pop("baseline", None)):
        return
    if records["roles"]["time"] is None:
        records["offset"] = {"link": old["link"], "units": old["units"]}
        records["offset"] |= {"mean": old["means"][0], "size": old["sizes"][0]}
    else:
        old["residuals"], old["residual_share"] = old.pop("leads"), old.pop("lead_share")
        # The constant margin of its intervals is in the ensemble's offsets.
        records |= {"forecast": old, "intervals": None}


def _own_fields(block: State) -> State:
    """Every block had the fields of all kinds. Those that a file leaves out were empty."""
    bins, codes = "embed_dim bin_edges", "embed_dim unknown_codes embedded_codes n_codes"
    own = {
        "value": "bounded",
        "vectors": "gains",
        "derived": "tokens",
        "tokens": "tokens bag lstm vocab_size",
        "missing": "",
        "linear": "embed_dim",
        "piecewise_linear": bins,
        "rising": bins,
        "periodic": "embed_dim frequency_scale n_frequencies limits",
        "codes": codes,
        "shrunk_codes": codes,
    }[block["kind"]]
    return {name: block.get(name, []) for name in ["kind", "features", *own.split()]}


def _name_linear_models(network: State) -> None:
    for linear in network["linears"]:
        if "lstm" not in network:
            linear["name"] = linear["solver"] or f"{linear['inputs']}s"
            linear["is_optional"] = linear["solver"] == "dense"
        elif linear["solver"] == "dense":
            linear["name"] = "order"
        else:
            has_bag = any(term.get("bag", -1) >= 0 for term in linear["terms"])
            linear["name"] = "ngrams" if has_bag else "few_shot"
    if network.get("topics"):
        network["topics"]["name"] = "topics"


# Step i turns version i + 1 into version i + 2. A step sees stored names only, never our classes.
_STEPS: list[Callable[[State], State]] = [
    to_version_2,
    to_version_3,
    to_version_4,
    to_version_5,
    to_version_6,
]
FORMAT_VERSION = 1 + len(_STEPS)


def upgrade(state: State, version: int) -> State:
    for step in _STEPS[version - 1 :]:
        state = step(state)
    return state
