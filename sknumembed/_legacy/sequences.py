"""The columns that `transform` gave for documents up to format 4."""

import torch
from torch import Tensor

from sknumembed._linear.terms import Bag
from sknumembed._text.network import SequenceEnsemble


class NumberedEnsemble(SequenceEnsemble):
    """Gives the LSTM's whole vector and, from format 3 on, each linear path's outputs."""

    def embed(self, token_ids: Tensor, vectors: Tensor, bags: list[Bag], hashes: Tensor) -> Tensor:
        pooled, weights = self.pool(token_ids).double(), self.mix[0]
        if not self.spec["embeds_all_paths"]:
            return pooled
        paths = self.linear_paths(self.features(token_ids, vectors), bags)
        scores = (w * p.double() for w, p in zip(weights[self.n_networks :], paths, strict=True))
        return torch.cat([weights[0] * pooled, vectors.double(), *scores], dim=1)

    def embedding_names(self, estimator: str) -> list[str]:
        others = self.spec["vector_size"] + len(self.linears) * self.spec["n_outputs"]
        size = self.lstm.width + others * self.spec["embeds_all_paths"]
        return [f"{estimator.lower()}{number}" for number in range(size)]
