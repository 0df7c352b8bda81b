"""What training and prediction ask of a target."""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

Link = Literal["identity", "log", "logit"]


class Target(ABC):
    """The network gives `n_outputs` raw numbers for each row; the target says what they mean.

    `outputs` have the shape (..., rows, n_outputs). Learning replaces attributes and never changes
    them in place, so a shallow copy is a backup.
    """

    is_discrete: bool  # whether the answer is a class or label, not a number
    is_squared_error: bool = False  # whether the loss's derivatives describe it at any distance
    link: Link = "identity"  # of the scale on which the outputs add up

    @property
    def has_tails(self) -> bool:
        """Whether some output is a quantile other than the median."""
        return False

    @property
    @abstractmethod
    def n_outputs(self) -> int: ...

    @abstractmethod
    def read(self, y: ArrayLike, weights: np.ndarray, name: str) -> np.ndarray:
        """Check the user's `y`, which has a row for each weight and which errors call `name`."""

    def as_numbers(self, y: np.ndarray, name: str) -> np.ndarray:
        """Convert what `read` gave to numbers, such as classes to their positions."""
        return y

    def learn(self, y: np.ndarray, weights: np.ndarray) -> None:
        """Learn from the result of `as_numbers` what `encode` needs, such as the scale."""

    def encode(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets and weights that the loss takes."""
        return y, weights

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each row's loss."""

    @abstractmethod
    def derivatives(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradient and the diagonal Hessian of the negative log-likelihood."""

    def hessian_times(self, outputs: Tensor, targets: Tensor, directions: Tensor) -> Tensor:
        """Multiply `directions` by each row's Hessian."""
        return self.derivatives(outputs, targets)[1] * directions

    def least_dispersion(self, targets: Tensor) -> float:
        """Return a lower bound on the errors' variance, which a few rows may understate."""
        return 0.0

    def excess(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return what is predicted less what was observed, and its slope in the outputs."""
        return self.derivatives(outputs, targets)

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Tensor:
        """Turn raw outputs into probabilities, or into the units of the encoded targets."""

    def inverse_link(self, outputs: Tensor) -> Tensor:
        """Turn raw outputs into probabilities, or into the units of `y`."""
        return self.predictions(outputs)

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        """Turn `predictions` into encoded targets."""
        return predictions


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
