"""A table after encoding: one matrix of features, and the bags of its texts and lists."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from sknumembed._limits import TEXT_TOKENS
from sknumembed.encoding._containers import Column
from sknumembed.encoding._ragged import Ragged
from sknumembed.encoding._scaling import Matrix


@dataclass
class EncodedTable:
    """The features that `TableEncoder.features` lists, and a bag for each of its `texts`."""

    matrix: Matrix
    bags: list[sparse.csr_array]
    sequences: list[Ragged] = field(default_factory=list)  # token ids of the `sequence_texts`
    cells: list[Column] = field(default_factory=list)  # of the `texts`, until they become bags

    def take(self, rows: np.ndarray | slice) -> "EncodedTable":
        numbers = (
            np.arange(*rows.indices(self.matrix.shape[0])) if isinstance(rows, slice) else rows
        )
        sequences = [ids.take(numbers) for ids in self.sequences]
        return EncodedTable(self.matrix[rows], [bag[rows] for bag in self.bags], sequences)

    def all_bags(self) -> list[sparse.csr_array]:
        """Append each sequence as a bag of positions, whose weights are its token ids."""
        bags = list(self.bags)
        for ids in self.sequences:
            entries = ids.values.astype(np.float32), ids.positions(), ids.offsets
            bags.append(sparse.csr_array(entries, shape=(len(ids), TEXT_TOKENS)))
        return bags

    def padded_bags(self) -> np.ndarray:
        """Return each row's items as pairs of an id and a weight, filled up with zeros.

        Among `n` bags, column `c` of bag `b` has the id `c * n + b`.
        """
        bags = self.all_bags()
        rows = np.concatenate([Ragged(bag.data, bag.indptr).row_of_values() for bag in bags])
        ids = [bag.indices.astype(np.int64) * len(bags) + b for b, bag in enumerate(bags)]
        pairs = np.stack([np.concatenate(ids), np.concatenate([bag.data for bag in bags])], axis=1)
        pairs = pairs[np.argsort(rows, kind="stable")]
        lengths = 2 * np.bincount(rows, minlength=self.matrix.shape[0])
        return Ragged.from_lengths(pairs.ravel(), lengths).padded(min_width=2)
