"""How the paths of a sequence network are trained, and how long the LSTM is given."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from sknumembed._text import recipe
from sknumembed._text.batches import SequenceSource
from sknumembed._text.network import SequenceNetwork
from sknumembed._text.parameters import SequenceParameters
from sknumembed._training.batches import Lesson, Rows
from sknumembed._training.run import Plan, Round
from sknumembed._training.validation import Evidence


def add_quick_lessons(
    params: SequenceParameters, network: SequenceNetwork, plan: Plan, rows: Rows
) -> None:
    assert isinstance(rows.source, SequenceSource)
    sequences, (recurrent,), target = rows.source.sequences, plan.lessons, plan.target
    losses = [target.margin_loss] * (sequences.ngrams is not None)
    losses += [target.loss] * (sequences.vectors is not None)
    if not losses:
        return
    size = plan.batch_size
    if params.batch_size == "auto":
        size = recipe.quick_batch_size(len(rows), target.n_outputs)
    rows = replace(rows, source=SequenceSource(sequences, network.spec, with_tokens=False))
    everything = rows.with_rows(np.arange(len(rows.targets))[None])
    settings, size = plan.optimizer, min(size, len(rows))
    if sequences.ngrams is not None:
        step, factors = recipe.ngram_steps(sequences.ngrams, size, settings.learning_rate)
    plan.lessons = []
    for paths, own_rows in (network.quick, everything), (network.rehearsal, rows):
        if paths is None:
            continue
        forward = partial(network.quick_paths, paths)
        visits = _in_light_visits(own_rows, size)
        plan.lessons.append(Lesson(visits, size, dict(enumerate(losses, start=1)), forward))
        if paths.ngram_table is not None:
            settings.sgd_steps[paths.ngram_table.weight] = step
            settings.row_factors[paths.ngram_table.weight] = torch.from_numpy(factors).float()
        if paths.vector_layers is not None:
            weights = paths.vector_layers.parameters()
            settings.rate_factors |= dict.fromkeys(weights, recipe.VECTOR_RATE)
    plan.lessons.append(recurrent)
    if plan.patience and recipe.is_adaptive(params):
        n_steps: float = max(recipe.MIN_FIRST_STEPS, recipe.FIRST_PASSES * len(recurrent))
        affordable = len(recurrent) * recipe.FIRST_TOKENS / max(1, len(sequences.ids.values))
        n_steps = min(n_steps, recipe.full_budget(len(rows)) / 3, max(affordable, plan.max_epochs))
        recurrent.steps_per_epoch = -(-int(n_steps) // plan.max_epochs)
        plan.first_kept = plan.max_epochs  # the quick paths must get to see all rows in full
        plan.go_on = partial(_further_rounds, recurrent, n_steps)


def _in_light_visits(rows: Rows, batch_size: int) -> Rows:
    """Spread a heavy row's weight over several visits, since one large SGD step would overshoot.

    Visits in one batch add up, so a row gets about one for each batch, which caps its weight.
    """
    chosen, most = rows.rows[0], max(recipe.FEW_VISITS, -(-len(rows) // batch_size))
    capped = rows.weights.astype(np.float64)
    for _ in range(20):  # each cap lowers the mean, and with it the next cap
        capped = np.minimum(capped, most * recipe.VISIT_WEIGHT * capped.mean())
    capped *= rows.weights.mean(dtype=np.float64) / max(capped.mean(), 1e-300)
    visits = np.ceil(capped / recipe.VISIT_WEIGHT).clip(1, most).astype(np.int64)
    weights = np.minimum(capped / visits, recipe.VISIT_WEIGHT).astype(np.float32)
    return replace(rows, weights=weights, rows=chosen.repeat(visits[chosen])[None])


def _further_rounds(
    lesson: Lesson, n_steps: float, evidence: Callable[[], Evidence]
) -> Iterator[Round]:
    budget = recipe.longest_budget(len(lesson.rows)) - n_steps
    before, constant = evidence().loss(slice(1, None)), evidence().constant_loss()
    gain = recipe.WORTHWHILE_GAIN
    while budget >= n_steps:
        loss = evidence().loss(slice(None))
        if (1 - gain) * before < loss < recipe.UNEXPLAINED * constant:
            return
        n_steps, gain, before = min(2 * n_steps, budget), 2 * gain, loss
        budget -= n_steps
        lesson.steps_per_epoch = -(-int(n_steps) // recipe.ROUND_EPOCHS)
        yield [lesson], recipe.ROUND_EPOCHS
