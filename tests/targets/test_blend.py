"""The blend is a value, and any of its paths may have a cap."""

import numpy as np
import pytest
import torch
from helpers import numbers, table_reg

from sknumembed._targets.blend import Blend
from sknumembed._targets.calibration import fit_blend


@pytest.mark.parametrize("order", ["abc", "cab", "bca"])
@pytest.mark.parametrize(
    ("caps", "expected"),
    [
        ({}, {"a": 0.6, "b": 0.3, "c": 0.1}),
        ({"a": 0.7, "b": 0.4}, {"a": 0.6, "b": 0.3, "c": 0.1}),
        ({"a": 0.2, "b": 0.25}, {"a": 0.2, "b": 0.25}),
        ({"a": 0.2, "b": 0.4}, {"a": 0.2, "b": 0.4}),  # b passes its cap only once a is held
    ],
)
def test_each_cap_holds_wherever_its_path_stands(order, caps, expected):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(5000, 1))
    paths = {name: torch.tensor(shared + 0.3 * rng.normal(size=(5000, 1))) for name in "abc"}
    y = (
        0.6 * paths["a"]
        + 0.3 * paths["b"]
        + 0.1 * paths["c"]
        + torch.tensor(rng.normal(0, 0.1, (5000, 1)))
    )
    target = table_reg(max_epochs=1).fit(*numbers(20)).target_
    prior = Blend.of(dict.fromkeys(order, 1 / 3), 1)
    stacked = torch.stack([paths[name] for name in order], 1)
    blend = fit_blend(target, stacked, y, torch.ones(5000), prior.offsets, prior, caps=caps)
    assert {name: float(blend.weight_of(name)) for name in expected} == pytest.approx(
        expected, abs=0.02
    )
    assert blend.total_weight == pytest.approx(1, abs=0.05)


def test_a_new_share_keeps_the_total_the_ratios_and_the_old_blend():
    blend = Blend.of({"a": 0.2, "b": 1.0, "c": 0.8}, 1)
    np.testing.assert_allclose(blend.with_share("b", 0.25).weights, [0.3, 0.5, 1.2])
    np.testing.assert_array_equal(blend.weights, [0.2, 1.0, 0.8])
