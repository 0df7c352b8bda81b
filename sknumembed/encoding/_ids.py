"""The second reading of a column of whole numbers: each number is also a level."""

from dataclasses import dataclass, replace

import numpy as np

from sknumembed._limits import MAX_LEVELS
from sknumembed.encoding._categories import Categories
from sknumembed.encoding._containers import Column
from sknumembed.encoding._sources import Sources


@dataclass
class IdLevels(Categories):
    """The ids of a column as levels. An ONNX graph can find each code from the number alone."""

    column: int = 0  # the position of the column of numbers
    is_numbered: bool = True
    are_numbers: bool = True

    def learn_numbers(self, values: np.ndarray, next_code: int) -> None:
        """Add the whole numbers among the `values` that are new, as far as there is room."""
        distinct, counts = np.unique(values, return_counts=True)
        is_new = are_exact_integers(distinct) & (self.codes_of(distinct) == self.unknown_code)
        commonest = np.argsort(-counts[is_new], kind="stable")[: MAX_LEVELS - len(self.levels)]
        if len(new := distinct[is_new][commonest]):
            self.learn(Column(self.name, range(len(new)), new, "numeric"), next_code, True)

    def keep_shared(self, codes: np.ndarray, sources: Sources, first_new: int) -> dict[int, int]:
        """A rare id needs no slot, since its number is still read."""
        return super().keep_shared(codes, replace(sources, are_few=False), first_new)

    def codes_of(self, values: np.ndarray) -> np.ndarray:
        """Return each number's code. A number that is no level has the unknown code."""
        numbers, codes = self.sorted_numbers
        places = np.searchsorted(numbers, values).clip(max=len(numbers) - 1)
        found = np.where(numbers[places] == values, codes[places], self.unknown_code)
        return np.where(np.isnan(values), self.missing_code, found)


def are_exact_integers(values: np.ndarray) -> np.ndarray:
    """Mark the whole numbers that a float64 tells from their neighbours, and the missing ones."""
    return np.asarray(
        np.isnan(values) | ((values == np.round(values)) & (np.abs(values) < np.float64(2**53)))
    )
