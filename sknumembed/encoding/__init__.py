"""Turn the user's `X` into arrays for the networks. Nothing here imports torch."""

from sknumembed.encoding._sequence import SequenceEncoder
from sknumembed.encoding._table import TableEncoder

__all__ = ["SequenceEncoder", "TableEncoder"]
