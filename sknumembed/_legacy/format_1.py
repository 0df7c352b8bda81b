"""Rewrite a model of format 1 in format 2."""

from typing import Any

import numpy as np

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
