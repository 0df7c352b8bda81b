"""A table of vectors with their keys."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize


@dataclass(eq=False, repr=False)
class Embeddings:
    """The vectors that a model has learnt for one column, or for the tokens of its documents.

    ``embeddings[key]`` gives one vector. The key is read as `predict` reads it, and one that has
    no vector raises ``KeyError``. A numeric column has a vector for any number.

    Attributes
    ----------
    keys : list
        The levels or tokens, the commonest first. For a numeric column, points across its range.
    vectors : ndarray of shape (n_keys, n_dimensions)
        One row for each key.

    Examples
    --------
    >>> from sknumembed import TokenSequenceClassifier
    >>> texts = ["fine film", "great film", "dull film", "fine, great fun", "dull fun"]
    >>> clf = TokenSequenceClassifier(random_state=0).fit(texts, [1, 1, 0, 1, 0])
    >>> words = clf.get_embeddings()
    >>> words["Fine"].shape, words.most_similar("fine", n=1)[0][0]
    ((32,), 'great')
    """

    keys: list[Any]
    vectors: np.ndarray
    # Maps a key to its row, which for a number may lie between two. None if it has no vector.
    _locate: Callable[[Any], float | None] = field(kw_only=True)

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Any:
        return iter(self.keys)

    def __contains__(self, key: Any) -> bool:
        return self._locate(key) is not None

    def __repr__(self) -> str:
        return f"Embeddings({len(self):,} keys, {self.vectors.shape[1]} dimensions)"

    def __getitem__(self, key: Any) -> np.ndarray:
        row, fraction = divmod(self._place(key), 1)
        below, above = self.vectors[[int(row), int(row) + (fraction > 0)]]
        return np.asarray(below + fraction * (above - below))

    def most_similar(self, key: Any, n: int = 10) -> list[tuple[Any, float]]:
        """List the keys whose vectors point most nearly the same way as that of `key`.

        Parameters
        ----------
        key : object
            A level, a token or a number.
        n : int, default=10
            The most keys to list.

        Returns
        -------
        list of (key, float)
            Keys with their cosine similarity, the nearest first, without `key` itself.
        """
        if not isinstance(n, Integral) or n < 0:
            raise ValueError(f"n must be an integer that is not negative, got {n!r}.")
        similarities = (self._directions @ normalize(self[key][None])[0]).clip(-1, 1)
        order = np.argsort(-similarities, kind="stable")
        nearest = order[order != self._place(key)][:n]
        return [(self.keys[row], float(similarities[row])) for row in nearest]

    @cached_property
    def _directions(self) -> np.ndarray:
        return np.asarray(normalize(self.vectors))

    def _place(self, key: Any) -> float:
        if (place := self._locate(key)) is None:
            raise KeyError(
                f"{key!r:.60} has no vector: training did not see it, or in too few rows. The "
                f"keys are like {self.keys[:3]!r:.200}."
            )
        return place
