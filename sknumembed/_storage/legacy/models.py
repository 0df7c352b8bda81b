"""What the models of older files have that new ones lack, and what they lack."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor, nn
from torch.nn import functional

from sknumembed import _limits
from sknumembed._paths.linear.terms import Bag
from sknumembed._paths.network.blocks import Piecewise
from sknumembed._tables.ensemble import TableConfig, TableEnsemble
from sknumembed._tables.model import TablePredictor
from sknumembed._tables.summary import Summary
from sknumembed._text.ensemble import SequenceConfig, SequenceEnsemble
from sknumembed.layers._numeric import find_bins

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

    def __init__(self, config: TableConfig, generator: torch.Generator) -> None:
        super().__init__(config, generator)
        self.recall = Recall(config.n_outputs, **config.legacy["recall"])

    def forward(self, features: Tensor, bags: Sequence[Bag] = ()) -> Tensor:
        return self.recall.forward(features, bags, super().forward(features, bags))


class NumberedEnsemble(SequenceEnsemble):
    """Gives the LSTM's whole vector and, from format 3 on, each linear path's outputs."""

    def embed(
        self, token_ids: Tensor, vectors: Tensor, bags: list[Bag], folds: Tensor, known: Tensor
    ) -> Tensor:
        pooled, weights = self.pool(token_ids).double(), self.blend[0]
        if not self.config.legacy["embeds_all_paths"]:
            return pooled
        paths = self.linear_paths(self.features(token_ids, vectors), bags)
        scores = (w * p.double() for w, p in zip(weights[self.n_networks :], paths, strict=True))
        return torch.cat([weights[0] * pooled, vectors.double(), *scores], dim=1)

    def embedding_names(self, estimator: str) -> list[str]:
        others = self.config.vector_size + len(self.linears) * self.n_outputs
        size = self.lstm.width + others * self.config.legacy["embeds_all_paths"]
        return [f"{estimator.lower()}{number}" for number in range(size)]


class Format5Ensemble(SequenceEnsemble):
    """Always gives scores. An LSTM with most of the blend adds to them, and gives its vector."""

    def embed(
        self, token_ids: Tensor, vectors: Tensor, bags: list[Bag], folds: Tensor, known: Tensor
    ) -> Tensor:
        features, blend = self.features(token_ids, vectors), self.get_blend().mean_of_members()
        scores, pooled = self.scores(features, bags, folds, known), []
        if self.config.legacy["lstm_leads"]:
            scores += blend.weight_of("lstm") * self.run_network(0, token_ids)
            pooled = [self.pool(token_ids)]
        topics = self.topics(features, bags) if self.topics else []
        return torch.cat([scores, *topics, *pooled, vectors], dim=1)

    def embedding_sizes(self) -> dict[str, int]:
        sizes = super().embedding_sizes()
        return {
            "score": self.n_outputs,
            "topic": sizes["topic"],
            "lstm": self.lstm.width * self.config.legacy["lstm_leads"],
            "pretrained": sizes["pretrained"],
        }


def estimated_summary(model: TablePredictor) -> Summary:
    """Estimate each feature's quantiles from its range, its bins or its levels."""
    levels = (np.arange(_limits.SUMMARY_QUANTILES) + 0.5) / _limits.SUMMARY_QUANTILES
    scaler = model.scaler
    ends = scaler.transform(np.where(scaler.low <= scaler.high, [scaler.low, scaler.high], 0))
    even = ends[0] + levels[:, None] * (ends[1] - ends[0])
    values = np.where(scaler.scaled, ndtri(levels)[:, None].clip(*ends), even)
    for block in model.network.modules():
        if isinstance(block, Piecewise):
            parts = block.features, block.layer.edges.numpy(), block.edge_share[:, 0].numpy()
            for feature, edges, shares in zip(*parts, strict=True):
                values[:, feature] = edges[np.searchsorted(shares.cumsum()[:-1], levels)]
    for feature, column in model.encoder.categories.items():
        codes = np.array(column.codes or [column.unknown_code])
        values[:, feature] = codes[(levels * len(codes)).astype(int)]
    return Summary(values.astype(np.float32), None, n_rows=0)


def table_ensemble(config: TableConfig) -> TableEnsemble:
    return (RecallingEnsemble if "recall" in config.legacy else TableEnsemble)(
        config, torch.Generator()
    )


def sequence_ensemble(config: SequenceConfig) -> SequenceEnsemble:
    if "embeds_all_paths" in config.legacy:
        return NumberedEnsemble(config, torch.Generator())
    return (Format5Ensemble if config.legacy else SequenceEnsemble)(config, torch.Generator())
