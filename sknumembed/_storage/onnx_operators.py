"""Operations that torch's exporter lacks or gets wrong, written as ONNX nodes."""

from typing import Any

import torch
from torch import Tensor, nn

from sknumembed._paths.lstm import PooledLSTM

OPSET = 18


def searchsorted(sorted_rows: Any, values: Any) -> Any:
    """Count the entries of each sorted row that are below each value in the same row of `values`.

    ONNX has no such operator. Its nodes are written here because tracing them takes seconds.
    """
    from onnxscript import opset18

    op: Any = opset18
    last_below = op.Expand(op.Constant(value_int=-1), op.Shape(values))
    n_unseen = sorted_rows.shape[1]
    while n_unseen:
        middle = op.Add(last_below, op.Constant(value_int=(n_unseen + 1) // 2))
        is_below = op.Less(op.GatherElements(sorted_rows, middle, axis=1), values)
        last_below, n_unseen = op.Where(is_below, middle, last_below), n_unseen // 2
    return op.Add(last_below, op.Constant(value_int=1))


TRANSLATIONS: dict[Any, Any] = {torch.ops.aten.searchsorted.Tensor: searchsorted}


def use_onnx_lstms(network: nn.Module) -> None:
    """Replace each `nn.LSTM` of the network, which then serves for tracing only."""
    for lstm in [module for module in network.modules() if isinstance(module, PooledLSTM)]:
        layers = [map(_OnnxLSTM, layer.children()) for layer in lstm.layers]
        lstm.layers = nn.ModuleList(map(nn.ModuleList, layers))


class _OnnxLSTM(nn.Module):
    """Stands for ONNX's LSTM operator: tracing `nn.LSTM` can silently fix the length."""

    def __init__(self, lstm: Any) -> None:
        super().__init__()
        # torch orders the gates input, forget, cell, output; ONNX input, output, forget, cell.
        self.w, self.r, *biases = (
            weight.detach().unflatten(0, (4, -1))[[0, 3, 1, 2]].flatten(0, 1).unsqueeze(0)
            for weight in lstm.all_weights[0]
        )
        self.b = torch.cat(biases, dim=1)
        self.hidden_size = lstm.hidden_size

    def forward(self, x: Tensor) -> tuple[Tensor]:
        states = torch.onnx.ops.symbolic(
            "LSTM",
            (x, self.w, self.r, self.b),
            {"hidden_size": self.hidden_size},
            dtype=x.dtype,
            shape=(x.shape[0], 1, x.shape[1], self.hidden_size),
            version=OPSET,
        )
        return (states.squeeze(1),)
