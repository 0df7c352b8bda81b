"""Our own formulas against independent ones."""

import math

import numpy as np
import pytest
import torch
from helpers import sequence_clf
from sklearn.feature_extraction.text import TfidfVectorizer
from sknumembed._targets.losses import hinge_loss
from torch.nn import functional

from sknumembed._tables.network import _attention
from sknumembed._training.schedules import Schedule


@pytest.mark.parametrize(("dim", "n_heads"), [(6, 2), (5, 1)])
@pytest.mark.parametrize("kept", [slice(None), slice(1)])
def test_attention_equals_torchs(dim, n_heads, kept):
    projected = torch.randn(2, 3 * dim, 7, 4, generator=torch.Generator().manual_seed(0))
    actual = _attention(projected, kept).unflatten(2, (7, -1))
    for member, ours in zip(projected, actual, strict=True):
        parts = [p.permute(1, 2, 0).unflatten(2, (n_heads, -1)) for p in member.chunk(3)]
        expected = functional.scaled_dot_product_attention(*(p.transpose(1, 2) for p in parts))
        torch.testing.assert_close(
            ours.permute(1, 2, 0), expected.transpose(1, 2).flatten(2)[:, kept]
        )


@pytest.mark.parametrize("n_outputs", [1, 4])
def test_hinge_loss_is_half_the_modified_huber_loss(n_outputs):
    rng = np.random.default_rng(0)
    scores, labels = 2 * rng.normal(size=(50, n_outputs)), rng.integers(max(2, n_outputs), size=50)
    margins = scores * (2 * np.eye(max(2, n_outputs))[labels][:, -n_outputs:] - 1)
    expected = np.where(margins >= -1, np.maximum(0, 1 - margins) ** 2, -4 * margins).sum(1) / 2
    np.testing.assert_allclose(hinge_loss(torch.tensor(scores), torch.tensor(labels)), expected)


def factors(name, n_steps):
    schedule = Schedule(name, n_steps)
    return np.array([schedule.advance() for _ in range(200)])


def test_cosine_schedule_equals_torchs_at_the_middle_of_each_step():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    stock, rates = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 400), []
    for _ in range(400):
        optimizer.step()
        stock.step()
        rates += stock.get_last_lr()
    warm_up = np.interp(np.arange(200) + 0.5, [0, 10], [0, 1])
    np.testing.assert_allclose(factors("cosine", 200), warm_up * rates[::2], atol=1e-9)
    assert (factors("constant", 200) == 1).all()


def test_a_stream_warms_up_and_has_half_its_rate_after_100_steps():
    stream = factors("cosine", None)
    assert (stream.argmax(), stream[99], stream[199]) == pytest.approx((9, 0.5, 7**-0.5))


def test_ngram_weights_are_idf_times_a_naive_bayes_contrast():
    rng = np.random.default_rng(0)
    y = np.arange(90) % 3
    X = [rng.integers(1 + 2 * label, 12, 5).tolist() for label in y]
    encoder = sequence_clf(ngram_range=(1, 1), early_stopping=False).fit(X, y).encoder_
    tfidf = TfidfVectorizer(analyzer=list).fit(X)
    sizes = [sum(len(set(row)) + 1 for row in X[label::3]) for label in range(3)]
    for token, column in tfidf.vocabulary_.items():
        counts = [sum(token in row for row in X[label::3]) for label in range(3)]
        logs = [
            math.log(1 + n * np.mean(sizes) / s / 0.3) for n, s in zip(counts, sizes, strict=True)
        ]
        expected = tfidf.idf_[column] ** 1.3 * (0.05 + max(logs) - np.mean(logs)) ** 0.6
        row = encoder.transform([[token]])["ngram_ids"].max()  # the other is the length
        assert encoder.ngrams.weights[row - 1] == pytest.approx(expected, rel=1e-5)
