"""The first stage of a fit on documents: split them into tokens."""

import copy
from typing import cast

import numpy as np

from sknumembed._fit.call import Call
from sknumembed._fit.plan import DataSummary
from sknumembed._text import recipe
from sknumembed._text.laying_out import SequenceReading
from sknumembed._text.model import hash_documents
from sknumembed._text.parameters import SequenceParameters
from sknumembed.encoding import SequenceEncoder
from sknumembed.encoding._documents import Corpus, Documents
from sknumembed.encoding._ngrams import NgramIndex
from sknumembed.encoding._pretrained import PretrainedEncoder


def read_documents(call: Call) -> SequenceReading:
    """Split the documents into tokens, as the earlier model does if there is one."""
    params, earlier = cast(SequenceParameters, call.params), call.earlier_model
    data = call.examples.data
    encoder = copy.copy(earlier.encoder) if earlier else _new_encoder(params, data)
    if earlier and encoder.pretrained and params.pretrained is not None:
        encoder.pretrained = encoder.pretrained.follow(params.pretrained)
    documents = encoder.read(data, bool(params.verbose))
    if (
        not earlier
        and params.analyzer == "word"
        and encoder.nested_text
        and _are_strings(documents)
    ):
        encoder.analyzer = "char"
        documents = encoder.read(data)
    rows = call.training_set(documents, call.sample([hash_documents(documents)]))
    codes = documents.codes.take(rows.sample.order)
    defaults = recipe.defaults(params, codes, len(documents.symbols), DataSummary.of(call, rows))
    return SequenceReading(rows, defaults, params, encoder, earlier and earlier.network)


def _new_encoder(params: SequenceParameters, data: Corpus) -> SequenceEncoder:
    encoder = SequenceEncoder(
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
        encoder.pretrained = PretrainedEncoder.find(params.pretrained, params.truncation_side)
    return encoder


def _are_strings(documents: Documents) -> bool:
    """Tell whether the words are long strings that hardly recur, as those of DNA are."""
    if documents.kind != "text" or len(documents.symbols) < len(documents.codes.values) / 2:
        return False
    return bool(np.median(list(map(len, documents.symbols))) > recipe.STRING_LENGTH)
