"""Remember what the sparse path said of each row before it had learnt that row.

When a row comes again, as in a second pass of `partial_fit`, the path knows it by heart. If the
networks saw those scores, they would come to trust the path far too much.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from sknumembed import _limits


@dataclass(frozen=True)
class Ledger:
    """Holds the latest rows, as many as `LEDGER_VALUES` allows. The key 0 marks no row."""

    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    sums: np.ndarray = field(
        default_factory=lambda: np.zeros(0, np.float32)
    )  # (keys, terms, outputs)

    def knows(self, keys: np.ndarray) -> np.ndarray:
        return np.isin(keys, self.keys)

    def recalled(self, keys: np.ndarray, sums: list[Tensor]) -> list[Tensor]:
        """Replace each term's `sums` by the earlier ones, for the rows that are known."""
        if not len(rows := np.flatnonzero(self.knows(keys))):
            return sums
        order = self.keys.argsort()
        earlier = self.sums[order[np.searchsorted(self.keys, keys[rows], sorter=order)]]
        pairs = zip(sums, torch.from_numpy(earlier).unbind(1), strict=True)
        return [now.index_copy(0, torch.from_numpy(rows), before) for now, before in pairs]

    def with_rows(self, keys: np.ndarray, sums: list[Tensor]) -> "Ledger":
        n_kept = _limits.LEDGER_VALUES // (len(sums) * sums[0].shape[1])
        new = np.flatnonzero((keys != 0) & ~self.knows(keys))[:n_kept]
        added = torch.stack([part[new] for part in sums], 1).numpy()
        joined = np.concatenate([added, self.sums.reshape(-1, *added.shape[1:])])
        return Ledger(np.concatenate([keys[new], self.keys])[:n_kept], joined[:n_kept])
