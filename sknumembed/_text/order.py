"""Features for what n-grams cannot see: a token at a fixed place, and one token before another.

There are very many such features, so only those are kept that explain a part of what the n-grams
leave. In ordinary text that is seldom any, and they then cost next to nothing.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from scipy import sparse
from scipy.special import ndtr
from scipy.stats import false_discovery_control
from torch import Tensor, nn
from torch.nn import functional

from sknumembed._text import recipe
from sknumembed._training.network import DTYPE
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._sequence import PADDING
from sknumembed.encoding._sources import Sources


@dataclass
class OrderConfig:
    """The features that `OrderFeatures` gives."""

    places: list[list[int]]
    pairs: list[list[int]]
    tokens: list[int]


class OrderFeatures(nn.Module):
    """Maps token ids (rows, time) to (rows, features).

    A place, (from_end, position, token), is 1 if that token stands there. A pair, (from_end, a, b),
    is 1 if `a` is met before `b`, -1 if after, and 0 unless both occur. Last come the logarithms
    of how often the `tokens` occur, which include those of the pairs.
    """

    def __init__(self, config: OrderConfig) -> None:
        super().__init__()
        self.places = torch.tensor(config.places).view(-1, 3).T
        self.tokens, pairs = config.tokens, config.pairs
        self.pairs = torch.tensor(
            [[end * len(self.tokens) + self.tokens.index(t) for t in two] for end, *two in pairs]
        )

    def forward(self, token_ids: Tensor) -> Tensor:
        lengths, parts = (token_ids != PADDING).sum(1, keepdim=True), []
        if self.places.numel():
            from_end, positions, tokens = self.places
            times = torch.where(from_end > 0, lengths - 1 - positions, positions)
            padded = functional.pad(token_ids, (0, recipe.ORDER_POSITIONS))
            parts.append(
                ((padded.gather(1, times.clamp(min=0)) == tokens) & (times >= 0)).to(DTYPE)
            )
        is_there = (token_ids[:, None] == torch.tensor(self.tokens)[:, None]).to(DTYPE)
        if self.pairs.numel():
            time = torch.arange(token_ids.shape[1], dtype=DTYPE)
            # 0 for a token that is absent, and otherwise the higher the sooner it is met.
            soon = torch.cat([(is_there * x).amax(2) for x in (1 / (1 + time), 1 + time)], dim=1)
            a, b = soon[:, self.pairs[:, 0]], soon[:, self.pairs[:, 1]]
            parts.append((a - b).sign() * (a * b > 0))
        return torch.cat([*parts, is_there.sum(2).log1p()], dim=1)


def find_order(
    ids: Ragged, gradients: np.ndarray, sources: Sources, are_classes: bool
) -> OrderConfig | None:
    """Choose `OrderFeatures` by score tests against the loss's `gradients`, (rows, outputs)."""
    # Where the classes are well separated, the gradients are tiny and follow the label, so any
    # feature that correlates with the label would pass. The test therefore uses the model's own
    # variance, p * (1 - p).
    least_variance = np.abs(gradients).mean(0) / 2 * are_classes
    gradients = gradients - gradients.mean(0)
    frequency = ids.rows_holding(int(ids.values.max(initial=0)) + 1)
    common = np.argsort(-frequency, kind="stable")[: recipe.ORDER_TOKENS]
    common = common[frequency[common] > 0]
    names, matrices = [], []
    for kind, candidates in ("places", _places), ("pairs", lambda own: _pairs(own, common)):
        for from_end, own in enumerate([ids, ids.reversed()]):
            found, matrix = candidates(own)
            names += [(kind, [from_end, *name]) for name in found]
            matrices.append(matrix)
    design = sparse.hstack(matrices, "csc")
    used = np.flatnonzero((np.diff(design.indptr) >= recipe.ORDER_MIN_ROWS) & sources.share(design))
    if not len(used):
        return None
    design = design[:, used].T
    # Where a class is rare, a feature's own rows may lack it and so understate the variance.
    usual = np.outer(abs(design).sum(axis=1), np.maximum(gradients.var(0), least_variance))
    variances = np.maximum(abs(design) @ gradients**2, usual)
    scores = np.abs(design @ gradients) / np.sqrt(variances + 1e-12)
    p_values = (2 * gradients.shape[1] * ndtr(-scores.max(1))).clip(max=1)
    best = np.argsort(p_values, kind="stable")[: recipe.ORDER_FEATURES]
    best = best[false_discovery_control(p_values)[best] < recipe.ORDER_FALSE_SHARE]
    chosen = [names[number] for number in used[best]]
    places, pairs = ([name for kind, name in chosen if kind == key] for key in ("places", "pairs"))
    return OrderConfig(places, pairs, common.tolist()) if chosen else None


def _places(ids: Ragged) -> tuple[list[list[int]], sparse.csc_array]:
    """List each (position, token) that recurs, and mark the rows that have it."""
    head = ids.head(recipe.ORDER_POSITIONS)
    keys = head.values.astype(np.int64) * recipe.ORDER_POSITIONS + head.positions()
    keys, numbers, counts = np.unique(keys, return_inverse=True, return_counts=True)
    recurring = np.flatnonzero(counts >= recipe.ORDER_MIN_ROWS)
    matrix = Ragged(numbers, head.offsets).presence(len(keys))[:, recurring]
    tokens, positions = np.divmod(keys[recurring], recipe.ORDER_POSITIONS)
    return np.c_[positions, tokens].tolist(), sparse.csc_array(matrix, dtype=np.float32)


def _pairs(ids: Ragged, tokens: np.ndarray) -> tuple[list[list[int]], sparse.csc_array]:
    """List the pairs of `tokens`, and tell for each row which of the two comes first."""
    first = np.full((len(ids), len(tokens)), np.nan, np.float32)
    rows, positions = ids.row_of_values(), ids.positions()
    for times, token in zip(first.T, tokens, strict=True):
        is_token = ids.values == token
        np.fmin.at(times, rows[is_token], positions[is_token])
    pairs = np.array(list(combinations(range(len(tokens)), 2)), int).reshape(-1, 2)
    signs = np.nan_to_num(np.sign(first[:, pairs[:, 1]] - first[:, pairs[:, 0]]))
    return tokens[pairs].tolist(), sparse.csc_array(signs)
