"""The stored names of what lies behind the encoder, laid out as in `_schema.py`.

An ensemble is stored as its config and its `state_dict`. So the fields of the configs, the kinds of
blocks and terms, and the names of their weights are stored names too.
"""


def same(names: str) -> dict[str, str]:
    """List stored names whose attributes are spelt alike. Rename one with `| {stored: new}`."""
    return {name: name for name in names.split()}


ESTIMATOR = same("feature_names_in_ n_features_in_ _sklearn_output_config")
FITTED = {"auto_params_": "auto", "best_epochs_": "best_epochs", "weight_scale_": "weight_scale"}
PROGRESS = {"rows_seen": "rows_seen_", "stream_steps": "stream_steps_"}
HOLDOUT = same("seed is_grouped bounds")

NUMBERS = same("center spread is_vector limits")
TARGETS = {
    "classes": same("classes weights"),
    "labels": same("classes dtype"),
    "numbers": NUMBERS,
    "quantiles": NUMBERS | same("levels factor widening"),
    "positives": NUMBERS | same("power"),
}

SCALER = same("scaled center spread gain offset low high")
SELECTION = same("kept cell_scales id_columns id_values id_reach ranked_columns ranks")
ROLES = same("signs offset time series")
BASELINE = same("link slopes end means sizes units middle trend_share lead_share memory")
BASELINE |= same("keys own_slopes leads last_times")
BASELINE |= same("powers reach jumps jump_times levels scales last_spikes")
SUMMARY = same("quantiles cell_sizes n_rows")
