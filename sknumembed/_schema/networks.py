"""The stored names of what lies behind the encoder, laid out as in `fields.py`."""

import re

from sknumembed._schema.fields import Fields


def same(names: str) -> dict[str, str]:
    """List stored names whose attributes are spelt alike. Rename one with `| {stored: new}`."""
    return {name: name for name in names.split()}


ESTIMATOR = same("feature_names_in_ n_features_in_ _sklearn_output_config")
FITTED = {"auto_params_": "auto", "best_epochs_": "best_epochs", "weight_scale_": "weight_scale"}
HOLDOUT = same("seed is_grouped bounds")
NUMBERS = same("center spread is_vector")
TARGETS = {
    "classes": same("classes weights"),
    "labels": same("classes dtype"),
    "numbers": NUMBERS,
    "quantiles": NUMBERS | same("levels factor"),
    "positives": NUMBERS | same("power"),
}
SCALER = same("scaled center spread gain offset low high")
TABLE = same(
    "backbone hidden_layer_sizes activation dropout n_members n_outputs n_features n_recalled"
)
WIDE = same("kept cell_scales id_columns id_values")
SUMMARY = same("quantiles cell_sizes n_rows")
LINEAR = same(
    "n_targets n_scores n_topics numeric categorical pairs has_many_levels n_id_codes "
    "n_codes n_pair_keys "
    "bag_sizes"
)
COLUMNS = same(
    "embedding embed_dim frequency_scale direct bounded embedded bin_edges flagged categorical "
    "unknown_codes n_codes level_counts embedded_codes derived"
)
SEQUENCE = same(
    "embed_dim hidden_size n_layers bidirectional pooling n_outputs vocab_size n_ngrams dropout "
    "token_dropout vector_size"
)
# Keys of the `state_dict`. A star stands for a layer's number.
WEIGHTS = same(
    "mix offsets head.weight head.bias layers.*.weight layers.*.bias columns.categories.weight "
    "columns.numeric.weight columns.numeric.bias columns.numeric.frequencies "
    "columns.numeric.edges columns.numeric.step_scale columns.numeric.edge_share "
    "token_bias value_vectors missing_vectors blocks.*.attend.weight blocks.*.attend.bias "
    "blocks.*.merge.weight blocks.*.merge.bias blocks.*.widen.weight blocks.*.widen.bias "
    "blocks.*.narrow.weight blocks.*.narrow.bias embedding.weight layers.*.*.weight_ih_l0 "
    "layers.*.*.weight_hh_l0 layers.*.*.bias_ih_l0 layers.*.*.bias_hh_l0 "
    "recall.projections recall.keys recall.answers target_sums derived_vectors "
    "linear.tables.*.weight linear.unsquash linear.target_map linear.standard linear.precision "
    "linear.pair_keys linear.pair_counts linear_head.weight linear_head.bias"
) | {
    "ngram_table.weight": "quick.ngram_table.weight",
    "ngram_bias": "quick.ngram_bias",
    "vector_center": "quick.vector_center",
    "vector_layers.*.weight": "quick.vector_layers.*.weight",
    "vector_layers.*.bias": "quick.vector_layers.*.bias",
    "vector_scale": "quick.vector_scale",
}


def rename(key: str, names: Fields) -> str:
    """Translate a key of a `state_dict`, keeping its layer numbers."""
    number = r"(?<=\.)\d+(?=\.)"
    return names[re.sub(number, "*", key)].replace("*", "{}").format(*re.findall(number, key))
