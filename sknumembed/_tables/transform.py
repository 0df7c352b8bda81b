"""The columns of `transform` that stand for many levels, made safe for a next model.

A level's vector knows the mean target of its few rows, so a next model would trust it too much on
those rows. That part is taken out of the vector, and given instead as a score out of fold.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from sknumembed._paths.linear.recipe import LEVEL_SIZE
from sknumembed._paths.linear.terms import Levels, Linear
from sknumembed._paths.network.blocks import ShrunkCodes
from sknumembed._tables.ensemble import TableEnsemble


@dataclass
class LevelOutputs:
    """Completes `TableEnsemble.embed` for one column of many levels."""

    feature: int
    places: list[int]  # of its vector among the embedded inputs
    block: ShrunkCodes
    linear: Linear  # the sparse path
    term: Levels
    codes: list[int]

    @classmethod
    def all_of(cls, ensemble: TableEnsemble, codes: dict[int, list[int]]) -> list["LevelOutputs"]:
        """`codes` lists the codes of each categorical feature."""
        network = ensemble.networks[0]
        blocks = [block for block in network.blocks.values() if isinstance(block, ShrunkCodes)]
        found = []
        for block, feature in ((b, f) for b in blocks for f in b.features):
            linear = ensemble.linears[0]
            (term,) = (term for term in linear.terms if isinstance(term, Levels))
            places = [place for place, (own, _) in enumerate(network.inputs) if own == feature]
            found.append(cls(feature, places, block, linear, term, codes[feature]))
        return found

    def slopes(self) -> Tensor:
        """Regress the levels' vectors on their effects, (outputs, dimensions)."""
        codes = torch.tensor(self.codes)
        rows = self.block.code_rows[codes]
        vectors = self.block.look_up(rows[rows >= 0][None, None])[0, 0].double()
        effects = self._effects(codes[rows >= 0]).double()
        return (torch.linalg.pinv(effects - effects.mean(0), rtol=1e-3) @ vectors).float()

    def complete(
        self, embedded: Tensor, features: Tensor, hashes: Tensor, slopes: Tensor
    ) -> Tensor:
        """Take the effects out of the vectors in `embedded`, and return the scores."""
        codes = features[:, self.feature].long()
        has_vector = (self.block.code_rows[codes] >= 0)[:, None]
        embedded[:, self.places] -= ((self._effects(codes) * has_vector)[..., None] * slopes).sum(1)
        folds = self.linear.folds_of(hashes)
        return self.term.fold_weights[codes - self.term.first_code, folds] * LEVEL_SIZE

    def _effects(self, codes: Tensor) -> Tensor:
        return self.term.table.weight[codes - self.term.first_code]
