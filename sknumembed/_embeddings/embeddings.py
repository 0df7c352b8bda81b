"""A table of vectors with their keys, apart from any model."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array


class Embeddings:
    """Vectors that are looked up by their keys.

    ``embeddings[key]`` gives one vector, and ``embeddings[[key, ...]]`` a matrix. A key that has
    no vector raises ``KeyError``. Those from a model's `get_embeddings` read a key as that model
    reads its input, and for a numeric column they have a vector for any number.

    Parameters
    ----------
    keys : iterable
        Distinct hashable values, such as names or ids.
    vectors : array-like of shape (n_keys, n_dimensions)
        One row of finite numbers for each key.

    Attributes
    ----------
    keys : list
        From a model, the levels or tokens with the commonest first, or points across the range of
        a numeric column.
    vectors : ndarray of shape (n_keys, n_dimensions)

    Examples
    --------
    >>> films = Embeddings([7, 12, 40], [[1.0, 0.0], [0.8, 0.6], [0.0, 1.0]])
    >>> films[[40, 7]]
    array([[0., 1.],
           [1., 0.]])
    >>> films.most_similar(7, n=1), films.most_similar([0.0, 5.0], n=1)
    ([(12, 0.8)], [(40, 1.0)])
    """

    def __init__(self, keys: Iterable[Hashable], vectors: ArrayLike) -> None:
        self.keys: list[Any] = list(map(_plain, keys))
        self.vectors: np.ndarray = check_array(
            vectors, dtype=[np.float64, np.float32], input_name="vectors"
        )
        if len(self.keys) != len(self.vectors):
            raise ValueError(f"There are {len(self.keys)} keys, but {len(self.vectors)} vectors.")
        self._rows = {key: row for row, key in enumerate(self.keys)}
        if len(self._rows) < len(self.keys):
            ((key, count),) = Counter(self.keys).most_common(1)
            raise ValueError(f"Keys must be distinct, but {key!r:.60} occurs {count} times.")

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys)

    def __contains__(self, key: Any) -> bool:
        return self._find(key) is not None

    def __repr__(self) -> str:
        return f"Embeddings({len(self):,} keys, {self.vectors.shape[1]} dimensions)"

    def __getitem__(self, key: Any) -> np.ndarray:
        places = np.array([self._place(own) for own in (key if _is_many(key) else [key])], float)
        vectors = self.vectors[np.floor(places).astype(int)]
        vectors += (places % 1)[:, None] * (self.vectors[np.ceil(places).astype(int)] - vectors)
        return np.asarray(vectors if _is_many(key) else vectors[0])

    def most_similar(self, key: Any, n: int = 10) -> list[tuple[Any, float]]:
        """List the keys whose vectors point most nearly the same way as a key's, or as a vector.

        Parameters
        ----------
        key : object or array-like of shape (n_dimensions,)
            A key, which is left out of the result, or else a vector as a list or an array.
        n : int, default=10
            The most keys to list.

        Returns
        -------
        list of (key, float)
            Keys with their cosine similarity, the nearest first.
        """
        if not isinstance(n, Integral) or n < 0:
            raise ValueError(f"n must be an integer that is not negative, got {n!r}.")
        vector = self._checked(key) if _is_many(key) else self[key]
        lengths = np.sqrt(np.einsum("ij,ij->i", self.vectors, self.vectors) * (vector @ vector))
        similarities = (self.vectors @ vector / np.where(lengths > 0, lengths, 1)).clip(-1, 1)
        order = np.argsort(-similarities, kind="stable")
        nearest = order if _is_many(key) else order[order != self._place(key)]
        return [(self.keys[row], float(similarities[row])) for row in nearest[:n]]

    def _checked(self, vector: Any) -> np.ndarray:
        values, size = np.asarray(vector), self.vectors.shape[1]
        if values.dtype.kind not in "biuf" or values.size != size or not np.isfinite(values).all():
            raise ValueError(
                f"Expected a key, or a vector of {size} finite numbers, got {vector!r:.60}. For "
                "the neighbours of several keys, pass embeddings[keys].mean(axis=0)."
            )
        return values.astype(self.vectors.dtype).ravel()

    def _place(self, key: Any) -> float:
        if (place := self._find(key)) is None:
            raise KeyError(
                f"{key!r:.60} has no vector. A model gives none to what it has not seen, or has "
                f"seen in too few rows. The keys are like {self.keys[:3]!r:.200}."
            )
        return place

    def _find(self, key: Any) -> float | None:
        if _is_many(key):
            return None
        return self._rows[key] if key in self._rows else self._read_key(key)

    def _read_key(self, key: Any) -> float | None:
        """Return the row for another spelling of a key, or None. It may lie between two rows."""
        return None


def _is_many(key: object) -> bool:
    """Tell a list, an array or a series from one key. As in pandas, a tuple is one key."""
    return isinstance(key, Collection) and not isinstance(key, str | bytes | tuple | frozenset)


def _plain(key: Hashable) -> Hashable:
    """Turn numpy's numbers and strings into Python's. Its times could become mere integers."""
    return key.item() if isinstance(key, np.generic) and key.dtype.kind not in "Mm" else key
