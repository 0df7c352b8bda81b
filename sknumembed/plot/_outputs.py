"""Names for a model's outputs and their units."""

from typing import Any

from sknumembed._targets.positives import Positives
from sknumembed._targets.quantiles import Quantiles


def output_names(estimator: Any) -> list[str]:
    target = estimator.target_
    if target.is_discrete:
        return [str(label) for label in target.classes[-target.n_outputs :]]
    if isinstance(target, Quantiles) and isinstance(target.levels, list):
        return [f"quantile {level:g}" for level in target.levels]
    return [f"target {i}" for i in range(target.width)] if target.width > 1 else [""]


def output_unit(estimator: Any, name: str | None) -> str:
    """Say what an explanation is measured in, for the output of that name or for any."""
    target = estimator.target_
    unit = "Log of the prediction" if isinstance(target, Positives) else "Prediction"
    if target.is_discrete:
        unit = "Log-odds" if target.n_outputs == 1 else "Logit"
    return f"{unit} for {name}" if name else unit
