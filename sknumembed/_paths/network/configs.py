"""What each kind of block is built from. The fields are stored names."""

from dataclasses import dataclass, field

from sknumembed._paths.lstm import LSTMConfig


@dataclass
class BlockConfig:
    """The features that one block of a network reads. `kind` is its name in `BLOCKS`."""

    kind: str
    features: list[int]

    def count_weights(self) -> int:
        """Bound the weights of one member, before they are made."""
        return 0


@dataclass
class ValuesConfig(BlockConfig):
    bounded: bool


@dataclass
class VectorsConfig(BlockConfig):
    gains: list[float]  # of each feature


@dataclass
class DerivedConfig(BlockConfig):
    tokens: list[int]  # the Transformer's token for each feature; empty if each has its own


@dataclass
class TokensConfig(DerivedConfig):
    bag: int  # that holds the sequence
    lstm: LSTMConfig
    vocab_size: int = 0


@dataclass
class EmbeddedConfig(BlockConfig):
    embed_dim: int

    def count_weights(self) -> int:
        return len(self.features) * 2 * self.embed_dim


@dataclass
class BinsConfig(EmbeddedConfig):
    bin_edges: list[list[float]]  # of each feature

    def count_weights(self) -> int:
        return len(self.features) * max(map(len, self.bin_edges)) * self.embed_dim


@dataclass
class PeriodicConfig(EmbeddedConfig):
    frequency_scale: float
    n_frequencies: int
    limits: list[list[float]]  # each feature's range in training; empty in a stream

    def count_weights(self) -> int:
        return len(self.features) * 3 * self.n_frequencies * self.embed_dim


@dataclass
class CodesConfig(EmbeddedConfig):
    unknown_codes: list[int]  # of each feature
    embedded_codes: list[int] = field(default_factory=list)
    n_codes: int = 0

    def count_weights(self) -> int:
        return len(self.embedded_codes) * self.embed_dim
