"""The unlike networks that each effort trains. They err differently, so their mix gains."""

from dataclasses import replace

from sknumembed._tables import recipe
from sknumembed._tables.parameters import TableParameters
from sknumembed._training.network import Spec
from sknumembed._training.parameters import AutoParams


def variants(params: TableParameters) -> list[recipe.Variant]:
    """List the networks to train. Those that explicit parameters make alike are trained once."""
    found: dict[tuple, recipe.Variant] = {}
    for variant in recipe.VARIANTS[params.effort]:
        own = under(params, variant)
        waves = own.frequency_scale if own.embedding == "periodic" else None
        found.setdefault((own.embedding, own.optimizer, waves, own.kind), variant)
    return list(found.values())


def under(params: TableParameters, variant: recipe.Variant) -> recipe.Variant:
    """Let the explicit parameters replace the variant's values."""
    names = "embedding", "embed_dim", "frequency_scale", "dropout", "optimizer"
    given = {name: getattr(params, name) for name in names}
    explicit = {name: value for name, value in given.items() if value != "auto"}
    if params.backbone == "transformer":
        explicit.setdefault("embed_dim", recipe.TOKEN_SIZE)
    if params.max_epochs != "auto":
        explicit["length"] = 1
    return replace(variant, **explicit)


def training_spec(params: TableParameters, variant: recipe.Variant, auto: AutoParams) -> Spec:
    """Say how a network is trained, with factors on the first network's rate and decay."""
    own = under(params, variant)
    rate = recipe.LEARNING_RATES[own.optimizer] / auto["learning_rate"]
    return {
        "optimizer": own.optimizer,
        "rate": rate * own.rate if params.learning_rate == "auto" else 1.0,
        "decay": own.decay if params.weight_decay == "auto" else 1.0,
        "length": own.length,
    }
