"""The tables' default optimizer, against formulas and torch's own."""

import numpy as np
import pytest
import torch
from helpers import numbers, sequence_clf, table_clf
from hypothesis import given
from hypothesis import strategies as st
from skorch.callbacks import Freezer, LRScheduler

from sknumembed._training.optimizers import GroupOptimizer, orthogonalize
from sknumembed._training.parameters import OptimizerSettings


def by_svd(block):
    left, values, right = np.linalg.svd(block / np.linalg.norm(block), full_matrices=False)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return (left * values) @ right


@given(st.integers(1, 64), st.integers(1, 90), st.sampled_from([1e-6, 1.0, 1e6]))
def test_orthogonalize_equals_a_polynomial_of_the_singular_values(n_units, n_inputs, scale):
    x = np.random.default_rng(0).normal(size=(3, n_units, n_inputs))
    expected = np.stack([by_svd(member) for member in x]) * max(n_units, n_inputs) ** 0.5
    actual = orthogonalize(torch.tensor(x * scale, dtype=torch.float32))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(("n_units", "ends"), [(128, [64]), (65, [33]), (130, [44, 88])])
def test_many_units_are_orthogonalised_in_blocks(n_units, ends):
    x = np.random.default_rng(0).normal(size=(2, n_units, 100))
    expected = [np.vstack([by_svd(block) for block in np.split(member, ends)]) for member in x]
    np.testing.assert_allclose(orthogonalize(torch.tensor(x)), 10 * np.stack(expected), atol=1e-4)


def test_a_zero_gradient_gives_no_step():
    assert not orthogonalize(torch.zeros(2, 4, 5)).any()


@pytest.mark.parametrize("max_values", [1, 10**6])
def test_steps_equal_torchs_muon_for_each_member_and_adamw_for_the_rest(max_values, monkeypatch):
    monkeypatch.setattr("sknumembed._limits.MUON_VALUES", max_values)
    torch.manual_seed(0)
    weight, bias = torch.zeros(2, 6, 9), torch.ones(4)
    members, stock_bias = [member.clone() for member in weight], bias.clone()
    groups = [{"params": weight, "rule": "muon"}, {"params": bias}]
    optimizers = [
        GroupOptimizer(groups, OptimizerSettings("adamw", 0.1, 0.5)),
        torch.optim.AdamW([stock_bias], lr=0.1, betas=(0.9, 0.95), weight_decay=0.5),
        # Its steps have entries of 0.2 times the rate, where ours have 0.15.
        torch.optim.Muon(
            members, 0.075, 0.5 / 0.75, momentum=0.9, ns_steps=3, adjust_lr_fn="match_rms_adamw"
        ),
    ]
    for _ in range(8):
        weight.grad = torch.randn_like(weight)
        bias.grad = stock_bias.grad = torch.randn_like(bias)
        for member, gradient in zip(members, weight.grad, strict=True):
            member.grad = gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(bias, stock_bias)
    assert (weight - torch.stack(members)).norm() < 0.02 * weight.norm()  # torch's uses bfloat16


@pytest.mark.parametrize(
    ("params", "n_hidden"),
    [
        ({}, 2),
        ({"hidden_layer_sizes": ()}, 0),
        ({"backbone": "transformer"}, 8),
        ({"optimizer": "adamw"}, 0),
    ],
)
def test_only_hidden_layers_are_orthogonalised(params, n_hidden):
    clf = table_clf(**params).fit(*numbers())
    groups = [group for group in clf.net_.optimizer_.param_groups if group["rule"] == "muon"]
    assert len(groups) == n_hidden * len(clf.module_.networks)
    assert all(group["params"][0].shape[1] > 1 for group in groups)  # the output has one unit


def test_callbacks_reach_the_orthogonalised_layers():
    X, y = numbers()
    stop = LRScheduler("StepLR", step_size=1, gamma=0)
    for callback, frozen in (stop, [0, 1]), (Freezer("*layers.1.*"), [1]):
        fixed = {"callbacks": [callback], "lr_schedule": "constant", "early_stopping": False}
        short, long = (
            table_clf(max_epochs=n, **fixed).fit(X, y).module_.networks[0].layers for n in (1, 3)
        )
        assert [i for i in (0, 1) if torch.equal(short[i].weight, long[i].weight)] == frozen


def test_a_stream_keeps_its_momentum_from_chunk_to_chunk():
    X, y = numbers()
    clf = table_clf().partial_fit(X, y, classes=np.unique(y)).partial_fit(X, y)
    steps = clf.net_.optimizer_.state[clf.module_.networks[0].layers[-1].weight]["step"]
    assert steps * clf.module_.n_networks == sum(clf.net_.history[:, "train_batch_count"])


def test_sequences_refuse_it():
    with pytest.raises(ValueError, match="'optimizer' parameter .*'sgd'.* Got 'muon'"):
        sequence_clf(optimizer="muon").fit(["a", "b"], [0, 1])


@pytest.mark.parametrize("learning_rate", [1e6, 1e30])
def test_divergence_is_an_error(learning_rate):
    with pytest.raises(ValueError, match="Training diverged.*Lower learning_rate"):
        table_clf(learning_rate=learning_rate).fit(*numbers())
