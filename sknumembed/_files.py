"""Write a file so that it is either whole or untouched, with a checksum inside it."""

import hashlib
import os
import secrets
import stat
from functools import partial
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], content: bytes | bytearray) -> None:
    target = Path(path).resolve()  # write through a symbolic link, not over it
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    temporary = target.with_name(f".sknumembed-{secrets.token_hex(4)}.tmp")
    # Whatever replaces a file stays private until it is whole and has that file's permissions.
    opener = partial(os.open, mode=0o600 if target.exists() else 0o666)
    try:
        with open(temporary, "xb", opener=opener) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            _copy_permissions(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_permissions(source: Path, target: Path) -> None:
    wanted = source.stat()
    mode = stat.S_IMODE(wanted.st_mode)
    if target.stat().st_gid != wanted.st_gid:
        try:
            os.chown(target, -1, wanted.st_gid)
        except PermissionError:  # the rights of one group must not pass to another
            mode &= ~stat.S_IRWXG
    target.chmod(mode)


BLANK_CHECKSUM = "0" * 64  # a SHA-256 is computed with these zeros in its own place
# The bytes in front of the checksum. Strings in either file's JSON are escaped, and cannot match.
IN_SAFETENSORS, IN_ONNX = b'"sha256":"', b"\n\x06sha256\x12\x40"


def sealed(content: bytes, key: bytes) -> bytearray:
    """Replace the `BLANK_CHECKSUM` that follows `key` by the checksum."""
    result = bytearray(content)
    place, checksum = _checksum(content, key)
    result[place] = checksum
    return result


def verify_checksum(content: bytes, key: bytes, path: object) -> None:
    place, checksum = _checksum(content, key)
    if content[place] != checksum:
        raise ValueError(f"{path} is altered or corrupt: it does not match its checksum.")


def _checksum(content: bytes, key: bytes) -> tuple[slice, bytes]:
    start, view = content.find(key) + len(key), memoryview(content)
    digest = hashlib.sha256(view[:start])
    digest.update(BLANK_CHECKSUM.encode())
    digest.update(view[start + len(BLANK_CHECKSUM) :])
    return slice(start, start + len(BLANK_CHECKSUM)), digest.hexdigest().encode()
