"""Give one spelling to text that a reader would take for the same."""

import unicodedata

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
