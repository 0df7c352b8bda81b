"""The vectors of a column's levels, which `get_embeddings` and `transform` both hand out."""

import numpy as np

from sknumembed._embeddings.directions import embedding_size, first_layer_vectors
from sknumembed._paths.factors.path import FactorPath
from sknumembed._paths.network.configs import CodesConfig
from sknumembed._tables.model import TableModel
from sknumembed.encoding._sources import SLOTS


def factorisation_of(model: TableModel, place: int) -> FactorPath | None:
    """Return the path that has vectors for this feature, if one does."""
    path = model.network.solved_feature_paths().get("factors")
    if isinstance(path, FactorPath) and place in path.config.factored and path.has_vectors:
        return path
    return None


def key_codes(model: TableModel, encoded_place: int) -> list[int]:
    """List the codes of the levels that have enough rows for a vector, the commonest first."""
    column = model.encoder.categories[encoded_place]
    embedded = set(column.codes)
    if encoded_place not in model.selection.ranked_columns:  # those are embedded by their order
        blocks = model.network.config.networks[0].blocks.values()
        of_codes = (block for block in blocks if isinstance(block, CodesConfig))
        embedded = {code for block in of_codes for code in block.embedded_codes}
    pairs, slots = zip(column.codes, column.levels, strict=True), set(SLOTS)
    codes = [code for code, level in pairs if code in embedded and level not in slots]
    return sorted(codes, key=lambda code: -model.level_counts[code])


def level_vectors(model: TableModel, encoded_place: int, codes: list[int]) -> np.ndarray:
    """Return the vectors of these codes of one of the encoder's features."""
    place = model.selection.place_of(encoded_place)
    assert place is not None
    if factors := factorisation_of(model, place):
        return factors.vectors[codes].double().numpy()
    keys = key_codes(model, encoded_place)
    places = {code: row for row, code in enumerate(dict.fromkeys([*keys, *codes]))}
    rows = model.with_one_column(encoded_place, list(places))
    vectors = first_layer_vectors(model, rows, embedding_size(model, place), len(keys))
    return vectors[[places[code] for code in codes]]
