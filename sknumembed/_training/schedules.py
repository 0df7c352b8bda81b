"""Factors on the learning rate, one for each step."""

import math
import time
from collections.abc import Iterator
from itertools import count

from sknumembed._training import recipe


def cosine(n_steps: int, deadline: float = math.inf) -> Iterator[float]:
    """Warm up, and then decay to zero.

    If the deadline comes before the last step, the decay follows the clock, so that a model that
    is cut short has still settled.
    """
    start, warm_up = time.monotonic(), recipe.WARM_UP_SHARE
    for step in count():
        used = (time.monotonic() - start) / max(deadline - start, 1e-9)
        # The clock starts late, so that a slow first step changes nothing where time is ample.
        progress = max((step + 0.5) / n_steps, min(1, (used - warm_up) / (1 - warm_up)))
        yield min(1, progress / warm_up) * (1 + math.cos(math.pi * progress)) / 2


def inverse_root(batch_size: float, rows_seen: float, steps_taken: int) -> Iterator[float]:
    """Step by the root of a batch's share of all the rows seen, for a stream of unknown length."""
    for step in count(1):
        warm_up = min(1, (steps_taken + step) / recipe.STREAM_WARM_UP_STEPS)
        yield warm_up / math.sqrt(1 + (rows_seen / batch_size + step) / recipe.STREAM_BATCHES)
