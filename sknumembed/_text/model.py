"""Turn documents into a network, and run it."""

import copy
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed import _limits
from sknumembed._targets.base import Target
from sknumembed._text import recipe
from sknumembed._text.batches import RehearsalSource, SequenceSource
from sknumembed._text.lessons import add_quick_lessons
from sknumembed._text.network import SequenceNetwork, SequenceSpec
from sknumembed._text.parameters import SequenceParameters
from sknumembed._text.seeding import seed_tokens
from sknumembed._training.batches import Rows
from sknumembed._training.model import Job, Model
from sknumembed._training.parameters import AutoParams
from sknumembed._training.recipe import Demand
from sknumembed._training.rows import Sample
from sknumembed._training.run import Plan
from sknumembed.encoding import SequenceEncoder
from sknumembed.encoding._documents import Corpus, Documents
from sknumembed.encoding._drift import warn_of_unlike
from sknumembed.encoding._hashing import scramble, sum_rows
from sknumembed.encoding._pretrained import PretrainedEncoder
from sknumembed.encoding._sequence import FIRST_TOKEN, UNKNOWN


class SequenceModel(Model[SequenceParameters, Corpus, Documents]):
    """A vocabulary, an LSTM over it, and a table of n-grams."""

    encoder: SequenceEncoder
    network: SequenceNetwork
    size_parameters = "max_length, hidden_size or embed_dim"

    def wrap(self, X: Any) -> Corpus:
        return Corpus.read(X)

    def learn(
        self,
        params: SequenceParameters,
        data: Corpus,
        weights: np.ndarray,
        target: Target,
        is_streaming: bool,
    ) -> Documents:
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
            )
        if params.pretrained is not None:
            name, known = os.fspath(params.pretrained), self.encoder.pretrained
            if known:
                known.check(name)
            if known or not hasattr(self, "network"):
                self.encoder.pretrained = PretrainedEncoder.find(name)
        return self.encoder.read(data, bool(params.verbose))

    def sort_keys(self, encoded: Documents) -> list[np.ndarray]:
        return [encoded.codes.ranks()]

    def settle(
        self, params: SequenceParameters, encoded: Documents, sample: Sample, auto: AutoParams
    ) -> np.ndarray:
        documents = encoded.take(sample.order)
        self.encoder.learn_tokens(documents, auto["min_df"], params.max_features)
        ids = self.encoder.ids(documents)
        places = np.arange(len(ids.values)) - np.repeat(ids.offsets[:-1], ids.lengths)
        return sum_rows(scramble(ids.values + (places << 32)), ids.offsets)

    def automatic(
        self, params: SequenceParameters, encoded: Documents, order: np.ndarray, demand: Demand
    ) -> AutoParams:
        return recipe.automatic(params, encoded.codes.take(order), len(encoded.symbols), demand)

    def build(self, params: SequenceParameters, job: Job[Documents]) -> Rows:
        encoder, earlier = self.encoder, getattr(self, "network", None)
        documents = job.encoded.take(job.sample.order)
        if not earlier and params.ngram_range is not None:
            has_words = encoder.kind == "text" and encoder.analyzer != "char"
            encoder.ngrams = recipe.ngram_index(
                params.ngram_range, has_words, len(documents.codes.values)
            )
        is_trained = np.isin(np.arange(len(job.targets)), job.train_rows)
        # Held-out labels must stay unseen.
        members = sparse.csr_array(job.target.memberships(job.targets) * is_trained[:, None])
        max_rows = min(_limits.NGRAM_ROWS, _limits.NGRAM_SCORES // job.target.n_outputs)
        sequences = encoder.learn_ngrams(documents, members, max_rows, recipe.WEIGHTING)

        spec = (
            earlier.spec
            if earlier
            else SequenceSpec(
                embed_dim=job.auto["embed_dim"],
                hidden_size=job.auto["hidden_size"],
                n_layers=int(params.n_layers),
                bidirectional=bool(params.bidirectional),
                pooling=params.pooling,
                n_outputs=job.target.n_outputs,
                vector_size=len(encoder.pretrained.probe) if encoder.pretrained else 0,
            )
        )
        spec = replace(
            spec,
            vocab_size=FIRST_TOKEN + len(encoder.vocabulary),
            n_ngrams=len(encoder.ngrams.keys) if encoder.ngrams else None,
            dropout=float(params.dropout),
            token_dropout=float(params.token_dropout),
        )
        self.network = network = SequenceNetwork(spec, job.target, job.generator)
        if earlier:
            network.adopt(earlier)
        _count_targets(network, job, sequences.ids.lengths == 0)
        if not earlier:
            network.head.bias.data.copy_(job.target.start(job.targets, job.weights))
        fresh = [] if earlier else [network.quick]
        if len(network.default_mix) > 1:
            if not is_trained.all():
                fresh.append(network.make_quick_paths())
                network.rehearsal = fresh[-1]
            if not earlier:
                seed_tokens(network, sequences.ids, job)
        for paths in fresh:
            vectors = None if sequences.vectors is None else torch.from_numpy(sequences.vectors)
            paths.start(job.target.margin_start(network.mean_target()[:-1]), vectors)
        source = SequenceSource(sequences, spec)
        if encoder.ngrams and not is_trained.all():
            source = RehearsalSource(sequences, spec, encoder.ngrams, is_trained)
        return Rows(source, job.targets, job.weights, job.train_rows)

    def adjust(self, params: SequenceParameters, plan: Plan, rows: Rows) -> None:
        add_quick_lessons(params, self.network, plan, rows)

    def source(self, data: Corpus, job: Job[Documents]) -> SequenceSource:
        source = SequenceSource(self.encoder.encode(data), self.network.spec)
        is_unknown = source.sequences.ids.values == UNKNOWN
        # A token in one document only would have been unknown, had that document been new.
        codes = job.encoded.codes.take(np.unique(job.sample.order))
        is_rare = codes.rows_holding(len(job.encoded.symbols)) <= job.auto["min_df"]
        expected = is_rare[codes.values].sum() / max(1, len(codes.values))
        if len(is_unknown) >= 100 and is_unknown.mean() > 0.2 + 2 * expected:
            warn_of_unlike("X_val", f"{is_unknown.mean():.0%} of its tokens are unknown")
        return source

    def chunks(self, data: Corpus) -> Iterator[Corpus]:
        return data.chunks(_limits.CHUNK_DOCUMENTS)

    def outputs(self, chunk: Corpus) -> np.ndarray:
        return self._apply(self.network, chunk)

    def embeddings(self, chunk: Corpus) -> np.ndarray:
        return self._apply(lambda token_ids, *_: self.network.pool(token_ids).double(), chunk)

    def _apply(self, function: Callable[..., Tensor], chunk: Corpus) -> np.ndarray:
        source = SequenceSource(self.encoder.encode(chunk), self.network.spec)
        blocks = [block[0] for block in source.in_blocks(np.arange(chunk.n_rows)[None])]
        results = []
        for rows in blocks:
            # The LSTM kernel rounds a lone row differently, so that one is run twice.
            inputs = source.gather(np.resize(rows, max(2, len(rows))))
            results.append(function(*inputs)[: len(rows)].numpy())
        return np.concatenate(results)[np.argsort(np.concatenate(blocks))]


def _count_targets(network: SequenceNetwork, job: Job[Documents], is_empty: np.ndarray) -> None:
    """Add the documents to the sums from which empty ones are answered."""
    for sums, shares in zip(
        network.target_sums, [job.weights, job.weights * is_empty], strict=True
    ):
        sums[:-1] += torch.from_numpy(shares @ job.target.as_matrix(job.targets))
        sums[-1] += shares.sum(dtype=np.float64)
