"""The blend as a value: a weight for each named path, and an offset for each output."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class ShareLimits:
    """The shares of the blend that one path may have."""

    lowest: float = 0.0  # a path that would get less gets no weight, and is dropped
    highest: float = 1.0  # below 1 for a path whose out-of-fold outputs are too good


@dataclass(frozen=True, eq=False)
class Blend:
    """The answer is `weights @ paths + offsets`.

    The blend of an ensemble has a further first axis, for its members. Only the members of a model
    from an old file differ in it.
    """

    names: tuple[str, ...]
    weights: Tensor  # (paths,), in float64
    offsets: Tensor  # (outputs,), in float64

    @classmethod
    def of(cls, weights: Mapping[str, float], n_outputs: int) -> "Blend":
        """Make a blend without offsets."""
        values = torch.tensor(list(weights.values()), dtype=torch.float64)
        return cls(tuple(weights), values, values.new_zeros(n_outputs))

    def __call__(self, paths: Tensor) -> Tensor:
        """Map (rows, paths, outputs) to (rows, outputs), in float64."""
        return self.weights.to(paths.device) @ paths.double() + self.offsets.to(paths.device)

    def mean_of_members(self) -> "Blend":
        return Blend(self.names, self.weights.mean(0), self.offsets.mean(0))

    def cpu(self) -> "Blend":
        return Blend(self.names, self.weights.cpu(), self.offsets.cpu())

    def marks(self, names: Collection[str]) -> Tensor:
        """Tell for each path whether it is one of `names`."""
        return torch.tensor([name in names for name in self.names])

    def weight_of(self, name: str) -> Tensor:
        return self.weights[..., self.names.index(name)]

    @property
    def total_weight(self) -> float:
        """The sum of the first member's weights."""
        return float(self.weights.sum(-1).flatten()[0])

    def share_of(self, name: str) -> float:
        """Return a path's part of the `total_weight`."""
        return float(self.weight_of(name).flatten()[0]) / self.total_weight

    def with_share(self, name: str, share: float) -> "Blend":
        """Give one path this share. The others make up the difference, so the total stays."""
        weights = self.weights * ((1 - share) / (1 - self.share_of(name)))
        others = weights[..., ~self.marks([name])].sum(-1)
        weights[..., self.names.index(name)] = others * share / (1 - share)
        return replace(self, weights=weights)

    def with_weights(self, weights: Mapping[str, float]) -> "Blend":
        """Give every path the weight that has its name."""
        values = self.weights.new_tensor([weights[name] for name in self.names])
        return replace(self, weights=values.expand_as(self.weights))

    def without(self, names: Collection[str]) -> "Blend":
        kept = tuple(name for name in self.names if name not in names)
        return Blend(kept, self.weights[..., self.marks(kept)], self.offsets)

    def scaled(self, factor: float) -> "Blend":
        """Multiply the weights, and leave the offsets."""
        return replace(self, weights=self.weights * factor)

    def shifted(self, shift: Tensor) -> "Blend":
        return replace(self, offsets=self.offsets + shift.to(self.offsets.device))

    def towards(self, other: "Blend", share: float) -> "Blend":
        """Go this share of the way to another blend of the same paths."""
        weights = self.weights.lerp(other.weights, share)
        return Blend(self.names, weights, self.offsets.lerp(other.offsets, share))
