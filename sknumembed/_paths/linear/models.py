"""The linear models of an ensemble, by name. Tables and documents keep theirs alike."""

from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from sknumembed._fit.left_out import FOLDS, LeftOut
from sknumembed._fit.plan import Job
from sknumembed._fit.recipe import MIN_SHARE
from sknumembed._paths.base import PathInputs
from sknumembed._paths.linear.paths import LinearPath
from sknumembed._paths.linear.terms import Bag, Linear, LinearConfig, total
from sknumembed._targets.blend import ShareLimits

TermSums = dict[str, list[Tensor]]  # for each model's name, what each of its terms adds up to


def path_names(configs: Iterable[LinearConfig]) -> list[str]:
    """Name the models that are fitted to the target. The others only give inputs to networks."""
    return [config.name for config in configs if config.solver]


class LinearModels(nn.ModuleList):
    """A list, since the stored weights are numbered. Code finds a model by its name."""

    def __iter__(self) -> Iterator[Linear]:
        return cast(Iterator[Linear], super().__iter__())

    @property
    def paths(self) -> dict[str, Linear]:
        """The models that have a weight in the blend."""
        return {linear.name: linear for linear in self if linear.solver}

    def share_limits(self) -> dict[str, ShareLimits]:
        return {name: ShareLimits(MIN_SHARE * own.is_optional) for name, own in self.paths.items()}

    def drop(self, name: str) -> None:
        del self[[linear.name for linear in self].index(name)]

    def forward(self, features: Tensor, bags: Sequence[Bag]) -> TermSums:
        return {linear.name: linear(features, bags) for linear in self}

    def folds_of(self, hashes: Tensor, left_out: LeftOut) -> Tensor:
        """Choose each row's copy of the sparse path: a training row's own fold, or its input's."""
        for linear in (linear for linear in self if linear.n_folds):
            by_input = linear.folds_of(hashes)
            own = left_out.fill(FOLDS, by_input)
            return own.where(own >= 0, by_input)
        return torch.zeros(len(hashes), dtype=torch.int64)

    def out_of_fold(self, features: Tensor, bags: Sequence[Bag], folds: Tensor) -> TermSums:
        return {linear.name: linear.out_of_fold(features, bags, folds) for linear in self}

    def solve(self, inputs: PathInputs, job: Job) -> TermSums:
        """Fit or update each model, and return its sums for the training rows, out of fold."""
        return {linear.name: job.solve(LinearPath(linear), inputs) for linear in self}

    def outputs(self, sums: TermSums) -> dict[str, Tensor]:
        """Return each path's (rows, outputs)."""
        return {name: total(sums[name]) for name in self.paths}
