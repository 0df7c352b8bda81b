"""From an encoded table to the features and bags that the ensemble takes.

Some numbers recur, and are too many or too scattered for bins, but were not shown to be ids: a
latitude, say, or a code with a weak effect. They stay numbers for the networks, and the sparse path
also gives each value a weight. It is cross-fitted, so that does no harm to a true amount.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sknumembed._fit.rows import Sample
from sknumembed._paths.linear.recipe import LEVEL_SIZE
from sknumembed._tables import recipe
from sknumembed._warnings import warn
from sknumembed.encoding import TableEncoder
from sknumembed.encoding._blurring import rounded_up
from sknumembed.encoding._categories import MANY_LEVELS, Categories
from sknumembed.encoding._encoded import EncodedTable
from sknumembed.encoding._features import Feature, Role
from sknumembed.encoding._scaling import Matrix
from sknumembed.encoding._sources import Sources
from sknumembed.layers._numeric import find_bins


@dataclass
class FeatureSelection:
    """Which columns of the encoder's matrix are features, and what is added to them.

    Where there are very many numeric columns that are mostly zero, their cells form one more bag,
    and only the fullest of them stay features.
    """

    kept: list[int] | None = None  # None is all
    cell_scales: np.ndarray | None = None  # bring each column within 1; NaN if not in the bag
    id_columns: list[int] = field(default_factory=list)  # numbers whose values are levels too
    id_values: list[np.ndarray] = field(default_factory=list)
    id_reach: float = recipe.ID_REACH
    ranked_columns: list[int] = field(default_factory=list)  # ordered categories, read as numbers
    ranks: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of each code

    @property
    def is_wide(self) -> bool:
        """Whether the numeric cells form a bag, and only the fullest columns are features."""
        return self.cell_scales is not None

    @classmethod
    def choose(
        cls, matrix: Matrix, sample: Sample, numeric: list[int], with_ids: bool
    ) -> "FeatureSelection":
        """Look at the training rows. Only the `numeric` columns can be cells or ids."""
        if len(numeric) > recipe.WIDE_COLUMNS:
            filled = np.ravel((matrix[sample.order] != 0).mean(0))[numeric]
            if filled.mean() <= recipe.WIDE_DENSITY:
                by_fullness = np.array(numeric)[np.argsort(-filled, kind="stable")]
                kept = np.delete(np.arange(matrix.shape[1]), by_fullness[recipe.KEPT_COLUMNS :])
                scales = np.full(matrix.shape[1], np.nan)
                scales[numeric] = 0
                return cls(kept.tolist(), scales)
        ids = (
            find_ids(matrix, sample, numeric) if with_ids and isinstance(matrix, np.ndarray) else {}
        )
        return cls(id_columns=list(ids), id_values=list(ids.values()))

    def with_scales(self, matrix: Matrix, sources: Sources) -> "FeatureSelection":
        """Set the scale of each column in the bag, once enough different rows fill it."""
        if self.cell_scales is None:
            return self
        cells, largest = sparse.coo_array(matrix), np.zeros(matrix.shape[1])
        np.fmax.at(largest, cells.col, np.abs(cells.data.astype(np.float64)))
        unscaled = {index: index for index in np.flatnonzero(self.cell_scales == 0).tolist()}
        is_shared = sources.count_new(cells, unscaled) >= sources.minimum
        scales = np.where((largest > 0) & is_shared, 1 / rounded_up(largest.clip(1e-300)), 0)
        return replace(self, cell_scales=np.where(self.cell_scales == 0, scales, self.cell_scales))

    def with_ranks(self, encoder: TableEncoder, constrained: list[int]) -> "FeatureSelection":
        """Read the levels of constrained categories as their places in the declared order."""
        ranks, ranked = np.full(encoder.n_codes, np.nan), []
        for index in constrained:
            if column := encoder.categories.get(index):
                ranks[column.codes] = column.ranks()
                ranked.append(index)
        return replace(self, ranked_columns=ranked, ranks=ranks[: len(ranks) * bool(ranked)])

    def _ranked(self, X: Tensor, columns: list[int] | None = None) -> Tensor:
        """Replace codes by ranks. `X` holds these `columns` of the encoder's matrix, or all."""
        is_ranked = torch.tensor(np.isin(columns or range(X.shape[1]), self.ranked_columns))
        return torch.where(is_ranked, torch.tensor(self.ranks)[X.where(is_ranked, 0).long()], X)

    @cached_property
    def _id_lookups(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each of the `id_columns`: the edges between its values, those, and their tolerances.

        A number counts as the nearest value if it is within `id_reach` times the median gap of it.
        """
        lookups = []
        for known in self.id_values:
            edges = np.concatenate([[-np.inf], known[1:] / 2 + known[:-1] / 2, [np.inf]])
            rounding = np.minimum(1e-7 * np.abs(known), 0.25)  # of a conversion to float32
            reach = 2 * self.id_reach * np.median(np.diff(known / 2))
            lookups.append((edges, known, np.maximum(rounding, reach)))
        return lookups

    def _id_codes(self, X: np.ndarray) -> np.ndarray:
        """Number each column's values from -1 downwards, its unknown slot first."""
        codes, first = [], 1
        for x, (edges, known, tolerances) in zip(
            X.T[self.id_columns], self._id_lookups, strict=True
        ):
            place = edges[1:-1].searchsorted(x)
            with np.errstate(over="ignore"):
                is_known = np.abs(x - known[place]) <= tolerances[place]
            codes.append(-first - (place + 1) * is_known)
            first += len(known) + 1
        return np.array(codes).T

    def _id_codes_in_graph(self, X: Tensor) -> Tensor:
        codes, first = [], 1
        for index, lookup in zip(self.id_columns, self._id_lookups, strict=True):
            (edges, known, tolerances), x = (
                map(torch.tensor, lookup),
                X[None, :, index].contiguous(),
            )
            place = find_bins(edges[None], x)
            is_known = (x - known[place]).abs() <= tolerances[place]
            codes.append(torch.where(is_known, -first - 1 - place, -first))
            first += len(known) + 1
        return torch.cat(codes).T.double()

    def apply(self, encoded: EncodedTable) -> EncodedTable:
        """Return the features, not yet scaled, and all the bags."""
        matrix, encoded = encoded.matrix, replace(encoded, bags=encoded.all_bags())
        if self.ranked_columns:
            matrix = self._ranked(torch.from_numpy(sparse.csr_array(matrix).toarray())).numpy()
            encoded = replace(encoded, matrix=matrix)
        if self.id_columns:
            dense = np.array(
                matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), np.float64
            )
            return replace(encoded, matrix=np.hstack([dense, self._id_codes(dense)]))
        if self.cell_scales is None:
            return encoded
        cells = sparse.csr_array(matrix)
        weights = np.nan_to_num(cells.data * self.cell_scales[cells.indices]).clip(-1, 1)
        entries = (weights * LEVEL_SIZE).astype(np.float32), cells.indices, cells.indptr
        bags = [*encoded.bags, sparse.csr_array(entries, shape=cells.shape)]
        return replace(encoded, matrix=matrix[:, self.kept], bags=bags)

    def apply_in_graph(self, X: Tensor) -> Tensor:
        """Turn the kept columns into features as `apply` does, in operations that ONNX has."""
        X = self._ranked(X, self.kept) if self.ranked_columns else X
        if not self.id_columns:
            return X
        return torch.cat([X, self._id_codes_in_graph(X)], dim=1)

    def read_cells_in_graph(self, columns: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the kept columns and the cells' weights, given each row's cells that are not 0."""
        assert self.kept is not None and self.cell_scales is not None
        n_kept = len(self.kept)
        places = np.full(len(self.cell_scales), n_kept)  # other columns add up in a spare one
        places[self.kept] = range(n_kept)
        kept = values.new_zeros(values.shape[0], n_kept + 1)
        kept = kept.scatter_add(1, torch.tensor(places)[columns], values)[:, :n_kept]
        scales = torch.tensor(np.nan_to_num(self.cell_scales))[columns]
        scaled = values.masked_fill(values.isnan(), 0) * scales
        return kept, (scaled.clamp(-1, 1) * LEVEL_SIZE).float()

    def features(self, encoder: TableEncoder) -> list[Feature]:
        """Describe each column of the matrix that `apply` returns."""
        features = list(encoder.features)
        for index in self.ranked_columns:
            features[index] = Feature(index, Role.NUMBER)
        kept = features if self.kept is None else [features[place] for place in self.kept]
        return kept + [Feature(index, Role.ID, label="id") for index in self.id_columns]

    def categories(self, encoder: TableEncoder) -> dict[int, Categories]:
        """Return the levels behind those of the `features` that hold the encoder's codes."""
        places = range(len(encoder.features)) if self.kept is None else self.kept
        coded = encoder.categories.keys() - set(self.ranked_columns)
        return {new: encoder.categories[old] for new, old in enumerate(places) if old in coded}

    def place_of(self, encoded_place: int) -> int | None:
        """Return where a feature of the encoder stands among the `features`, if it is kept."""
        if self.kept is None:
            return encoded_place
        return self.kept.index(encoded_place) if encoded_place in self.kept else None

    def bag_owners(self, encoder: TableEncoder) -> list[int]:
        """Tell each bag's column, or -1 for the bag of cells."""
        texts = encoder.texts + encoder.sequence_texts()
        return [text.column for text in texts] + [-1] * self.is_wide


def main_places(features: list[Feature]) -> dict[int | None, int]:
    """Map each column that has features to the place of its main one, which is its first."""
    return {feature.column: place for place, feature in reversed(list(enumerate(features)))}


def find_ids(matrix: np.ndarray, sample: Sample, columns: list[int]) -> dict[int, np.ndarray]:
    """Return the sorted values that sources share, of those `columns` that may be ids."""
    found: dict[int, np.ndarray] = {}
    sources = sample.sources.take(sample.order)
    for index in columns:
        values = matrix[sample.order, index].astype(np.float64)
        distinct = np.unique(values[~np.isnan(values)])
        if MANY_LEVELS < len(distinct) <= np.count_nonzero(~np.isnan(values)) / 2:
            gaps = np.diff(distinct / 2)
            is_counted = (
                len(distinct) > recipe.MAX_AUTO_BINS and (distinct == np.round(distinct)).all()
            )
            is_scattered = np.median(gaps) > recipe.SCATTER * gaps.min()
            if is_counted or is_scattered:
                shared = np.intersect1d(distinct, sources.shared_values(values))
                found |= {index: shared} if len(shared) > 1 else {}
    return dict(sorted(found.items(), key=lambda item: -len(item[1]))[: recipe.MAX_PAIRED_COLUMNS])


def warn_of_identifiers(encoder: TableEncoder, matrix: np.ndarray, rows: np.ndarray) -> None:
    """Name the columns of which nearly nothing is learnt, as they may have been misread."""
    for index, column in encoder.categories.items():
        if index < len(encoder.columns) and not column.text:  # else the cells are read otherwise
            counts = np.bincount(matrix[rows, index].astype(np.int64))
            if len(column.levels) > MANY_LEVELS and (counts == 1).sum() > 0.8 * len(rows):
                warn(
                    f"Column {column.name!r} has {len(column.levels):,} distinct values, such as "
                    f"{column.levels[-1]!r:.60}, and few repeat. It looks like an identifier: "
                    "values seen once are not learnt. Drop the column, convert it if it holds "
                    "numbers or dates, or name it in text_features if its parts have a meaning."
                )
