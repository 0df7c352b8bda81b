"""What an ensemble and its fit ask of a path."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from sknumembed._fit.plan import Job
from sknumembed._targets.blend import ShareLimits
from sknumembed.encoding._categories import Categories


@dataclass
class Profile:
    """The column profile from which an ensemble is laid out. Integer keys are features."""

    n_features: int
    edges: dict[int, np.ndarray]  # of the bins of each number
    ranges: dict[int, list[float]]  # of each number; none while later chunks may go further
    scaled: list[int]
    signs: dict[int, int]  # of the constrained ones
    time: int | None
    with_missing: list[int]
    categories: dict[int, Categories]
    level_sizes: dict[int, int]  # of categories other than text, and of ids
    level_counts: np.ndarray  # the rows of each code
    first_code: int  # ids have negative codes
    bag_sizes: list[int]
    bag_features: list[int]  # that share a column with each bag; -1 for the bag of cells
    ngram_bags: list[int]  # the others hold counts, cells or sequences
    vocab_sizes: dict[int, int]  # of the bags that are sequences
    vectors: list[list[int]]  # the dimensions of each
    # How much each number's bins tell of the target; known only if there are too many to embed.
    relevance: dict[int, float] = field(default_factory=dict)


class Derivation(Enum):
    """What a derived feature is. The value begins its name in `transform`."""

    SCORE = "score"  # of the sparse path
    TOPIC = "topic"
    FACTOR_SCORE = "factor"
    SEQUENCE = "lstm"


class DerivedFeature(NamedTuple):
    """An input that one part of an ensemble works out for the others."""

    place: int  # among the features, which it follows
    origin: int  # a feature, the number of features plus a bag, or -1 if it pools features
    kind: Derivation
    number: int  # among those of its origin and kind

    @property
    def is_score(self) -> bool:
        return self.kind in (Derivation.SCORE, Derivation.FACTOR_SCORE)


@dataclass(frozen=True)
class PathInputs:
    """The training rows as the solved paths read them."""

    features: Tensor
    bags: list[sparse.csr_array]
    rivals: tuple[Tensor, ...] = ()  # the outputs of the paths that were solved before, out of fold


class SolvedPath(ABC):
    """A path that is fitted before the networks train.

    `fit` and `update` return parts (rows, outputs) that add up to the path's outputs. They must
    come from a model that has not seen the row's target, or the blend would trust it too much.
    """

    @abstractmethod
    def fit(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        """Fit the path afresh."""

    @abstractmethod
    def update(self, inputs: PathInputs, job: Job) -> list[Tensor]:
        """Keep what the path knows, and add what these rows say."""


class FeaturePath(nn.Module):
    """A path over a table's features, in the three steps that training and `explain` take apart."""

    inputs: list[tuple[int, str]]  # of `outputs`: the feature that each comes from, and its name
    values_per_row: int  # about how many activations one row gives in one member

    def prepare(self, features: Tensor) -> Tensor:
        """Do the work that has no weights: map (rows, features) to (prepared features, rows)."""
        raise NotImplementedError

    def embed(self, prepared: Tensor) -> Tensor:
        """Map (members or 1, prepared features, rows) to (members, inputs, rows)."""
        return prepared

    def outputs(self, embedded: Tensor) -> Tensor:
        """Map (members, inputs, rows) to (members, outputs, rows)."""
        raise NotImplementedError


class SolvedFeaturePath(FeaturePath, SolvedPath):
    """A solved path that all members share. Tables use those that `PATHS` names.

    Its features end with the scores that the paths before it give out of fold. If its first `fit`
    returns no parts, it does not pay, and the ensemble is laid out without it.
    """

    config_type: ClassVar[type]  # a dataclass of plain values, which is stored with the weights
    first_share: ClassVar[float]  # of the blend, until validation knows better

    def __init__(self, config: Any, n_outputs: int, generator: torch.Generator) -> None:
        super().__init__()
        self.config = config

    @classmethod
    @abstractmethod
    def configure(
        cls, params: Any, profile: Profile, derived: list[DerivedFeature], job: Job
    ) -> Any:
        """Return the config for this table, or None if the path does not suit it."""

    @classmethod
    def grown_config(cls, config: Any, profile: Profile) -> Any:
        """Return the config with room for any levels that further rows have brought."""
        return config

    @classmethod
    def scored_features(cls, config: Any) -> list[int]:
        """List the features whose `scores` the networks read. They are its first parts."""
        return []

    def scores(self, features: Tensor) -> list[Tensor]:
        """Return (rows, outputs) for each of the `scored_features`."""
        return []

    @property
    def share_limits(self) -> ShareLimits:
        return ShareLimits()

    @property
    def is_frozen(self) -> bool:
        """Whether a callback has cleared `requires_grad`, which keeps the path from changing."""
        return not all(weight.requires_grad for weight in self.parameters())

    def with_wider_ranges(self, edges: dict[int, np.ndarray]) -> Any:
        """Return the config for a warm start on rows whose features have these bin edges."""
        return self.config

    def share_after_refit(self, share: float) -> float:
        """Return its `share` of the blend once it has been fitted afresh, in a warm start."""
        return share

    def share_after(self, share: float, n_new_rows: float) -> float:
        """Return its `share` of the blend once an update has brought so many rows."""
        return share

    def forward(self, features: Tensor) -> Tensor:
        """Map (rows, features) to (rows, outputs)."""
        return self.outputs(self.embed(self.prepare(features)[None]))[0].T


def extended_edges(
    old_edges: list[list[float]], features: list[int], edges: dict[int, np.ndarray]
) -> list[list[float]]:
    """Add to each feature's old edges those of `edges` that lie outside them."""
    pairs = zip(old_edges, (edges[feature] for feature in features), strict=True)
    return [[*new[new < old[0]].tolist(), *old, *new[new > old[-1]].tolist()] for old, new in pairs]
