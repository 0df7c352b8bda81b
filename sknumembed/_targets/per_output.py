"""Targets whose loss is a mean over the outputs, so that a missing cell can be left out."""

from abc import abstractmethod

from torch import Tensor

from sknumembed._targets.base import Target


class PerOutput(Target):
    """A target that is NaN has no loss and no gradient."""

    @abstractmethod
    def cell_losses(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def cell_derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]: ...

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if targets.shape[1] == 1:  # a single target is never missing
            return self.cell_losses(outputs, targets).mean(1)
        return (self.cell_losses(outputs, targets.nan_to_num(1)) * ~targets.isnan()).mean(1)

    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return known_only(self.cell_derivatives(outputs, targets), targets)


def known_only(pair: tuple[Tensor, Tensor], targets: Tensor) -> tuple[Tensor, Tensor]:
    if not (is_missing := targets.isnan()).any():
        return pair
    return pair[0].masked_fill(is_missing, 0), pair[1].masked_fill(is_missing, 0)
