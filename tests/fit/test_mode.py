"""Whether a warm start is an update is decided once, from the rows as they were given."""

import numpy as np
import pytest
from helpers import assert_survives_saving, numbers, table_reg


@pytest.mark.parametrize("n_copies", [1, 3])
@pytest.mark.parametrize(("n_rows", "n_learnt"), [(99, 299), (100, 100)])
def test_fewer_than_half_as_many_rows_add_to_the_earlier(n_copies, n_rows, n_learnt, tmp_path):
    def rows(n, seed):
        X = np.repeat(numbers(n, seed)[0], n_copies, axis=0)
        return X, X[:, 0]

    model = table_reg(max_epochs=1, warm_start=True).fit(*rows(200, 0))
    model = assert_survives_saving(model, rows(5, 0)[0], tmp_path).fit(*rows(n_rows, 1))
    assert model.model_.summary.n_rows == n_learnt


@pytest.mark.parametrize(("first", "then"), [(None, 0), (0, None), (0, 1)])
def test_an_update_cannot_change_the_time(first, then):
    X = numbers(40)[0]
    model = table_reg(time_feature=first).partial_fit(X, X[:, 2]).set_params(time_feature=then)
    with pytest.raises(ValueError, match="time_feature cannot change"):
        model.partial_fit(X, X[:, 2])
