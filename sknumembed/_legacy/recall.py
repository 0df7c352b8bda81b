"""The table of training inputs and their answers that a file of format 2 may hold."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from sknumembed._linear.terms import Bag
from sknumembed._tables.ensemble import TableEnsemble
from sknumembed._training.network import Spec
from sknumembed.layers._piecewise import find_bins

_TOLERANCE = 1e-5  # above the rounding of scaled float32 features, in any runtime


class Recall(nn.Module):
    """Knows an input by three projections of its features and bags, sorted by the first."""

    projections: Tensor
    keys: Tensor
    answers: Tensor

    def __init__(self, n_outputs: int, sizes: list[int], n_inputs: int) -> None:
        super().__init__()
        self.sizes = sizes  # of the features, and of each bag
        shapes = {
            "projections": (sum(sizes), 3),
            "keys": (n_inputs, 3),
            "answers": (n_inputs, n_outputs),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def forward(self, features: Tensor, bags: Sequence[Bag], outputs: Tensor) -> Tensor:
        """Replace the `outputs` of the inputs that are in the table."""
        keys, known = self._project(features, bags), self.keys[:, 0]
        borders = torch.cat([known[:1] - 1, (known[1:] + known[:-1]) / 2, known[-1:] + 1])
        nearest = find_bins(borders[None], keys[:, 0].contiguous()[None])[0]
        is_known = (self.keys[nearest] - keys).abs().amax(1, keepdim=True) < _TOLERANCE
        return torch.where(is_known, self.answers[nearest], outputs)

    def _project(self, features: Tensor, bags: Sequence[Bag]) -> Tensor:
        first, *tables = self.projections.split(self.sizes)
        keys = features.masked_fill(features.isnan(), -99).double() @ first
        for table, (ids, offsets, weights) in zip(tables, bags, strict=True):
            if offsets is None:  # padded rows, as in ONNX
                keys = keys + (table[ids] * weights.double().unsqueeze(2)).sum(1)
            else:
                keys = keys + functional.embedding_bag(
                    ids, table, offsets, mode="sum", per_sample_weights=weights.double()
                )
        return keys


class RecallingEnsemble(TableEnsemble):
    """Gives the stored answer for an input that is in the table."""

    def __init__(self, spec: Spec, generator: torch.Generator) -> None:
        super().__init__(spec, generator)
        self.recall = Recall(spec["n_outputs"], **spec["recall"])

    def forward(self, features: Tensor, bags: Sequence[Bag] = ()) -> Tensor:
        return self.recall.forward(features, bags, super().forward(features, bags))
