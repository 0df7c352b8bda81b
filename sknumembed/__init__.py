"""scikit-learn estimators for tables and text, built on embedding layers and trained by skorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sknumembed._embeddings.embeddings import Embeddings
    from sknumembed._estimators.embedder import TokenEmbedder
    from sknumembed._estimators.explain import explain
    from sknumembed._estimators.saving import export_onnx, load_model, save_model
    from sknumembed._estimators.sequences import TokenSequenceClassifier, TokenSequenceRegressor
    from sknumembed._estimators.tables import NumericEmbedClassifier, NumericEmbedRegressor
    from sknumembed._explaining.explanation import Explanation
    from sknumembed._serving import load_onnx

__version__ = "0.6.0"
__all__ = [
    "Embeddings",
    "Explanation",
    "NumericEmbedClassifier",
    "NumericEmbedRegressor",
    "TokenEmbedder",
    "TokenSequenceClassifier",
    "TokenSequenceRegressor",
    "__version__",
    "explain",
    "export_onnx",
    "load_model",
    "load_onnx",
    "save_model",
]

# Imported on first use, so that `load_onnx` and `encoding` work where torch is not installed.
_HOMES = {
    "Embeddings": "_embeddings.embeddings",
    "Explanation": "_explaining.explanation",
    "NumericEmbedClassifier": "_estimators.tables",
    "NumericEmbedRegressor": "_estimators.tables",
    "TokenEmbedder": "_estimators.embedder",
    "TokenSequenceClassifier": "_estimators.sequences",
    "TokenSequenceRegressor": "_estimators.sequences",
    "explain": "_estimators.explain",
    "export_onnx": "_estimators.saving",
    "load_model": "_estimators.saving",
    "load_onnx": "_serving",
    "save_model": "_estimators.saving",
}
_SUBMODULES = ("datasets", "encoding", "layers", "plot")


def __getattr__(name: str) -> Any:
    if name not in _HOMES and name not in _SUBMODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = import_module(f"{__name__}.{_HOMES.get(name, name)}")
    except ModuleNotFoundError as error:
        if name == "plot":  # it names its own extra
            raise
        raise ModuleNotFoundError(
            f"sknumembed.{name} needs a package that is not installed ({error}). Install "
            "sknumembed with its dependencies. Without torch, use load_onnx on a file from "
            "export_onnx.",
            name=error.name,
        ) from error
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return sorted(__all__)
