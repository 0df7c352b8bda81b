"""Run a grid search on Dask workers through joblib, and compare it with the local run.

For a real cluster, replace LocalCluster by Client("tcp://scheduler:8786"). Every worker needs
sknumembed installed.
"""

import joblib
import numpy as np
import torch
from distributed import Client, LocalCluster
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV

from sknumembed import NumericEmbedClassifier


def search_scores():
    grid = {"embed_dim": [2, 4, 8]}
    search = GridSearchCV(
        NumericEmbedClassifier(random_state=0), grid, cv=3, scoring="neg_log_loss"
    )
    return search.fit(*load_wine(return_X_y=True)).cv_results_["mean_test_score"]


def main():
    torch.set_num_threads(1)  # as on the workers: scores match for equal numbers of threads
    local = search_scores()
    options = {"host": "127.0.0.1", "dashboard_address": None, "env": {"OMP_NUM_THREADS": "1"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask", n_jobs=2),
    ):
        remote = search_scores()
        tasks_run = client.run(lambda dask_worker: dask_worker.state.executed_count)
    print(f"local scores: {local}\nDask scores:  {remote}")
    print(f"workers used: {np.count_nonzero(list(tasks_run.values()))}")
    print(f"same scores: {np.array_equal(local, remote)}")


if __name__ == "__main__":
    main()
