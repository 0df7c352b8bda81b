"""Turn documents into an ensemble, and run it."""

import copy
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._fit.blend import Blend
from sknumembed._fit.model import (
    Model,
    PathInputs,
    Round,
    SolvedPath,
    rows_to_train_on,
)
from sknumembed._fit.plan import DataSummary, Defaults, Job
from sknumembed._fit.rows import TrainingSet, chance_of_a_tie
from sknumembed._paths.linear.paths import LinearPath, learn_topics
from sknumembed._paths.linear.recipe import count_folds
from sknumembed._paths.linear.terms import total
from sknumembed._targets.base import Target
from sknumembed._targets.calibration import fit_shift
from sknumembed._text import recipe
from sknumembed._text.batches import SequenceSource
from sknumembed._text.ensemble import SequenceEnsemble
from sknumembed._text.lstm_training import adaptive_rounds, seed_tokens
from sknumembed._text.order import find_order
from sknumembed._text.parameters import SequenceParameters
from sknumembed._training.batches import Rows, Task, stack_paths
from sknumembed._training.network import Spec
from sknumembed.encoding import SequenceEncoder
from sknumembed.encoding._documents import Corpus, Documents
from sknumembed.encoding._drift import warn_of_unlike
from sknumembed.encoding._hashing import hash_texts, scramble, sum_rows
from sknumembed.encoding._ngrams import NgramIndex
from sknumembed.encoding._pretrained import PretrainedEncoder
from sknumembed.encoding._sequence import FIRST_TOKEN, UNKNOWN, Sequences
from sknumembed.encoding._sources import MIN_SOURCES


@dataclass
class SequenceInputs(PathInputs):
    """With the documents as the networks read them."""

    source: SequenceSource
    is_few_shot: bool


class SequenceModel(Model[SequenceParameters, Corpus, Documents]):
    """A vocabulary, an LSTM over it, and a linear model over n-grams."""

    encoder: SequenceEncoder
    network: SequenceEnsemble
    architecture = "embed_dim", "hidden_size"

    def learn(
        self,
        params: SequenceParameters,
        data: Corpus,
        weights: np.ndarray,
        target: Target,
        is_chunk: bool,
    ) -> tuple[Documents, list[np.ndarray]]:
        if hasattr(self, "encoder"):
            self.encoder = replace(self.encoder, ngrams=copy.copy(self.encoder.ngrams))
        else:
            self.encoder = SequenceEncoder(
                params.analyzer,
                bool(params.lowercase),
                int(params.max_length),
                None if params.padding_idx is None else int(params.padding_idx),
                data.has_single_cells(),
                {},
                ngrams=None if params.ngram_range is None else NgramIndex((1, 1), (), ()),
                truncation_side=params.truncation_side,
            )
        if params.pretrained is not None:
            if known := self.encoder.pretrained:
                self.encoder.pretrained = known.follow(params.pretrained)
            elif not hasattr(self, "network"):
                side = self.encoder.truncation_side
                self.encoder.pretrained = PretrainedEncoder.find(params.pretrained, side)
        documents = self.encoder.read(data, bool(params.verbose))
        is_first = not hasattr(self, "network") and params.analyzer == "word"
        if is_first and self.encoder.nested_text and _are_strings(documents):
            self.encoder.analyzer = "char"
            documents = self.encoder.read(data)
        return documents, [_hash_documents(documents)]

    def coincidence(self, encoded: Documents) -> float:
        return float(chance_of_a_tie(encoded.codes.values) ** encoded.codes.lengths.mean())

    def defaults(
        self, params: SequenceParameters, data: TrainingSet[Documents], summary: DataSummary
    ) -> Defaults:
        if self._is_few_shot(summary.n_rows, summary.target.n_outputs, summary.target.is_discrete):
            summary = replace(summary, is_validated=False)
        codes = data.encoded.codes.take(data.sample.order)
        defaults = recipe.defaults(params, codes, len(data.encoded.symbols), summary)
        defaults.values["early_stopping"] = summary.is_validated
        return defaults

    def _is_few_shot(self, n_rows: int, n_outputs: int, is_discrete: bool) -> bool:
        """Tell whether a pretrained encoder must lead, as no class has rows to spare."""
        is_few = n_rows <= recipe.FEW_SHOTS * max(2, n_outputs)
        return bool(self.encoder.pretrained) and is_discrete and is_few

    def build(self, params: SequenceParameters, job: Job[Documents]) -> SequenceInputs:
        encoder, is_new = self.encoder, job.plan.is_first
        documents = job.encoded.take(job.sample.order)
        sources = job.sample.sources.take(job.sample.order)
        sources = replace(sources, minimum=job.plan.auto["min_df"])
        encoder.learn_tokens(documents, sources, params.max_features)
        if not encoder.vocabulary and (not documents.kind or sources.minimum > MIN_SOURCES):
            raise ValueError(
                f"X gives an empty vocabulary: no token is in min_df={sources.minimum} or more "
                "documents. Check that X is not empty or all padding, or lower min_df."
            )
        if is_new and params.ngram_range is not None:  # the documents decide the kinds of n-gram
            has_words = encoder.kind == "text" and encoder.analyzer != "char"
            n_tokens = len(documents.codes.values)
            encoder.ngrams = recipe.ngram_index(params.ngram_range, has_words, n_tokens)
        max_ngrams = _limits.max_ngrams(job.target.n_outputs)
        sequences = encoder.learn_ngrams(documents, sources, max_ngrams, recipe.WEIGHTING)

        is_few_shot = not job.plan.is_update and self._is_few_shot(
            len(job.targets), job.target.n_outputs, job.target.is_discrete
        )
        spec = self._first_spec(params, job, is_few_shot) if is_new else self.network.spec
        kind = SequenceEnsemble if is_new else type(self.network)
        self.use_ensemble(kind, self._grown_spec(spec, params, job), job)
        source, folds = self._source(sequences), job.plan.split.folds
        folds = np.full_like(folds, -1) if is_few_shot else folds
        bags = [] if sequences.ngrams is None else [sequences.ngrams]
        if is_new and self.network.topics:
            learn_topics(
                self.network.topics.terms[0], bags[0][:: 1 + len(folds) // recipe.TOPIC_ROWS]
            )
        return SequenceInputs(self._features(source), bags, folds, [], source, is_few_shot)

    def solved_paths(self, inputs: Any, job: Job) -> Iterator[SolvedPath]:
        for linear in self.network.linears:
            yield LinearPath(linear)
        if job.plan.is_first and inputs.sums and self._add_order(inputs, job):
            inputs.features = self._features(inputs.source)
            yield LinearPath(self.network.linears[-1])

    def training_rows(self, params: SequenceParameters, inputs: Any, job: Job) -> Rows:
        source, folds, outputs = inputs.source, inputs.folds, list(map(total, inputs.sums))
        if job.plan.is_first:
            self._initialize(source, job, inputs.is_few_shot)
        source.solved = stack_paths(outputs, len(folds), job.target.n_outputs)
        # The networks need no n-grams, which take most of the memory.
        source.sequences, inputs.bags = replace(source.sequences, ngrams=None), []

        # Empty documents get an answer of their own, so the paths leave them out.
        is_empty = source.lengths == 0
        _learn_empty_outputs(self.network, is_empty, job)
        is_cross_fitted = not outputs or bool((folds >= 0).all())
        rows = replace(rows_to_train_on(source, job), are_memorised=bool(outputs))
        return replace(rows, weights=job.weights * ~is_empty, is_cross_fitted=is_cross_fitted)

    def _features(self, source: SequenceSource) -> Tensor:
        if not self.network.order:
            lengths = torch.from_numpy(source.lengths).float().log1p()
            return torch.cat([source.vectors, lengths[:, None]], dim=1)
        return torch.from_numpy(source.apply(lambda *inputs: self.network.features(*inputs[:2])))

    def _add_order(self, inputs: SequenceInputs, job: Job) -> bool:
        """Add a path over order and position, if they explain errors of the first path."""
        ids, outputs, folds = inputs.source.sequences.ids, total(inputs.sums[0]), inputs.folds
        rows = np.flatnonzero((folds >= 0) & (job.weights > 0))
        rows = rows[:: 1 + len(rows) // recipe.ORDER_ROWS]
        if len(rows) < recipe.ORDER_MIN_ROWS or time.monotonic() > job.plan.deadline:
            return False
        gradients = job.target.derivatives(outputs[rows], torch.from_numpy(job.targets[rows]))[0]
        sources = job.sample.sources.take(job.sample.order[rows]).for_combinations()
        if order := find_order(
            ids.take(rows), gradients.numpy() * job.weights[rows, None], sources
        ):
            spec, n_features = self.network.spec, sum(map(len, order.values()))
            features = list(range(n_features))
            terms = [{"kind": "constant"}, {"kind": "vector", "features": features}]
            linears = [
                *spec["linears"],
                {"width": spec["n_outputs"], "terms": terms, "solver": "dense"},
            ]
            self.use_ensemble(SequenceEnsemble, spec | {"order": order, "linears": linears}, job)
        return bool(order)

    def _first_spec(self, params: SequenceParameters, job: Job, is_few_shot: bool) -> Spec:
        encoder, width = self.encoder, job.target.n_outputs
        terms = [{"kind": "constant"}, {"kind": "ngrams", "bag": 0}, {"kind": "length"}]
        sparse = {"width": width, "solver": "sparse", "n_folds": count_folds(width)}
        linears = [sparse | {"terms": terms}] * bool(encoder.ngrams)
        vector_size = len(encoder.pretrained.probe) if encoder.pretrained else 0
        if is_few_shot:  # a hidden layer has too much freedom then
            terms = [{"kind": "constant"}, {"kind": "vector", "features": [*range(vector_size)]}]
            linears += [sparse | {"terms": terms}]
        topics = {"width": recipe.N_TOPICS, "terms": [{"kind": "ngrams", "bag": 0}], "solver": None}
        return {
            "n_outputs": width,
            "lstm": {
                "embed_dim": job.plan.auto["embed_dim"],
                "hidden_size": job.plan.auto["hidden_size"],
                "n_layers": int(params.n_layers),
                "bidirectional": bool(params.bidirectional),
                "pooling": params.pooling,
            },
            "vector_size": vector_size,
            "linears": linears,
            "order": None,
            "topics": topics if encoder.ngrams else None,
            "lstm_leads": False,
        }

    def _grown_spec(self, spec: Spec, params: SequenceParameters, job: Job) -> Spec:
        spec = copy.deepcopy(spec)
        spec["vocab_size"] = FIRST_TOKEN + len(self.encoder.vocabulary)
        spec["dropout"] = float(job.plan.auto["dropout"])
        spec["lstm"]["token_dropout"] = float(params.token_dropout)
        if self.encoder.ngrams:
            spec["linears"][0]["terms"][1]["n_ids"] = n_ids = len(self.encoder.ngrams.keys) + 1
            if spec["topics"]:
                spec["topics"]["terms"][0]["n_ids"] = n_ids
        return spec

    def _initialize(self, source: SequenceSource, job: Job, is_few_shot: bool) -> None:
        ensemble = self.network
        ensemble.mix[:] = ensemble.mix.new_tensor(recipe.default_mix(ensemble.spec, is_few_shot))
        ensemble.head.bias.data.copy_(job.constant)
        if ensemble.vector_network:
            ensemble.vector_network.standardize(source.vectors)
        if ensemble.mix.shape[1] > 1:
            seed_tokens(ensemble, source.sequences.ids, job)

    def source(self, data: Corpus, job: Job[Documents]) -> SequenceSource:
        source = self._source(self.encoder.encode(data))
        outputs = self.network.linear_paths(self._features(source), source.bags())
        source.solved = stack_paths(outputs, data.n_rows, job.target.n_outputs)

        # The rarest known tokens would have been unknown, had their document been new.
        is_unknown, codes = source.sequences.ids.values == UNKNOWN, job.encoded.codes
        is_rare = codes.rows_holding(len(job.encoded.symbols)) <= job.plan.auto["min_df"]
        expected = is_rare[codes.values].sum() / max(1, len(codes.values))
        if len(is_unknown) >= 100 and is_unknown.mean() > 0.2 + 2 * expected:
            warn_of_unlike("X_val", f"{is_unknown.mean():.0%} of its tokens are unknown")
        return source

    def rounds(
        self, params: SequenceParameters, job: Job, rows: Rows, blend: Blend | None
    ) -> Iterator[Round]:
        size = job.plan.auto["batch_size"]
        tasks = [Task(n, size, math.ceil(len(rows) / size)) for n in range(self.network.n_networks)]
        if (
            blend
            and blend.patience
            and params.max_epochs == "auto"
            and self.network.mix.shape[1] > 1
        ):
            yield from adaptive_rounds(tasks, len(rows), len(job.encoded.codes.values), blend)
        else:
            yield tasks, job.plan.auto["max_epochs"]

    def finish(self, inputs: Any, job: Job) -> None:
        if job.plan.is_first:
            weights = self.network.mix[0]
            self.network.spec["lstm_leads"] = bool(
                weights[0] > recipe.LEADING_SHARE * weights.sum()
            )

    def wrap(self, X: Any) -> Corpus:
        return Corpus.read(X)

    def chunks(self, data: Corpus) -> Iterator[Corpus]:
        return data.chunks(_limits.CHUNK_DOCUMENTS)

    def outputs(self, chunk: Corpus) -> np.ndarray:
        return self.outputs_for(self.encoder.encode(chunk))

    def outputs_for(self, sequences: Sequences) -> np.ndarray:
        return self._source(sequences).apply(self.network)

    def embeddings(self, chunk: Corpus) -> np.ndarray:
        documents = self.encoder.read(chunk)
        source = self._source(self.encoder.encode_documents(documents))
        return source.apply(self.network.embed, _hash_documents(documents))

    def _source(self, sequences: Sequences) -> SequenceSource:
        return SequenceSource(sequences, self.network.lstm.values_per_token)


def _hash_documents(documents: Documents) -> np.ndarray:
    codes = documents.codes
    tokens = hash_texts(documents.symbols)[codes.values] + codes.positions().astype(np.uint64)
    return sum_rows(scramble(tokens), codes.offsets)


def _are_strings(documents: Documents) -> bool:
    """Tell whether the words are long strings that hardly recur, as those of DNA are."""
    if documents.kind != "text" or len(documents.symbols) < len(documents.codes.values) / 2:
        return False
    return bool(np.median(list(map(len, documents.symbols))) > recipe.STRING_LENGTH)


def _learn_empty_outputs(ensemble: SequenceEnsemble, is_empty: np.ndarray, job: Job) -> None:
    """Answer with the best constant for all documents, or for the empty ones if there are many."""
    weights = job.weights * (
        is_empty + recipe.PRIOR_DOCUMENTS / (job.plan.n_earlier + len(is_empty))
    )
    start = ensemble.empty_outputs if job.plan.n_earlier else job.constant
    data = start.expand(len(weights), -1), torch.from_numpy(job.targets), torch.from_numpy(weights)
    shift = fit_shift(job.target, *data, min(job.plan.n_earlier, recipe.PRIOR_DOCUMENTS))
    ensemble.empty_outputs.copy_(start + shift)
