"""What training and prediction ask of a target."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor


class Target(ABC):
    """The network gives `n_outputs` raw numbers for each row; the target says what they mean.

    Learning replaces attributes and never changes them in place, so a shallow copy is a backup.
    """

    is_discrete: bool  # whether the answer is a boundary between classes, or a number
    is_recallable = True  # whether a heavy row may be taken to give its input's true answer

    @property
    @abstractmethod
    def n_outputs(self) -> int: ...

    @property
    def width(self) -> int:
        """The length of a row of `as_vectors`."""
        return self.n_outputs

    @property
    def n_free(self) -> int:
        """How many numbers of such a row it takes to know it."""
        return min(self.width, self.n_outputs)

    @abstractmethod
    def read(self, y: ArrayLike, n_rows: int, name: str) -> np.ndarray:
        """Check the user's `y`, which errors call `name`."""

    @abstractmethod
    def learn(self, y: np.ndarray, weights: np.ndarray) -> None:
        """Learn from the merged rows what `encode` needs."""

    @abstractmethod
    def encode(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets and weights that the loss takes."""

    @abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Number the kinds of row to hold out in proportion, in the same way in every fit."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each row's loss."""

    @abstractmethod
    def inverse_link(self, outputs: Tensor) -> Tensor:
        """Turn raw outputs into probabilities, or into the units of `y`."""

    @abstractmethod
    def baseline(self, sums: Tensor, counts: Tensor) -> Tensor:
        """Return the best constant for `counts` rows whose `as_vectors` add up to `sums`."""

    @abstractmethod
    def margin_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each row's loss for a linear path, with a curvature of 1 and a bounded slope."""

    @abstractmethod
    def margin_start(self, mean: Tensor) -> Tensor:
        """Return the best constant under that loss, given the mean of `as_vectors`."""

    @abstractmethod
    def memberships(self, targets: np.ndarray) -> sparse.csr_array:
        """Mark the rows (rows, sets) of the sets between which an n-gram may tell."""

    def begin(self, y: np.ndarray, weights: np.ndarray) -> None:
        """Look at `y` as it was read, rows of weight 0 included."""

    def compare(self, y: np.ndarray, y_val: np.ndarray) -> None:
        """Warn if the validation targets are unlike the training ones."""

    def weight_classes(self, y: np.ndarray) -> np.ndarray:
        """Number the sets of rows whose common weight would be a class weight."""
        return np.zeros(len(y), np.int64)

    def number(self, y: np.ndarray, name: str) -> np.ndarray:
        """Spell `y` in numbers, by which rows can be ordered."""
        return y

    def as_vectors(self, targets: Tensor) -> Tensor:
        """Return (rows, width) numbers whose differences tell how unlike two targets are."""
        return targets

    def as_matrix(self, targets: np.ndarray) -> sparse.csr_array:
        """Return `as_vectors` in a form that stays small with many classes."""
        return sparse.csr_array(self.as_vectors(torch.from_numpy(targets)).numpy())

    def for_callbacks(self, outputs: Tensor) -> Tensor:
        """Return predictions that compare with the encoded targets, which callbacks see."""
        return self.inverse_link(outputs)

    def decide(self, predictions: np.ndarray) -> np.ndarray:
        """Turn those predictions into encoded targets."""
        return predictions

    def count_events(self, targets: np.ndarray) -> int:
        """Count the rows that there is something to learn from."""
        return len(targets)

    def for_blanks(self, sums: Tensor, counts: Tensor) -> Tensor:
        """Like `baseline`, for rows whose targets vary as much as any."""
        return self.baseline(sums, counts)

    def offsets(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Return what to add to each calibrated output, so that it fits the validation rows."""
        return outputs.new_zeros(self.n_outputs)

    def start(self, targets: np.ndarray, weights: np.ndarray) -> Tensor:
        """Return the outputs from which training starts: about the best constant."""
        shares = weights / max(weights.sum(), 1e-30) * len(weights)
        sums = torch.from_numpy(shares @ self.as_matrix(targets)).float()
        prior = 0.5 * self.is_discrete  # a class that has not come yet may still come
        return self.baseline(sums + prior, torch.tensor(len(weights) + 2 * prior))

    @abstractmethod
    def calibrate(
        self, paths: Tensor, targets: Tensor, weights: Tensor, default: Tensor, start: Tensor
    ) -> Tensor:
        """Return the weights with which to add up `paths` (rows, paths, outputs)."""
