"""Hashes that are the same on every machine and in every process."""

import hashlib
from collections.abc import Iterable

import numpy as np
from scipy import sparse

from sknumembed._limits import CHUNK_CELLS
from sknumembed.encoding._scaling import Matrix


def scramble(values: np.ndarray) -> np.ndarray:
    """Map integers one to one to uint64 values that look random. Zero stays zero."""
    mixed = values.astype(np.uint64)
    for _ in range(2):
        mixed ^= mixed >> np.uint64(32)
        mixed *= np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(29))


def hash_texts(texts: Iterable[object]) -> np.ndarray:
    encoded = (str(text).encode(errors="surrogatepass") for text in texts)
    digests = b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in encoded)
    return np.frombuffer(digests, "<u8")


def hash_cells(values: np.ndarray, columns: np.ndarray, digits: int = 52) -> np.ndarray:
    """Hash numbers, rounded to so many binary `digits`, with their column. Zeros give zero."""
    bits = np.where(np.isnan(values), np.inf, values.astype(np.float64) + 0.0).view(np.uint64)
    dropped = np.uint64(52 - digits)
    bits = (bits + (np.uint64(1) << dropped >> np.uint64(1))) >> dropped
    return scramble(scramble(bits) * (scramble(columns + 1) | np.uint64(1)))


def hash_rows(matrix: Matrix, digits: int = 52) -> np.ndarray:
    """Hash each row. Dense and sparse forms of a matrix give the same result."""
    if isinstance(matrix, sparse.csr_array):
        return sum_rows(hash_cells(matrix.data, matrix.indices, digits), matrix.indptr)
    columns, step = np.arange(matrix.shape[1]), 1 + CHUNK_CELLS // 8 // max(1, matrix.shape[1])
    blocks = (matrix[start : start + step] for start in range(0, len(matrix), step))
    return np.concatenate([hash_cells(block, columns, digits).sum(1) for block in blocks])


def sum_rows(hashes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.diff(np.concatenate([np.zeros(1, np.uint64), hashes.cumsum()])[offsets])
