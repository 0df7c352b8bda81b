"""Stored names on the left, attributes on the right. `SPECIFICATION.md` describes the format.

To rename an attribute, change only the right side. Any change on the left needs a new format
version, and a step in `encoder_migrations.py`.
"""

from collections.abc import Mapping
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
    "skips_text": "skips_text",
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
    "rules": "rules",
}
SEQUENCE_ENCODER = {
    "analyzer": "analyzer",
    "lowercase": "lowercase",
    "max_length": "max_length",
    "truncation_side": "truncation_side",
    "padding_idx": "padding_idx",
    "nested_text": "nested_text",
    "delimiter": "delimiter",
    "kind": "kind",
    "rules": "rules",
}
CALENDAR = {"column": "column", "zone": "zone", "parts": "parts"}
VECTOR = {"name": "name", "kind": "kind", "center": "center", "scale": "scale", "rules": "rules"}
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


def write(record: object, fields: Fields) -> dict[str, Any]:
    return {stored: getattr(record, attribute) for stored, attribute in fields.items()}


def read(state: Mapping[str, Any], fields: Fields) -> dict[str, Any]:
    """Return the keyword arguments that rebuild a record."""
    return {attribute: state[stored] for stored, attribute in fields.items()}
