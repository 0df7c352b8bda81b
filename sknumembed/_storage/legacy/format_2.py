"""Rewrite a model of format 2 in format 3, so that it computes the same function.

This sees stored names and arrays only, never our classes. Its numbers are those of release 0.2.0.
"""

import re
from typing import Any

import numpy as np
from scipy.special import logit, ndtri

State = dict[str, Any]


def to_version_3(state: State) -> State:
    target, records, values = state["target"], state["records"], state["values"]
    is_table = "columns" in state["network"]
    auto = dict(values["auto_params_"]["dict"])
    n_steps = sum(epoch["train_batch_count"] for epoch in state["history"])
    rows_seen = n_steps * auto["batch_size"] * (1 if auto["max_epochs"] == 1 else 30)
    records["progress"], state["optimizer"] = {"rows_seen": rows_seen, "stream_steps": 0}, None
    # Only these splits can be found again, since other rows were hashed or stratified otherwise.
    if not (records.get("holdout", {}).get("is_grouped") or (is_table and "weights" in target)):
        records.pop("holdout", None)
    if target["kind"] == "quantiles":
        target["limits"] = {"items": [[-np.inf], [np.inf]], "dtype": "<f8"}
        target["widening"] = 1.0
    if target["kind"] == "positives":
        target["ceiling"] = {"items": [np.inf], "dtype": "<f8"}
    (_table if is_table else _sequence)(state)
    return state


def _renamed(weights: State, patterns: dict[str, str]) -> State:
    """Keep the weights whose names start with one of the patterns, with that part replaced."""
    return {
        re.sub(f"^{pattern}", new, name): array
        for pattern, new in patterns.items()
        for name, array in weights.items()
        if re.match(pattern, name) and array.size
    }


def _add_linear(state: State, terms: list[tuple[State, State]], **spec: Any) -> str:
    """Append a linear model, given each term's spec and arrays. Return its weights' prefix."""
    linears, weights = state["network"]["linears"], state["weights"]
    prefix, width = f"linears.{len(linears)}.", terms[0][1]["table.weight"].shape[1]
    linears.append({"width": width, "terms": [term for term, _ in terms], **spec})
    weights |= {f"{prefix}center": np.zeros(0), f"{prefix}step": np.ones(1)}
    for number, (_, arrays) in enumerate(terms):
        arrays = {"evidence": np.zeros(len(arrays["table.weight"]))} | arrays
        weights |= {f"{prefix}terms.{number}.{name}": array for name, array in arrays.items()}
    return prefix


def _sequence(state: State) -> None:
    old, weights = state["network"], state["weights"]
    lstm = "embed_dim hidden_size n_layers bidirectional pooling token_dropout"
    state["network"] = {
        name: old[name] for name in ("n_outputs", "vocab_size", "vector_size", "dropout")
    }
    state["network"] |= {"lstm": {name: old[name] for name in lstm.split()}, "linears": []}
    state["network"] |= {"order": None, "embeds_all_paths": False}
    patterns = {
        "(mix|offsets|embedding|head)": r"\1",
        "layers": "lstm.layers",
        "vector_": "vector_network.",
    }
    state["weights"] = _renamed(weights, patterns)
    state["weights"]["empty_outputs"] = _empty_outputs(state["target"], weights["target_sums"])
    if old["n_ngrams"] is not None:
        # The n-grams' hinge scores become a whole prediction, which the target's loss can update.
        lstm_weight, ngram_weight, *others = weights["mix"][0]
        share = max(0.5, 1 - lstm_weight - sum(others))
        table = weights["ngram_table.weight"] * (ngram_weight / share)
        bias = (weights["ngram_bias"] * ngram_weight + weights["offsets"]) / share
        terms: list[tuple[State, State]] = [
            (
                {"kind": "constant"},
                {"table.weight": bias, "evidence": weights["target_sums"][0, -1:]},
            ),
            ({"kind": "cells", "bag": 0, "n_ids": len(table)}, {"table.weight": table}),
        ]
        _add_linear(state, terms, solver="sparse")
        state["weights"] |= {"mix": np.array([[lstm_weight, *others, share]]), "offsets": 0 * bias}


def _empty_outputs(target: State, sums: np.ndarray) -> np.ndarray:
    """`sums` holds the targets of all documents and of the empty ones, and last their number."""
    prior = 1e-3 * (target["kind"] in ("classes", "labels"))
    overall = (sums[0, :-1] + prior) / (sums[0, -1] + prior * (sums.shape[1] - 1))
    mean: np.ndarray = (sums[1, :-1] + 50 * overall) / (sums[1, -1] + 50)
    if target["kind"] == "classes":
        return np.diff(np.log(mean)) if len(mean) == 2 else np.log(mean)
    if target["kind"] == "labels":
        return np.asarray(logit(mean.clip(1e-6, 1 - 1e-6)))
    if target["kind"] == "positives":
        return np.log(mean.clip(min=1e-3))
    return mean + ndtri(target.get("levels", 0.5))


def _table(state: State) -> None:
    old, weights, records = state["network"], state["weights"], state["records"]
    columns, linear = old["columns"], old["linear"]
    network = {name: old[name] for name in ("hidden_layer_sizes", "activation", "dropout")}
    network |= {"kind": old["backbone"], "signs": [], "blocks": (blocks := _blocks(old))}
    if old["backbone"] == "transformer":
        network["embed_dim"] = columns["embed_dim"]
    sizes = [old["n_features"], *(linear["bag_sizes"] if linear else [])]
    state["network"] = {name: old[name] for name in ("n_members", "n_outputs", "n_features")}
    state["network"] |= {"networks": [network], "linears": [], "recall": None}
    training = {"optimizer": state["params"]["optimizer"], "rate": 1.0, "length": 1}
    state["network"] |= {"variants": [{}], "training": [training]}
    if old["n_recalled"]:
        state["network"]["recall"] = {"sizes": sizes, "n_inputs": old["n_recalled"]}
    state["weights"] = _renamed(
        weights,
        {
            "(mix|offsets|recall)": r"\1",
            "(layers|head|token_bias)": r"networks.0.\1",
            "blocks": "networks.0.layers",
            "(value|derived|missing)_vectors": r"networks.0.vectors.\1",
            "columns.categories": "networks.0.blocks.codes.layer",
            "columns.numeric.(step_scale|edge_share)": r"networks.0.blocks.numeric.\1",
            "columns.numeric.(?!step_scale|edge_share)": "networks.0.blocks.numeric.layer.",
        },
    )
    records["selection"] = records.pop("wide") | {"ranked_columns": [], "ranks": np.zeros(0)}
    records["selection"]["id_reach"] = 0.0
    records |= {"roles": {"signs": [], "offset": None, "time": None}, "baseline": None}
    records["level_counts"] = np.array(
        columns["level_counts"] or [0] * columns["n_codes"], np.int64
    )
    if not linear:
        return

    # The derived features were each bag's scores and topics in turn. Now all scores come first.
    n_scores, n_bag_outputs = (
        linear["n_scores"],
        len(sizes[1:]) * (linear["n_scores"] + linear["n_topics"]),
    )
    of_bags = np.arange(n_bag_outputs).reshape(len(sizes[1:]), n_scores + linear["n_topics"])
    pooled = np.arange(n_bag_outputs, len(columns["derived"]))
    order = np.concatenate([of_bags[:, :n_scores].ravel(), pooled, of_bags[:, n_scores:].ravel()])
    if len(order):
        blocks["derived"]["tokens"] = [columns["derived"][place] for place in order]
        name, axis = ("layers.0.weight", 2) if old["backbone"] == "mlp" else ("vectors.derived", 1)
        array = state["weights"][f"networks.0.{name}"]
        start = array.shape[axis] - len(order) - len(columns["flagged"]) * (axis == 2)
        places = np.arange(array.shape[axis])
        places[start : start + len(order)] = start + order
        state["weights"][f"networks.0.{name}"] = array.take(places, axis)
    head = _add_linears(state, linear, weights, of_bags, pooled)

    quantiles, (center, scale) = records["summary"]["quantiles"], weights["linear.standard"]
    features, derived = np.split(quantiles, [old["n_features"]], axis=1)
    raw = derived / scale[:n_bag_outputs] + center[:n_bag_outputs]
    derived = np.pad(derived, [(0, 0), (0, len(pooled))])[:, order]
    of_path = [raw[:, places[:n_scores]] @ head for places in of_bags]
    records["summary"]["quantiles"] = np.hstack([features, derived, *of_path], dtype=np.float32)


def _blocks(old: State) -> State:
    columns, first = old["columns"], old["n_features"]
    numeric = {
        "kind": columns["embedding"],
        "features": columns["embedded"],
        "embed_dim": columns["embed_dim"],
    }
    if columns["embedding"] == "piecewise_linear":
        numeric["bin_edges"] = columns["bin_edges"]
    elif columns["embedding"] == "periodic":
        numeric |= {"frequency_scale": columns["frequency_scale"], "n_frequencies": 16}
    codes = {name: columns[name] for name in ("embed_dim", "unknown_codes", "n_codes")}
    codes["embedded_codes"] = columns["embedded_codes"] or list(range(columns["n_codes"]))
    blocks = {
        "value": {"kind": "value", "features": columns["direct"], "bounded": columns["bounded"]},
        "numeric": numeric,
        "codes": {"kind": "codes", "features": columns["categorical"], **codes},
        "derived": {
            "kind": "derived",
            "features": list(range(first, first + len(columns["derived"]))),
        },
        "missing": {"kind": "missing", "features": columns["flagged"]},
    }
    return {name: block for name, block in blocks.items() if block["features"]}


def _add_linears(
    state: State, linear: State, weights: State, of_bags: np.ndarray, pooled: np.ndarray
) -> np.ndarray:
    """Split the ridge model into frozen scores and topics for the network, and a linear path.

    Return the matrix that turned its scores into that path's outputs.
    """
    n_scores, (center, scale) = linear["n_scores"], weights["linear.standard"].astype(np.float64)
    columns = _column_terms(state, linear, weights)
    bags = [
        ({"kind": "cells", "bag": bag, "n_ids": size}, _table_arrays(weights, 3 + bag, slice(size)))
        for bag, size in enumerate(linear["bag_sizes"])
    ]

    def mapped(term: tuple[State, State], matrix: np.ndarray) -> tuple[State, State]:
        table = term[1]["table.weight"][:, : len(matrix)] @ matrix
        return dict(term[0]), term[1] | {"table.weight": table.astype(np.float32)}

    for name, part in ("score", slice(n_scores)), ("topic", slice(n_scores, None)):
        pools = name == "score" and linear["has_many_levels"]
        terms = [mapped(term, np.diag(scale[pooled])) for term in columns if pools]
        terms += [mapped(t, np.diag(scale[p])[:, part]) for t, p in zip(bags, of_bags, strict=True)]
        if terms:
            prefix = _add_linear(state, terms, solver=None, inputs=name, pools_columns=pools)
            places = np.append(of_bags[:, part], pooled[: len(pooled) * pools])
            state["weights"][f"{prefix}center"] = (center * scale)[places]

    shares = weights["mix"][:, 1] / weights["mix"][:, 1].sum()
    head = np.tensordot(shares, weights["linear_head.weight"], 1).T * scale[-n_scores:, None]
    terms = [mapped(term, head) for term in columns + bags]
    bias = shares @ weights["linear_head.bias"][..., 0] - center[-n_scores:] @ head
    terms[0][1]["table.weight"] += bias
    _add_linear(state, terms, solver="sparse", inputs=None, pools_columns=False)
    return np.asarray(head)


def _table_arrays(weights: State, number: int, rows: slice) -> State:
    table = weights[f"linear.tables.{number}.weight"]
    return {
        "table.weight": table[rows],
        "evidence": weights["linear.precision"][number, : len(table)][rows],
    }


def _column_terms(state: State, linear: State, weights: State) -> list[tuple[State, State]]:
    n_numbers, n_ids, unsquash = (
        len(linear["numeric"]),
        linear["n_id_codes"],
        weights["linear.unsquash"],
    )
    # Each pair of columns had a weight for 0.2 * (log1p(the rows with that pair of levels) - 1).
    count_weights = 0.2 * weights["linear.tables.0.weight"][n_numbers:-1]
    constant = _table_arrays(weights, 0, slice(-1, None))
    constant["table.weight"] = constant["table.weight"] - count_weights.sum(0)
    terms: list[tuple[State, State]] = [({"kind": "constant"}, constant)]
    if n_numbers:
        arrays = {"unscaling": unsquash[:4], "mean": unsquash[4], "scale": 0.4 * (unsquash[1] > 0)}
        arrays |= _table_arrays(weights, 0, slice(n_numbers))
        terms.append(({"kind": "numbers", "features": linear["numeric"]}, arrays))
    if linear["categorical"]:
        spec = {
            "features": linear["categorical"],
            "first_code": -n_ids,
            "n_codes": linear["n_codes"],
        }
        terms.append(({"kind": "levels", **spec}, _table_arrays(weights, 1, slice(-1))))
    if linear["pairs"]:
        keys, arrays = weights["linear.pair_keys"], _table_arrays(weights, 2, slice(None))
        features = _features_of_codes(state, n_ids, linear["n_codes"])
        pairs = zip(
            *(features[codes] for codes in np.divmod(keys[1:].astype(np.int64), 2**26)), strict=True
        )
        numbers = {tuple(pair): number for number, pair in enumerate(linear["pairs"])}
        of_counts = count_weights[[0, *(numbers[pair] for pair in pairs)]] / 0.35
        arrays["table.weight"] = (
            arrays["table.weight"] + of_counts * np.log1p(weights["linear.pair_counts"])[:, None]
        )
        spec = {"pairs": linear["pairs"], "first_code": -n_ids, "n_keys": linear["n_pair_keys"]}
        terms.append(({"kind": "pairs", **spec}, arrays | {"keys": keys}))
    return terms


def _features_of_codes(state: State, n_ids: int, n_codes: int) -> np.ndarray:
    """Tell the feature of each code, counted from the lowest. Ids have codes from -1 downwards."""
    sizes = [len(values) + 1 for values in state["records"]["selection"]["id_values"]]
    ids = np.repeat(np.arange(len(sizes)) + state["network"]["n_features"] - len(sizes), sizes)
    features = np.append(ids[::-1], np.zeros(n_codes, int))
    for index, column in enumerate(state["encoder"]["columns"]):
        if "codes" in column:
            features[n_ids + np.array([column["unknown_code"], *column["codes"]])] = index
    return features
