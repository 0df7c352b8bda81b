"""A new kind of column needs one file and one entry in `KINDS`. This file is one, and its test."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from helpers import assert_adds_up, assert_onnx_agrees, assert_survives_saving, table_reg

from sknumembed.encoding import _kinds
from sknumembed.encoding._features import Feature, Role
from sknumembed.encoding._kind import Kind
from sknumembed.encoding._rules import CURRENT

COLOUR = re.compile("#[0-9a-f]{6}")


@dataclass
class Colour(Kind):
    """Reads a cell such as "#ff8000" as its red, green and blue."""

    stored_kinds = ("colour",)
    stored_fields = {"name": "name", "kind": "kind", "rules": "rules"}  # noqa: RUF012

    name: str | int
    kind: str = "colour"
    rules: int = CURRENT

    @classmethod
    def choose(cls, candidate):
        strings = candidate.strings
        return cls(candidate.column.name) if strings and all(map(COLOUR.match, strings)) else None

    def features(self, index):
        labels = "", "green", "blue"
        return [Feature(index, Role.NUMBER, number, label) for number, label in enumerate(labels)]

    def encode_features(self, column):
        rows, cells = column.factorized()
        return np.array([list(bytes.fromhex(cell[1:])) for cell in cells], float)[rows].T


RNG = np.random.default_rng(0)
CHANNELS = RNG.integers(256, size=(400, 3))
X = pd.DataFrame({"paint": [f"#{bytes(row.tolist()).hex()}" for row in CHANNELS]})
X["noise"] = RNG.normal(size=400)
Y = (CHANNELS[:, 0] - CHANNELS[:, 2]) / 100


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setattr(_kinds, "KINDS", [Colour, *_kinds.KINDS])


def test_without_the_kind_the_colours_are_not_learnt():
    with pytest.warns(UserWarning, match="identifier|categories"):
        assert table_reg().fit(X[:300], Y[:300]).score(X[300:], Y[300:]) < 0.1


@pytest.mark.usefixtures("registered")
def test_it_is_fitted_named_explained_saved_and_updated(tmp_path):
    model = table_reg().fit(X[:300], Y[:300])
    assert model.column_kinds_ == {"paint": "colour", "noise": "numeric"}
    assert model.score(X[300:], Y[300:]) > 0.9
    assert "paint_blue_value" in model.get_feature_names_out()
    assert np.abs(assert_adds_up(model, X[:20]).values).mean(0).argmax() == 0
    loaded = assert_survives_saving(model, X, tmp_path)
    assert loaded.partial_fit(X[:50], Y[:50]).score(X[300:], Y[300:]) > 0.9


@pytest.mark.slow
@pytest.mark.usefixtures("registered")
def test_it_is_exported(tmp_path):
    assert_onnx_agrees(table_reg(max_epochs=1).fit(X, Y), [X[:1], X[:50]], tmp_path)
