"""Fit encoders without a model. They keep every level and token, as `min_frequency=1` does."""

import json

import numpy as np

from sknumembed.encoding import TableEncoder
from sknumembed.encoding._containers import Table
from sknumembed.encoding._ngrams import Weighting
from sknumembed.encoding._sources import Sources


def each_row(n_rows):
    return Sources(np.arange(n_rows), minimum=1, are_few=False)


def learn_texts(encoder, table, is_first=False):
    cells, sources = encoder.encode_cells(table), each_row(table.n_rows)
    encoder.learn_shared(
        cells, sources, None if is_first else encoder.n_codes, [], 9999, Weighting(1, 1, 1)
    )


def learn_tokens(encoder, corpus):
    encoder.learn_tokens(encoder.read(corpus), each_row(corpus.n_rows), None)


def trained(X, calendar_features=None, **choices):
    """The encoder passes through JSON, so that every test also covers what is stored."""
    table = Table.read(X)
    choices |= {"text_features": "auto", "calendar_features": calendar_features}
    encoder = TableEncoder.from_table(table, "from_dtype", **choices)
    learn_texts(encoder, table, is_first=True)
    return TableEncoder.from_dict(json.loads(json.dumps(encoder.to_dict())))
