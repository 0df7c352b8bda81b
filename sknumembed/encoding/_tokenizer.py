"""Split text in any script into words or characters."""

import unicodedata

import regex

_RESPELL = str.maketrans(
    {
        **dict.fromkeys("\u2018\u2019\u02bc\u00b4", "'"),
        **dict.fromkeys("\u201c\u201d\u201e", '"'),
        "\u200b": " ",  # zero-width space
        # Byte-order mark, soft hyphen, word joiner, direction marks, variation selectors.
        **dict.fromkeys("\ufeff\u00ad\u2060\u200e\u200f\ufe0e\ufe0f"),
    }
)
# Scripts written without spaces give one token for each character; n-grams rebuild the words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u30fc"
_LETTER = rf"[\w--[{_UNSPACED}]]"
_WORD = regex.compile(rf"{_LETTER}+(?:'{_LETTER}+)*|(?!\s)\X", regex.VERSION1)
_CHARACTER = regex.compile(r"\X")


def normalize(text: str, lowercase: bool) -> str:
    """Give one spelling to text that reads the same."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(_RESPELL))
    return text.lower() if lowercase else text


def split_words(text: str, lowercase: bool) -> list[str]:
    """Return words, punctuation marks and emoji."""
    text = normalize(text, lowercase)
    return [text] if text.isascii() and text.isalnum() else _WORD.findall(text)


def split_characters(text: str, lowercase: bool) -> list[str]:
    """Return characters with their marks. Any run of white space is one space."""
    text = " ".join(normalize(text, lowercase).split())
    return list(text) if text.isascii() else _CHARACTER.findall(text)
