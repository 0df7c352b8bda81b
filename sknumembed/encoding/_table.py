"""Turn the user's table into one matrix of numbers and category codes."""

import os
from collections.abc import Callable, Collection, Iterable
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sknumembed import _schema
from sknumembed._warnings import warn
from sknumembed.encoding import _matching
from sknumembed.encoding._calendar import Calendar, column_zone, learn_calendars
from sknumembed.encoding._categories import Categories, keep_shared_levels, warn_of_rounded_ids
from sknumembed.encoding._containers import Choice, Column, Selection, Table, check_not_empty
from sknumembed.encoding._encoded import EncodedTable
from sknumembed.encoding._features import CATEGORIES, NUMBERS, Feature, Role
from sknumembed.encoding._hashing import hash_rows
from sknumembed.encoding._ids import IdLevels
from sknumembed.encoding._kind import Candidate, Kind
from sknumembed.encoding._kinds import Choices, choose_kinds, next_free_code, stored_kind
from sknumembed.encoding._ngrams import Weighting
from sknumembed.encoding._pretrained import PretrainedEncoder
from sknumembed.encoding._quantities import Quantity
from sknumembed.encoding._rules import RULES
from sknumembed.encoding._scaling import Matrix
from sknumembed.encoding._sequence import Sequences
from sknumembed.encoding._sources import Sources
from sknumembed.encoding._texts import Text
from sknumembed.encoding._wording import Wording

_FEW_ROWS = 4  # up to here, taking a column from a frame costs more than reading its cells


@dataclass(frozen=True)
class _Arrangement:
    """Where each feature stands in the matrix. It is worked out once, as one row must be quick."""

    features: list[Feature]
    further_places: dict[int, list[int]]  # of each column that has more than its main feature
    categories: dict[int, Categories]  # of each feature that holds the encoder's codes
    texts: list[Text]
    keeps_numbers: bool  # whether an array of numbers is the matrix already
    truths: list[int]  # the columns of bools
    needs_dtypes: bool


@dataclass
class TableEncoder:
    """What was decided at fit about each column of a table.

    Parameters
    ----------
    columns : list
        One record for each column, with its ``name``, its ``kind`` and how it is read.
    n_codes : int
        Number of category codes, over all columns.
    calendars : list
        For date columns: the ``column``'s position, its ``zone`` and the ``parts`` that are read.
    gaps : list
        Pairs of positions of date columns. The second date minus the first is a feature.
    pretrained : object or None
        The sentence encoder for the columns that are read through their words. Set its ``name``
        if it has moved.
    had_missing : list or None
        Positions of the columns that had missing values in training, or None if that is unknown.
    ids : list
        For columns of whole numbers that are also read as levels: the ``column``'s position, and
        its ``levels``.

    Attributes
    ----------
    texts : list
        For columns that are read through their words or tokens: the ``column``, its ``reader``,
        the ``delimiter`` of its tokens, and whether it ``is_sequence``.

    Examples
    --------
    >>> from sknumembed import NumericEmbedClassifier
    >>> X = [[1.5, "a"], [2.0, "a"], [2.5, "b"], [3.0, "b"]]
    >>> clf = NumericEmbedClassifier(max_epochs=1).fit(X, [0, 0, 1, 1])
    >>> clf.encoder_.transform([["3.5", "B"], [None, "never seen"]])
    array([[3.5, 2. ],
           [nan, 0. ]])
    """

    columns: list[Kind]
    n_codes: int = 0
    calendars: list[Calendar] = field(default_factory=list)
    gaps: list[list[int]] = field(default_factory=list)
    pretrained: PretrainedEncoder | None = None
    had_missing: list[int] | None = None
    ids: list[IdLevels] = field(default_factory=list)

    @classmethod
    def from_table(
        cls,
        table: Table,
        categorical_features: Selection | Choice,
        text_features: Selection = None,
        calendar_features: Selection = None,
        keeps_all_date_parts: bool = False,
        *,
        sequence_features: Selection = None,
        quantities: Collection[int] = (),
    ) -> "TableEncoder":
        """Decide how to read each column of a table.

        Of the columns `quantities`, only the values are read, and no levels.
        """
        check_not_empty(table.data.shape)  # dicts may all be empty
        choices = Choices(
            levels=Choice.of("categorical_features", categorical_features, table),
            text=Choice.of("text_features", text_features, table),
            dates=Choice.of("calendar_features", calendar_features, table),
            sequences=Choice.of("sequence_features", sequence_features, table),
            quantities=quantities,
        )
        choices.check(table)
        columns = list(choose_kinds(table, choices))
        n_codes = max(next_free_code(known, 0) for known in columns)
        return cls(
            columns, n_codes, *learn_calendars(table, columns, choices.dates, keeps_all_date_parts)
        )

    @property
    def features(self) -> list[Feature]:
        """Each column of the matrix. The first are the main features, in the user's order."""
        return self._arrangement.features

    @property
    def categories(self) -> dict[int, Categories]:
        """The levels behind each feature that holds codes, by the feature's position."""
        return self._arrangement.categories

    @property
    def texts(self) -> list[Text]:
        return self._arrangement.texts

    @cached_property
    def _arrangement(self) -> _Arrangement:
        of_kinds = [known.features(index) for index, known in enumerate(self.columns)]
        texts = [known.text for known in self.columns if known.text]
        features = [own[0] for own in of_kinds]
        features += [feature for calendar in self.calendars for feature in calendar.features()]
        features += [Feature(last, Role.GAP, first, f"gap{first}") for first, last in self.gaps]
        first_further = len(features)
        features += [feature for own in of_kinds for feature in own[1:]]
        further_places: dict[int, list[int]] = {}
        for place, feature in enumerate(features[first_further:], first_further):
            further_places.setdefault(feature.column, []).append(place)
        categories: dict[int, Categories] = {}
        for index, known in enumerate(self.columns):
            places = index, *further_places.get(index, ())
            coded = (place for place in places if features[place].role in CATEGORIES)
            categories |= dict(zip(coded, known.categories(), strict=True))
        features += [f for text in texts if text.vector for f in text.vector.features(text.column)]
        categories |= dict(enumerate(self.ids, len(features)))
        features += [Feature(own.column, Role.LEVEL, 0, "level") for own in self.ids]
        return _Arrangement(
            features,
            further_places,
            categories,
            texts,
            keeps_numbers=all(known.keeps_numbers for known in self.columns),
            truths=[feature.column for feature in features if feature.role is Role.TRUTH],
            needs_dtypes=any(calendar.has_zone for calendar in self.calendars)
            or any(known.needs_dtype for known in self.columns),
        )

    def _rearrange(self) -> None:
        """Call this after any change to the columns or their features."""
        vars(self).pop("_arrangement", None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_arrangement"}

    def use_pretrained(
        self, source: str | os.PathLike[str] | None, table: Table, verbose: bool = False
    ) -> None:
        """Give each column that is read through its words the vectors of a sentence encoder."""
        if source is None:
            return
        if not (texts := [text for text in self.texts if text.delimiter is None]):
            warn(
                "pretrained has no effect, because no column is read as text. Name the columns "
                "that it should read in text_features."
            )
            return
        known = self.pretrained
        self.pretrained = known.follow(source) if known else PretrainedEncoder.find(source)
        table = self.align(table)
        for text in texts:
            if not (text.vector and text.vector.scale):
                text.learn_vectors(text.cells(table), self.pretrained, verbose)
        self._rearrange()

    def with_ids(self, table: Table, encoded: EncodedTable, columns: list[int]) -> EncodedTable:
        """From now on read these `columns` of whole numbers as levels too, and add their codes."""
        added = []
        for index in columns:
            known = self.columns[index]
            warn_of_rounded_ids(table.column(index))
            added.append(IdLevels(known.name, self.n_codes, rules=known.rules, column=index))
            added[-1].learn_numbers(encoded.matrix[:, index].astype(np.float64), self.n_codes + 1)
            self.n_codes = added[-1].highest_code + 1
        self.ids = [*self.ids, *added]
        self._rearrange()
        return replace(encoded, matrix=_with_id_codes(encoded.matrix, added))

    def levels_of(self, index: int) -> int | None:
        """Return the place of the feature whose levels are one column's whole cells, if any."""
        places = (place for place in self.categories if self.features[place].column == index)
        return max((place for place in places if self.features[place].index == 0), default=None)

    def learn_shared(
        self,
        encoded: EncodedTable,
        sources: Sources,
        first_new: int | None,
        kept: list[int],
        max_ngrams: int,
        how: Weighting,
    ) -> EncodedTable:
        """Of the new levels and words, keep those that sources share, and complete the encoding.

        `encoded` comes from `encode_cells`. Codes from `first_new` on are new; it is None in a
        first fit. The features `kept` keep all their levels.
        """
        if first_new is None or self.had_missing is not None:  # files of old formats lack them
            self.had_missing = sorted({*(self.had_missing or ()), *self._missing(encoded.matrix)})
        if self.categories:
            self.n_codes = keep_shared_levels(
                self.categories, encoded.matrix, sources, first_new or 0, kept
            )
        return self._with_bags(encoded, lambda t, cells: t.learn(cells, sources, max_ngrams, how))

    def _missing(self, matrix: Matrix) -> list[int]:
        """List the columns that are missing in some row of the matrix, or have that as a level."""
        if isinstance(matrix, np.ndarray):
            with_nan = set(np.flatnonzero(np.isnan(matrix.min(axis=0))).tolist())
        else:
            with_nan = set(matrix.indices[np.isnan(matrix.data)].tolist())
        with_nan |= {place for place, own in self.categories.items() if None in own.levels}
        return [index for index in range(len(self.columns)) if index in with_nan]

    def copy(self) -> "TableEncoder":
        """Return an encoder that can be extended while this one stays as it is."""
        return replace(
            self, columns=[column.copy() for column in self.columns], ids=list(map(copy, self.ids))
        )

    def extend(self, table: Table) -> None:
        """Learn the levels that are new in `table`, and columns filled for the first time."""
        table, dated = self.align(table), {calendar.column for calendar in self.calendars}
        for index, known in enumerate(self.columns):
            chunk = Candidate(table, index, self.n_codes, named_as_dates=index in dated)
            self.columns[index] = known.extended(chunk)
            self.n_codes = next_free_code(self.columns[index], self.n_codes)
            if index in dated and self.columns[index].kind != known.kind:  # its first dates
                zone = column_zone(known.cells(table, index))
                self.calendars = [
                    replace(c, zone=zone) if c.column == index else c for c in self.calendars
                ]
        for own in self.ids:
            own.learn_numbers(self.encode_column(table, own.column).astype(float), self.n_codes)
            self.n_codes = next_free_code(own, self.n_codes)
        self._rearrange()

    def align(self, table: Table) -> Table:
        """Give rows that came as dicts the columns of fit, and leave other tables as they are."""
        if table.keys is None:
            return table
        return _matching.aligned(table, self.columns, self.had_missing)

    def checked(self, table: Table) -> Table:
        """Return the table, if it has the columns of fit."""
        table = self.align(table)
        _matching.check_names(table, self.columns)
        return table

    def encode_column(self, table: Table, index: int) -> np.ndarray:
        """Return the main feature of one column of an aligned table."""
        known = self.columns[index]
        return next(iter(known.encode_features(known.cells(table, index))))

    def encode(self, table: Table) -> EncodedTable:
        """Encode a table. A plain array, dense or sparse, becomes the matrix without a copy."""
        table = self.align(table)
        return self.complete(table, self.encode_cells(table))

    def complete(self, table: Table, encoded: EncodedTable) -> EncodedTable:
        """Add the bags to what `encode_cells` made of the table."""
        matrix = encoded.matrix
        if table.n_rows > _FEW_ROWS and isinstance(matrix, np.ndarray):  # few may be so by chance
            suspects = self._columns_without_values(matrix)
            _matching.warn_of_empty_columns(table, self.columns, suspects, self.had_missing)
        return self._with_bags(encoded, Text.encode)

    def _columns_without_values(self, matrix: np.ndarray) -> list[int]:
        """List the columns whose main feature is NaN, or an unknown level, in every row."""
        n_columns = len(self.columns)
        starts_with_nan = np.flatnonzero(np.isnan(matrix[0, :n_columns])).tolist()
        return [index for index in starts_with_nan if np.isnan(matrix[:, index]).all()] + [
            index
            for index, own in self.categories.items()
            if index < n_columns and (matrix[:, index] == own.unknown_code).all()
        ]

    def _with_bags(
        self, encoded: EncodedTable, read: Callable[[Text, Column], tuple[np.ndarray, Sequences]]
    ) -> EncodedTable:
        bags, sequences = [], []
        for text, column in zip(self.texts, encoded.cells, strict=True):
            rows, distinct = read(text, column)
            bags.append(text.bag(distinct)[rows] if len(rows) > 1 else text.bag(distinct))
            sequences += [distinct.ids.take(rows)] if text.is_sequence else []
        return EncodedTable(encoded.matrix, bags, sequences)

    def hash_inputs(self, table: Table, encoded: EncodedTable) -> np.ndarray:
        """Hash each row of `encode_cells`, so that no code, letter case or last digit matters."""
        table, matrix = self.align(table), encoded.matrix.copy() if self.n_codes else encoded.matrix
        cells = {text.column: own for text, own in zip(self.texts, encoded.cells, strict=True)}
        for index, known in enumerate(self.columns):
            if levels := known.categories():
                places = index, *self._arrangement.further_places.get(index, ())
                coded = (place for place in places if place in self.categories)
                columns = known.level_columns(cells.get(index) or known.cells(table, index))
                for place, own, column in zip(coded, levels, columns, strict=True):
                    matrix[:, place] = own.hash_cells(column)
        # An id's code adds nothing to its number, and a pretrained encoder's rounding depends on
        # the batch that a text is in.
        if self.ids or self.pretrained:
            matrix[:, self._first_pretrained_place() :] = 0
        return hash_rows(matrix, digits=36)

    @property
    def n_served_features(self) -> int:
        """How many features an ONNX graph takes. The codes of the `ids`, which it finds, follow."""
        return len(self.features) - len(self.ids)

    def _first_pretrained_place(self) -> int:
        return self.n_served_features - sum(len(t.vector.center) for t in self.texts if t.vector)

    def encode_cells(self, table: Table) -> EncodedTable:
        """Fill the matrix, and leave the cells of the texts to be made into bags."""
        encoded = self._served_features(self.align(table))
        return (
            replace(encoded, matrix=_with_id_codes(encoded.matrix, self.ids))
            if self.ids
            else encoded
        )

    def _served_features(self, table: Table) -> EncodedTable:
        for own in self.ids:
            if own.loses_digits_in_float32:
                own.check_float32(table.column(own.column))
        table, raw = self._with_raw_cells(table)
        if not raw and (plain := self._plain_matrix(table)) is not None:
            return EncodedTable(plain, [])
        calendars = {calendar.column: calendar for calendar in self.calendars}
        matrix = np.empty((table.n_rows, self.n_served_features), order="F")
        encoded, next_place = EncodedTable(matrix, []), table.n_columns
        for index, known in enumerate(self.columns):
            if raw and not known.text and index not in calendars:
                found = list(map(known.look_up, raw[index]))
                if None not in found:
                    matrix[:, index] = found
                    continue
            column = known.cells(table, index)
            encoded.cells += [column] if known.text else []
            places = index, *self._arrangement.further_places.get(index, ())
            _fill(matrix, places, known.encode_features(column))
            if calendar := calendars.get(index):
                calendar.check_zone(column, matrix[:, index], RULES[known.rules])
                for part in calendar.encode(column, matrix[:, index]):
                    matrix[:, next_place], next_place = part, next_place + 1
        for place, (first, second) in enumerate(self.gaps, next_place):
            matrix[:, place] = matrix[:, second] - matrix[:, first]
        if self.pretrained:
            pairs = zip(self.texts, encoded.cells, strict=True)
            vectors = [text.vectors(own, self.pretrained) for text, own in pairs if text.vector]
            matrix[:, self._first_pretrained_place() :] = np.hstack(vectors)
        return encoded

    def _with_raw_cells(self, table: Table) -> tuple[Table, list[list[Any]]]:
        """Return the quickest form of a table to read, and if it is short, each column's cells."""
        if table.n_rows > _FEW_ROWS or not (table.is_frame or table.data.dtype == object):
            return table, []
        cells = table.as_cells() if table.is_frame else table
        return table if self._arrangement.needs_dtypes else cells, cells.data.T.tolist()

    def _plain_matrix(self, table: Table) -> Any:
        """Return the whole table at once, if it holds only numbers that are read as they are."""
        plain = table.plain_matrix() if self._arrangement.keeps_numbers else None
        if plain is not None and self._arrangement.truths and plain.dtype != bool:
            self._check_bools(table, plain)
        return plain

    def mark_numbered_series(self, before: "TableEncoder") -> None:
        """Note the columns that were numbers `before` they were found to name series."""
        for index, old in enumerate(before.features[: len(self.columns)]):
            if index in self.categories:
                is_plain = not before.columns[index].categories()  # and so is no code such as 007
                self.categories[index].is_numbered = old.role in NUMBERS and is_plain

    def numbered_series(self) -> dict[int, Categories]:
        """Return the columns that an ONNX graph takes as numbers, and itself turns into codes."""
        main = (place for place in self.categories if place < len(self.columns))
        return {place: self.categories[place] for place in main if self.categories[place].numbers}

    def sequence_texts(self) -> list[Text]:
        """Return the `texts` of the columns that `sequence_features` names."""
        return [text for text in self.texts if text.is_sequence]

    def _check_bools(self, table: Table, plain: Any) -> None:
        """Encode the first column of bools that holds another number, as that reports it."""
        values = plain.data if table.is_sparse else plain
        is_other = (values != 0) & (values != 1) & ~np.isnan(values)
        suspects = plain.indices[is_other] if table.is_sparse else is_other.any(0).nonzero()[0]
        for index in np.unique(suspects).tolist():
            if self.features[index].role is Role.TRUTH:
                self.encode_column(table, index)
                return

    def transform(self, X: Any) -> np.ndarray:
        """Encode a table.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
            The columns seen at fit, in the same order.

        Returns
        -------
        ndarray of shape (n_samples, n_features or more), float64
            Numbers and numbered series as they are, dates and durations in seconds, categories
            as codes, and NaN for a missing number. The calendar parts of dates follow, the gaps
            between dates, and the dimensions of vectors. Last come the n-grams of any text or
            tokens, as pairs of an id and a weight that are filled up with zeros. A sequence adds
            a pair for each token.
        """
        return self.as_matrix(self.checked(Table.read(X)))

    def as_matrix(self, table: Table) -> np.ndarray:
        """Do as `transform` does, for a table that has been checked."""
        table = self.align(table)
        encoded = self.complete(table, self._served_features(table))
        matrix = encoded.matrix
        matrix = matrix.toarray() if isinstance(matrix, sparse.csr_array) else matrix
        for index, series in self.numbered_series().items():
            matrix[:, index] = series.as_numbers(table.column(index))
        if self.texts:
            matrix = np.hstack([matrix, encoded.padded_bags()])
        return np.ascontiguousarray(matrix, float)

    def to_dict(self) -> dict[str, Any]:
        """Return the encoder as data that JSON can hold."""
        columns = [_schema.write(column, column.stored_fields) for column in self.columns]
        return {
            "version": _schema.VERSION,
            "columns": deepcopy(columns),
            "n_codes": self.n_codes,
            "calendars": deepcopy([_schema.write(c, _schema.CALENDAR) for c in self.calendars]),
            "texts": [text.to_dict() for text in self.texts],
            "gaps": deepcopy(self.gaps),
            "pretrained": self.pretrained and _schema.write(self.pretrained, _schema.PRETRAINED),
            "had_missing": copy(self.had_missing),
            "ids": deepcopy([_schema.write(own, _schema.ID_LEVELS) for own in self.ids]),
            "wordings": [
                deepcopy(_schema.write(own, _schema.WORDING)) | {"column": index}
                for index, known in enumerate(self.columns)
                for own in known.categories()
                if isinstance(own, Wording)
            ],
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "TableEncoder":
        """Rebuild the encoder that gave `state`."""
        state = _schema.migrate(state)
        columns = []
        for column in state["columns"]:
            kind = stored_kind(column["kind"])
            columns.append(kind(**_schema.read(column, kind.stored_fields)))
        calendars = [Calendar(**_schema.read(c, _schema.CALENDAR)) for c in state["calendars"]]
        for text in map(Text.from_dict, state["texts"]):
            columns[text.column].text = text
        for wording in state["wordings"]:
            if isinstance(known := columns[wording["column"]], Quantity):
                known.wordings.append(Wording(**_schema.read(wording, _schema.WORDING)))
        pretrained = state["pretrained"] and PretrainedEncoder(
            **_schema.read(state["pretrained"], _schema.PRETRAINED)
        )
        n_codes, gaps, had_missing = state["n_codes"], state["gaps"], state["had_missing"]
        ids = [IdLevels(**_schema.read(own, _schema.ID_LEVELS)) for own in state["ids"]]
        return cls(columns, n_codes, calendars, gaps, pretrained, had_missing, ids)


def _with_id_codes(matrix: Matrix, ids: list[IdLevels]) -> Matrix:
    if not ids:
        return matrix
    dense = matrix.toarray() if isinstance(matrix, sparse.csr_array) else matrix
    extended = np.empty((len(dense), dense.shape[1] + len(ids)), order="F")
    extended[:, : dense.shape[1]] = dense
    for place, own in enumerate(ids, dense.shape[1]):
        extended[:, place] = own.codes_of(extended[:, own.column])
    return extended


def _fill(matrix: np.ndarray, places: Iterable[int], features: Iterable[np.ndarray]) -> None:
    for place, values in zip(places, features, strict=True):
        matrix[:, place] = values
