"""A number is accepted only inside its range, and a bool is no number."""

import numpy as np
import pytest
from helpers import numbers, table_reg

NUMBERS = "learning_rate weight_decay dropout max_time power frequency_scale random_state n_bins"


@pytest.mark.parametrize("value", [True, False, np.True_, np.nan, np.inf, -1, "0.5", [1]])
@pytest.mark.parametrize("name", NUMBERS.split())
def test_what_is_no_number_in_range_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=f"The '{name}' parameter of NumericEmbedRegressor must"):
        table_reg(**{name: value}).fit(*numbers())


def test_numpy_scalars_and_the_closed_ends_are_accepted():
    params = {"dropout": 0, "weight_decay": np.float32(0), "n_bins": np.int8(1), "verbose": False}
    assert table_reg(max_epochs=1, warm_start=np.False_, **params).fit(*numbers()).n_iter_ == 1
