"""An encoder of an earlier version reads input as it always did."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
from encoders import learn_texts, learn_tokens

from sknumembed._schema import migrate
from sknumembed.encoding import SequenceEncoder, TableEncoder
from sknumembed.encoding._containers import Table
from sknumembed.encoding._documents import Corpus


def quantity(name, kind):
    return {
        "name": name,
        "kind": kind,
        "decimal": None,
        "unit": "",
        "day_first": None,
        "missing_marks": [],
    }


TABLE = {
    "columns": [
        {
            "name": "c",
            "kind": "categorical",
            "unknown_code": 0,
            "levels": ["-", "2020Q1", "İzmir"],
            "codes": [1, 2, 3],
        },
        quantity("flag", "boolean"),
        quantity("late", "empty"),
    ],
    "n_codes": 4,
}
SEQUENCE = {
    "analyzer": "word",
    "lowercase": True,
    "max_length": 9,
    "padding_idx": 0,
    "nested_text": True,
    "kind": "text",
    "vocabulary": ["iyi", "straße", "a", "ស្រ", "a a"],
    "ngrams": None,
}


def stored_again(encoder):
    state = json.loads(json.dumps(encoder.to_dict()))
    assert state["version"] == 6
    return type(encoder).from_dict(state)


def test_a_table_keeps_its_rules_through_training_and_saving():
    encoder = TableEncoder.from_dict(TABLE)
    chunk = pd.DataFrame({"c": pd.Categorical(["-"], ["-", "x"], True), "flag": 1, "late": 2.5})
    encoder.extend(Table.read(chunk))
    cells = [None, pd.Period("2020Q1"), "izmir", "İz\u200dmir", "x"]
    X = pd.DataFrame({"c": cells, "flag": 1, "late": 3})
    for version_1 in encoder, stored_again(encoder):
        assert version_1.transform(X).tolist() == [[code, 1, 3] for code in (1, 2, 0, 0, 0)]
        with pytest.warns(UserWarning, match="only true and false"):
            assert version_1.transform(X.assign(flag=2))[0, 1] == 2
        with pytest.raises(ValueError, match="Column 'late' holds 'NA'"):
            version_1.transform(X.assign(late="NA"))


def test_text_keeps_its_rules_through_training_and_saving():
    encoder = SequenceEncoder.from_dict(SEQUENCE)
    learn_tokens(encoder, Corpus.read(["Maße"]))
    for version_1 in encoder, stored_again(encoder):
        ids = version_1.transform(["İyi Straße STRASSE a\u200ba ស្រ maße"])["token_ids"]
        assert ids.tolist() == [[1, 3, 1, 4, 4, 5, 7]]
        assert version_1.transform([["a a"], ["a", "a"]])["token_ids"].tolist() == [[6, 0], [4, 4]]


SEQUENCE_2 = SEQUENCE | {"version": 2, "rules": 2, "pretrained": None}
TABLE_2 = {
    "version": 2,
    "columns": [quantity(name, "datetime") | {"layouts": [], "rules": 2} for name in (0, 1)],
    "n_codes": 0,
    "calendars": [
        {"column": 0, "zone": "Africa/Ceuta", "parts": ["hour", "yearday"]},
        {"column": 1, "zone": None, "parts": ["hour"]},
    ],
    "texts": [],
}


def test_version_2_keeps_its_zones_and_parts_and_gains_no_gaps():
    encoder, X = TableEncoder.from_dict(TABLE_2), [["2024-02-01T09:00+05:00"] * 2]
    for version_2 in encoder, stored_again(encoder):
        assert version_2.transform(X)[0, 2:].tolist() == [5, 31, 4]


def test_version_2_cuts_on_the_right_and_drops_padding():
    state = SEQUENCE_2 | {"kind": "ids", "vocabulary": [7, 8], "max_length": 2}
    encoder = stored_again(SequenceEncoder.from_dict(state))
    with pytest.warns(UserWarning, match="holds 0 between other ids"):
        assert encoder.transform([[7, 0, 8, 9]])["token_ids"].tolist() == [[2, 3]]


def test_version_2_gives_whole_documents_to_a_pretrained_encoder(monkeypatch):
    state = SEQUENCE_2 | {"max_length": 1, "pretrained": {"name": "a/b", "probe": [1.0]}}
    encoder = stored_again(SequenceEncoder.from_dict(state))
    assert not encoder.pretrained.as_float32
    monkeypatch.setattr(encoder.pretrained, "encode", lambda texts, verbose: np.array(texts))
    assert encoder.transform(["a b c"])["vectors"].tolist() == ["a b c"]


SEQUENCE_3 = SEQUENCE_2 | {"version": 3, "rules": 3, "truncation_side": "right"}
TAGS_3 = {"lowercase": False, "max_length": 2000, "nested_text": False, "vocabulary": ["a", "b"]}
LEVELS_3 = {"unknown_code": 0, "levels": [None], "codes": [1], "forms": [], "order": []}
TABLE_3 = {
    "version": 3,
    "columns": [LEVELS_3 | {"name": "c", "kind": "tokens", "is_open": True, "rules": 3}],
    "n_codes": 2,
    "calendars": [],
    "texts": [
        {"column": 0, "delimiter": "|", "is_sequence": False, "vector": None}
        | {"reader": SEQUENCE_3 | TAGS_3}
    ],
    "gaps": [],
    "pretrained": None,
}


def test_version_3_splits_only_at_its_delimiter_and_keeps_the_first_tokens():
    encoder = TableEncoder.from_dict(TABLE_3)
    learn_texts(encoder, Table.read([{"c": "a"}]))
    X = [{"c": cell} for cell in ("['a'|'b']", '["a", "b"]', [], ["a"] * 2000 + ["b"])]
    expected = [[0, 2, 1, 3, 1], [0] * 5, [0] * 5, [0, 2, 2000, 0, 0], [1, 0, 0, 0, 0]]
    for version_3 in encoder, stored_again(encoder):
        assert version_3.transform([*X, {}]).tolist() == expected


def test_version_3_reads_a_printed_list_as_text():
    encoder = stored_again(SequenceEncoder.from_dict(SEQUENCE_3 | {"nested_text": False}))
    assert encoder.transform(['["a"]'])["token_ids"].tolist() == [[1, 1, 4, 1, 1]]


def test_version_4_reads_no_new_spelling_and_goes_on_where_version_5_refuses():
    kinds = {"share": "numeric", "size": "numeric", "at": "datetime"}
    columns = [quantity(*pair) | {"layouts": [], "rules": 4} for pair in kinds.items()]
    columns[0] |= {"decimal": ".", "unit": "%"}
    calendars = [{"column": 2, "zone": "Asia/Tokyo", "parts": ["hour"]}]
    state = {"version": 4, "columns": columns, "calendars": calendars, "had_missing": []}
    encoder = stored_again(TableEncoder.from_dict(TABLE_3 | state | {"texts": [], "n_codes": 0}))
    with pytest.warns(UserWarning, match="percentages|time zone"):
        assert encoder.transform([[12, 1, "1970-01-01"]]).tolist() == [[12, 1, 0, 9]]
    for row in ["1%", "<5", None], ["1%", "#DIV/0!", None], ["1%", 1, 20240320]:
        with pytest.raises(ValueError, match="in row 20"):
            encoder.transform([["1%", 1, "1970-01-01T00:00Z"]] * 20 + [row])


@pytest.mark.parametrize("state", [TABLE, SEQUENCE, TABLE_2, SEQUENCE_2, TABLE_3, SEQUENCE_3])
def test_migration_is_pure_and_done_once(state):
    before = copy.deepcopy(state)
    migrated = migrate(state)
    assert state == before
    assert migrate(migrated) == migrated


@pytest.mark.parametrize(("encoder", "state"), [(TableEncoder, TABLE), (SequenceEncoder, SEQUENCE)])
@pytest.mark.parametrize(("version", "message"), [(7, "newer .* 7.*Upgrade"), ("2", "not valid")])
def test_other_versions_are_refused(encoder, state, version, message):
    with pytest.raises(ValueError, match=message):
        encoder.from_dict(state | {"version": version})
