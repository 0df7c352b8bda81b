"""Split text in any script into words or characters."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import regex

from sknumembed.encoding._unicode import FLAG_TAGS, drop_invisible, fold_case

STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u02bc\u00b4\u201c\u201d\u201e", "''''\"\"\"")
FLAG = r"[\U0001f1e6-\U0001f1ff]{1,2}"
# These stack the next consonant in Indian scripts, Burmese and Khmer.
LINKER = r"[\u094d\u09cd\u0acd\u0b4d\u0c4d\u0d4d\u1039\u17d2]"
_SKIN_TONES = r"\U0001f3fb-\U0001f3ff"
# What a reader takes for one character. `\X` would do, but its rules change between releases.
_CHARACTER = rf"(?:{FLAG}|.)(?:{LINKER}\p{{Lo}}|\u200d\S|[\p{{M}}{_SKIN_TONES}{FLAG_TAGS}])*+"
# Scripts written without spaces give one token for each character; n-grams rebuild the words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u30fc"
_LETTER = rf"[\w--[{_UNSPACED}]]"


@dataclass(frozen=True)
class Tokenizer:
    """How text is respelt, and what counts as a word and as a character."""

    normalize: Callable[[str, bool], str]
    word: regex.Pattern[str]
    character: regex.Pattern[str]

    @classmethod
    def build(cls, normalize: Callable[[str, bool], str], character: str) -> "Tokenizer":
        word = rf"{_LETTER}+(?:'{_LETTER}+)*|(?!\s){character}"
        return cls(normalize, *(regex.compile(p, regex.VERSION1) for p in (word, character)))


def _normalize(text: str, lowercase: bool) -> str:
    text = drop_invisible(text)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(STRAIGHT_QUOTES))
    return fold_case(text) if lowercase else text


TOKENIZER = Tokenizer.build(_normalize, _CHARACTER)


def split_words(
    text: str, lowercase: bool, limit: int | None = None, tokenizer: Tokenizer = TOKENIZER
) -> list[str]:
    """Return the first `limit` words, punctuation marks and emoji."""
    if text.isascii() and text.isalnum():
        return [text.lower() if lowercase else text]
    return _first(tokenizer.word, tokenizer.normalize(text, lowercase), limit)


def split_characters(
    text: str, lowercase: bool, limit: int | None = None, tokenizer: Tokenizer = TOKENIZER
) -> list[str]:
    """Return the first `limit` characters with their marks. A run of white space is one space."""
    text = " ".join(tokenizer.normalize(text, lowercase).split())
    return list(text[:limit]) if text.isascii() else _first(tokenizer.character, text, limit)


def _first(pattern: regex.Pattern[str], text: str, limit: int | None) -> list[str]:
    if limit is None or len(text) <= limit:
        return pattern.findall(text)
    return [match[0] for match in islice(pattern.finditer(text), limit)]
