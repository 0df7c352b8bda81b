"""Strings that spell lists: as JSON, as Python or numpy print them, or with a delimiter."""

import ast
import json
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from itertools import chain
from typing import Any

from sknumembed.encoding._cells import MANY_LEVELS
from sknumembed.encoding._parsing import MISSING_MARKS

_DELIMITERS = "|;,"
_MAX_DISTINCT_SHARE = 0.8  # tags recur from cell to cell, and the clauses of prose do not
_MAX_PHRASE_SHARE = 1 / 3  # of the words; past it, more is lost than gained by not reading words
_SAMPLE_SIZE = 300

_CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(["None", "null", "NULL", "nan", "NaN", "<NA>"]),
    **dict.fromkeys(["True", "true", "np.True_"], True),
    **dict.fromkeys(["False", "false", "np.False_"], False),
    **dict.fromkeys(["...", "\u2026"], ...),
}
_QUOTED = r"""b?'(?:[^'\\]|\\.)*+'|b?"(?:[^"\\]|\\.)*+\""""
_NUMBER = r"-?(?:(?:0|[1-9]\d{0,99})(?:\.\d*+)?(?:[eE][+-]?\d++)?|inf)"
_VALUE = "|".join([_QUOTED, _NUMBER, *map(re.escape, _CONSTANTS)])
_ITEM = re.compile(rf"(?:(?:np\.\w+|Decimal)\()?({_VALUE})\)?", re.A)  # as in np.int64(3)
_ITEMS = re.compile(rf"\s*+(?:(?:(?:np\.\w+|Decimal)\()?(?:{_VALUE})\)?(?:[,\s]++|$))*+", re.A)
_CALL = re.compile(r"(?:array|tensor|frozenset)\((.*[]}])(?:,\s+\w+=[^]]*)?\)", re.S)
_BARE_LIST = re.compile(r"\[[^][]*\]|\{[^{}]*\}")
_BROKEN_LIST = re.compile(r"""\[(?:\s*['"[{]|[^]]*$)""")
_DECIMAL = re.compile(r"Decimal\('([^']*)'\)")
_IDLE_BACKSLASH = re.compile(r"""(\\[\\'"ntrxuU])|\\""")  # Python warns of one, as in \/
_IS_QUOTED, _IS_NUMBER = re.compile(_QUOTED).fullmatch, re.compile(_NUMBER, re.A).fullmatch


def printed_list(text: str) -> list[Any] | None:
    """Read a flat list in brackets whose strings are quoted. A gap such as "..." is Ellipsis."""
    if not (text := text.strip()).endswith(("]", ")", "}")):
        return None
    if call := _CALL.fullmatch(text):
        text = call[1]
    ends = text[:1] + text[-1:]
    if ends == "[]":
        with suppress(ValueError, RecursionError):
            items = json.loads(text)
            return None if {list, dict} & set(map(type, items)) else items
    # Python prints no tuple like "(5)" or "(1,200)", which are negative amounts.
    is_tuple = ends == "()" and (text == "()" or ", " in text or text.endswith(",)"))
    if (is_tuple or ends in ("[]", "{}")) and _ITEMS.fullmatch(text[1:-1]):
        return list(map(_value, _ITEM.findall(text[1:-1])))
    return [] if text == "set()" else None


def printed_numbers(text: str) -> list[Any] | None:
    """Read a list as `printed_list` does, or numbers with any delimiter and no brackets."""
    items = printed_list(text := _DECIMAL.sub(r"\1", text))
    return printed_list(f"[{re.sub('[|;]', ',', text)}]") if items is None else items


def sample_of(cells: list[Any]) -> list[Any]:
    return cells[:: 1 + len(cells) // _SAMPLE_SIZE]


def are_printed(cells: list[str]) -> bool:
    """Tell whether most of a column's distinct, sorted strings are lists in brackets."""
    sample = sample_of(cells)
    return sum(printed_list(cell) is not None for cell in sample) > len(sample) / 2


def read_list(text: str, delimiter: str, known: Container[Any]) -> list[Any] | None:
    """Return the items that a cell of a list column spells, or None if it spells no list.

    Another delimiter than the column's counts if only that one gives tokens that are `known`.
    """
    if (items := printed_list(text)) is not None:
        return items
    if _BROKEN_LIST.match(text):
        raise ValueError("this list is nested or cut short. Write the whole list, flat")
    is_bracketed = bool(_BARE_LIST.fullmatch(text))
    delimiter = delimiter or "," * is_bracketed
    own = _split(text, delimiter) if delimiter else [_bare_value(text)]
    others = (_split(text, other) for other in _DELIMITERS + " " * is_bracketed if other in text)
    if known:
        for items in chain([own], others):
            if any(item in known or str(item) in known for item in items):
                return items
    return own if delimiter else None


def check_whole(items: list[Any]) -> list[Any]:
    """Refuse a list that was shortened when it was printed."""
    if ... in items:
        raise ValueError(
            'its "..." stands for items that were left out when the list was printed. Write the '
            "data again as parquet or JSON, or convert each array with tolist() first"
        )
    return items


def filled_strings(cells: Iterable[Any]) -> list[str]:
    """Return the distinct strings that do not mark a missing value, sorted."""
    strings = {cell for cell in cells if isinstance(cell, str)}
    return sorted(text for text in strings if not is_blank_text(text))


def is_blank_text(text: str) -> bool:
    return not text or text.isspace() or (len(text) < 5 and text.casefold() in MISSING_MARKS)


def stray_delimiter(cells: list[str]) -> str:
    """Return the delimiter of the few plain strings among printed lists, or "" if there is none."""
    plain = [cell for cell in cells if cell[:1] not in "[{(" and printed_list(cell) is None]
    return next((d for d in _DELIMITERS if any(d in cell for cell in plain)), "|" if plain else "")


def find_delimiter(cells: list[str], is_declared: bool = False) -> str | None:
    """Return the mark that joins tags in a column's distinct strings, as in "t9|t51|t3"."""
    for delimiter in _DELIMITERS:
        # Two parts around a comma or a semicolon are more often a name, a place or a number.
        if any(c.count(delimiter) + (delimiter == "|" or c[0] in "[{") > 1 for c in cells):
            if is_declared and delimiter == "|":
                return delimiter
            if _are_clauses(sample_of(cells), delimiter):
                continue
            lists = [printed_list(cell) or _parts(cell, delimiter) for cell in cells]
            if (is_declared or _do_recur(lists)) and not _are_phrases(lists):
                return delimiter
    return None


def _are_clauses(sample: list[str], delimiter: str) -> bool:
    """Tell plain prose early: its parts are long, and hardly any comes again."""
    parts = Counter(chain.from_iterable(cell.split(delimiter) for cell in sample))
    lone = sum(part.count(" ") for part, count in parts.items() if count == 1)
    return lone > max(4 * parts.total(), 0.95 * sum(cell.count(" ") for cell in sample))


def _do_recur(lists: list[list[Any]]) -> bool:
    if len(lists) <= MANY_LEVELS and len(set(map(len, lists))) == 1:
        return False  # a few routes such as "JFK|LAX" are levels, whose order must not be lost
    return len(set(chain.from_iterable(lists))) <= _MAX_DISTINCT_SHARE * sum(map(len, lists))


def _are_phrases(lists: list[list[Any]]) -> bool:
    """Tell whether many words are in items that have a space and always stand in one position.

    A tag such as "new york" comes first in one cell and second in another. A clause of prose or
    a part of an address does not.
    """
    places: dict[str, Counter[int]] = defaultdict(Counter)
    for items in lists:
        for place, item in enumerate(items):
            places[str(item)][place] += 1
    words = {item: (1 + item.count(" ")) * own.total() for item, own in places.items()}
    fixed = sum(n for item, n in words.items() if " " in item and len(places[item]) == 1)
    return fixed > _MAX_PHRASE_SHARE * sum(words.values())


def _parts(text: str, delimiter: str) -> list[str]:
    """Split "a|b", or a list without quotes such as "[a, b]" or PostgreSQL's '{a,"b, c"}'."""
    if text[:1] in "[{" and _BARE_LIST.fullmatch(text):
        quoted = rf'"(?:[^"\\]|\\.)*+"(?![^{delimiter}])'
        parts = re.findall(rf" ?({quoted}|[^{delimiter}]+)", text[1:-1])
    else:
        parts = text.split(delimiter)
    return [part.strip() for part in parts]


def _split(text: str, delimiter: str) -> list[Any]:
    items = [_bare_value(part) for part in _parts(text, delimiter) if part]
    return [... if item == "..." and text[0] == "[" else item for item in items]


def _bare_value(text: str) -> Any:
    """Read an item without quotes. A number that would lose digits, such as 3.10, stays text."""
    if _IS_QUOTED(text) or _CONSTANTS.get(text, text) is None:
        return _value(text)
    if _IS_NUMBER(text) and text != "inf" and repr(number := _value(text)) == text:
        return int(number) if text.endswith(".0") else number
    return text


def _value(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text[-1] in "'\"":
        text = text.removeprefix("b")
        with suppress(SyntaxError, ValueError):
            if "\\" in text:
                return ast.literal_eval(_IDLE_BACKSLASH.sub(r"\1", text))
        return text[1:-1]
    return int(text) if text.lstrip("-").isdigit() else float(text)
