"""Under `max_time`, train fewer networks to the end, and not all of them by half."""

import math
import time

import numpy as np
import torch

from sknumembed._fit.plan import Job
from sknumembed._tables import recipe
from sknumembed._tables.batches import TableSource
from sknumembed._tables.ensemble import TableEnsemble


def count_affordable(ensemble: TableEnsemble, source: TableSource, job: Job) -> int:
    """Time a step of each network in turn, until their whole runs would pass the deadline."""
    if job.plan.deadline == math.inf or job.plan.is_update:
        return ensemble.n_networks
    size = min(job.plan.auto["batch_size"], len(job.targets))
    n_steps = job.plan.auto["max_epochs"] * math.ceil(len(job.targets) / size)
    rows, needed = np.tile(np.arange(size), ensemble.n_members), 0.0
    state = ensemble.generator.get_state()
    n_affordable = 0
    for number, own in enumerate(ensemble.spec["training"]):
        seconds = min(_time_step(ensemble, number, source.gather(rows, number)) for _ in range(2))
        needed += recipe.STEP_OVERHEAD * seconds * n_steps * own["length"]
        if time.monotonic() + needed > job.plan.deadline:
            break
        n_affordable += 1
    ensemble.generator.set_state(state)  # so that ample time gives the same model as no limit
    ensemble.zero_grad()
    return max(1, n_affordable)


@torch.enable_grad()
def _time_step(ensemble: TableEnsemble, number: int, inputs: tuple[torch.Tensor, ...]) -> float:
    start = time.monotonic()
    ensemble.run_network(number, *inputs).sum().backward()
    return time.monotonic() - start
