"""Contributions of a document's tokens.

The n-gram path is a sum, whose terms go to their tokens. The other paths are explained by
permutations.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy import sparse

from sknumembed import _limits
from sknumembed._explaining import recipe
from sknumembed._explaining.explanation import (
    Explanation,
    close_gap,
    contributions_in_units,
    in_units,
)
from sknumembed._explaining.solvers import coalitions, mean_gains, permutations
from sknumembed._fit.model import finite
from sknumembed._paths.linear.terms import Bag, Ngrams
from sknumembed._targets.base import Target
from sknumembed._targets.classes import Classes
from sknumembed._text.model import SequenceModel
from sknumembed.encoding._documents import Corpus, Documents
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._sequence import UNKNOWN, Sequences


def explain_documents(model: SequenceModel, target: Target, corpus: Corpus) -> Explanation:
    raw_base = _base(model, target)
    base, bases, values, tokens = in_units(target, raw_base), [], [], []
    for documents in _blocks(model, corpus):
        symbols, ends = documents.symbols, documents.codes.offsets[1:-1]
        words = [
            [symbols[c] for c in row.tolist()] for row in np.split(documents.codes.values, ends)
        ]
        sequences, of_ngrams = _ngram_values(model, documents)
        outputs = finite(_outputs(model, sequences))
        sums = in_units(target, outputs) - base
        places = np.split(model.encoder.cut(_places(documents)).values, sequences.ids.offsets[1:-1])
        read = [[row[place] for place in own] for row, own in zip(words, places, strict=True)]
        permuted = _permuted_values(model, sequences, read)
        for row, (part, rest) in enumerate(zip(np.split(of_ngrams, ends), permuted, strict=True)):
            part[places[row]] += rest
            if len(part):
                # An empty document has an output of its own. The difference between it and any
                # other belongs to no single token, so all tokens share it.
                part += (outputs[row] - raw_base - part.sum(0)) / len(part)
                part = contributions_in_units(target, part)
                close_gap(part[None], sums[row : row + 1])
            bases.append(base[0] if len(part) else base[0] + sums[row])
            values.append(part.reshape(len(part), *base.shape[1:]))
        tokens += words
    return Explanation(values, np.array(bases), tokens=tokens)


def _places(documents: Documents) -> Ragged:
    return Ragged(documents.codes.positions(), documents.codes.offsets)


def _base(model: SequenceModel, target: Target) -> np.ndarray:
    """Return the raw output for an empty document, (1, outputs)."""
    ids = Ragged.from_lengths(np.array([UNKNOWN], np.int32), [0, 1])
    network = model.network.vector_network
    vectors = network.center.repeat(2, 1).numpy() if network else None
    empty, unknown = np.split(_outputs(model, Sequences(ids, None, vectors)), 2)
    if isinstance(target, Classes) and target.n_outputs > 1:
        # The mean of several classes' logits has no effect on the probabilities, so no token should
        # be credited with it.
        return empty - empty.mean() + unknown.mean()
    return empty


def _blocks(model: SequenceModel, corpus: Corpus) -> Iterator[Documents]:
    max_rows = _limits.EXPLAINED_VALUES // recipe.DOCUMENT_PASSES
    max_rows //= model.network.n_outputs + model.network.config.vector_size
    for chunk in model.chunks(corpus):
        documents, start = model.encoder.read(chunk), 0
        for block in documents.codes.blocks(max(1, max_rows), _limits.EXPLAINED_TOKENS):
            taken = documents.take(np.arange(start, start + len(block)))
            used, codes = np.unique(taken.codes.values, return_inverse=True)
            symbols = [documents.symbols[code] for code in used.tolist()]
            yield replace(taken, codes=Ragged(codes, taken.codes.offsets), symbols=symbols)
            start += len(block)


def _outputs(model: SequenceModel, sequences: Sequences) -> np.ndarray:
    """Run the network. Without n-grams, their path gives only its constant."""
    if sequences.ngrams is None and (index := model.encoder.ngrams):
        empty = sparse.csr_array((len(sequences.ids), len(index.keys) + 1), dtype=np.float32)
        sequences = replace(sequences, ngrams=empty)
    return model.outputs_for(sequences)


def _ngram_values(model: SequenceModel, documents: Documents) -> tuple[Sequences, np.ndarray]:
    """Encode the documents, and give each token its part of the n-gram path: (tokens, outputs)."""
    index, network, ids = model.encoder.ngrams, model.network, model.encoder.ids(documents)
    values = np.zeros((len(ids.values), network.n_outputs))
    if index is None or not len(values):
        return Sequences(ids, None, documents.vectors), values
    pieces = index.pieces_of(documents.symbols)
    counts = index.count(ids, pieces, documents.codes)
    weights = index.weigh(counts.copy())
    counts.data = weights.data / counts.data  # now the weight of one occurrence
    counts.sort_indices()
    found = index.locate(ids, pieces, documents.codes)
    if found.nnz:
        found.data *= counts[ids.row_of_values()[found.row], found.col]
        term = network.linears.paths["ngrams"].terms[1]
        weight = float(network.get_blend().weight_of("ngrams"))
        values += found.astype(np.float32).tocsr() @ term.table.weight.numpy() * weight
        if isinstance(term, Ngrams):
            values *= term.row_scales(Bag.of_rows(weights)).numpy()[ids.row_of_values()]
    return Sequences(model.encoder.cut(ids), weights, documents.vectors), values


def _permuted_values(
    model: SequenceModel, sequences: Sequences, words: list[list[str]]
) -> Iterator[np.ndarray]:
    """Yield each document's contributions (tokens, outputs), from permutations of its tokens.

    In a long document, spans of neighbouring tokens are added together. To the LSTM an absent token
    is an unknown one. The pretrained encoder reads the text without it.
    """
    pretrained, ids = model.encoder.pretrained, sequences.ids
    has_lstm = bool(model.network.get_blend().weight_of("lstm"))
    max_spans = 1 + recipe.DOCUMENT_PASSES // 2 if pretrained or has_lstm else 1
    separator = "" if model.encoder.analyzer == "char" else " "
    plans, variants, texts = [], [], []
    lengths: list[int] = []
    for row, tokens in zip(np.split(ids.values, ids.offsets[1:-1]), words, strict=True):
        n_spans = max(1, min(len(row), max_spans))
        n_pairs = min(recipe.DOCUMENT_PASSES // max(1, 2 * (n_spans - 1)), n_spans**2)
        turns, spans = (
            permutations(n_spans, n_pairs),
            np.arange(len(row)) * n_spans // max(1, len(row)),
        )
        ends = np.zeros((1, n_spans), bool)
        masks = np.vstack([ends, coalitions(turns), ~ends])[:, spans]
        plans.append((turns, spans, slice(len(lengths), len(lengths) + len(masks))))
        variants.append(np.where(masks, row, UNKNOWN).ravel())
        lengths += [len(row)] * len(masks)
        texts += [separator.join(compress(tokens, mask)) for mask in masks] if pretrained else []
    vectors = pretrained.encode(texts) if pretrained else None
    all_ids = Ragged.from_lengths(np.concatenate(variants), lengths)
    outputs = _outputs(model, Sequences(all_ids, None, vectors))
    for turns, spans, rows in plans:
        worths = outputs[rows]
        yield (
            mean_gains(turns, worths[0], worths[1:-1], worths[-1])[spans]
            / np.bincount(spans)[spans, None]
        )
