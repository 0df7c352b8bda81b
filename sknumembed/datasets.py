"""Download public data sets."""

import hashlib
import os
import re
import tarfile
from pathlib import Path
from typing import Any, Literal

import numpy as np
from sklearn.datasets import fetch_file, get_data_home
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
    subset: Literal["train", "test", "all"] = "train",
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
    >>> from sknumembed import TokenSequenceClassifier
    >>> reviews = fetch_imdb()
    >>> clf = TokenSequenceClassifier(random_state=0).fit(reviews.data, reviews.target)
    >>> labels = clf.predict(["A wonderful film", "A terrible film"])
    >>> [reviews.target_names[label] for label in labels]
    ['pos', 'neg']
    """
    if subset not in ("train", "test", "all"):
        raise ValueError(f'subset must be "train", "test" or "all", got {subset!r}.')
    archive = Path(get_data_home(data_home)) / "aclImdb_v1.tar.gz"
    if download_if_missing:
        try:
            fetch_file(
                _IMDB_URL, archive.parent, archive.name, _IMDB_SHA256, max(0, n_retries), delay
            )
        except OSError as error:
            raise OSError(
                f"Could not download {_IMDB_URL}: {error}. If this machine is offline, fetch the "
                f"file elsewhere and save it as {archive}."
            ) from error
    elif not archive.exists() or hashlib.sha256(archive.read_bytes()).hexdigest() != _IMDB_SHA256:
        raise OSError(f"No intact IMDB archive is at {archive}, and download_if_missing is False.")
    texts, labels = _read_reviews(archive, subset)
    if return_X_y:
        return texts, labels
    return Bunch(data=texts, target=labels, target_names=list(_TARGET_NAMES), DESCR=_DESCRIPTION)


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
