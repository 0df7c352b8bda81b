import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sknumembed.layers import (
    BagEmbedding,
    LinearEmbedding,
    PeriodicEmbedding,
    PiecewiseLinearEmbedding,
    TokenEmbedding,
)

EDGES = [[-1.0, 0.0, 0.5, 2.0], [-0.5, 0.5], [-2.0, -1.0, -0.3, 0.0, 0.1, 1.0]]


def linear_column(layer, x, j):
    return x[..., None] * layer.weight[j]


def periodic_column(layer, x, j):
    angles = 2 * math.pi * x[..., None] * layer.frequencies[j]
    return torch.cat([angles.cos(), angles.sin()], -1) @ layer.weight[j].T + layer.bias[j]


def piecewise_column(layer, x, j):
    edges = torch.tensor(EDGES[j], dtype=x.dtype)
    ramps = ((x[..., None] - edges[:-1]) / edges.diff()).clamp(0, 1)
    return layer.weight[j, :, 0] + ramps @ layer.weight[j, :, 1 : len(edges)].T


NUMERIC = [
    (LinearEmbedding, 3, linear_column),
    (PeriodicEmbedding, 3, periodic_column),
    (PiecewiseLinearEmbedding, EDGES, piecewise_column),
]


@pytest.mark.parametrize("shape", [(), (7,), (2, 5)])
@pytest.mark.parametrize(("kind", "columns", "reference"), NUMERIC)
def test_outputs_and_gradients_match_a_per_column_reference(kind, columns, reference, shape):
    torch.manual_seed(0)
    layer = kind(columns, 4, dtype=torch.float64)
    x = (1.5 * torch.randn(*shape, 3, dtype=torch.float64)).requires_grad_()
    actual = layer(x)
    expected = torch.stack([reference(layer, x[..., j], j) for j in range(3)], dim=-2)
    torch.testing.assert_close(actual, expected)
    upstream, leaves = torch.randn_like(expected), [x, *layer.parameters()]
    torch.testing.assert_close(
        torch.autograd.grad(actual, leaves, upstream),
        torch.autograd.grad(expected, leaves, upstream),
    )


@pytest.mark.parametrize(("kind", "columns", "reference"), NUMERIC)
def test_wrong_width_is_refused_and_nan_stays_in_its_column(kind, columns, reference):
    layer = kind(columns, 4)
    with pytest.raises(ValueError, match=r"shape \(\*, 3\), got \(2, 1\)"):
        layer(torch.zeros(2, 1))
    is_nan = layer(torch.tensor([[0.0, math.nan, 0.0]])).isnan()[0]
    assert is_nan.tolist() == [[False] * 4, [True] * 4, [False] * 4]


@given(
    st.lists(st.sets(st.integers(-50, 50), min_size=2, max_size=40), min_size=1, max_size=3),
    st.sampled_from([2**-1, 2**-6]),
)
def test_locate_matches_numpy_interp(edge_sets, spacing):
    edges = [sorted(edge_set) for edge_set in edge_sets]
    x = np.arange(-52, 52, spacing)
    layer = PiecewiseLinearEmbedding(edges, 1, dtype=torch.float64)
    actual = layer.locate(torch.tensor(x)[:, None].expand(-1, len(edges)))
    np.testing.assert_allclose(actual.T, [np.interp(x, e, np.arange(len(e))) for e in edges])


@pytest.mark.parametrize("edges", [[1.0], [1.0, 1.0], [2.0, 1.0], [0.0, math.inf], [[0.0, 1.0]]])
def test_bad_edges_are_refused(edges):
    with pytest.raises(ValueError, match=r"bin_edges\[1\]"):
        PiecewiseLinearEmbedding([[0, 1], edges], 2)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("padding_idx", [None, 0, 3])
def test_token_embedding_matches_torch(sparse, padding_idx):
    torch.manual_seed(0)
    ours = TokenEmbedding(9, 5, padding_idx, sparse=sparse)
    reference = torch.nn.Embedding(9, 5, padding_idx, _weight=ours.weight.detach().clone())
    for _ in range(2):  # the second pass accumulates
        ids, upstream = torch.randint(7, (4, 6)), torch.randn(4, 6, 5)
        assert torch.equal(ours(ids), reference(ids))
        ours(ids).backward(upstream)
        reference(ids).backward(upstream)
    assert ours.weight.grad.is_sparse == sparse
    torch.testing.assert_close(ours.weight.grad.to_dense(), reference.weight.grad)
    assert not any(isinstance(module, torch.nn.Embedding) for module in ours.modules())


def test_token_embedding_initialisation():
    torch.manual_seed(0)
    uniform = TokenEmbedding(500, 20, padding_idx=2).weight.detach()
    assert 0.099 < uniform.abs().max() <= 0.1
    assert not uniform[2].any()
    assert TokenEmbedding(500, 20, init="normal").weight.std().item() == pytest.approx(1, abs=0.03)
    with pytest.raises(ValueError, match="init must be"):
        TokenEmbedding(5, 2, init="xavier")
    with pytest.raises(ValueError, match="embed_dim must be a positive integer, got 0"):
        TokenEmbedding(5, 0)


def test_token_embedding_refuses_bad_ids():
    layer = TokenEmbedding(5, 2)
    for bad in (-1, 5):
        with pytest.raises(IndexError, match=f"from 0 to 4, got {bad}"):
            layer(torch.tensor([1, bad]))
    with pytest.raises(TypeError, match="must be integers"):
        layer(torch.tensor([1.0]))


@pytest.mark.parametrize(("width", "share"), [(1, 1.0), (9, 0.1), (9, 1.0)])
def test_a_bag_and_its_gradient_equal_a_dense_product(width, share):
    torch.manual_seed(0)
    ids, weights, offsets = (
        torch.randint(20, (30,)),
        torch.rand(30),
        torch.tensor([0, 4, 4, 19, 30]),
    )
    dense = torch.zeros(5, 20)
    for entry, bag in enumerate(torch.bucketize(torch.arange(30), offsets, right=True) - 1):
        dense[bag, ids[entry]] += weights[entry]
    upstream = torch.randn(5, width) * (torch.rand(5, width) < share)
    layer = BagEmbedding(20, width)
    sums = layer(ids, offsets, weights)
    torch.testing.assert_close(sums, dense @ layer.weight)
    sums.backward(upstream)
    torch.testing.assert_close(layer.weight.grad, dense.T @ upstream)


def test_bags_as_rows_and_bad_bags():
    layer, ids = BagEmbedding(5, 2), torch.tensor([[1, 4], [0, 0]])
    torch.testing.assert_close(layer(ids), layer.weight[ids].sum(1))
    with pytest.raises(IndexError, match="from 0 to 4, got 5"):
        layer(ids + 1)
    with pytest.raises(ValueError, match="1-D with offsets"):
        layer(ids[0])
