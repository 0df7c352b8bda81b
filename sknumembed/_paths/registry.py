"""The solved paths that a table may get beside its linear ones, by their stored names."""

from sknumembed._paths.base import SolvedFeaturePath
from sknumembed._paths.kernel.path import KernelPath

PATHS: dict[str, type[SolvedFeaturePath]] = {"kernel": KernelPath}
