"""Vectors from a frozen sentence encoder, which is imported and loaded only when it is used."""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from sknumembed._limits import CACHED_VECTOR_VALUES

# An encoder is known by its vector for this text, whatever name or folder it comes from.
_PROBE = "Which encoder gives 3 vectors like this, and why?"


@dataclass
class PretrainedEncoder:
    """The name or folder of an encoder, and the vector by which it is recognised."""

    name: str
    probe: list[float]

    @classmethod
    def find(cls, name: str) -> "PretrainedEncoder":
        return cls(name, _load(name).encode([_PROBE], False)[0].tolist())

    def check(self, name: str) -> None:
        """Refuse the encoder at `name` unless it is the one that the model was fitted with."""
        found, probe = _load(name).encode([_PROBE], False)[0], np.array(self.probe)
        if found.shape != probe.shape or np.linalg.norm(found - probe) > 1e-3 * np.linalg.norm(
            probe
        ):
            raise ValueError(
                f"The encoder at {name!r} gives other vectors than {self.name!r} did at fit. "
                "Restore that encoder, or fit afresh."
            )

    def encode(self, texts: list[str], verbose: bool = False) -> np.ndarray:
        self.check(self.name)
        return _load(self.name).encode(texts, verbose)


class _CachedEncoder:
    """Remembers its latest vectors, so that a search encodes each text once in each process."""

    def __init__(self, name: str) -> None:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError as error:
            raise ImportError(
                "pretrained needs the pretrained extra: pip install sentence-transformers"
            ) from error
        try:
            self.model = SentenceTransformer(name, device="cpu", trust_remote_code=False)
        except Exception as error:  # the hub's client and the loaders have many kinds
            raise OSError(
                f"Could not load the pretrained encoder {name!r}. Check the name and the network, "
                f"or download it elsewhere and pass its folder. The cause: {error}"
            ) from error
        self.vectors: OrderedDict[str, np.ndarray] = OrderedDict()
        self.lock = threading.Lock()

    def encode(self, texts: list[str], verbose: bool) -> np.ndarray:
        with self.lock:
            if new := sorted(set(texts) - self.vectors.keys()):
                readable = [text.encode(errors="replace").decode() for text in new]
                vectors = self.model.encode(readable, show_progress_bar=verbose)
                self.vectors.update(zip(new, (v.astype(np.float32) for v in vectors), strict=True))
            for text in texts:
                self.vectors.move_to_end(text)
            result = np.stack([self.vectors[text] for text in texts])
            while len(self.vectors) * result.shape[1] > CACHED_VECTOR_VALUES:
                self.vectors.popitem(last=False)
        return result


def _load(name: str) -> _CachedEncoder:
    # A folder whose files have changed holds another encoder.
    stamps = tuple(path.stat().st_mtime_ns for path in sorted(Path(name).glob("*")))
    return _load_once(name, stamps)


@lru_cache(maxsize=2)
def _load_once(name: str, stamps: tuple[int, ...]) -> _CachedEncoder:
    return _CachedEncoder(name)
