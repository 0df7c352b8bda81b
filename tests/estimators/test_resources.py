"""Limits, memory and threads."""

import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import ESTIMATORS, numbers, outputs, run_code, table_clf
from scipy import sparse
from skorch.callbacks import Callback

PAST_THE_LIMITS = """
    import resource
    import numpy as np, scipy.sparse
    from helpers import *

    table_clf().fit(*numbers())  # finish importing
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, used + 2**29))

    def labelled(X):
        return X, np.arange(X.shape[0]) % 2

    levels = np.arange(500_000).reshape(-1, 1) // 2
    for model, data in [
        (table_clf(), labelled(scipy.sparse.csr_array((10, 10**9)))),
        (table_clf(categorical_features=[0]), labelled(levels)),
        (table_clf(hidden_layer_sizes=(10**5, 10**5)), numbers()),
        (table_clf(embed_dim=10**9), numbers()),
        (table_clf(n_estimators=10**6), numbers()),
        (table_clf(backbone="transformer"), labelled(np.eye(40, 5000) + 1)),
        (table_clf(hidden_layer_sizes=(10**4,), batch_size=10**5), numbers(10**5)),
        (sequence_clf(embed_dim=10**8), texts()),
        (sequence_clf(hidden_size=10**5), texts()),
        (sequence_clf(max_length=10**9), texts()),
        (sequence_clf(max_length=10**5, hidden_size=512), (["a " * 10**5] * 40, [0, 1] * 20)),
    ]:
        try:
            model.fit(*data)
        except ValueError as error:
            print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's address-space limit")
def test_jobs_past_a_limit_are_refused_within_half_a_gigabyte():
    expected = ["columns is 1,000,000,000", "levels in column 0 is 250,000", "hidden_layer_sizes"]
    expected += ["embed_dim", "n_estimators", "batch_size", "batch_size", "embed_dim"]
    expected += ["hidden_size", "max_length", "max_length"]
    for part, message in zip(expected, run_code(PAST_THE_LIMITS).splitlines(), strict=True):
        assert part in message


def test_the_vocabulary_limit(monkeypatch):
    monkeypatch.setattr("sknumembed.encoding._sequence.MAX_VOCABULARY", 10)
    make, data = ESTIMATORS[1].values
    with pytest.raises(
        ValueError, match="vocabulary is 29, above the limit of 10. Lower max_features"
    ):
        make().fit(*data())


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_sparse_input_is_never_made_dense_as_a_whole():
    n = 20_000
    X = sparse.csr_array((np.ones(n), (np.arange(n), np.arange(n) % 1000)))
    clf = table_clf(max_epochs=2, n_estimators=1, hidden_layer_sizes=(8,))
    y = np.arange(n) % 2
    table_clf().fit([[0], [1]], [0, 1])  # finish importing
    assert peak_bytes(lambda: clf.fit(X, y)) < 8 * n * 1000 / 3
    assert clf.score(X, y) > 0.9


@pytest.mark.parametrize(("make", "data"), ESTIMATORS)
def test_working_memory_does_not_grow_with_the_rows(make, data, monkeypatch):
    monkeypatch.setattr("sknumembed._limits.CHUNK_CELLS", 3000)
    X, y = data()
    model = make().fit(X, y)
    extra = []
    for copies in 40, 200:
        many = np.concatenate([X] * copies)
        extra.append(peak_bytes(lambda: outputs(model, many)) - 16 * len(many))  # noqa: B023
    assert extra[1] < 1.1 * extra[0]
    np.testing.assert_allclose(outputs(model, many)[-120:], outputs(model, X), atol=1e-6)


@pytest.mark.parametrize(("make", "data"), ESTIMATORS)
def test_prediction_from_several_threads(make, data):
    X, y = data()
    model = make(dropout=0.3).fit(X, y)
    batches = [X[start : start + 1 + start % 30] for start in range(100)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda batch: outputs(model, batch), batches))
    for batch, result in zip(batches, results, strict=True):
        np.testing.assert_array_equal(result, outputs(model, batch))


def test_small_fits_take_one_thread_and_leave_the_setting(monkeypatch):
    class Count(Callback):
        def on_epoch_end(self, net, **kwargs):
            net.history.record("threads", torch.get_num_threads())

    def fit(_=None):
        clf = table_clf(callbacks=[Count()]).fit(*numbers())
        return clf.net_.history[-1, "threads"]

    torch.set_num_threads(3)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(fit, range(12))) == {fit()} == {1}
            assert set(pool.map(lambda _: torch.get_num_threads(), range(12))) == {3}
        with ThreadPoolExecutor(1) as fresh:
            assert fresh.submit(torch.get_num_threads).result() == torch.get_num_threads() == 3
        monkeypatch.setattr("sknumembed._limits.THREADED_VALUES", 1000)
        assert fit() == 3
    finally:
        torch.set_num_threads(1)
