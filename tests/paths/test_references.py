"""Our own formulas against independent ones."""

import math
from itertools import islice

import numpy as np
import pytest
import torch
from helpers import sequence_clf
from sklearn.feature_extraction.text import TfidfVectorizer
from torch.nn import functional

from sknumembed._paths.linear import sparse as solver
from sknumembed._paths.network.backbones import _attention
from sknumembed._training.optimizers import cosine, inverse_root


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


def factors(schedule):
    return np.array(list(islice(schedule, 200)))


def test_cosine_schedule_equals_torchs_at_the_middle_of_each_step():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    stock, rates = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 400), []
    for _ in range(400):
        optimizer.step()
        stock.step()
        rates += stock.get_last_lr()
    warm_up = np.interp(np.arange(200) + 0.5, [0, 10], [0, 1])
    np.testing.assert_allclose(factors(cosine(200)), warm_up * rates[::2], atol=1e-9)


def test_a_stream_warms_up_and_has_half_its_rate_after_100_steps():
    stream = factors(inverse_root(32, 0, 0))
    assert (stream.argmax(), stream[99], stream[199]) == pytest.approx((9, 0.5, 7**-0.5), rel=0.01)
    np.testing.assert_allclose(factors(inverse_root(32, 5 * 32, 5))[:-5], stream[5:])


def test_ngram_weights_are_a_power_of_scikit_learns_idf():
    rng = np.random.default_rng(0)
    y = np.arange(90) % 3
    X = [rng.integers(1 + 2 * label, 12, 5).tolist() for label in y]
    encoder = sequence_clf(ngram_range=(1, 1), early_stopping=False).fit(X, y).encoder_
    tfidf = TfidfVectorizer(analyzer=list).fit(X)
    for token, column in tfidf.vocabulary_.items():
        row = encoder.transform([[token]])["ngram_ids"].max()  # the other is the length
        assert encoder.ngrams.weights[row - 1] == pytest.approx(tfidf.idf_[column] ** 1.3, rel=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_naive_bayes_ratios_equal_a_count_over_each_copys_own_rows(n_classes, monkeypatch):
    calls, compute = [], solver.naive_bayes_ratios

    def record(matrix, rows):
        ratios = compute(matrix, rows)
        marks = matrix.copy()
        marks.data[:] = 1  # a document's length is present even where its value is 0
        calls.append((marks.toarray(), rows.targets.numpy(), rows.folds, ratios.clone()))
        return ratios

    monkeypatch.setattr(solver, "naive_bayes_ratios", record)
    rng, y = np.random.default_rng(0), np.arange(90) % (n_classes + 1) % n_classes
    X = [rng.integers(1 + 4 * label, 60, 5).tolist() for label in y]
    sequence_clf(ngram_range=(1, 1), max_epochs=1).fit(X, y)
    is_present, labels, folds, ratios = calls[0]
    assert ratios.shape[1] > 2
    for copy, actual in enumerate(ratios.T):
        own = folds != copy
        counts = [is_present[own & (labels.ravel() == k)].sum(0) for k in range(n_classes)]
        sizes, expected = np.sum(counts, 1), []
        for of_ngram in np.transpose(counts):
            logs = [math.log(1 + n / 0.3) for n in of_ngram * sizes.mean() / sizes]
            expected.append(0.05 + max(logs) - np.mean(logs) if of_ngram.any() else 0)
        np.testing.assert_allclose(actual, expected, atol=1e-5)
