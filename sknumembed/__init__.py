"""scikit-learn estimators for tables and text, built on embedding layers and trained by skorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sknumembed._version import __version__

if TYPE_CHECKING:
    from sknumembed._estimators.numeric import NumericEmbedClassifier, NumericEmbedRegressor
    from sknumembed._estimators.sequence import TokenSequenceClassifier
    from sknumembed._onnx import export_onnx
    from sknumembed._saving import load_model, save_model

__all__ = [
    "NumericEmbedClassifier",
    "NumericEmbedRegressor",
    "TokenSequenceClassifier",
    "__version__",
    "export_onnx",
    "load_model",
    "save_model",
]

# Imported on first use, so that `sknumembed.encoding` works where torch is not installed.
_HOMES = {
    "NumericEmbedClassifier": "_estimators.numeric",
    "NumericEmbedRegressor": "_estimators.numeric",
    "TokenSequenceClassifier": "_estimators.sequence",
    "export_onnx": "_onnx",
    "load_model": "_saving",
    "save_model": "_saving",
}
_SUBMODULES = ("datasets", "encoding", "layers", "plot")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
