"""Factors on the learning rate, as functions of the number of steps taken."""

import math
from dataclasses import dataclass

from sknumembed._training import recipe
from sknumembed._training.parameters import ScheduleName


@dataclass
class Schedule:
    """With `n_steps` unknown, as in `partial_fit`, "cosine" decays as an inverse root instead."""

    name: ScheduleName
    n_steps: int | None
    step: int = 0

    def advance(self) -> float:
        """Return the factor for the next step."""
        self.step += 1
        if self.name == "constant":
            return 1.0
        if self.n_steps is None:
            warm_up = min(1, self.step / recipe.STREAM_WARM_UP_STEPS)
            return warm_up / math.sqrt(1 + 3 * self.step / recipe.STREAM_HALF_LIFE)
        progress = (self.step - 0.5) / self.n_steps
        return min(1, progress / recipe.WARM_UP_SHARE) * (1 + math.cos(math.pi * progress)) / 2
