"""Take the vectors of one column out of a model of a table."""

from dataclasses import replace

import numpy as np

from sknumembed._embeddings import recipe
from sknumembed._embeddings.cells import CellTokenEmbeddings, LevelEmbeddings, NumberEmbeddings
from sknumembed._embeddings.directions import embedding_size, first_layer_vectors
from sknumembed._embeddings.embeddings import Embeddings
from sknumembed._embeddings.levels import key_codes, level_vectors
from sknumembed._embeddings.tokens import stored_tokens
from sknumembed._tables import recipe as table_recipe
from sknumembed._tables.model import TableModel
from sknumembed.encoding._documents import Corpus
from sknumembed.encoding._encoded import EncodedTable
from sknumembed.encoding._features import TIMES, Role
from sknumembed.encoding._sources import SLOTS
from sknumembed.encoding._texts import Text


def column_embeddings(model: TableModel, index: int) -> Embeddings:
    column, levels_place = model.encoder.columns[index], model.encoder.levels_of(index)
    if column.text and model.encoder.features[index].role is Role.WHOLE_CELL:
        n_topics = sum(linear.width for linear in model.network.linears if not linear.solver)
        return _of_tokens(model, column.text, n_topics)
    place = model.selection.place_of(index if levels_place is None else levels_place)
    if place is None or not (size := embedding_size(model, place)):
        raise ValueError(f"Column {column.name!r} has no embedding: {_why_none(model, index)}.")
    if levels_place is not None:
        return _of_levels(model, levels_place)
    points = points_across(model, index)
    vectors = first_layer_vectors(model, model.with_one_column(index, points), size)
    return NumberEmbeddings(points, vectors, column)


def points_across(model: TableModel, index: int) -> np.ndarray:
    """Spread points over a numeric column's range, as evenly as the network sees them."""
    scaler, place = model.scaler, model.selection.place_of(index)
    if place is None or index == model.roles.offset or scaler.low[place] > scaler.high[place]:
        name = model.encoder.columns[index].name
        raise ValueError(f"Column {name!r} has no embedding: {_why_none(model, index)}.")
    ends = np.array([scaler.low[place], scaler.high[place]])
    center, spread = scaler.center[place], scaler.spread[place]
    low, high = np.arcsinh((ends - center) / spread)
    points = center + spread * np.sinh(np.linspace(low, high, recipe.N_POINTS))
    points[[0, -1]] = ends
    is_time = model.encoder.features[index].role in TIMES
    return np.unique(points.round(6) if is_time else points)  # times are keys in microseconds


def _why_none(model: TableModel, index: int) -> str:
    if index == model.roles.offset:
        return "it is the offset"
    if model.selection.place_of(index) is None:
        return "it is mostly zero, so only the linear path reads it"
    reasons = {
        Role.UNFILLED: "it had no values at fit",
        Role.PRESENCE: "its cells are vectors already",
    }
    return reasons.get(
        model.encoder.features[index].role,
        "it has only one or two values, the table has very many numbers, or embedding is None",
    )


def _of_levels(model: TableModel, place: int) -> Embeddings:
    column = model.encoder.categories[place]
    if set(column.levels) <= set(SLOTS):
        raise ValueError(
            f"Column {column.name!r} has no embedding: the model stores none of its levels. A "
            "level needs `min_frequency` rows, which with `groups` must be of different groups."
        )
    if not (codes := key_codes(model, place)):
        raise ValueError(
            f"Column {column.name!r} has no embedding: no level has enough rows. Among many "
            f"levels, each needs {table_recipe.MIN_EMBEDDED_ROWS}."
        )
    levels = dict(zip(column.codes, column.levels, strict=True))
    vectors = level_vectors(model, place, codes)
    return LevelEmbeddings([levels[code] for code in codes], vectors, column)


def _of_tokens(model: TableModel, text: Text, size: int) -> Embeddings:
    """Return the vectors of a column's tokens: each is that of a cell that holds only the token."""
    column = model.encoder.categories[text.column]
    tokens = list(stored_tokens(text.reader, f"Column {column.name!r}"))
    alone = text.reader.encode(Corpus([[token] for token in tokens], is_matrix=False))
    rows = model.with_one_column(text.column, [column.unknown_code] * len(tokens))
    owners, bags = model.selection.bag_owners(model.encoder), list(rows.bags)
    places = [place for place, owner in enumerate(owners) if owner == text.column]
    own = EncodedTable(rows.matrix, [text.bag(alone)], [alone.ids] * text.is_sequence)
    for place, bag in zip(places, own.all_bags(), strict=True):
        bags[place] = bag
    vectors = first_layer_vectors(model, replace(rows, bags=bags), size)
    return CellTokenEmbeddings(tokens, vectors, text.reader)
