"""Factors on the learning rate, as functions of the steps taken and the time left."""

import math
import time
from dataclasses import dataclass, field

from sknumembed._training import recipe
from sknumembed._training.parameters import ScheduleName


@dataclass
class Schedule:
    """With `n_steps` unknown, as in `partial_fit`, "cosine" decays as an inverse root instead.

    If the deadline comes before the last step, the cosine follows the clock, so that a model
    that is cut short has still settled.
    """

    name: ScheduleName
    n_steps: int | None
    step: int = 0
    deadline: float = math.inf
    start: float = field(default_factory=lambda: time.monotonic())

    def time_used(self) -> float:
        """Return the share of the time that has passed; 1 or more once it is up."""
        return (time.monotonic() - self.start) / max(self.deadline - self.start, 1e-9)

    def advance(self) -> float:
        """Return the factor for the next step."""
        self.step += 1
        if self.name == "constant":
            return 1.0
        if self.n_steps is None:
            warm_up = min(1, self.step / recipe.STREAM_WARM_UP_STEPS)
            return warm_up / math.sqrt(1 + 3 * self.step / recipe.STREAM_HALF_LIFE)
        # The clock starts late, so that a slow first step changes nothing where time is ample.
        clock = min(1, (self.time_used() - recipe.WARM_UP_SHARE) / (1 - recipe.WARM_UP_SHARE))
        progress = max((self.step - 0.5) / self.n_steps, clock)
        return min(1, progress / recipe.WARM_UP_SHARE) * (1 + math.cos(math.pi * progress)) / 2
