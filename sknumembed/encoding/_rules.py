"""Everything in which the format versions read input differently.

An encoder keeps the rules under which it was first fitted, through saving and further training,
because its levels and its vocabulary were spelt by them.
"""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from sknumembed._warnings import warn
from sknumembed.encoding._cells import clean_cell, fold_level, fold_punctuation, plain_cell
from sknumembed.encoding._parsing import MISSING_MARKS
from sknumembed.encoding._tokenizer import FLAG, LINKER, STRAIGHT_QUOTES, TOKENIZER, Tokenizer

Version = Literal[1, 2, 3, 4, 5, 6]
CURRENT: Version = 6


@dataclass(frozen=True)
class Rules:
    """How one format version reads cells and documents."""

    clean_cell: Callable[[Any], Any]
    fold_level: Callable[[str], str]
    # Whether a missing cell is taken for this level, in a column that had no missing cells.
    stands_for_missing: Callable[[str], bool]
    # Text that is missing among quantities, even if fit saw none of it.
    missing_marks: frozenset[str]
    follows_declared_order: bool
    tokenizer: Tokenizer
    reads_each_document_alone: bool
    # Whether a pretrained encoder gets only the part of a document that `max_length` keeps.
    truncates_for_pretrained: bool = False
    # Whether any spelling of a list is read as that list, not only the one that fit saw.
    reads_spelt_lists: bool = False
    keeps_latest_events: bool = False  # of a list that has more tokens than are read
    # Whether a cell unlike those at fit is read if it has one meaning, and refused if it has two.
    reads_by_meaning: bool = False
    # Whether a cell is read or refused whatever else its batch holds.
    judges_cells_alone: bool = False
    # Spells a fraction so that a level is found again after a trip through float32.
    fold_fraction: Callable[[float], str] = "{:.6g}".format


def refuse(message: str, rules: Rules) -> None:
    """Refuse input that has two meanings. Earlier versions go on with the one they always took."""
    if rules.reads_by_meaning:
        raise ValueError(message)
    warn(message)


# pandas' CSV reader turns exactly these spellings into missing values.
_LOST_IN_CSV = frozenset(["#N/A", "<NA>", "N/A", "n/a", "NA", "NULL", "null", "NaN", "None"])
_SHEET_MARKS = frozenset(
    ["#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#error!", "\u2013", "\u2014"]
)


def _fold_level_1(key: str) -> str:
    return unicodedata.normalize("NFKC", key).casefold()


_RESPELL_1 = STRAIGHT_QUOTES | str.maketrans(
    "\u200b", " ", "\ufeff\u00ad\u2060\u200e\u200f\ufe0e\ufe0f"
)


def _normalize_1(text: str, lowercase: bool) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(_RESPELL_1))
    return text.lower() if lowercase else text


# Version 1 split by `\X`. This adds the stacked consonants that only newer releases of `regex`
# join, and takes flags first, over which `\X` needs quadratic time.
_CONSONANT = (
    r"[\p{Lo}&&[\u0915-\u0939\u0958-\u095f\u0978-\u097f\u0995-\u09b9\u09dc-\u09df\u09f0\u09f1"
    r"\u0a95-\u0ab9\u0b15-\u0b39\u0b5c-\u0b5f\u0b71\u0c15-\u0c39\u0c58-\u0c5a\u0d15-\u0d3a"
    r"\u1000-\u108e\u1780-\u17b3]]"
)
_MARKS = r"[\p{GCB=Extend}\u200d--\u200c]{0,8}"
_CHARACTER_1 = (
    rf"(?:{FLAG}[\p{{GCB=Extend}}\p{{GCB=SpacingMark}}\u200d]*"
    rf"|\X(?:(?={_CONSONANT})(?<={LINKER}{_MARKS})\X)*)"
)

RULES: dict[Version, Rules] = {
    1: Rules(
        clean_cell=plain_cell,
        fold_level=_fold_level_1,
        stands_for_missing=lambda level: _fold_level_1(level) in MISSING_MARKS,
        missing_marks=frozenset(),
        follows_declared_order=False,
        tokenizer=Tokenizer.build(_normalize_1, _CHARACTER_1),
        reads_each_document_alone=False,
    ),
    2: Rules(
        clean_cell=clean_cell,
        fold_level=fold_level,
        stands_for_missing=lambda level: level in _LOST_IN_CSV,
        missing_marks=MISSING_MARKS,
        follows_declared_order=True,
        tokenizer=TOKENIZER,
        reads_each_document_alone=True,
    ),
}
RULES[3] = replace(RULES[2], truncates_for_pretrained=True)
RULES[4] = replace(RULES[3], reads_spelt_lists=True, keeps_latest_events=True)
RULES[5] = replace(RULES[4], missing_marks=MISSING_MARKS | _SHEET_MARKS, reads_by_meaning=True)
RULES[6] = replace(
    RULES[5],
    fold_level=lambda key: fold_punctuation(fold_level(key)),
    judges_cells_alone=True,
    fold_fraction=lambda number: f"{float(np.float32(number)):.9g}",
)
