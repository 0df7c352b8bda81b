"""A stand-in for the summary of the training columns, which a file of format 1 lacks."""

import numpy as np
from scipy.special import ndtri

from sknumembed import _limits
from sknumembed._tables.blocks import Piecewise
from sknumembed._tables.model import TableModel
from sknumembed._tables.summary import Summary
from sknumembed.encoding._categories import Categories


def estimated_summary(model: TableModel) -> Summary:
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
    for feature, column in enumerate(model.encoder.columns):
        if isinstance(column, Categories):
            codes = np.array(column.codes or [column.unknown_code])
            values[:, feature] = codes[(levels * len(codes)).astype(int)]
    return Summary(values.astype(np.float32), None, n_rows=0)
