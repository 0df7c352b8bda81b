"""Fuzz our own parsers with atheris. pytest does not collect this file.

python tests/fuzz.py numbers -max_total_time=60 -rss_limit_mb=1024 -timeout=5
"""

import contextlib
import io
import json
import sys
import warnings
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["sknumembed"]):
    from sknumembed import _files, load_model
    from sknumembed.encoding import TableEncoder
    from sknumembed.encoding._containers import Table
    from sknumembed.encoding._rules import RULES
    from sknumembed.encoding._tokenizer import split_characters, split_words

MODELS = sorted(Path(__file__).with_name("saved_models").glob("*.safetensors"))
# The fuzzer cannot see into regular expressions, so high bytes stand for pieces that they match.
NUMBERS = "0 1 12 000 1,200 1.5 e308 e-400 inf nan true $ € % \u2212 \u0663 \u00b2 , . | ?"
DATES = "2024 0000 9999 01 12 31 69 - / . : T 24:00 1:05:00 pm Z +01:00 jan days, \u0663 |"
TOKENS = "İ ı ß Σ \u0301 \u200d \ufe0f \u00ad \u17d2 ក क \u094d 🇫 🏴 \U000e0067 👍 🏽 好 ' ´ ﷺ"


def spell(data, pieces):
    pieces = [*pieces.split(), " "]
    return "".join(chr(byte) if byte < 128 else pieces[byte % len(pieces)] for byte in data)


def check_column(text):
    """A column is refused by name, or each cell reads the same alone and after storing."""
    X = [[cell] for cell in text.split("|")]
    try:
        encoder = TableEncoder.from_table(Table.read(X), np.ones(len(X)), "from_dtype")
        together = encoder.transform(X)
    except ValueError as error:
        assert str(error).startswith("Column 0 holds"), error
        return
    assert not np.isinf(together).any()
    stored = TableEncoder.from_dict(json.loads(json.dumps(encoder.to_dict())))
    np.testing.assert_array_equal(stored.transform(X[-1:]), together[-1:])


def check_tokens(text):
    """Nothing but white space is lost, a limit only shortens the result, and case is folded."""
    for rules in RULES.values():
        visible = "".join(rules.tokenizer.normalize(text, True).split())
        for split in split_words, split_characters:
            tokens = split(text, True, None, rules.tokenizer)
            assert all(tokens)
            assert "".join("".join(tokens).split()) == visible
            assert split(text, True, 3, rules.tokenizer) == tokens[:3]
    start = text[:14]  # too short for the cap on a letter's marks
    assert split_words(start.lower(), True) == split_words(start, True)


def check_file(data):
    """Bytes of a released file are changed and its checksum renewed: it loads, or is refused."""
    content = bytearray(MODELS[len(data) % len(MODELS)].read_bytes())
    header = 8 + int.from_bytes(content[:8], "little")
    for start in range(0, len(data) - 2, 3):
        content[int.from_bytes(data[start : start + 2]) % header] = data[start + 2] % 128
    with contextlib.suppress(ValueError):
        load_model(io.BytesIO(_files.sealed(content, _files.IN_SAFETENSORS)))


TARGETS = {
    "file": check_file,
    "numbers": lambda data: check_column(spell(data, NUMBERS)),
    "dates": lambda data: check_column(spell(data, DATES)),
    "tokens": lambda data: check_tokens(spell(data, TOKENS) + data.decode(errors="ignore")),
}

if __name__ == "__main__":
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", "Column 0", UserWarning)
    target = TARGETS[sys.argv.pop(1)]
    atheris.Setup(sys.argv, target)
    atheris.Fuzz()
