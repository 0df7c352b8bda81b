"""Turn documents into a network, and run it."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from sknumembed import _limits
from sknumembed._targets.classes import Classes
from sknumembed._text import recipe
from sknumembed._text.batches import SequenceSource
from sknumembed._text.network import NgramPath, SequenceNetwork, SequenceSpec
from sknumembed._text.parameters import SequenceParameters
from sknumembed._training.batches import Rows
from sknumembed._training.model import Job, Model
from sknumembed._training.parameters import AutoParams
from sknumembed._training.recipe import Demand
from sknumembed._training.rows import Sample
from sknumembed._training.run import Plan, train
from sknumembed.encoding import SequenceEncoder
from sknumembed.encoding._documents import Corpus, Documents
from sknumembed.encoding._drift import warn_of_unlike
from sknumembed.encoding._hashing import scramble, sum_rows
from sknumembed.encoding._ngrams import NgramIndex
from sknumembed.encoding._sequence import FIRST_TOKEN, UNKNOWN


class SequenceModel(Model[SequenceParameters, Corpus, Documents]):
    """A vocabulary, an LSTM over it, and a table of n-grams."""

    encoder: SequenceEncoder
    network: SequenceNetwork
    size_parameters = "max_length, hidden_size or embed_dim"

    def wrap(self, X: Any) -> Corpus:
        return Corpus.read(X)

    def learn(self, params: SequenceParameters, data: Corpus, weights: np.ndarray) -> Documents:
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
        return self.encoder.read(data)

    def sort_keys(self, encoded: Documents) -> list[np.ndarray]:
        return [encoded.codes.ranks()]

    def settle(
        self, params: SequenceParameters, encoded: Documents, sample: Sample, auto: AutoParams
    ) -> np.ndarray:
        documents = replace(encoded, codes=encoded.codes.take(sample.order))
        self.encoder.learn_tokens(documents, auto["min_df"], params.max_features)
        ids = self.encoder.ids(documents)
        places = np.arange(len(ids.values)) - np.repeat(ids.offsets[:-1], ids.lengths)
        return sum_rows(scramble(ids.values + (places << 32)), ids.offsets)

    def automatic(
        self, params: SequenceParameters, encoded: Documents, order: np.ndarray, demand: Demand
    ) -> AutoParams:
        return recipe.automatic(params, encoded.codes.take(order), len(encoded.symbols))

    def build(self, params: SequenceParameters, job: Job[Documents]) -> Rows:
        assert isinstance(job.target, Classes)
        encoder, earlier = self.encoder, getattr(self, "network", None)
        documents = replace(job.encoded, codes=job.encoded.codes.take(job.sample.order))
        if not earlier and params.ngram_range is not None:
            use_pieces = encoder.kind == "text" and encoder.analyzer != "char"
            encoder.ngrams = NgramIndex.empty(params.ngram_range, use_pieces)
        labels = np.full(len(job.targets), -1)
        labels[job.train_rows] = job.targets[job.train_rows]  # held-out labels must stay unseen
        max_rows = min(_limits.NGRAM_ROWS, _limits.NGRAM_SCORES // job.target.n_outputs)
        sequences = encoder.learn_ngrams(documents, labels, max_rows, recipe.WEIGHTING)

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
            )
        )
        spec = replace(
            spec,
            vocab_size=FIRST_TOKEN + len(encoder.vocabulary),
            n_ngrams=len(encoder.ngrams.keys) if encoder.ngrams else None,
            dropout=float(params.dropout),
            token_dropout=float(params.token_dropout),
        )
        self.network = SequenceNetwork(spec, job.target, job.generator)
        if earlier:
            self.network.adopt(earlier)
        self.network.count_classes(job.targets, job.weights, sequences.ids.lengths == 0)
        return Rows(SequenceSource(sequences, spec), job.targets, job.weights, job.train_rows)

    def adjust(self, plan: Plan, rows: Rows) -> None:
        assert isinstance(rows.source, SequenceSource)
        if (table := self.network.ngram_table) is not None:
            ngrams, rate = rows.source.sequences.ngrams, plan.optimizer.learning_rate
            plan.optimizer.sgd_tables[table.weight] = recipe.ngram_step(
                ngrams, plan.batch_size, rate
            )
            plan.losses.append(self.network.target.margin_loss)

    def use_held_out_rows(self, rows: Rows, plan: Plan, rng: np.random.Generator) -> None:
        if self.encoder.ngrams is not None:
            n_epochs = min(plan.max_epochs, recipe.FINAL_EPOCHS)
            plan = Plan(
                plan.target,
                plan.losses[1:],
                plan.optimizer,
                plan.predict_raw,
                "cosine",
                plan.batch_size,
            )
            rows = rows.with_rows(np.arange(len(rows.targets))[None])
            train(NgramPath(self.network), rows, None, replace(plan, max_epochs=n_epochs), rng)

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
