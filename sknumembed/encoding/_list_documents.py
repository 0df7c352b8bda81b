"""Documents that are lists, some of which a file has turned into strings."""

from collections.abc import Container
from numbers import Real
from typing import Any

from sknumembed.encoding import _spelling
from sknumembed.encoding._cells import is_list, is_missing
from sknumembed.encoding._documents import Corpus, holds_one


def delimiter_of(corpus: Corpus) -> str | None:
    """Return the mark between the tokens in a string, "" for lists, and None for text."""
    if any(is_list(_unwrapped(row)) for row in corpus.rows if not isinstance(row, str)):
        return ""
    strings = _spelling.filled_strings(map(_unwrapped, corpus.rows))
    if _spelling.are_printed(strings):
        return _spelling.stray_delimiter(strings)
    return _spelling.find_delimiter(strings)


def with_lists(corpus: Corpus, delimiter: str, known: Container[Any], kind: str | None) -> Corpus:
    """Replace each string that spells a list by that list. Any other string stays text."""
    if corpus.is_matrix and (corpus.rows.shape[1] > 1 or corpus.rows.dtype.kind in "biuf"):
        return corpus
    rows, spelt, has_text = list(corpus.rows), {}, kind == "text"
    for place, row in enumerate(corpus.rows):
        cell = _unwrapped(row)
        if corpus.is_matrix or is_list(cell):
            rows[place] = cell
        if isinstance(cell, Real) and (corpus.is_matrix or delimiter):
            spelt[place] = [] if is_missing(cell) else [cell]
        if not isinstance(cell, str):
            continue
        # A list of one string may be a table's row, but is more often a single token.
        is_token = is_list(rows[place]) and not (delimiter or _spelling.printed_list(cell))
        try:
            items = None if is_token else _spelling.read_list(str(cell), delimiter, known)
            if items is not None:
                spelt[place] = _spelling.check_whole(items)
        except ValueError as error:
            number = corpus.row_numbers[place]
            raise ValueError(f"Row {number} of X holds {cell!r:.40}: {error}.") from None
        has_text = has_text or (bool(cell.strip()) if items is None else str in map(type, items))
    for place, items in spelt.items():
        as_text = has_text and kind != "ids"  # as the 2 in "a|2" is
        rows[place] = [str(item) for item in items if item is not None] if as_text else items
    return Corpus(rows, is_matrix=False, row_numbers=corpus.row_numbers)


def _unwrapped(row: Any) -> Any:
    return next(iter(row)) if holds_one(row) else row
