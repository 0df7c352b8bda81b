"""The `transform` of a table's model from a file of format 5 or earlier.

A next model may have been fitted on its columns, so they stay as they were: all the inputs of the
first member's backbone, and the effects of the levels among many.
"""

import torch
from torch import Tensor

from sknumembed._embeddings.rows import Part, RowBlock, RowEmbedder
from sknumembed._paths.network.blocks import ShrunkCodes


class ReleasedRowEmbedder(RowEmbedder):
    """Gives a level's effect, and its vector less the part that follows linearly from that."""

    def choose_parts(self) -> list[Part]:
        many = [(f, b) for b in self.blocks if isinstance(b, ShrunkCodes) for f in b.features]
        inputs = self.ensemble.networks[0].inputs

        def values(rows: RowBlock) -> Tensor:
            embedded = self.network_inputs(rows, reads_sequences=True)
            for feature, block in many:
                codes = rows.features[:, feature].long()
                effects = self._effects(codes) * (block.code_rows[codes] >= 0)[:, None]
                places = [place for place, (own, _) in enumerate(inputs) if own == feature]
                embedded[:, places] -= (effects[..., None] * self._slopes(feature, block)).sum(1)
            return embedded

        return [Part(inputs, values), *(self.effects(feature) for feature, _ in many)]

    def _slopes(self, feature: int, block: ShrunkCodes) -> Tensor:
        """Regress the levels' vectors on their effects, (outputs, dimensions)."""
        codes = torch.tensor(self.model.selection.categories(self.model.encoder)[feature].codes)
        rows = block.code_rows[codes]
        vectors = block.look_up(rows[rows >= 0][None, None])[0, 0].double()
        effects = self._effects(codes[rows >= 0]).double()
        return (torch.linalg.pinv(effects - effects.mean(0), rtol=1e-3) @ vectors).float()

    def _effects(self, codes: Tensor) -> Tensor:
        term = self.level_weights()
        return term.table.weight[codes - term.first_code]
