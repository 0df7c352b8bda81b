"""A SHA-256 inside the file that it covers, computed with zeros in its own place."""

import hashlib

BLANK = "0" * 64
# The bytes in front of the checksum. Strings in either file's JSON are escaped, and cannot match.
IN_SAFETENSORS, IN_ONNX = b'"sha256":"', b"\n\x06sha256\x12\x40"


def sealed(content: bytes, key: bytes) -> bytearray:
    """Replace the `BLANK` that follows `key` by the checksum."""
    result = bytearray(content)
    place, checksum = _checksum(content, key)
    result[place] = checksum
    return result


def check(content: bytes, key: bytes, path: object) -> None:
    place, checksum = _checksum(content, key)
    if content[place] != checksum:
        raise ValueError(f"{path} is altered or corrupt: it does not match its checksum.")


def _checksum(content: bytes, key: bytes) -> tuple[slice, bytes]:
    start, view = content.find(key) + len(key), memoryview(content)
    digest = hashlib.sha256(view[:start])
    digest.update(BLANK.encode())
    digest.update(view[start + len(BLANK) :])
    return slice(start, start + len(BLANK)), digest.hexdigest().encode()
