"""The values that the stages of a fit return. Tables and documents each have their own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sknumembed._fit.blend import BlendFitter
from sknumembed._fit.model import Model
from sknumembed._fit.plan import Defaults, Job
from sknumembed._fit.rows import TrainingSet
from sknumembed._fit.split import member_rows
from sknumembed._training.batches import Feed, Rows, Task
from sknumembed._training.parameters import AutoParams

Round = tuple[list[Task], int]  # the tasks, and for how many epochs they run


@dataclass(frozen=True)
class Reading(ABC):
    """The user's rows, encoded and sorted, and the defaults that suit them."""

    rows: TrainingSet
    defaults: Defaults

    @abstractmethod
    def lay_out(self, job: Job) -> "Layout":
        """Write a config for each path, and make the ensemble or grow the fitted one."""


class Layout(ABC):
    """An ensemble that has room for the rows, with the inputs of its solved paths."""

    @abstractmethod
    def solve(self, job: Job) -> "Solved":
        """Fit or update the paths that need no skorch, and give a new ensemble its first blend."""


@dataclass(frozen=True)
class Solved(ABC):
    """A model that lacks only the training of its networks, and the rows for that."""

    model: Model
    rows: Rows

    @abstractmethod
    def feed(self, data: Any, job: Job) -> Feed:
        """Encode validation rows, with a warning if they are unlike the training rows."""

    @abstractmethod
    def rounds(self, job: Job, blend: BlendFitter | None) -> Iterator[Round]:
        """Say which networks train for how long. Each round is trained before the next is asked."""

    @abstractmethod
    def finish(self, job: Job) -> tuple[Model, AutoParams]:
        """Return the trained model, and the parameters of which it could use less than planned."""


def rows_to_train_on(feed: Feed, job: Job) -> Rows:
    is_trained = ~job.plan.split.is_held
    return Rows(feed, job.target, job.targets, job.weights, member_rows(is_trained), job.baseline)
