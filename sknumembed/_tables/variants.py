"""The networks that a fit trains: the recipe's variants, under the user's parameters."""

from dataclasses import fields, replace

import numpy as np

from sknumembed._tables import recipe
from sknumembed._tables.parameters import TableParameters
from sknumembed._training.network import Spec
from sknumembed._training.parameters import AutoParams


def variants(params: TableParameters, n_rows: int, n_outputs: int) -> list[recipe.Variant]:
    """List the networks to train. Those that explicit parameters make alike are trained once."""
    found: dict[recipe.Variant, recipe.Variant] = {}
    for variant in recipe.variants(params.effort, n_rows, n_outputs):
        own = under(params, variant)
        waves = own.frequency_scale if own.embedding == "periodic" else 0
        found.setdefault(replace(own, frequency_scale=waves), variant)
    return list(found.values())


def under(params: TableParameters, variant: recipe.Variant) -> recipe.Variant:
    """Let the explicit parameters replace the variant's values."""
    given = {field.name: getattr(params, field.name, "auto") for field in fields(variant)}
    explicit: Spec = {n: v for n, v in given.items() if not (isinstance(v, str) and v == "auto")}
    if "hidden_layer_sizes" in explicit:
        explicit["hidden_layer_sizes"] = tuple(np.atleast_1d(params.hidden_layer_sizes).tolist())
    if params.backbone == "transformer":
        explicit.setdefault("embed_dim", recipe.TOKEN_SIZE)
    return replace(variant, **explicit)


def training_spec(params: TableParameters, variant: recipe.Variant, auto: AutoParams) -> Spec:
    """Say how a network is trained, with a factor on the first network's learning rate."""
    own = under(params, variant)
    rate = recipe.LEARNING_RATES[own.optimizer] / auto["learning_rate"]
    return {
        "optimizer": own.optimizer,
        "rate": rate if params.learning_rate == "auto" else 1.0,
    }
