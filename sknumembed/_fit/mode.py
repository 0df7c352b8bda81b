"""How a call stands to what the model has learnt before. It is decided here, once."""

from enum import Enum, auto


class Mode(Enum):
    """The five ways in which `fit` and `partial_fit` can be called."""

    FIT = auto()
    REFIT = auto()  # a warm start on rows that may well include the earlier ones
    UPDATE = auto()  # a warm start on rows that are too few for that
    FIRST_CHUNK = auto()  # `partial_fit` on a new model
    NEXT_CHUNK = auto()

    @classmethod
    def of(cls, n_rows: int, n_earlier_rows: int | None, is_partial_fit: bool) -> "Mode":
        """Both counts are of rows as the user gave them. A new model has None of the second."""
        if n_earlier_rows is None:
            return cls.FIRST_CHUNK if is_partial_fit else cls.FIT
        if is_partial_fit:
            return cls.NEXT_CHUNK
        return cls.UPDATE if 2 * n_rows < n_earlier_rows else cls.REFIT

    @property
    def is_new(self) -> bool:
        """Whether there is no earlier model."""
        return self in (Mode.FIT, Mode.FIRST_CHUNK)

    @property
    def is_stream(self) -> bool:
        return self in (Mode.FIRST_CHUNK, Mode.NEXT_CHUNK)

    @property
    def adds_rows(self) -> bool:
        """Whether the rows count in addition to earlier ones, and do not replace them."""
        return self in (Mode.UPDATE, Mode.NEXT_CHUNK)

    @property
    def has_all_rows(self) -> bool:
        """Whether the rows stand for all the data, so that the solved paths are fitted afresh."""
        return self in (Mode.FIT, Mode.REFIT)
