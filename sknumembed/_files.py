"""Write a file so that it is either whole or untouched, with a checksum inside it."""

import hashlib
import io
import os
import secrets
import stat
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

_ACCESS_LIST = "system.posix_acl_access"  # the attribute in which Linux keeps a file's ACL


def read_content(file: str | os.PathLike[str] | BinaryIO) -> bytes:
    """Read a file's bytes in one go, as another process may replace it meanwhile."""
    if isinstance(file, str | os.PathLike):
        return Path(file).read_bytes()
    _check_binary(file, "read")
    if not (content := file.read()):
        raise ValueError("The file object is empty, or at its end. Rewind it with seek(0).")
    return bytes(content)


def write_content(file: str | os.PathLike[str] | BinaryIO, content: bytes) -> None:
    if isinstance(file, str | os.PathLike):
        write_atomically(file, content)
        return
    _check_binary(file, "write")
    while content:  # an unbuffered file may take only a part
        content = content[file.write(content) or len(content) :]


def _check_binary(file: object, method: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(
            f"Expected a path, or a binary file object such as open(path, '{method[0]}b') or "
            f"io.BytesIO; got {type(file).__name__}."
        )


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
    """Give `target` the old file's owner and permissions, or failing that, stricter ones."""
    wanted = source.stat()
    if target.stat().st_gid != wanted.st_gid:
        with suppress(OSError):
            os.chown(target, -1, wanted.st_gid)
    with suppress(OSError):
        mode, access_list = stat.S_IMODE(wanted.st_mode), _access_list(source)
        if _access_list(target):  # inherited from the folder
            os.removexattr(target, _ACCESS_LIST)
        if target.stat().st_gid != wanted.st_gid:
            # If the group has changed, users move between "group" and "others". So both get only
            # the rights that both had.
            shared = 0 if access_list else mode >> 3 & mode & stat.S_IRWXO
            mode = mode & stat.S_IRWXU | shared << 3 | shared
        elif access_list:
            os.setxattr(target, _ACCESS_LIST, access_list)
        target.chmod(mode)
    if target.stat().st_uid != wanted.st_uid:
        with suppress(OSError):
            os.chown(target, wanted.st_uid, -1)


def _access_list(path: Path) -> bytes | None:
    with suppress(AttributeError, OSError):  # there is none, or the system has no such lists
        return os.getxattr(path, _ACCESS_LIST)
    return None


BLANK_CHECKSUM = "0" * 64  # a SHA-256 is computed with these zeros in its own place
# The bytes in front of the checksum. Strings in either file's JSON are escaped, and cannot match.
IN_SAFETENSORS, IN_ONNX = b'"sha256":"', b"\n\x06sha256\x12\x40"


def sealed(content: bytes | bytearray, key: bytes) -> bytearray:
    """Replace the `BLANK_CHECKSUM` that follows `key` by the checksum."""
    result = bytearray(content)
    place, checksum = _checksum(content, key)
    result[place] = checksum
    return result


def verify_checksum(content: bytes, key: bytes, path: object) -> None:
    place, checksum = _checksum(content, key)
    if content[place] != checksum:
        raise ValueError(f"{path} is altered or corrupt: it does not match its checksum.")


def _checksum(content: bytes | bytearray, key: bytes) -> tuple[slice, bytes]:
    start, view = content.find(key) + len(key), memoryview(content)
    digest = hashlib.sha256(view[:start])
    digest.update(BLANK_CHECKSUM.encode())
    digest.update(view[start + len(BLANK_CHECKSUM) :])
    return slice(start, start + len(BLANK_CHECKSUM)), digest.hexdigest().encode()
