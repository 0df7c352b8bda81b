"""The kernel path as a torch module: its inputs, their similarities, and a linear layer."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sknumembed import _limits
from sknumembed._paths.base import SolvedFeaturePath
from sknumembed._training.network import DTYPE, check_size
from sknumembed.layers import KernelEmbedding
from sknumembed.layers._piecewise import positions_among, stack_edges


@dataclass(frozen=True)
class KernelConfig:
    """The size of a kernel, and the features that are its inputs."""

    n_landmarks: int
    batch_size: int  # on which the scales are learnt
    values: list[int]  # enter as they are
    ranked: list[int]  # enter as their rank among their `bin_edges`
    bin_edges: list[list[float]]
    missing: list[int]  # enter as 1 where they are missing
    levels: list[list[int]]  # (feature, code), each of which enters as 1 where it holds


class KernelNetwork(SolvedFeaturePath):
    """The mean of a Gaussian process."""

    config: KernelConfig
    center: Tensor
    gain: Tensor
    weights: Tensor  # (landmarks, outputs)
    bias: Tensor

    def __init__(self, config: KernelConfig, n_outputs: int, generator: torch.Generator) -> None:
        super().__init__(config, n_outputs, generator)
        n_landmarks, levels = config.n_landmarks, config.levels
        parts = {"value": config.values, "rank": config.ranked, "missing": config.missing}
        parts["level"] = [feature for feature, _ in levels]
        self.inputs = [(feature, part) for part, own in parts.items() for feature in own]
        self.indices = {part: torch.tensor(own) for part, own in parts.items() if own}
        self.edges = stack_edges(config.bin_edges, DTYPE) if config.ranked else torch.empty(0)
        self.codes = torch.tensor([code for _, code in levels], dtype=DTYPE)[:, None]
        n_inputs = len(self.inputs)
        check_size(n_landmarks * (n_inputs + n_outputs), "Lower n_landmarks.")
        self.embedding = KernelEmbedding(n_inputs, n_landmarks, generator=generator, dtype=DTYPE)
        self.n_landmarks, self.values_per_row = n_landmarks, n_inputs + 4 * n_landmarks
        shapes = {"center": [n_inputs], "gain": [n_inputs], "bias": [n_outputs]}
        for name, shape in (shapes | {"weights": [n_landmarks, n_outputs]}).items():
            self.register_buffer(name, torch.zeros(shape, dtype=DTYPE))

    @property
    def is_frozen(self) -> bool:
        """It is fitted without autograd, but a callback that clears `requires_grad` holds it."""
        return not self.embedding.landmarks.requires_grad

    def prepare(self, features: Tensor) -> Tensor:
        """Map (rows, features) to (inputs, rows)."""
        inputs = []
        for part, index in self.indices.items():
            columns = features.index_select(1, index).T.contiguous()
            if part in ("missing", "level"):
                inputs.append(
                    (columns.isnan() if part == "missing" else columns == self.codes).to(DTYPE)
                )
            else:
                columns = columns.masked_fill(columns.isnan(), 0)
                inputs.append(positions_among(self.edges, columns) if part == "rank" else columns)
        return torch.cat(inputs)

    def standardize(self, prepared: Tensor) -> None:
        """Centre all inputs. Numbers get unit variance, and marks keep a step of 1."""
        is_mark = torch.tensor([part in ("missing", "level") for _, part in self.inputs])
        spread = prepared.double().std(1, correction=0)
        self.center.copy_(prepared.double().mean(1))
        self.gain.copy_(torch.where(is_mark, 2**0.5, 1 / spread).where(spread > 1e-6, 0))

    def points(self, prepared: Tensor) -> Tensor:
        """Map (inputs, rows) to the places among the landmarks, (rows, inputs)."""
        return (prepared.T - self.center) * self.gain

    def outputs(self, embedded: Tensor) -> Tensor:
        """Map (1, inputs, rows) to (1, outputs, rows)."""
        # The weights are large and nearly cancel, so float32 would let the batch leave a trace.
        points = self.points(embedded[0]).double()
        sums: Tensor = self.embedding(points) @ self.weights.double()
        return (sums.to(DTYPE) + self.bias).T[None]

    def forward(self, features: Tensor) -> Tensor:
        """Map (rows, features) to (rows, outputs)."""
        blocks = [features] if torch.compiler.is_compiling() else self.blocks(features)
        return torch.cat([self.outputs(self.prepare(block)[None])[0].T for block in blocks])

    def blocks(self, rows: Tensor) -> tuple[Tensor, ...]:
        return rows.split(1 + _limits.KERNEL_BLOCK // self.n_landmarks)
