"""How long the LSTM trains. It costs far more than the other paths, and often adds little."""

import math
from collections.abc import Iterator

from sknumembed._fit.blend import Blend
from sknumembed._fit.model import Round
from sknumembed._text import recipe
from sknumembed._training.batches import Task


def adaptive_rounds(tasks: list[Task], n_rows: int, n_tokens: int, blend: Blend) -> Iterator[Round]:
    """Yield a short first round, and ever longer ones of the LSTM alone while they pay."""
    lstm, *others = tasks
    affordable = max(recipe.ROUND_EPOCHS, lstm.n_steps * recipe.FIRST_TOKENS / max(1, n_tokens))
    n_steps = min(
        max(recipe.MIN_FIRST_STEPS, lstm.n_steps), recipe.full_budget(n_rows) / 3, affordable
    )

    def lasting(n_steps: float) -> Task:
        return Task(0, lstm.batch_size, math.ceil(n_steps / recipe.ROUND_EPOCHS))

    yield [lasting(n_steps), *others], recipe.ROUND_EPOCHS
    budget, gain = recipe.longest_budget(n_rows) - n_steps, recipe.WORTHWHILE_GAIN
    before, constant = blend.loss_of(slice(1, None)), blend.loss_of(slice(0))
    while budget >= n_steps:
        loss = blend.loss_of(slice(None))
        if (1 - gain) * before < loss < recipe.UNEXPLAINED * constant:
            return
        n_steps, gain, before = min(2 * n_steps, budget), 2 * gain, loss
        budget -= n_steps
        yield [lasting(n_steps)], recipe.ROUND_EPOCHS
