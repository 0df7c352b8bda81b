"""Stored names on the left, attributes on the right. `SPECIFICATION.md` describes the format.

To rename an attribute, change only the right side. Any change on the left needs a new format
version, and a step in `migrate`.
"""

from collections.abc import Callable, Mapping
from typing import Any

Fields = Mapping[str, str]

QUANTITY = {
    "name": "name",
    "kind": "kind",
    "decimal": "decimal",
    "unit": "unit",
    "day_first": "day_first",
    "missing_marks": "missing_marks",
    "layouts": "layouts",
    "skips_text": "takes_remarks",
    "factors": "factors",
    "rules": "rules",
}
CATEGORIES = {
    "name": "name",
    "kind": "kind",
    "unknown_code": "unknown_code",
    "levels": "levels",
    "codes": "codes",
    "forms": "forms",
    "is_open": "is_open",
    "order": "order",
    "is_numbered": "is_numbered",
    "are_numbers": "are_numbers",
    "rules": "rules",
}
ID_LEVELS = CATEGORIES | {"column": "column"}
WORDING = CATEGORIES | {"is_whole": "is_whole"}
SEQUENCE_ENCODER = {
    "analyzer": "analyzer",
    "lowercase": "lowercase",
    "max_length": "max_length",
    "truncation_side": "truncation_side",
    "padding_idx": "padding_idx",
    "nested_text": "nested_text",
    "respells_lists": "respells_lists",
    "delimiter": "delimiter",
    "kind": "kind",
    "rules": "rules",
}
CALENDAR = {"column": "column", "zone": "zone", "parts": "parts"}
VECTOR_SCALE = {"center": "center", "scale": "scale"}
VECTOR = {"name": "name", "kind": "kind", "rules": "rules", **VECTOR_SCALE}
TEXT = {"column": "column", "delimiter": "delimiter", "is_sequence": "is_sequence"}
PRETRAINED = {
    "name": "name",
    "probe": "probe",
    "parameter": "parameter",
    "is_folder": "is_folder",
    "revision": "revision",
    "max_seq_length": "max_seq_length",
    "as_float32": "as_float32",
    "truncation_side": "truncation_side",
}
State = dict[str, Any]

VERSION = 6


def write(record: object, fields: Fields) -> dict[str, Any]:
    return {stored: getattr(record, attribute) for stored, attribute in fields.items()}


def read(state: Mapping[str, Any], fields: Fields) -> dict[str, Any]:
    """Return the keyword arguments that rebuild a record."""
    return {attribute: state[stored] for stored, attribute in fields.items()}


def migrate(state: State) -> State:
    """Return a table's or a sequence's encoder as `VERSION` stores it."""
    version = state.get("version", 1)
    if type(version) is not int or version < 1:
        raise ValueError(f"The encoder's format version, {version!r:.40}, is not valid.")
    if version > VERSION:
        raise ValueError(
            f"The encoder has the newer format version {version}, and this release reads up to "
            f"version {VERSION}. Upgrade sknumembed."
        )
    for old in range(version, VERSION):
        state = _STEPS[old](state) | {"version": old + 1}
    return state


def _from_version_1(state: State) -> State:
    """Pin the rules for reading input, and leave empty what version 1 did not record."""
    if "columns" not in state:
        if ngrams := state["ngrams"]:
            pieces = [4] if ngrams["use_pieces"] else []
            ngrams = ngrams | {"piece_lengths": pieces, "gaps": [], "length_scale": []}
        return state | {"rules": 1, "pretrained": None, "ngrams": ngrams}
    columns = [_column_from_version_1(column) for column in state["columns"]]
    return state | {"columns": columns, "calendars": [], "texts": []}


def _column_from_version_1(column: State) -> State:
    if column["kind"] == "categorical":
        return column | {"rules": 1, "forms": [], "is_open": True, "order": []}
    return column | {"rules": 1, "layouts": []}


def _from_version_2(state: State) -> State:
    """Leave off what version 3 adds. The readers of a table's texts have their own version."""
    if "columns" in state:
        added = {"delimiter": None, "is_sequence": False, "vector": None}
        texts = [text | added for text in state["texts"]]
        return state | {"texts": texts, "gaps": [], "pretrained": None}
    state = state | {"ngrams": state["ngrams"] and state["ngrams"] | {"masks_digits": False}}
    if pretrained := state["pretrained"]:
        pretrained = pretrained | {
            "parameter": pretrained["name"],
            "is_folder": False,
            "revision": None,
            "max_seq_length": None,
            "as_float32": False,  # the probe's vector was made at the weights' own precision
            "truncation_side": "right",
        }
    return state | {"truncation_side": "right", "pretrained": pretrained}


def _from_version_3(state: State) -> State:
    """Leave unknown which columns had missing values, and read every string document as text."""
    return state | ({"had_missing": None} if "columns" in state else {"delimiter": None})


def _from_version_4(state: State) -> State:
    """Among quantities, only the odd cells that fit saw are missing. It has listed them.

    The graph of version 4 takes every series as a code.
    """
    if "columns" not in state:
        return state
    added = {"skips_text": False, "is_numbered": False}
    return state | {"columns": [column | added for column in state["columns"]]}


def _from_version_5(state: State) -> State:
    """No number is a level too, and the levels of every column are handed out as strings."""
    if "columns" not in state:
        return state | {"respells_lists": True}
    columns = [column | {"are_numbers": False, "factors": {}} for column in state["columns"]]
    return state | {"columns": columns, "ids": [], "wordings": []}


_STEPS: dict[int, Callable[[State], State]] = {
    1: _from_version_1,
    2: _from_version_2,
    3: _from_version_3,
    4: _from_version_4,
    5: _from_version_5,
}
