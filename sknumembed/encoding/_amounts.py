"""Numbers as people type them: with digit groups, brackets, a bound or a unit."""

import re

from sknumembed.encoding._parsing import parse_number

SYMBOL = re.compile("[$¢£¥\u0e3f\u20a0-\u20c0]")
_CURRENCY = (
    rf"[a-z]{{0,3}}{SYMBOL.pattern}|usd|eur|gbp|jpy|cny|rmb|chf|cad|aud|nzd|inr|brl|mxn|zar|rub|"
    "sek|nok|dkk|pln|czk|huf|try|krw|sgd|hkd|idr|php|thb|myr|vnd|pkr|aed|sar|ngn|kes|rs|rp|kr"
)
_PRINTED = re.compile(r"(?:decimal|np\.\w+)\('?([^']*)'?\)")
_BRACKETS = re.compile(r"([^\d(]*+)\(([^()]*+)\)(\D*)")  # an accountant's minus sign
_NOTHING = re.compile(rf"({SYMBOL.pattern}) ?-|- ?({SYMBOL.pattern})")  # and an accountant's zero
# A bound, a sign, a currency or a word, the digits, a minus sign behind them, and a unit.
# In "12,-" the dash stands for no cents, and "12.jpg" and "12@example.org" have no unit.
_AMOUNT = re.compile(
    rf"(?:[<>]=?|[≤≥~≈])? ?([+-]?)(?:({_CURRENCY})\.? ?|([a-z]{{2,12}})[.:]? )?"
    r"([+-]?[.,]?\d(?:[\d.,']|\ (?=\d))*+(?:e[+-]?\d+)?)(?:(?<=[.,])--?|(-)(?!\S))?\+? ?"
    rf"((?<!\.)(?:[^\W\d_]|[%‰°\"]|{SYMBOL.pattern}|/(?=\D|5$|100?$))[^@]{{0,24}})?"
)
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(?:(?:,\d\d)*[, ']\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(?:[. ']\d{3})+(?:,\d*)?"),
}
_PLURAL = re.compile(r"(?<=[a-z]{2})s?\.?$")
_NUMBERED = re.compile(rf"(?!(?:{_CURRENCY})[ .]|[a-z]*{SYMBOL.pattern})[a-z]\D*\d+(?![\d.,])")


def parse_amount(text: str, decimal: str) -> tuple[float, str] | None:
    """Read a number, and the text around it as its unit. "<5" and "5+" are their bound, 5."""
    text, is_negative = text.lower(), False
    if match := _NOTHING.fullmatch(text):
        return 0.0, match[1] or match[2]
    if ")" in text:
        if match := _PRINTED.fullmatch(text):
            text = match[1]
        elif match := _BRACKETS.fullmatch(text):
            text, is_negative = "".join(match.groups()), True
    if (match := _AMOUNT.fullmatch(text)) is None:
        return None
    sign, currency, word, digits, minus, after = match.groups(default="")
    if _GROUPED[decimal].fullmatch(digits):
        digits = re.sub(rf"[^-+\d{decimal}]", "", digits)
    elif decimal == "," and "." in digits:
        return None
    if (number := parse_number(sign + digits.replace(decimal, "."))) is None:
        return None
    number = -abs(number) if is_negative or minus else number
    after = "th" if after in ("st", "nd", "rd") else _PLURAL.sub("", after, 1)
    return (number / 100 if after == "%" else number), currency + word + after


def is_numbered_name(text: str) -> bool:
    """Tell "shop 12" and "rs12", which name things, from the amounts "USD 12" and "pH 7.2"."""
    return bool(_NUMBERED.match(text.lower()))
