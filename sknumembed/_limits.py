"""Sizes past which a job is refused before it allocates. `docs/inputs.md` lists them."""

MAX_COLUMNS = 200_000
MAX_LEVELS = 200_000
MAX_VOCABULARY = 5_000_000
MAX_LENGTH = 100_000
MAX_BINS = 4096
MAX_LAYERS = 100
MAX_MEMBERS = 256
MAX_PARAMETERS = 200_000_000
MAX_BATCH_VALUES = 500_000_000


def check_limit(what: str, size: int, limit: int, remedy: str) -> None:
    """Refuse a job whose `size` is past `limit`."""
    if size > limit:
        raise ValueError(f"{what} is {size:,}, above the limit of {limit:,}. {remedy}")
