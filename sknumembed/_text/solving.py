"""The later stages of a fit on documents: solve the linear paths, and set the LSTM's rounds."""

import copy
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sknumembed._fit.blend import BlendFitter
from sknumembed._fit.mismatch import warn_of_unlike
from sknumembed._fit.plan import Job
from sknumembed._fit.stages import Layout, Round, Solved, rows_to_train_on
from sknumembed._paths.base import PathInputs
from sknumembed._paths.linear.paths import LinearPath
from sknumembed._paths.linear.terms import LinearConfig, TermConfig, total
from sknumembed._targets.calibration import fit_shift
from sknumembed._text import recipe
from sknumembed._text.batches import SequenceFeed
from sknumembed._text.ensemble import LEFT_OUT_PATHS, SequenceConfig, SequenceEnsemble
from sknumembed._text.model import SequenceModel
from sknumembed._text.order import OrderConfig, find_order
from sknumembed._text.parameters import SequenceParameters
from sknumembed._text.seeding import learn_directions, seed_tokens
from sknumembed._training.batches import Task, stack_paths
from sknumembed._training.network import grown
from sknumembed._training.parameters import AutoParams
from sknumembed.encoding._documents import Corpus, Documents
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._sequence import UNKNOWN, Sequences


@dataclass(frozen=True)
class SequenceLayout(Layout):
    """A laid-out model of documents, with the training documents as ids and n-grams."""

    params: SequenceParameters
    model: SequenceModel
    sequences: Sequences

    def solve(self, job: Job[Documents]) -> "SolvedSequences":
        network, folds = self.model.network, job.plan.split.folds
        # The networks need no n-grams, which take most of the memory.
        feed = self.model.feed_of(replace(self.sequences, ngrams=None))
        bags = [] if self.sequences.ngrams is None else [self.sequences.ngrams]
        inputs = PathInputs(_features(network, feed), bags)
        outputs = network.linears.outputs(network.linears.solve(inputs, job))
        seeks_order = job.plan.mode.is_new and "ngrams" in outputs
        if seeks_order and (order := _find_order(feed, outputs["ngrams"], job)):
            network = grown(network, SequenceEnsemble, _with_order(network, order), job.generator)
            inputs = PathInputs(_features(network, feed), bags)
            outputs["order"] = total(job.solve(LinearPath(network.linears.paths["order"]), inputs))
        if job.plan.mode.is_new:
            _initialize(network, feed, job)
        feed.solved = stack_paths(list(outputs.values()), len(folds), job.target.n_outputs)
        if job.left_out is not None:
            n_folds = torch.tensor([own.n_folds for own in network.linears.paths.values()])
            job.left_out[LEFT_OUT_PATHS] = feed.solved.where(n_folds[:, None] == 0, torch.nan)

        # Empty documents get an answer of their own, so the paths leave them out.
        is_empty = feed.lengths == 0
        _learn_empty_outputs(network, is_empty, job)
        rows = replace(
            rows_to_train_on(feed, job),
            weights=job.weights * ~is_empty,
            is_cross_fitted=not outputs or bool((folds >= 0).all()),
            are_memorised=bool(outputs),
        )
        return SolvedSequences(
            replace(self.model, network=network), rows, self.params, self.sequences.ids
        )


def _features(network: SequenceEnsemble, feed: SequenceFeed) -> Tensor:
    if not network.order:
        lengths = torch.from_numpy(feed.lengths).float().log1p()
        return torch.cat([feed.vectors, lengths[:, None]], dim=1)
    return torch.from_numpy(feed.apply(lambda *inputs: network.features(*inputs[:2])))


def _find_order(feed: SequenceFeed, outputs: Tensor, job: Job) -> OrderConfig | None:
    """Look for order and position that explain the errors of the n-gram path's `outputs`."""
    rows = np.flatnonzero((job.plan.split.folds >= 0) & (job.weights > 0))
    rows = rows[:: 1 + len(rows) // recipe.ORDER_ROWS]
    if len(rows) < recipe.ORDER_MIN_ROWS or time.monotonic() > job.plan.deadline:
        return None
    gradients = job.target.derivatives(outputs[rows], torch.from_numpy(job.targets[rows]))[0]
    sources = job.sample.sources.take(job.sample.order[rows]).for_combinations()
    ids = feed.sequences.ids.take(rows)
    return find_order(
        ids, gradients.numpy() * job.weights[rows, None], sources, job.target.is_discrete
    )


def _with_order(network: SequenceEnsemble, order: OrderConfig) -> SequenceConfig:
    features = list(range(len(order.places) + len(order.pairs) + len(order.tokens)))
    terms = [TermConfig("constant"), TermConfig("vector", features)]
    linears = copy.deepcopy(network.config.linears)
    for term in (term for linear in linears for term in linear.terms):
        term.features = [len(features) + own for own in term.features]  # the order comes first
    linears.append(LinearConfig("order", network.n_outputs, terms, "dense"))
    return replace(network.config, order=order, linears=linears)


def _initialize(ensemble: SequenceEnsemble, feed: SequenceFeed, job: Job) -> None:
    ensemble.set_blend(ensemble.get_blend().with_weights(recipe.first_weights(ensemble.path_names)))
    ensemble.head.bias.data.copy_(job.constant)
    if ensemble.vector_network:
        ensemble.vector_network.standardize(feed.vectors)
    if len(ensemble.path_names) > 1:
        seed_tokens(ensemble, feed.sequences.ids, job)


def _learn_empty_outputs(ensemble: SequenceEnsemble, is_empty: np.ndarray, job: Job) -> None:
    """Learn the output for an empty document.

    It is the best constant for the empty training documents, shrunk towards that for all documents.
    """
    weights = job.weights * (
        is_empty + recipe.PRIOR_DOCUMENTS / (job.plan.prior_rows + len(is_empty))
    )
    start = ensemble.empty_outputs if job.plan.prior_rows else job.constant
    data = start.expand(len(weights), -1), torch.from_numpy(job.targets), torch.from_numpy(weights)
    shift = fit_shift(job.target, *data, min(job.plan.prior_rows, recipe.PRIOR_DOCUMENTS))
    ensemble.empty_outputs.copy_(start + shift)


@dataclass(frozen=True)
class SolvedSequences(Solved):
    """A model of documents before its LSTM has trained, which it does while validation improves."""

    model: SequenceModel
    params: SequenceParameters
    ids: Ragged  # of the training documents

    def feed(self, data: Corpus, job: Job[Documents]) -> SequenceFeed:
        network, feed = self.model.network, self.model.feed_of(self.model.encoder.encode(data))
        outputs = network.linear_paths(_features(network, feed), feed.bags())
        feed.solved = stack_paths(outputs, data.n_rows, job.target.n_outputs)

        # Estimate the share of unknown tokens in new documents, from the training tokens that only
        # just reach `min_df`.
        is_unknown, codes = feed.sequences.ids.values == UNKNOWN, job.encoded.codes
        is_rare = codes.rows_holding(len(job.encoded.symbols)) <= job.plan.auto["min_df"]
        expected = is_rare[codes.values].sum() / max(1, len(codes.values))
        if len(is_unknown) >= 100 and is_unknown.mean() > 0.2 + 2 * expected:
            warn_of_unlike("X_val", f"{is_unknown.mean():.0%} of its tokens are unknown")
        return feed

    def rounds(self, job: Job, blend: BlendFitter | None) -> Iterator[Round]:
        network, n_rows, size = self.model.network, len(self.rows), job.plan.auto["batch_size"]
        tasks = [Task(n, size, math.ceil(n_rows / size)) for n in range(network.n_networks)]
        is_adaptive = self.params.max_epochs == "auto" and len(network.path_names) > 1
        if is_adaptive and blend and blend.patience:
            yield from adaptive_rounds(tasks, n_rows, network.n_outputs, blend)
        else:
            yield tasks, job.plan.auto["max_epochs"]

    def finish(self, job: Job) -> tuple[SequenceModel, AutoParams]:
        learn_directions(self.model.network, self.ids, job)
        return self.model, {}


def adaptive_rounds(
    tasks: list[Task], n_rows: int, n_outputs: int, blend: BlendFitter
) -> Iterator[Round]:
    """Yield a short first round, and ever longer ones of the LSTM alone while they pay."""
    lstm, *others = tasks
    # With many classes, the LSTM takes longer to show what it adds.
    n_steps = max(recipe.MIN_FIRST_STEPS, recipe.FIRST_PASS * lstm.n_steps, n_outputs)
    n_steps = min(n_steps, recipe.full_budget(n_rows) / 3)

    def lasting(n_steps: float) -> Task:
        return Task(0, lstm.batch_size, math.ceil(n_steps / recipe.ROUND_EPOCHS))

    yield [lasting(n_steps), *others], recipe.ROUND_EPOCHS
    budget, gain = recipe.longest_budget(n_rows) - n_steps, recipe.WORTHWHILE_GAIN
    before, constant = blend.loss_without(["lstm"]), blend.constant_loss()
    while budget >= n_steps:
        loss = blend.loss_without([])
        if (1 - gain) * before < loss < recipe.UNEXPLAINED * constant:
            return
        n_steps, gain, before = min(2 * n_steps, budget), 2 * gain, loss
        budget -= n_steps
        yield [lasting(n_steps)], recipe.ROUND_EPOCHS
