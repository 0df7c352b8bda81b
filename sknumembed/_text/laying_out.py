"""The second stage of a fit on documents: learn the tokens, and build the ensemble."""

import copy
from dataclasses import dataclass, replace

from sknumembed import _limits
from sknumembed._fit.plan import Job
from sknumembed._fit.stages import Reading
from sknumembed._paths.linear.recipe import count_folds, is_affordable
from sknumembed._paths.linear.terms import LinearConfig, TermConfig
from sknumembed._paths.lstm import LSTMConfig
from sknumembed._text import recipe
from sknumembed._text.ensemble import SequenceConfig, SequenceEnsemble
from sknumembed._text.model import SequenceModel
from sknumembed._text.parameters import SequenceParameters
from sknumembed._text.seeding import seed_new_tokens
from sknumembed._text.solving import SequenceLayout
from sknumembed._text.topics import fit_topics, topics_config
from sknumembed._training.network import grown
from sknumembed.encoding import SequenceEncoder
from sknumembed.encoding._documents import Documents
from sknumembed.encoding._sequence import FIRST_TOKEN
from sknumembed.encoding._sources import MIN_SOURCES


@dataclass(frozen=True)
class SequenceReading(Reading):
    """The training documents. `encoder` learns their tokens later, once the plan has `min_df`."""

    params: SequenceParameters
    encoder: SequenceEncoder
    earlier: SequenceEnsemble | None

    def lay_out(self, job: Job[Documents]) -> SequenceLayout:
        params, earlier = self.params, self.earlier
        encoder = replace(self.encoder, ngrams=copy.copy(self.encoder.ngrams))
        documents = job.encoded.take(job.sample.order)
        sources = job.sample.sources.take(job.sample.order)
        min_df = job.plan.auto["min_df"]
        encoder.learn_tokens(documents, replace(sources, minimum=min_df), params.max_features)
        if not encoder.vocabulary and (not documents.kind or min_df > MIN_SOURCES):
            raise ValueError(
                f"X gives an empty vocabulary: no token is in min_df={min_df} or more "
                "documents. Check that X is not empty or all padding, or lower min_df."
            )
        if not earlier and params.ngram_range is not None:  # the documents decide the kinds
            has_words = encoder.kind == "text" and encoder.analyzer != "char"
            n_tokens = len(documents.codes.values)
            encoder.ngrams = recipe.ngram_index(
                params.ngram_range, has_words, n_tokens, job.plan.mode.has_all_rows
            )
        max_ngrams = _limits.max_ngrams(job.target.n_outputs)
        sequences = encoder.learn_ngrams(
            documents, sources, max_ngrams, recipe.weighting(encoder.ngrams)
        )

        config = earlier.config if earlier else self._first_config(encoder, job)
        kind = type(earlier) if earlier else SequenceEnsemble
        network = grown(earlier, kind, self._grown_config(config, encoder, job), job.generator)
        if not earlier and network.topics:
            fit_topics(network.topics.terms[0], sequences)
        if earlier and earlier.config.vocab_size < network.config.vocab_size:
            seed_new_tokens(network, earlier.config.vocab_size, sequences.ids, job)
        return SequenceLayout(params, SequenceModel(encoder, network), sequences)

    def _first_config(self, encoder: SequenceEncoder, job: Job) -> SequenceConfig:
        params, auto, width = self.params, job.plan.auto, job.target.n_outputs
        constant, ngrams = TermConfig("constant"), TermConfig("ngrams", bag=0)
        vector_size = len(encoder.pretrained.probe) if encoder.pretrained else 0
        linears = []
        if encoder.ngrams:
            terms, n_folds = [constant, ngrams, TermConfig("length")], count_folds(width)
            linears.append(LinearConfig("ngrams", width, terms, "sparse", n_folds=n_folds))
        # On more rows, and in a stream, the MLP has the pretrained vectors to itself.
        is_solved = job.plan.mode.has_all_rows and is_affordable(len(job.y), vector_size, width)
        if vector_size and is_solved:
            terms = [constant, TermConfig("vector", [*range(vector_size)])]
            linears.append(LinearConfig("vectors", width, terms, "dense"))
        lstm = LSTMConfig(
            auto["embed_dim"],
            auto["hidden_size"],
            int(params.n_layers),
            bool(params.bidirectional),
            params.pooling,
            float(params.token_dropout),
        )
        return SequenceConfig(width, lstm, vector_size, linears, topics_config(encoder))

    def _grown_config(
        self, config: SequenceConfig, encoder: SequenceEncoder, job: Job
    ) -> SequenceConfig:
        config = copy.deepcopy(config)
        for linear in filter(None, [*config.linears, config.topics]):
            for term in linear.terms:
                if encoder.ngrams and term.bag >= 0:
                    term.n_ids = len(encoder.ngrams.keys) + 1
        return replace(
            config,
            vocab_size=FIRST_TOKEN + len(encoder.vocabulary),
            dropout=float(job.plan.auto["dropout"]),
            lstm=replace(config.lstm, token_dropout=float(self.params.token_dropout)),
        )
