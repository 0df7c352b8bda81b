"""What a table's linear models learn without the target: ranges, pairs of levels and topics."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed._paths.linear.paths import learn_topics
from sknumembed._paths.linear.terms import Cells, Numbers, Pairs
from sknumembed._tables.ensemble import TableConfig, TableEnsemble
from sknumembed.encoding._scaling import Scaler
from sknumembed.encoding._sources import Sources


def shared_pairs(config: TableConfig, features: Tensor, sources: Sources) -> np.ndarray:
    """Return the keys of the pairs of levels that sources share, and size a new config for them."""
    keys = np.empty(0)
    for term in (term for linear in config.linears for term in linear.terms):
        if term.kind == "pairs":
            of_rows = Pairs(1, term).keys_of(features).numpy()
            keys = sources.for_combinations().shared_values(of_rows)
            term.n_keys = len(keys)
    return keys


def learn_without_target(
    ensemble: TableEnsemble,
    bags: list[sparse.csr_array],
    scaler: Scaler,
    pair_keys: np.ndarray | None,
) -> None:
    """Only a new ensemble has `pair_keys`. An older one keeps its pairs and its topics."""
    for linear in ensemble.linears:
        for term in linear.terms:
            if isinstance(term, Numbers) and linear.solver:
                _learn_unscaling(term, scaler)
            elif isinstance(term, Pairs) and pair_keys is not None:
                term.keys[1:] = torch.from_numpy(pair_keys)
            elif isinstance(term, Cells) and pair_keys is not None and not linear.solver:
                learn_topics(term, bags[term.bag])


def _learn_unscaling(term: Numbers, scaler: Scaler) -> None:
    """Let a straight line go on past the training range, by half its width on either side."""
    columns = list(term.features)
    low, high = np.nan_to_num([scaler.low[columns], scaler.high[columns]], posinf=0, neginf=0)
    with np.errstate(over="ignore"):
        ends = scaler.transform(
            np.array([low - (high / 2 - low / 2), high + (high / 2 - low / 2)]), columns
        )
    gain, offset = scaler.gain[columns], scaler.offset[columns]
    inverse = np.where(gain > 0, 1 / np.maximum(gain, 1e-30), 0)
    term.unscaling.copy_(torch.tensor(np.array([offset, inverse, *((ends - offset) * inverse)])))
