"""Normalise text in any script, and split it into words or characters."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import regex

# Spelt out, because the properties that `regex` knows change from one release to the next.
FLAG_TAGS = r"\U000e0020-\U000e007f"  # they turn a black flag into that of Wales or Scotland
_PICTURE = r"[\u2190-\u2bff\U0001f000-\U0001faff]"
# Control characters other than white space, and Unicode's "default ignorable" characters.
_INVISIBLE = (
    r"[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"
    r"\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    r"\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
_INSIDE_EMOJI = rf"(?<=\U0001f3f4)[{FLAG_TAGS}]+|(?<={_PICTURE}\ufe0f?)\u200d(?={_PICTURE})"
_DROPPED = regex.compile(rf"(?={_INVISIBLE})(?:({_INSIDE_EMOJI})|.)")
# Python normalises a run of marks in quadratic time. No language stacks 30 on one letter.
_EXCESS_MARKS = regex.compile(r"([\p{M}\uff9e\uff9f]{30})[\p{M}\uff9e\uff9f]+")
_DOT_ON_I = regex.compile(r"\u0307(?<=i\p{M}+)")
# Not NFKC, which would turn 10² into 102.
_NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | str.maketrans(
    "\u2212\u2013\u2019\u066b\uffe5", "--'.¥"
)
_DIGIT = regex.compile(r"\d")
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


def ascii_digits(text: str) -> str:
    """Write the digits of any script, and full-width signs, as ASCII does."""
    if text.isascii():
        return text
    return _DIGIT.sub(lambda m: str(unicodedata.decimal(m[0], m[0])), text.translate(_NARROW))


def drop_invisible(text: str) -> str:
    """Remove the characters that have no shape, except those that build an emoji."""
    if text.isascii() and text.isprintable():
        return text
    return _EXCESS_MARKS.sub(r"\1", _DROPPED.sub(r"\1", text))


def fold_case(text: str) -> str:
    """Remove letter case. The language is not known, so Turkish's two i's become one."""
    if text.isascii():
        return text.lower()
    folded = unicodedata.normalize("NFD", text).casefold().replace("\u0131", "i")
    return unicodedata.normalize("NFKC", _DOT_ON_I.sub("", folded))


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
