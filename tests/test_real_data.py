"""Every benchmark file fits as pandas and polars read it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import DATA, assert_same, needs_data, outputs, sequence_clf, table_clf, table_reg

pytestmark = [needs_data, pytest.mark.exhaustive]
MAKERS = {"tabular": table_clf, "regression": table_reg, "text": sequence_clf}
PATHS = [path for folder in MAKERS for path in sorted(DATA.glob(f"{folder}/*.parquet"))]


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_file_fits_as_read(path):
    make = MAKERS[path.parent.name]
    results = []
    for read in pd.read_parquet, pl.read_parquet:
        table = read(path)
        table = table[:: 1 + len(table) // 2000]
        X = table[[name for name in table.columns if name not in ("target", "split")]]
        results.append(outputs(make(max_epochs=1).fit(X, table["target"]), X[:200]))
    assert np.ptp(results[0], axis=0).min() > 0
    assert_same(*results)
