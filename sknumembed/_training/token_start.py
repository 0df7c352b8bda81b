"""A head start for the token table."""

import numpy as np
import torch

from sknumembed._networks.base import DTYPE
from sknumembed._networks.sequence import SequenceNetwork
from sknumembed.encoding._ragged import Ragged

_SMOOTHING = 5
_SCALE = 0.1


def point_tokens_to_classes(network: SequenceNetwork, ids: Ragged, labels: np.ndarray) -> None:
    """Move each token's vector along a random direction for each class that it is typical of.

    In long documents one label is shared by hundreds of tokens, and gradients take epochs to
    find the few that matter; smoothed log-count ratios find them at once. Documents with a
    negative label are left out.
    """
    table = network.embedding.weight.data
    present = ids.presence(len(table))
    classes = np.unique(labels[labels >= 0])
    directions = torch.randn(len(classes), table.shape[1], generator=network.generator, dtype=DTYPE)
    directions -= directions.mean(0)
    shift = torch.zeros_like(table)
    for label, direction in zip(classes, directions, strict=True):
        counts = np.bincount(present[labels == label].indices, minlength=len(table))
        balanced = counts * (present.nnz / len(classes) / max(1, counts.sum()))
        shift.addr_(torch.from_numpy(np.log1p(balanced / _SMOOTHING)).to(DTYPE), direction)
    uses = torch.from_numpy(np.bincount(present.indices, minlength=len(table)) / present.nnz)
    typical = (shift.square().mean(1) * uses).sum().sqrt().item()
    table.add_(shift, alpha=_SCALE / max(typical, 0.05))
