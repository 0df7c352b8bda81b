"""Among very many numbers, the few that matter get the embeddings."""

import numpy as np
from helpers import table_reg

from sknumembed._tables import recipe


def test_the_columns_that_tell_of_the_target_are_embedded(monkeypatch):
    monkeypatch.setattr(recipe, "EMBEDDED_COLUMNS", 3)
    X = np.random.default_rng(0).normal(size=(600, 40))
    y = (X[:, 35] > 0.5) + np.abs(X[:, 20]) + np.sin(3 * X[:, 7])
    names = table_reg(max_epochs=1).fit(X, y).get_feature_names_out()
    assert [name for name in names if "embed0" in name] == ["x7_embed0", "x20_embed0", "x35_embed0"]
    assert sum("value" in name for name in names) == 40
