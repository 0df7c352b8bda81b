"""The parameters of the sequence estimators. Their docstrings describe them."""

import os
from dataclasses import dataclass
from typing import Literal

from sknumembed._training.parameters import Auto, TrainingParameters
from sknumembed.encoding._documents import Analyzer
from sknumembed.encoding._sources import MIN_SOURCES

Pooling = Literal["max", "mean", "last"]


@dataclass(kw_only=True, eq=False, repr=False)
class SequenceParameters(TrainingParameters):
    """How documents are split and embedded, and the LSTM that reads them."""

    embed_dim: int | Auto = "auto"
    hidden_size: int | Auto = "auto"
    n_layers: int = 1
    bidirectional: bool = True
    pooling: Pooling = "max"
    dropout: float | Auto = 0.3
    token_dropout: float = 0.2
    ngram_range: tuple[int, int] | None = (1, 3)
    analyzer: Analyzer = "word"
    lowercase: bool = True
    min_df: int | Auto = "auto"
    max_features: int | None = 1_000_000
    max_length: int = 2000
    truncation_side: Literal["right", "left"] = "right"
    padding_idx: int | None = 0
    pretrained: str | os.PathLike[str] | None = None
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"

    @property
    def min_sources(self) -> int:
        return MIN_SOURCES if isinstance(self.min_df, str) else int(self.min_df)
