"""Decide what the columns of a new model hold, or extend those of an earlier one."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from sknumembed._tables.model import Columns
from sknumembed._tables.parameters import TableParameters
from sknumembed._tables.roles import Roles
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._containers import Table


def choose_columns(params: TableParameters, data: Table, is_stream: bool = False) -> Columns:
    """Decide what each column is. With `is_stream`, these are only a stream's first rows."""
    encoder = new_encoder(params, data, is_stream, params.categorical_features)
    roles = Roles.read(params, encoder)
    # A column with a role gives its number alone: a level beside it could undo a constraint.
    quantities = {index for index in roles.columns if index not in encoder.categories}
    if any(encoder.columns[index].categories() for index in quantities):
        encoder = new_encoder(params, data, is_stream, params.categorical_features, quantities)
    return Columns(encoder, roles, None)


def new_encoder(
    params: TableParameters,
    data: Table,
    is_stream: bool,
    categorical: Any,
    quantities: Collection[int] = (),
) -> TableEncoder:
    """`categorical` stands for the parameter, and the `quantities` are never read as levels."""
    choices = categorical, params.text_features, params.calendar_features, is_stream
    return TableEncoder.from_table(
        data, *choices, sequence_features=params.sequence_features, quantities=quantities
    )


def extend_columns(known: Columns, params: TableParameters, data: Table) -> Columns:
    """Add the levels that are new in `data`, and leave `known` as it is."""
    encoder = known.encoder.copy()
    encoder.extend(data)
    check_same_roles(known.roles, params, encoder)
    return Columns(encoder, known.roles, known.baseline)


def check_same_roles(known: Roles, params: TableParameters, encoder: TableEncoder) -> None:
    if Roles.read(params, encoder) != replace(known, series=[]):
        raise ValueError(
            "monotonic_cst, offset_feature and time_feature cannot change while a model is "
            "trained on. Fit afresh."
        )
