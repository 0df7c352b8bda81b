"""Vectors from a frozen sentence encoder, which is imported and loaded only when it is used."""

import math
import os
import threading
from collections import OrderedDict
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from sknumembed._limits import CACHED_VECTOR_VALUES
from sknumembed.encoding._documents import TruncationSide

# An encoder is known by its vector for this text, whatever name or folder it comes from.
_PROBE = "Which encoder gives 3 vectors like this, and why?"
_TEXT_MODALITIES = {"text", "message"}  # a message is text in a chat template
_MAX_LOADED = 2


@dataclass
class PretrainedEncoder:
    """Where an encoder is found, and what it is recognised by. Set `name` if it has moved."""

    name: str
    probe: list[float]
    parameter: str  # what the estimator's `pretrained` last said
    is_folder: bool
    revision: str | None = None  # the commit on the hub
    max_seq_length: int | None = None  # the probe is too short to show a change of this
    as_float32: bool = True
    truncation_side: TruncationSide = "right"

    def __setattr__(self, attribute: str, value: Any) -> None:
        # the old name's folder and revision no longer apply
        if attribute == "name" and "name" in vars(self):
            self.is_folder, self.revision = _is_folder(value), None
            value = os.fspath(value)
        super().__setattr__(attribute, value)

    @classmethod
    def find(
        cls, source: str | os.PathLike[str], truncation_side: TruncationSide = "right"
    ) -> "PretrainedEncoder":
        name = os.fspath(source)
        encoder = cls(name, [], name, _is_folder(source), truncation_side=truncation_side)
        loaded = encoder._load()
        encoder.probe = loaded.encode([_PROBE], False)[0].tolist()
        encoder.revision, encoder.max_seq_length = loaded.revision, loaded.max_seq_length
        return encoder

    def follow(self, source: str | os.PathLike[str]) -> "PretrainedEncoder":
        """Return the record for further training, where the parameter `pretrained` is `source`."""
        name = os.fspath(source)
        if name == self.parameter:
            return self
        moved = replace(
            self, name=name, parameter=name, is_folder=_is_folder(source), revision=None
        )
        moved.revision = moved._load_checked().revision
        return moved

    def encode(self, texts: list[str], verbose: bool = False) -> np.ndarray:
        return self._load_checked().encode(texts, verbose)

    def _load_checked(self) -> "_LoadedEncoder":
        """Refuse any encoder but the one that the model was fitted with."""
        loaded, probe = self._load(), np.array(self.probe)
        found, tolerance = loaded.encode([_PROBE], False)[0], 1e-3 * np.linalg.norm(probe)
        if found.shape != probe.shape or np.linalg.norm(found - probe) > tolerance:
            problem = "gives other vectors than the one at fit did"
        elif self.max_seq_length not in (None, loaded.max_seq_length):
            problem = (
                f"has max_seq_length={loaded.max_seq_length}, but {self.max_seq_length} at fit"
            )
        else:
            return loaded
        raise ValueError(
            f"The encoder at {self.name!r} {problem}. Restore that encoder, or fit afresh."
        )

    def _load(self) -> "_LoadedEncoder":
        folder = Path(self.name)
        if self.is_folder and not folder.is_dir():  # or the hub would be asked for that name
            raise FileNotFoundError(
                f"Could not load the pretrained encoder {self.name!r}: there is no such folder in "
                f"{Path.cwd()}. If a fitted model's encoder has moved, set "
                "model.encoder_.pretrained.name to its new place."
            )
        # A folder whose files have changed holds another encoder.
        stamps = tuple(path.stat().st_mtime_ns for path in sorted(folder.glob("*")))
        key = self.name, stamps, self.as_float32, self.truncation_side
        with _LOCK:
            loaded = _LOADED.get(key)
            if loaded is None or self.revision not in (None, loaded.revision):
                loaded = _LOADED[key] = _LoadedEncoder(self)
            _LOADED.move_to_end(key)
            if len(_LOADED) > _MAX_LOADED:
                _LOADED.popitem(last=False)
        return loaded


class _LoadedEncoder:
    """Remembers its latest vectors, so that a search encodes each text once in each process."""

    def __init__(self, record: PretrainedEncoder) -> None:
        self.model = _open(record)
        if others := [kind for kind in self.model.modalities if kind not in _TEXT_MODALITIES]:
            raise ValueError(
                f"The pretrained encoder {record.name!r} also reads {others[0]!r} input, so it "
                "would open any document that looks like a path or a URL. Use a text encoder."
            )
        tokenizer = getattr(self.model, "tokenizer", None)
        if record.truncation_side == "left" and hasattr(tokenizer, "truncation_side"):
            self.model.tokenizer.truncation_side = "left"
        length = self.model.max_seq_length
        self.max_seq_length = int(length) if length and math.isfinite(length) else None
        self.revision = record.revision or _downloaded_revision(record.name)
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


_LOADED: OrderedDict[tuple[Any, ...], _LoadedEncoder] = OrderedDict()
_LOCK = threading.Lock()


def _is_folder(source: str | os.PathLike[str]) -> bool:
    """Tell a folder from a name on the hub. A path object may hold such a name too."""
    path = Path(source)
    return path.is_dir() or path.is_absolute() or os.fspath(source).startswith(".")


def _open(record: PretrainedEncoder) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise ImportError(
            "pretrained needs the pretrained extra: pip install sentence-transformers"
        ) from error
    try:
        return SentenceTransformer(
            record.name,
            device="cpu",
            trust_remote_code=False,
            revision=record.revision,
            # Half precision rounds differently from one CPU to the next.
            model_kwargs={"dtype": "float32"} if record.as_float32 else None,
        )
    except Exception as error:  # the hub's client and the loaders have many kinds
        raise OSError(
            f"Could not load the pretrained encoder {record.name!r}. Check the name and the "
            f"network, or download it elsewhere and pass its folder. The cause: {error}"
        ) from error


def _downloaded_revision(name: str) -> str | None:
    """Return the commit that was just loaded, which names its folder in the hub's local cache."""
    if Path(name).is_dir():
        return None
    from huggingface_hub import try_to_load_from_cache

    # sentence-transformers takes most names without an owner for its own.
    repositories = [name] if "/" in name else [f"sentence-transformers/{name}", name]
    for repository, file in product(repositories, ("modules.json", "config.json")):
        path = try_to_load_from_cache(repository, file, os.getenv("SENTENCE_TRANSFORMERS_HOME"))
        if isinstance(path, str):
            return Path(path).parent.name
    return None
