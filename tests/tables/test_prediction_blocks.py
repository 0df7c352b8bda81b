"""A prediction is computed in blocks, and by shorter routes than training takes."""

import numpy as np
import torch
from helpers import frame, table_clf
from scipy.spatial.distance import cdist

from sknumembed import _limits
from sknumembed.layers import KernelEmbedding
from sknumembed.layers._kernel import weighted_similarities


def test_weighted_similarities_match_the_formula():
    generator = torch.Generator().manual_seed(0)
    layer = KernelEmbedding(4, 9, generator=generator, dtype=torch.float64).requires_grad_(False)
    layer.smoothness.fill_(1)
    x = torch.cat([torch.randn(20, 4, generator=generator).double(), layer.landmarks[:2]])
    weights = torch.randn(9, 3, generator=generator).double()
    distances = np.sqrt(cdist(x / 2, layer.landmarks / 2, "sqeuclidean") + 1e-3)
    expected = (1 + distances / (1 + np.exp(-1))) * np.exp(-distances) @ weights.numpy()
    np.testing.assert_allclose(weighted_similarities(layer, x, weights, 5), expected, atol=1e-12)
    np.testing.assert_allclose(layer(x) @ weights, expected, atol=1e-12)


def test_the_size_of_the_blocks_leaves_no_trace(monkeypatch):
    X, y = frame(150)
    model = table_clf(n_landmarks=16, max_epochs=1).fit(X, y)
    expected = model.predict_proba(X)
    monkeypatch.setattr(_limits, "CACHED_VALUES", 1)
    monkeypatch.setattr(_limits, "KERNEL_BLOCK", 100)
    np.testing.assert_allclose(model.predict_proba(X), expected, rtol=0, atol=1e-7)
