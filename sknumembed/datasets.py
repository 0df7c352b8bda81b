"""Download public data sets."""

import hashlib
import http.client
import os
import re
import shutil
import tarfile
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import get_data_home
from sklearn.utils import Bunch

__all__ = ["fetch_imdb"]

_IMDB_URL = "https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz"
_IMDB_SHA256 = "c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe"
_REVIEW_NAME = re.compile(r"aclImdb/(train|test)/(neg|pos)/(\d+)_\d+\.txt")
_TARGET_NAMES = ["neg", "pos"]
_DESCRIPTION = (
    "Large Movie Review Dataset v1.0: 25,000 training and 25,000 test reviews from IMDB, half of "
    "them positive. Its authors ask that you cite Maas et al. 2011, Learning Word Vectors for "
    "Sentiment Analysis."
)


def fetch_imdb(
    *,
    subset: str = "train",
    data_home: str | os.PathLike[str] | None = None,
    download_if_missing: bool = True,
    return_X_y: bool = False,
    n_retries: int = 3,
    delay: float = 1.0,
) -> Any:
    """Load the IMDB reviews of Maas et al. 2011, downloading 84 MB on first use.

    Parameters
    ----------
    subset : {"train", "test", "all"}, default="train"
        Which part of the official split to return; "all" has the training reviews first.
    data_home : path, default=None
        The cache folder; scikit-learn's by default.
    download_if_missing : bool, default=True
        If False, raise instead of downloading.
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a Bunch.
    n_retries : int, default=3
        Further attempts after a failed download.
    delay : float, default=1.0
        Seconds between attempts.

    Returns
    -------
    sklearn.utils.Bunch or tuple
        ``data`` (a list of raw strings, sorted by label), ``target`` (0 is negative, 1 positive),
        ``target_names`` and ``DESCR``.

    Raises
    ------
    OSError
        If the archive is not cached and cannot be downloaded, or has the wrong checksum.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as empty:  # doctest: +ELLIPSIS
    ...     texts, labels = fetch_imdb(data_home=empty, download_if_missing=False, return_X_y=True)
    Traceback (most recent call last):
    OSError: No intact IMDB archive is at ..., and download_if_missing is False.
    """
    if subset not in ("train", "test", "all"):
        raise ValueError(f'subset must be "train", "test" or "all", got {subset!r}.')
    archive = Path(get_data_home(data_home)) / "aclImdb_v1.tar.gz"
    if not archive.exists() or _sha256(archive) != _IMDB_SHA256:
        if not download_if_missing:
            raise OSError(
                f"No intact IMDB archive is at {archive}, and download_if_missing is False."
            )
        _download(_IMDB_URL, _IMDB_SHA256, archive, n_retries, delay)
    texts, labels = _read_reviews(archive, subset)
    if return_X_y:
        return texts, labels
    return Bunch(data=texts, target=labels, target_names=list(_TARGET_NAMES), DESCR=_DESCRIPTION)


def _download(url: str, sha256: str, target: Path, n_retries: int, delay: float) -> None:
    """Put the file in place only once it is whole and has the right checksum."""
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        partial = Path(folder) / target.name
        for attempt in range(1 + max(0, n_retries)):
            time.sleep(delay if attempt else 0)
            try:
                with urllib.request.urlopen(url, timeout=60) as source, partial.open("wb") as file:
                    shutil.copyfileobj(source, file)
            except (OSError, http.client.HTTPException) as error:
                problem = str(error)
                if hasattr(error, "close"):  # an HTTP error holds its connection
                    error.close()
                continue
            if (found := _sha256(partial)) == sha256:
                partial.replace(target)
                return
            problem = f"its SHA-256 checksum is {found}, not {sha256}"
    raise OSError(
        f"Could not download {url}: {problem}. If this machine is offline, fetch the file "
        f"elsewhere and save it as {target}."
    )


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_reviews(archive: Path, subset: str) -> tuple[list[str], np.ndarray]:
    reviews = []
    with tarfile.open(archive, "r:gz") as tar:  # read in memory: nothing is unpacked to disk
        for member in tar:
            match = _REVIEW_NAME.fullmatch(member.name)
            if match and subset in (match[1], "all") and (file := tar.extractfile(member)):
                label = _TARGET_NAMES.index(match[2])
                reviews.append((match[1] == "test", label, int(match[3]), file.read().decode()))
    reviews.sort()
    return [review[3] for review in reviews], np.array([review[1] for review in reviews])
