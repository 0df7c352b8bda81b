"""The paths of an ensemble: each turns a row into outputs in its own way."""

from sknumembed._paths.base import SolvedFeaturePath
from sknumembed._paths.factors.path import FactorPath
from sknumembed._paths.kernel.path import KernelPath

# The solved paths that a table may get beside its linear ones, by their stored names.
PATHS: dict[str, type[SolvedFeaturePath]] = {"factors": FactorPath, "kernel": KernelPath}
